"""The markup of calls, around the arguments of each tool."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from ..syntax import PLACEHOLDER, CallSyntax
from .forms import form, lead_of
from .free_text import SPACING
from .members import members
from .rules import BLANK, EMPTY, GAP, NEVER, Expression, Rules, choice, either, literal, optional, sequence
from .schemas import Branch, Schemas
from .tagged import TaggedValues
from .values import JsonValues, Keywords, Values

_FIRST_TAG = re.compile(r".{2,}?[>\]]")
_MARKER = re.compile(r"(?!```(json|python)?\Z)[^\w\s].{2,}")  # prose has no use for it
_COMMA = sequence('","', GAP)


class Calls:
    """`tools` has each tool's schema by its name, or None where the arguments are free."""

    def __init__(self, rules: Rules, schemas: Schemas, syntax: CallSyntax, tools: Mapping[str, Any]) -> None:
        self._rules, self._schemas, self._syntax = rules, schemas, syntax
        self._json = JsonValues(rules, schemas, syntax)
        self._values: Values = self._json
        if syntax.shape == "tagged":
            self._values = TaggedValues(rules, schemas, syntax)
        elif syntax.shape == "pythonic":
            self._values = Keywords(rules, schemas, syntax)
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
        end = EMPTY if syntax.section_per_call else form(syntax.section_end)
        call_end_suffices = syntax.call_end.strip() and syntax.shape != "tagged"
        if self._slips and call_end_suffices:  # some templates forget the section's end
            end = optional(end)
        return self._rules.share(sequence(first, more, end))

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
        heads = [
            SPACING.join([*start.split(), *body])
            for start in self._starts
            if not _is_marked(start)
            for body in self._bodies
        ]
        openings = (_up_to_placeholder(head, name).strip(SPACING) for head in heads for name in self._arguments)
        return list(filter(None, openings))

    @property
    def _bodies(self) -> list[list[str]]:
        """The ways for a body to begin, each in the parts that whitespace may stand between."""
        syntax = self._syntax
        if syntax.shape != "json":
            return [{"name-json": ["{"], "pythonic": ["("], "tagged": []}[syntax.shape]]
        name = [f'"{syntax.name_key}"', ":", '"{name}"'] if syntax.name_key else ['"{name}"']
        extras = [[f'"{key}"', ":", f'"{value}"', ","] for key, value in self._extra_keys.items()]
        return [["{", *extra, *name] for extra in ([], *extras)]

    def _arguments_of(self, name: str, schema: Any) -> Expression:
        self._schemas.root = schema
        branches = [branch for branch in self._schemas.branches((schema,)) if branch.type == "object"]
        branches = [branch for branch in branches if not branch.values] or [Branch("object")]
        if not all(branch.required for branch in branches):
            self._may_be_empty.add(name)
        return self._rules.share(choice(map(self._values.typed, branches)))

    def _call(self, start: str) -> Expression:
        """The text before the name is shared, so that an engine follows one path there and not one for each tool."""
        before, hole, after = start.partition("{name}")
        if not hole and "{name}" not in self._syntax.call_end:
            return sequence(
                self._opening(start), BLANK if start else EMPTY, self._object(self._arguments), self._end("")
            )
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
            return sequence(BLANK, self._object([name]))
        return sequence(GAP if self._syntax.shape == "name-json" else EMPTY, self._arguments[name])

    def _end(self, name: str) -> Expression:
        syntax = self._syntax
        is_exact = syntax.shape == "tagged" and not syntax.argument_end.strip()
        call_end = form(syntax.call_end, is_exact=is_exact, name=literal(name))
        section_end = form(syntax.section_end, name=literal(name)) if syntax.section_per_call else EMPTY
        return self._rules.share(sequence(call_end, section_end))

    def _object(self, names: Collection[str]) -> Expression:
        """The shape json: an object that holds the name and the arguments."""
        syntax, spell = self._syntax, self._json
        extras = {
            key: sequence(spell.key(key), form(f'"{value}"', is_exact=True)) for key, value in self._extra_keys.items()
        }
        if syntax.name_key:
            core = self._name_and_arguments(names, _COMMA)
        else:
            core = choice(sequence(spell.key(name), self._arguments[name]) for name in names)
        inside = members(self._rules, extras | {"": self._rules.share(core)}, {""}, NEVER, _COMMA)
        if syntax.name_key and syntax.extra_keys:
            between = sequence(_COMMA, members(self._rules, extras, (), NEVER, _COMMA), _COMMA)
            inside = either(inside, self._name_and_arguments(names, between))
        return self._rules.share(sequence('"{"', GAP, inside, GAP, '"}"'))

    def _name_and_arguments(self, names: Collection[str], between: Expression) -> Expression:
        spell, arguments = self._json, self._arguments
        name_key, arguments_key = spell.key(self._syntax.name_key), spell.key(self._syntax.arguments_key)
        to_arguments, to_name = (self._rules.share(sequence(between, key)) for key in (arguments_key, name_key))
        name_first = choice(sequence(spell.text(name), to_arguments, arguments[name]) for name in names)
        name_last = choice(sequence(arguments[name], to_name, spell.text(name)) for name in names)
        return either(sequence(name_key, name_first), sequence(arguments_key, name_last))

    @property
    def _extra_keys(self) -> dict[str, str]:
        """A model that has no marker for a call often says what it is, as in a tool's definition."""
        syntax = self._syntax
        says_type = syntax.name_key and not _is_marked(self._starts[0])
        return dict(syntax.extra_keys) or ({"type": "function"} if says_type else {})


def _up_to_placeholder(text: str, name: str) -> str:
    """A form with its name filled in, as far as it is then known."""
    known = next((text[: found.start()] for found in PLACEHOLDER.finditer(text) if found[1] != "name"), text)
    return known.replace("{name}", name)


def _is_marked(start: str) -> bool:
    return bool(_MARKER.fullmatch(lead_of(start).rstrip()))
