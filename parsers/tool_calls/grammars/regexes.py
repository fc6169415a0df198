"""A regular expression as an expression of the grammar."""

import re
from collections.abc import Callable
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from .rules import ANY, EMPTY, NEVER, Expression, Ranges, Rules, Units, choice, merged, ranges_of, sequence, without

MAX_PATTERN = 2000  # characters
_MAX_NESTING = 32

_CATEGORIES = {
    "DIGIT": ((48, 57),),
    "WORD": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "SPACE": ranges_of(" \t\n\r\f\v"),
}
_NAMED_GROUP = re.compile(r"\(\?<(?=\w)")  # as JavaScript spells it
_CHARACTERS = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT")
_STARTS, _ENDS = ("AT_BEGINNING", "AT_BEGINNING_STRING"), ("AT_END", "AT_END_STRING")


class _Inexpressible(Exception):
    pass


class Regexes:
    """`units` spells the characters of some ranges."""

    def __init__(self, rules: Rules, units: Callable[[Ranges], Units]) -> None:
        self._rules, self._units = rules, units

    def matching(
        self, pattern: str, around: Expression = EMPTY, lengths: tuple[int, int | None] = (0, None)
    ) -> Expression:
        """`around` may stand at an end that has no anchor. NEVER for a pattern that a grammar cannot express."""
        if len(pattern) > MAX_PATTERN:
            return NEVER
        try:
            parsed = _parser.parse(_NAMED_GROUP.sub("(?P<", pattern))
            if parsed.state.flags & (re.IGNORECASE | re.MULTILINE | re.DOTALL):
                return NEVER
            return self._sequence(_within(list(parsed), *lengths), around, around, 0)
        except (_Inexpressible, re.error, RecursionError, OverflowError):
            return NEVER

    def _sequence(
        self, items: list[Any], before: Expression | None, after: Expression | None, depth: int
    ) -> Expression:
        """`before` and `after` are None inside the pattern, where an anchor cannot be kept to."""
        if depth > _MAX_NESTING:
            raise _Inexpressible
        if before is not None and items and str(items[0][1]) in _STARTS:
            items, before = items[1:], EMPTY
        if after is not None and items and str(items[-1][1]) in _ENDS:
            items, after = items[:-1], EMPTY
        if not items:
            return sequence(before or EMPTY, after or EMPTY)
        last = len(items) - 1
        return sequence(
            *(
                self._item(item, before if index == 0 else None, after if index == last else None, depth + 1)
                for index, item in enumerate(items)
            )
        )

    def _item(self, item: Any, before: Expression | None, after: Expression | None, depth: int) -> Expression:
        operation, value = str(item[0]), item[1]
        if operation == "BRANCH":
            return choice(self._sequence(list(option), before, after, depth) for option in value[1])
        if operation == "SUBPATTERN" and not value[1]:
            return self._sequence(list(value[3]), before, after, depth)
        if operation in _REPEATS:
            core = self._repeat(*value, depth)
        else:
            core = choice(unit for unit, _ in self._units(_ranges(operation, value)))
        return sequence(before or EMPTY, core, after or EMPTY)

    def _repeat(self, least: int, most: int, body: Any, depth: int) -> Expression:
        if len(body) == 1 and str(body[0][0]) in _CHARACTERS:
            return self._rules.run(self._units(_ranges(str(body[0][0]), body[0][1])), least, most)
        if body.getwidth()[0] == 0 and most > 1:  # llama.cpp takes that for left recursion
            raise _Inexpressible
        return self._rules.repeat(self._sequence(list(body), None, None, depth), least, most)


def _within(items: list[Any], shortest: int, longest: int | None) -> list[Any]:
    """A pattern such as `^[a-z]+$` can keep to a length too."""
    match [str(operation) for operation, _ in items]:
        case ["AT", repeat, "AT"] if repeat in _REPEATS and items[1][1][2].getwidth() == (1, 1):
            operation, (least, most, body) = items[1]
            least, most = max(least, shortest), most if longest is None else min(most, longest)
            return [items[0], (operation, (least, most, body)), items[2]] if least <= most else items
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
