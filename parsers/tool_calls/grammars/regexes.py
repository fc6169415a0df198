"""A regular expression as an expression of the grammar."""

import contextlib
import re
from collections.abc import Callable, Sequence
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from .matchers import Inexpressible, Matcher
from .rules import ANY, EMPTY, MAX_COUNT, NEVER, Expression, Ranges, Rules, Units, merged, one_of, ranges_of, without

MAX_PATTERN = 2000  # characters
_MAX_NESTING = 32
_SMALL_COUNT = 4  # a pattern that takes too many states is tried again without the higher ones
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
_CONDITIONS = ("ASSERT", "ASSERT_NOT", "AT")  # a grammar cannot look around
_INEXPRESSIBLE = Inexpressible, re.error, RecursionError, OverflowError
_Item = tuple[str, Any]


def plainly(ranges: Ranges) -> Units:
    return ((one_of(ranges), 1),) if ranges else ()


def matching(rules: Rules, pattern: str) -> Expression:
    """Just the texts that match as a whole. NEVER for a pattern that a grammar cannot express."""
    try:
        places = _Places(matcher := Matcher(rules), is_exact=True)
        return matcher.written(places.before(_parsed(rules, pattern), 0), plainly, EMPTY, ())
    except _INEXPRESSIBLE:
        return NEVER


class Patterns:
    """Patterns as a schema means them: a match may stand anywhere. `units` spells the characters of some ranges."""

    def __init__(self, rules: Rules, units: Callable[[Ranges], Units], stops: Sequence[str]) -> None:
        self._rules, self._units, self._stops = rules, units, stops

    def holding(self, pattern: str, shortest: int, longest: int | None, closer: Expression) -> Expression:
        """All texts that match, and more where a part cannot be expressed. NEVER if none can."""
        try:
            items = _parsed(self._rules, pattern)
            if parts := _head_and_run(items):  # its length is known, and a run counts more cheaply than states do
                head, least, most, last = parts
                least, most = (
                    max(least, shortest - len(head)),
                    most if longest is None else min(most, longest - len(head)),
                )
                is_worth_counting = least > _SMALL_COUNT or most <= MAX_COUNT
                if least <= most and is_worth_counting:
                    return self._counted([*((item, 1, 1) for item in head), (last, least, most)], closer)
                items[-2] = _REPEATS[0], (least, _parser.MAXREPEAT, [last])
            with contextlib.suppress(Inexpressible):
                return self._searched(items, MAX_COUNT, closer)
            return self._searched(items, _SMALL_COUNT, closer)
        except _INEXPRESSIBLE:
            return NEVER

    def _counted(self, runs: list[tuple[_Item, int, int]], then: Expression) -> Expression:
        for item, least, most in reversed(runs):
            then = self._rules.share(self._rules.run(self._units(_ranges(*item)), least, most, then))
        return then

    def _searched(self, items: list[_Item], max_count: int, closer: Expression) -> Expression:
        matcher = Matcher(self._rules)
        after = matcher.add(0)
        matcher.free = matcher.add(after, needs=ANY)
        matcher.places[after].following.append(matcher.free)
        start = matcher.add(_Places(matcher, max_count=max_count).before(items, after))
        if not matcher.is_anchored(start):
            matcher.places[start].following.append(matcher.add(start, needs=ANY))
        return matcher.written(start, plainly if self._stops else self._units, closer, self._stops)


class _Places:
    """Adds a pattern to a matcher from its end, so each part is given the place that follows it."""

    def __init__(self, matcher: Matcher, *, max_count: int = MAX_COUNT, is_exact: bool = False) -> None:
        self._matcher, self._max_count, self._is_exact = matcher, max_count, is_exact

    def before(self, items: Any, then: int, depth: int = 0) -> int:
        if depth > _MAX_NESTING:
            raise Inexpressible
        for operation, value in reversed(_named(items)):
            then = self._item(operation, value, then, depth + 1)
        return then

    def _item(self, operation: str, value: Any, then: int, depth: int) -> int:
        add = self._matcher.add
        if operation in _CHARACTERS:
            return add(then, needs=_ranges(operation, value))
        if operation == "AT" and str(value) in _STARTS + _ENDS:
            return add(then, needs="start" if str(value) in _STARTS else "end")
        if operation in _CONDITIONS and not self._is_exact:
            return add(then)
        if operation == "SUBPATTERN":
            _, flags_on, flags_off, body = value
            if flags_on or flags_off:
                raise Inexpressible
            return self.before(body, then, depth)
        if operation == "BRANCH":
            return add(*(self.before(option, then, depth) for option in value[1]))
        if operation in _REPEATS:
            return self._repeated(*value, then=then, depth=depth)
        raise Inexpressible

    def _repeated(self, least: int, most: int, body: Any, *, then: int, depth: int) -> int:
        add, rest = self._matcher.add, then
        if self._is_exact and max(least, most % _parser.MAXREPEAT) > self._max_count:
            raise Inexpressible
        if most > self._max_count:
            rest = add(then)
            self._matcher.places[rest].following.append(self.before(body, rest, depth))
        else:
            for _ in range(most - least):
                rest = add(then, self.before(body, rest, depth))
        for _ in range(min(least, self._max_count)):
            rest = add(self.before(body, rest, depth))
        return rest


def _parsed(rules: Rules, pattern: str) -> list[_Item]:
    is_affordable = len(pattern) <= MAX_PATTERN and rules.room > 0
    if not is_affordable or _SET_IN_A_SET.search(pattern):
        raise Inexpressible
    rules.room -= _COST * len(pattern)
    parsed = _parser.parse(_NAMED_GROUP.sub("(?P<", pattern))
    if parsed.state.flags & (re.IGNORECASE | re.MULTILINE | re.DOTALL):
        raise Inexpressible
    return _named(parsed)


def _head_and_run(items: list[_Item]) -> tuple[list[_Item], int, int, _Item] | None:
    """The parts of a pattern such as `^[a-z]\\w*$`, in which only the last class is repeated."""
    match items:
        case [("AT", start), *head, (repeat, (least, most, body)), ("AT", end)] if repeat in _REPEATS:
            is_whole = str(start) in _STARTS and str(end) in _ENDS
            has_only_classes = len(body) == 1 and all(kind in _CHARACTERS for kind, _ in head + _named(body))
            if is_whole and has_only_classes:
                return head, least, most, _named(body)[0]
    return None


def _named(items: Any) -> list[_Item]:
    return [(str(operation), value) for operation, value in items]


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
    raise Inexpressible


def _writable(ranges: Ranges) -> Ranges:
    return without(ranges, without(((0, 0x10FFFF),), ANY))
