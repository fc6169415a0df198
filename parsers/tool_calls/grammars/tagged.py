"""Arguments as tagged keys and values."""

import html
from collections.abc import Sequence

from ..syntax import CallSyntax, fill, indent_of
from .forms import form, lead_of
from .free_text import SPACING
from .rules import (
    ANY,
    EMPTY,
    NEVER,
    Expression,
    Rules,
    choice,
    either,
    literal,
    optional,
    ranges_of,
    sequence,
    without,
)
from .schemas import Branch, Schema, Schemas
from .strings import CONTROLS, Raw
from .values import JsonValues, Values

_CDATA_START, _CDATA_END = "<![CDATA[", "]]>"
_COMMON = 2  # ordinary values hold delimiters that are no longer than this
_FREE_STRING = Branch("string")


class TaggedValues(Values):
    has_python_words = True

    def __init__(self, rules: Rules, schemas: Schemas, syntax: CallSyntax) -> None:
        super().__init__(rules, schemas)
        self._syntax, self._type_names = syntax, dict(syntax.type_names)
        self._json = JsonValues(rules, schemas, is_python=syntax.strings == "python")
        self._raws: dict[tuple[str, ...], Raw] = {}
        #: Without a closer, whitespace before the next delimiter would belong to the value.
        self.is_exact = not syntax.argument_end.strip()
        self.separator = form(syntax.argument_separator, is_exact=self.is_exact)

    def _member(self, key: str, schema: Schema, depth: int) -> Expression:
        return self._argument(self._spelled(key), key, schema, depth)

    def _other_member(self, declared: Sequence[str], schema: Schema, depth: int) -> Expression:
        following = self._syntax.argument_start.partition("{key}")[2]
        reserved = '<>"' + (" " if following.startswith("{type}") else following[:1])
        key = self._other_key(declared, without(without(ANY, CONTROLS), ranges_of(reserved)))
        return self._argument(key, "{key}", schema, depth)

    def _item(self, schema: Schema, depth: int) -> Expression:
        return self._rules.share(self._member(self._syntax.item_key, schema, depth))

    def _enclosed(self, brackets: str, content: Expression, may_be_empty: bool) -> Expression:
        return either(content, EMPTY if may_be_empty else NEVER)

    def _argument(self, key: Expression, name: str, schema: Schema, depth: int) -> Expression:
        by_type: dict[str, list[Branch]] = {}
        for branch in self._branches(schema, depth):
            by_type.setdefault(self._type_names.get(branch.type, branch.type if self._type_names else ""), []).append(
                branch
            )
        options = []
        for type_name, branches in by_type.items():
            start = form(self._syntax.argument_start.rstrip(), is_exact=self.is_exact, key=key, type=literal(type_name))
            end = form(self._syntax.argument_end.lstrip(), is_exact=True, key=key, type=literal(type_name))
            options.append(sequence(start, self._padded(branches, name, depth), end))
        return choice(options)

    def _padded(self, branches: list[Branch], key: str, depth: int) -> Expression:
        syntax = self._syntax
        before = literal(syntax.argument_start[len(syntax.argument_start.rstrip()) :])
        after = literal(indent_of(syntax.argument_end))
        if syntax.quotes_strings:
            return sequence(before, choice(self._json.typed(branch, depth) for branch in branches), after)
        if _FREE_STRING in branches and not syntax.item_key:  # any other value is such a text too
            text = self._text(_FREE_STRING, key)
            return sequence(before, text, after) if self.is_exact else sequence(optional(before), text, optional(after))
        options = (self._unquoted(branch, key, depth) for branch in branches)
        return sequence(before, choice(options), after)

    def _unquoted(self, branch: Branch, key: str, depth: int) -> Expression:
        if branch.type == "string":
            return self._text(branch, key)
        if branch.type not in ("object", "array") or self._syntax.item_key:
            return self.typed(branch, depth)
        if self._syntax.strings == "xml":  # JSON with entities, which is left open
            return either(self._json.typed(branch, depth), sequence(r"[\u005b\u007b]", self._raw(key).free))
        return self._json.typed(branch, depth)

    def _string(self, branch: Branch) -> Expression:
        return self._text(branch, "{key}")

    def _text(self, branch: Branch, key: str) -> Expression:
        if self._syntax.strings == "xml" and branch.values:
            return choice(map(self._spelled, branch.values))
        text = self._raw(key).of(branch)
        if self._syntax.strings == "cdata":
            section = sequence(literal(_CDATA_START), self._raw_until(_CDATA_END).of(branch), literal(_CDATA_END))
            text = either(text, section)
        return self._rules.share(text)

    def _spelled(self, text: str) -> Expression:
        if self._syntax.strings != "xml":
            return literal(text)
        escaped = html.escape(text)
        numeric = escaped.replace("&quot;", "&#34;").replace("&#x27;", "&#39;")  # as Jinja writes them
        return choice(map(literal, (escaped, numeric, html.escape(text, quote=False))))

    def _raw(self, key: str) -> Raw:
        syntax = self._syntax
        opener, call_end = lead_of(syntax.argument_separator + syntax.argument_start), lead_of(syntax.call_end)
        closer = fill(syntax.argument_end.strip(), type=self._type_names.get("string", ""))
        if not closer:
            stops = [syntax.argument_end] if syntax.argument_end else [opener, call_end]
            return self._raw_until(*stops)
        if "{key}" in closer:
            is_telling = len(lead_of(closer)) > _COMMON or key == "{key}"
            stops = [lead_of(closer) if is_telling else fill(closer, key=key)]
        else:  # a closer that words follow is a part of the value
            stops = [closer + SPACING + follower[:1] if follower else closer for follower in (opener, call_end)]
        stops += [opener] if len(opener) > _COMMON else []
        stops += [_CDATA_START] if syntax.strings == "cdata" else []
        return self._raw_until(*stops)

    def _raw_until(self, *stops: str) -> Raw:
        stops = tuple(filter(None, stops)) or ("\n",)
        if stops not in self._raws:
            self._raws[stops] = Raw(self._rules, stops)
        return self._raws[stops]
