"""The two ways to write a string: in quotation marks with escapes, and as it is up to a closer."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from .free_text import SPACING, text_without
from .regexes import Regexes
from .rules import (
    ANY,
    EMPTY,
    MAX_COUNT,
    NEVER,
    Expression,
    Ranges,
    Rules,
    any_of,
    choice,
    either,
    holds,
    literal,
    one_of,
    ranges_of,
    sequence,
    without,
)
from .schemas import Branch

CONTROLS: Ranges = ((0, 0x1F),)

_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_DATE = rf"(\d{{4}}-{_DAY}|{_LEAP_YEAR}-02-29)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_BYTE}(\.{_BYTE}){{3}}",
    "email": r"[\w.!#$%&'*+/=?^`{|}~-]+@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*",
}


class Strings(ABC):
    """What stands between a string's delimiters."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    @property
    @abstractmethod
    def free(self) -> Expression: ...

    @abstractmethod
    def exactly(self, text: str) -> Expression: ...

    @abstractmethod
    def character(self, ranges: Ranges) -> Expression: ...

    def of(self, branch: Branch) -> Expression:
        bound = choice(map(self.exactly, branch.values)) if branch.values else self._shaped(branch)
        return self.free if bound == NEVER else bound

    def _shaped(self, branch: Branch) -> Expression:
        least, most = lengths = branch.counts("minLength", "maxLength")
        formats = [f"^{_FORMATS[name]}$" for name in branch.all("format", str) if name in _FORMATS]
        for pattern in branch.all("pattern", str) + formats:
            if (matching := Regexes(self._rules, self.character).matching(pattern, self.free, lengths)) != NEVER:
                return matching
        if most is None or most > MAX_COUNT:
            least = min(least, MAX_COUNT)
            return sequence(self._rules.repeat(self.character(ANY), least, least) if least else EMPTY, self.free)
        return self._rules.repeat(self.character(ANY), least, most)


class Escaped(Strings):
    """As in JSON, or in Python with either mark."""

    def __init__(self, rules: Rules, mark: str) -> None:
        super().__init__(rules)
        self._mark = mark
        self._escapes = {mark: mark, "\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
        self.plain = without(without(ANY, CONTROLS), ranges_of(mark + "\\"))

    @cached_property
    def free(self) -> Expression:
        name = self._rules.reserve()  # xgrammar is quickest with a rule that calls itself
        return self._rules.define(
            name, either(EMPTY, sequence(one_of(self.plain), name), sequence(self._any_escape, name))
        )

    def exactly(self, text: str) -> Expression:
        spellings = [json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True)]
        if self._mark != '"':
            spellings = [spelling.replace('\\"', '"').replace(self._mark, "\\" + self._mark) for spelling in spellings]
        return any_of(spellings)

    def character(self, ranges: Ranges) -> Expression:
        escapes = any_of("\\" + letter for meant, letter in self._escapes.items() if holds(ranges, meant))
        plain = one_of(without(ranges, without(ANY, self.plain)))
        return either(plain, self._any_escape if ranges == ANY else escapes)

    @property
    def _any_escape(self) -> Expression:
        letters = one_of(ranges_of([*self._escapes.values(), "/"]))
        return self._rules.share(sequence(literal("\\"), either(letters, '"u" [0-9a-fA-F]{4}')))


class Raw(Strings):
    """It cannot hold any of `stops`. The first of them begins with its closer."""

    def __init__(self, rules: Rules, stops: Sequence[str]) -> None:
        super().__init__(rules)
        self._stops = stops

    @cached_property
    def free(self) -> Expression:
        return text_without(self._rules, self._stops)

    def exactly(self, text: str) -> Expression:
        return NEVER if any(stop.partition(SPACING)[0] in text for stop in self._stops) else literal(text)

    def character(self, ranges: Ranges) -> Expression:
        """Counting cannot watch for a whole closer, so its first character comes with one that rules it out."""
        first, second = self._stops[0][0], self._stops[0][1:2]
        if not holds(ranges, first) or (second and not holds(ranges, second)):
            return one_of(ranges)
        pair = sequence(literal(first), one_of(without(ranges, ranges_of(first + second)))) if second else NEVER
        return either(one_of(without(ranges, ranges_of(first))), pair)
