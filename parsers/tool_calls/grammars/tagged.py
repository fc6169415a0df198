"""Arguments as tagged keys and values."""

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
from .strings import CONTROLS, Raw, with_entities
from .values import JsonValues, Values

_CDATA_START, _CDATA_END = "<![CDATA[", "]]>"
_COMMON = 2  # ordinary values hold delimiters that are no longer than this
_WATCHED = 80  # characters of a closer that holds a key
_FREE_STRING = Branch("string")


class TaggedValues(Values):
    has_python_words = True

    def __init__(self, rules: Rules, schemas: Schemas, syntax: CallSyntax) -> None:
        super().__init__(rules, schemas)
        self._syntax, self._type_names = syntax, dict(syntax.type_names)
        self._json = JsonValues(rules, schemas, syntax)
        self._raws: dict[tuple[str, ...], Raw] = {}
        #: Without a closer, whitespace before the next delimiter would belong to the value.
        self._is_exact = not syntax.argument_end.strip()
        self.separator = form(syntax.argument_separator, is_exact=self._is_exact)

    def _member(self, key: str, schema: Schema, depth: int) -> Expression:
        spelled = either(literal(key), with_entities(key) if self._syntax.strings == "xml" else NEVER)
        return self._argument(spelled, key, schema, depth)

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
            type_name = self._type_names.get(branch.type, branch.type) if self._type_names else ""
            by_type.setdefault(type_name, []).append(branch)
        start, end = self._syntax.argument_start.rstrip(), self._syntax.argument_end.lstrip()
        options = []
        for type_name, branches in by_type.items():
            opener = form(start, is_exact=self._is_exact, key=key, type=literal(type_name))
            closer = form(end, is_exact=True, key=key, type=literal(type_name))
            options.append(sequence(opener, self._closed(branches, name, closer, depth)))
        return choice(options)

    def _closed(self, branches: list[Branch], key: str, closer: Expression, depth: int) -> Expression:
        """A value with its padding and its closer."""
        syntax = self._syntax
        before = literal(syntax.argument_start[len(syntax.argument_start.rstrip()) :])
        after = literal(indent_of(syntax.argument_end))
        has_raw_values = not (syntax.quotes_strings or syntax.item_key)
        if has_raw_values and _FREE_STRING in branches:  # any value is such a text
            if not self._is_exact:
                before, after = optional(before), optional(after)
            return sequence(before, self._text(_FREE_STRING, key, sequence(after, closer)))
        return sequence(before, choice(self._value(branch, key, sequence(after, closer), depth) for branch in branches))

    def _value(self, branch: Branch, key: str, closer: Expression, depth: int) -> Expression:
        is_json = branch.type in ("object", "array") and not self._syntax.item_key
        if is_json or self._syntax.quotes_strings:
            return sequence(self._json.typed(branch, depth), closer)
        if branch.type == "string":
            return self._text(branch, key, closer)
        return sequence(self.typed(branch, depth), closer)

    def _string(self, branch: Branch) -> Expression:
        return self._text(branch, "{key}", EMPTY)

    def _text(self, branch: Branch, key: str, closer: Expression) -> Expression:
        if self._syntax.strings == "xml" and branch.values:
            return sequence(choice(map(with_entities, branch.values)), closer)
        text = self._raw(key).of(branch, closer)
        if self._syntax.strings == "cdata":
            section = self._raw_until(_CDATA_END).of(branch, sequence(literal(_CDATA_END), closer))
            text = either(text, sequence(literal(_CDATA_START), section))
        return self._rules.share(text)

    def _raw(self, key: str) -> Raw:
        syntax = self._syntax
        opener, call_end = lead_of(syntax.argument_separator + syntax.argument_start), lead_of(syntax.call_end)
        closer = fill(syntax.argument_end.strip(), type=self._type_names.get("string", ""))
        if not closer:
            stops = [syntax.argument_end] if syntax.argument_end else [opener, call_end]
            return self._raw_until(*stops)
        if "{key}" in closer:
            is_telling = len(lead_of(closer)) > _COMMON or key == "{key}"
            stops = [lead_of(closer) if is_telling else fill(closer, key=key)[:_WATCHED].rstrip(SPACING)]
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
