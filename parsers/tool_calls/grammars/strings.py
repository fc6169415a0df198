"""The two ways to write a string: in quotation marks with escapes, and as it is up to a closer."""

import html
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from os.path import commonprefix

from .free_text import SPACING, TextWithout
from .regexes import Patterns
from .rules import (
    ANY,
    MAX_COUNT,
    NEVER,
    Expression,
    Ranges,
    Rules,
    Units,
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
_MAX_UNGROUPED, _MAX_GROUPINGS = 64, 16
_CLOSER_WATCHED = 32  # characters
_CLOSER_COUNTED = 3  # text that shares more characters with a closer is rare, and may count as shorter than it is

_HEX = "[0-9a-fA-F]"
_SURROGATES = rf'[dD] [89abAB] {_HEX}{{2}} "\\u" [dD] [c-fC-F] {_HEX}{{2}}'  # half of a pair is no character
_CODE_POINT = f'"u" ([0-9a-cefA-CEF] {_HEX}{{3}} | [dD] [0-7] {_HEX}{{2}} | {_SURROGATES})'

_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_DATE = rf"(\d{{4}}-{_DAY}|{_LEAP_YEAR}-02-29)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_LABEL = "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*"
_CLOCK_SPAN = r"T(\d+H(\d+M)?(\d+(\.\d+)?S)?|\d+M(\d+(\.\d+)?S)?|\d+(\.\d+)?S)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_BYTE}(\.{_BYTE}){{3}}",
    "duration": rf"-?P((\d+[YMWD])+({_CLOCK_SPAN})?|{_CLOCK_SPAN})",
    "hostname": rf"{_LABEL}(\.{_LABEL})*\.?",
    "email": r"[\w.!#$%&'*+/=?^`{|}~-]+@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*",
}


class Strings(ABC):
    """What stands between a string's delimiters."""

    def __init__(self, rules: Rules, stops: Sequence[str] = ()) -> None:
        self._rules, self._stops = rules, stops
        self._patterned: dict[Hashable, Expression] = {}

    @property
    @abstractmethod
    def free(self) -> Expression: ...

    @abstractmethod
    def exactly(self, text: str) -> Expression: ...

    @abstractmethod
    def units(self, ranges: Ranges) -> Units: ...

    def of(self, branch: Branch, closer: Expression) -> Expression:
        least, most = branch.counts("minLength", "maxLength")
        if listed := [text for text in branch.values if self.exactly(text) != NEVER]:
            return sequence(self._listed(listed), closer)
        formats = [f"^{_FORMATS[name]}$" for name in branch.all("format", str) if name in _FORMATS]
        only_forbids_empty = least == 1 and most is None
        # A run cannot end with a character that its closer begins with, as the operator "<" does.
        not_empty = [r"[\s\S]"] if only_forbids_empty and self._stops else []
        for pattern in branch.all("pattern", str)[:1] + formats[:1] + not_empty:
            if (key := (pattern, least, most, closer)) not in self._patterned:
                self._patterned[key] = Patterns(self._rules, self.units, self._stops).holding(*key)
            if self._patterned[key] != NEVER:
                return self._patterned[key]
        has_countable_limit = most is not None and most <= MAX_COUNT
        if least or has_countable_limit:
            return self._rules.run(self.units(ANY), least, most, closer)
        return sequence(self.free, closer)

    def _listed(self, texts: list[str], depth: int = 0) -> Expression:
        """Many are grouped by how they begin. llama.cpp compares each option that is still open with all others."""
        if len(texts) <= _MAX_UNGROUPED or depth == _MAX_GROUPINGS:
            return choice(map(self.exactly, texts))
        size, rests = len(commonprefix(texts)) + 1, defaultdict(list)  # noqa: RUF071 (they are no paths)
        for text in dict.fromkeys(texts):
            rests[text[:size]].append(text[size:])
        groups = ((start, self._rules.share(self._listed(group, depth + 1))) for start, group in rests.items())
        return choice(sequence(self.exactly(start), rest) for start, rest in groups)


class Escaped(Strings):
    """As in JSON, or in Python with either mark."""

    def __init__(self, rules: Rules, mark: str) -> None:
        super().__init__(rules)
        self._mark = mark
        self._escapes = {mark: mark, "\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
        self.plain = without(without(ANY, CONTROLS), ranges_of(mark + "\\"))

    @cached_property
    def free(self) -> Expression:
        return self._rules.run(self.units(ANY))

    def exactly(self, text: str) -> Expression:
        spellings = [json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True)]
        if self._mark != '"':
            spellings = [spelling.replace('\\"', '"').replace(self._mark, "\\" + self._mark) for spelling in spellings]
        return any_of(spellings)

    def units(self, ranges: Ranges) -> Units:
        letters = ranges_of(letter for meant, letter in self._escapes.items() if holds(ranges, meant))
        escapes = sequence(literal("\\"), one_of(letters))
        plain = one_of(without(ranges, without(ANY, self.plain)))
        escaped = self._any_escape if ranges == ANY else escapes
        return tuple((unit, 1) for unit in (plain, escaped) if unit != NEVER)

    @property
    def _any_escape(self) -> Expression:
        letters = one_of(ranges_of([*self._escapes.values(), "/"]))
        return sequence(literal("\\"), self._rules.share(either(letters, _CODE_POINT)))


class WithEntities(Escaped):
    """JSON inside XML."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules, '"')
        self.plain = without(self.plain, ranges_of("&<"))

    def exactly(self, text: str) -> Expression:
        return with_entities(json.dumps(text, ensure_ascii=False)[1:-1])

    @property
    def _any_escape(self) -> Expression:
        return either(super()._any_escape, *map(with_entities, ("&", "<", ">", "'", '\\"')))


def with_entities(text: str) -> Expression:
    escaped = html.escape(text)
    numeric = escaped.replace("&quot;", "&#34;").replace("&#x27;", "&#39;")  # as Jinja writes them
    return any_of((escaped, numeric, html.escape(text, quote=False)))


class Raw(Strings):
    """It cannot hold any of `stops`. The first of them begins with its closer."""

    @cached_property
    def free(self) -> Expression:
        return TextWithout(self._rules, self._stops).rule()

    def exactly(self, text: str) -> Expression:
        return NEVER if any(stop.partition(SPACING)[0] in text for stop in self._stops) else literal(text)

    def units(self, ranges: Ranges) -> Units:
        """Counting cannot watch for a closer, so what begins like one comes with the character that rules it out."""
        closer = self._stops[0].partition(SPACING)[0][:_CLOSER_WATCHED]
        if not all(holds(ranges, character) for character in closer):
            return ((one_of(ranges), 1),) if ranges else ()
        usual, *others = (without(ranges, ranges_of(closer[0] + due)) for due in closer)
        units = [(one_of(without(usual, ranges_of("\n"))), 1)]
        if holds(usual, "\n"):  # a unit of its own, since it may be the closer's padding
            units.append((literal("\n"), 1))
        first = literal(closer[0])
        rests = [sequence(literal(closer[1:size]), one_of(rest)) for size, rest in enumerate(others, 1)]
        units += [(sequence(first, rest), size) for size, rest in enumerate(rests[:_CLOSER_COUNTED], 2)]
        rare = either(*rests[_CLOSER_COUNTED:], sequence(self._rules.repeat(first, 1), choice(rests)))
        units.append((sequence(first, self._rules.share(rare)), _CLOSER_COUNTED))
        return tuple((unit, size) for unit, size in units if unit != NEVER)
