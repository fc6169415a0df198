"""The markup of calls, around the arguments of each tool."""

import json
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from ..syntax import PLACEHOLDER, CallSyntax
from .forms import form, lead_of
from .free_text import SPACING
from .rules import BLANK, EMPTY, GAP, NEVER, Expression, Rules, choice, either, literal, sequence
from .schemas import Branch, Schemas
from .tagged import TaggedValues
from .values import JsonValues, Keywords

_FIRST_TAG = re.compile(r".{2,}?[>\]]")
_MARKER = re.compile(r"(?!```(json|python)?\Z)[^\w\s].{2,}")  # prose has no use for it
_COMMA = sequence('","', GAP)


class Calls:
    """`tools` has each tool's schema by its name, or None where the arguments are free."""

    def __init__(self, rules: Rules, schemas: Schemas, syntax: CallSyntax, tools: Mapping[str, Any]) -> None:
        self._rules, self._schemas, self._syntax = rules, schemas, syntax
        self._json = JsonValues(rules, schemas, is_python=syntax.strings == "python", string_quote=syntax.string_quote)
        self._tagged = TaggedValues(rules, schemas, syntax)
        self._keywords = Keywords(rules, schemas)
        self._may_be_empty: set[str] = set()
        self._arguments = {name: self._arguments_of(name, schema) for name, schema in tools.items()}
        self._starts = [syntax.section_start + syntax.call_start, *syntax.other_starts]
        #: Models forget the section's start, and what follows is still read as a call.
        self._slips = [syntax.call_start] if syntax.section_start and _is_marked(syntax.call_start) else []

    def markup(self, *, parallel: bool, with_slips: bool = False) -> Expression:
        """From the first call's opener to the last one's closer."""
        syntax = self._syntax
        starts = self._starts + self._slips * with_slips
        first = either(
            *(self._call(start.lstrip()) for start in starts), self._empty_call(syntax.section_start.lstrip())
        )
        further = either(self._call(syntax.call_start), self._empty_call(""))
        if syntax.section_per_call or not syntax.section_start:
            further = sequence(BLANK, first)
        more = self._rules.repeat(sequence(form(syntax.separator), further)) if parallel else EMPTY
        return self._rules.share(sequence(first, more, EMPTY if syntax.section_per_call else form(syntax.section_end)))

    def markers(self, others: Collection[str]) -> dict[str, bool]:
        """The markers that begin a call, each with whether a word may follow it there. None is part of `others`."""
        found: dict[str, bool] = {}
        for start in filter(_is_marked, self._starts + self._slips):
            marker = lead_of(start)
            if (tag := _FIRST_TAG.match(marker)) and not any(tag[0] in other for other in others):
                marker = tag[0]
            rest = start.strip().removeprefix(marker).lstrip()
            found[marker] = found.get(marker, False) or bool(PLACEHOLDER.match(rest)) or rest[:1].isalnum()
        return found

    @cached_property
    def unmarked_openings(self) -> list[str]:
        """Where no marker begins a call, it takes a tool's name to tell one from text."""
        syntax, openings = self._syntax, []
        for start in self._starts:
            if not _is_marked(start):
                head = SPACING.join(start.split()) + SPACING
                if syntax.shape == "json":
                    key = [json.dumps(syntax.name_key), ":"] if syntax.name_key else []
                    head += SPACING.join(["{", *key, '"{name}"'])
                head += {"name-json": "{", "pythonic": "("}.get(syntax.shape, "")
                before, *after = head.split("{name}")
                for name in self._arguments:
                    openings.append(name.join(PLACEHOLDER.split(part)[0] for part in (before, *after)).strip(SPACING))
        return list(filter(None, openings))

    def _arguments_of(self, name: str, schema: Any) -> Expression:
        self._schemas.root = schema
        branches = [branch for branch in self._schemas.branches((schema,)) if branch.type == "object"]
        branches = [branch for branch in branches if not branch.values] or [Branch("object")]
        if not all(branch.required for branch in branches):
            self._may_be_empty.add(name)
        match self._syntax.shape:
            case "tagged":
                options = [self._tagged.typed(branch) for branch in branches]
            case "pythonic":
                options = [self._keywords.typed(branch) for branch in branches]
            case _:
                options = [self._json.typed(branch) for branch in branches]
        return self._rules.share(choice(options))

    def _call(self, start: str) -> Expression:
        """The text before the name is shared, so that an engine follows one path there and not one for each tool."""
        before, hole, after = start.partition("{name}")
        if not hole and "{name}" not in self._syntax.call_end:
            return sequence(self._opening(start), self._object(self._arguments), self._end(""))
        options = []
        for name in self._arguments:
            head = sequence(literal(name), self._rules.share(form(after, name=literal(name)))) if hole else EMPTY
            options.append(sequence(head, self._body(name), self._end(name)))
        return sequence(self._opening(before), self._rules.share(choice(options)))

    def _empty_call(self, section_start: str) -> Expression:
        if not self._syntax.empty_call:
            return NEVER
        text = section_start + self._syntax.empty_call + self._syntax.section_end * self._syntax.section_per_call
        return choice(form(text, name=literal(name)) for name in self._arguments if name in self._may_be_empty)

    def _opening(self, text: str) -> Expression:
        """Whitespace before it is the business of what comes before."""
        opening = form(text)
        return opening if text[:1].isspace() else opening.removeprefix(BLANK + " ")

    def _body(self, name: str) -> Expression:
        if self._syntax.shape == "json":
            return self._object([name])
        return sequence(GAP if self._syntax.shape == "name-json" else EMPTY, self._arguments[name])

    def _end(self, name: str) -> Expression:
        syntax = self._syntax
        is_exact = syntax.shape == "tagged" and self._tagged.is_exact
        call_end = form(syntax.call_end, is_exact=is_exact, name=literal(name))
        section_end = form(syntax.section_end, name=literal(name)) if syntax.section_per_call else EMPTY
        return self._rules.share(sequence(call_end, section_end))

    def _object(self, names: Collection[str]) -> Expression:
        """The shape json: an object that holds the name and the arguments."""
        syntax, rules, spell = self._syntax, self._rules, self._json
        extra = choice(sequence(spell.key(key), form(f'"{value}"', is_exact=True)) for key, value in syntax.extra_keys)
        leading = rules.repeat(sequence(extra, _COMMA), 0, len(syntax.extra_keys))
        trailing = rules.repeat(sequence(_COMMA, extra), 0, len(syntax.extra_keys))
        if syntax.name_key:
            name_key, arguments_key = spell.key(syntax.name_key), spell.key(syntax.arguments_key)
            to_arguments, to_name = (rules.share(sequence(_COMMA, leading, key)) for key in (arguments_key, name_key))
            name_first = choice(sequence(spell.text(name), to_arguments, self._arguments[name]) for name in names)
            name_last = choice(sequence(self._arguments[name], to_name, spell.text(name)) for name in names)
            core = either(sequence(name_key, name_first), sequence(arguments_key, name_last))
        else:
            core = choice(sequence(spell.key(name), self._arguments[name]) for name in names)
        return sequence(BLANK, rules.share(sequence('"{"', GAP, leading, core, trailing, GAP, '"}"')))


def _is_marked(start: str) -> bool:
    return bool(_MARKER.fullmatch(lead_of(start).rstrip()))
