"""A regular expression as an expression of the grammar."""

import re
from collections.abc import Callable
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from .rules import (
    ANY,
    EMPTY,
    NEVER,
    Expression,
    Ranges,
    Rules,
    Units,
    choice,
    either,
    merged,
    ranges_of,
    sequence,
    without,
)

MAX_PATTERN = 2000  # characters
_MAX_NESTING = 32
_COST = 10  # of parsing a character, beside writing one

_CATEGORIES = {
    "DIGIT": ((48, 57),),
    "WORD": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "SPACE": ranges_of(" \t\n\r\f\v"),
}
_NAMED_GROUP = re.compile(r"\(\?<(?=\w)")  # as JavaScript spells it
_SET_IN_A_SET = re.compile(r"\[:\^?[a-z]+:\]|(?<!\\)\[\[")  # dialects differ on what it means
_CHARACTERS = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT")
_STARTS, _ENDS = ("AT_BEGINNING", "AT_BEGINNING_STRING"), ("AT_END", "AT_END_STRING")
_LOOKING, _BOUNDARIES = ("ASSERT", "ASSERT_NOT"), ("AT_BOUNDARY", "AT_NON_BOUNDARY")


class _Inexpressible(Exception):
    pass


_INEXPRESSIBLE = _Inexpressible, re.error, RecursionError, OverflowError


class Regexes:
    """`units` spells the characters of some ranges.

    Each part is given what follows it, `then`. If a rule had to return, xgrammar would keep a state for every place
    where it may have begun, and each token would take longer than the last.
    """

    def __init__(self, rules: Rules, units: Callable[[Ranges], Units], closer: Expression = EMPTY) -> None:
        self._rules, self._units, self._closer = rules, units, closer

    def matching(self, pattern: str) -> Expression:
        """Texts that match as a whole. NEVER for a pattern that a grammar cannot express."""
        try:
            return self._sequence(self._parsed(pattern), self._closer, True)
        except _INEXPRESSIBLE:
            return NEVER

    def holding(self, pattern: str, shortest: int, longest: int | None) -> Expression:
        """Texts with a match anywhere in them, as a schema means it, and maybe more."""
        try:
            items, anything = _within(_without_conditions(self._parsed(pattern)), shortest, longest), self._units(ANY)
            rest = self._rules.run(anything, then=self._closer)
            at_start = self._sequence(items, rest, True)
            later = self._rules.share(self._sequence(items, rest, False))
            return either(at_start, NEVER if later == NEVER else self._rules.run(anything, 1, then=later))
        except _INEXPRESSIBLE:
            return NEVER

    def _parsed(self, pattern: str) -> list[Any]:
        if len(pattern) > MAX_PATTERN or _SET_IN_A_SET.search(pattern):
            raise _Inexpressible
        self._rules.room -= _COST * len(pattern)
        parsed = _parser.parse(_NAMED_GROUP.sub("(?P<", pattern))
        if parsed.state.flags & (re.IGNORECASE | re.MULTILINE | re.DOTALL):
            raise _Inexpressible
        return list(parsed)

    def _sequence(self, items: list[Any], then: Expression, is_at_start: bool, depth: int = 0) -> Expression:
        if items and _is_at(items[0], _STARTS):
            if not is_at_start:
                return NEVER
            items = items[1:]
        for item in reversed(items):
            then = self._item(item, then, is_at_start, depth + 1)
        return then

    def _item(self, item: Any, then: Expression, is_at_start: bool, depth: int) -> Expression:
        operation, value = str(item[0]), item[1]
        if depth > _MAX_NESTING or self._rules.room <= 0:
            raise _Inexpressible
        if then == NEVER:
            return NEVER
        if _is_at(item, _ENDS):
            return self._closer
        if operation == "SUBPATTERN" and not value[1]:
            return self._sequence(list(value[3]), then, is_at_start, depth)
        if operation in _CHARACTERS:
            return sequence(choice(unit for unit, _ in self._units(_ranges(operation, value))), then)
        then = then if then == self._closer else self._rules.share(then)
        if operation == "BRANCH":
            return choice(self._sequence(list(option), then, is_at_start, depth) for option in value[1])
        if operation not in _REPEATS:
            raise _Inexpressible
        least, most, body = value
        if len(body) == 1 and str(body[0][0]) in _CHARACTERS:
            return self._rules.run(self._units(_ranges(str(body[0][0]), body[0][1])), least, most, then)
        if (least, most) == (0, 1):
            return either(then, self._sequence(list(body), then, is_at_start, depth))
        may_be_empty = body.getwidth()[0] == 0  # llama.cpp takes that for left recursion
        if may_be_empty or "(AT, " in str(body):
            raise _Inexpressible
        return sequence(self._rules.repeat(self._sequence(list(body), EMPTY, False, depth), least, most), then)


def _is_at(item: Any, places: tuple[str, ...]) -> bool:
    return str(item[0]) == "AT" and str(item[1]) in places


def _without_conditions(items: list[Any]) -> list[Any]:
    """A grammar cannot look around. What is left allows more than the pattern, but less than any text."""
    return [item for item in items if str(item[0]) not in _LOOKING and not _is_at(item, _BOUNDARIES)]


def _within(items: list[Any], shortest: int, longest: int | None) -> list[Any]:
    """A pattern such as `^[a-z][a-z0-9]*$` can keep to a length too, since only one of its parts varies."""
    if len(items) < 3 or not (_is_at(items[0], _STARTS) and _is_at(items[-1], _ENDS)):
        return items
    match [index for index in range(1, len(items) - 1) if str(items[index][0]) not in _CHARACTERS]:
        case [index] if str(items[index][0]) in _REPEATS and items[index][1][2].getwidth() == (1, 1):
            (operation, (least, most, body)), others = items[index], len(items) - 3
            least, most = max(least, shortest - others), most if longest is None else min(most, longest - others)
            if least <= most:
                return [*items[:index], (operation, (least, most, body)), *items[index + 1 :]]
    return items


def _ranges(operation: str, value: Any) -> Ranges:
    match operation:
        case "LITERAL":
            return _writable(((value, value),))
        case "RANGE":
            return _writable((value,))
        case "NOT_LITERAL":
            return without(ANY, ((value, value),))
        case "ANY":
            return without(ANY, ranges_of("\n\r"))
        case "CATEGORY":
            ranges = _CATEGORIES[str(value).rpartition("_")[2]]
            return without(ANY, ranges) if "_NOT_" in str(value) else ranges
        case "IN":
            is_negated = str(value[0][0]) == "NEGATE"
            ranges = merged(span for kind, part in value[is_negated:] for span in _ranges(str(kind), part))
            return without(ANY, ranges) if is_negated else ranges
    raise _Inexpressible


def _writable(ranges: Ranges) -> Ranges:
    return without(ranges, without(((0, 0x10FFFF),), ANY))
