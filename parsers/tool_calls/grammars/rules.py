"""Expressions and rules, in the notation that llama.cpp (GBNF) and xgrammar (EBNF) both read."""

import re
from collections.abc import Iterable
from typing import Literal

Engine = Literal["xgrammar", "llama.cpp"]
Expression = str
#: Characters, as sorted ranges of code points with both ends included.
Ranges = tuple[tuple[int, int], ...]
#: Ways to write characters, each with how many it stands for.
Units = tuple[tuple[Expression, int], ...]

EMPTY: Expression = '""'
#: Matches nothing. It is never written: it swallows a sequence, and drops out of a choice.
NEVER: Expression = "<never>"
#: llama.cpp refuses a grammar that counts to 2,000.
MAX_COUNT = 1000
#: Characters of rules, equal ones counted again. Values that come later are left open.
MAX_SIZE = 4_000_000
#: The length up to which a string with escapes is counted exactly. xgrammar tries its whole vocabulary on each count.
_MAX_COUNTED: dict[Engine, int] = {"xgrammar": 8, "llama.cpp": MAX_COUNT}

#: Whitespace is bounded, or a model that is denied its next word could write it for ever.
BLANK: Expression = "blank"  # between markers
GAP: Expression = "gap"  # inside JSON
MARGIN: Expression = "margin"  # before a call, which Markdown would take for code if it were indented
_WHITESPACE = {
    BLANK: r"[ \t\r\n]{0,12}",
    GAP: r'"" | " " | "\n" [ \t]{0,32}',
    MARGIN: r'("" | [ \t\r\n]{0,8} "\n") ("" | " ")',
}

_LAST = 0x10FFFF
ANY: Ranges = ((1, 0xD7FF), (0xE000, _LAST))  # neither engine takes NUL or half of a surrogate pair
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f-\x9f\u2028\u2029]')
_SHORT_ESCAPES = {'"': r"\"", "\\": r"\\", "\n": r"\n"}
_NAME = re.compile(r"[a-z]+\d*")


class Rules:
    """A grammar in the making. Equal expressions share a rule."""

    def __init__(self, engine: Engine) -> None:
        self._max_counted = _MAX_COUNTED[engine]
        self._bodies = dict(_WHITESPACE)
        self._names: dict[Expression, str] = {}
        self._runs: dict[tuple[Units, Expression], dict[tuple[int, int | None], Expression]] = {}
        self.room = MAX_SIZE

    def reserve(self) -> str:
        """The name of a rule that is defined later, so that it can refer to itself."""
        name = f"r{len(self._bodies)}"
        self._bodies[name] = NEVER
        return name

    def define(self, name: str, body: Expression) -> str:
        self.room -= len(body)
        self._bodies[name] = body
        return name

    def share(self, body: Expression) -> Expression:
        if body in (EMPTY, NEVER) or _NAME.fullmatch(body):
            return body
        if body in self._names:
            self.room -= len(body)
        else:
            self._names[body] = self.define(self.reserve(), body)
        return self._names[body]

    def repeat(self, item: Expression, least: int = 0, most: int | None = None) -> Expression:
        """`item` must not match the empty text. A count past `MAX_COUNT` is not kept to."""
        if item == NEVER or most == 0:
            return NEVER if least else EMPTY
        if least == most == 1:
            return item
        is_class = item.startswith("[") and item.index("]") == len(item) - 1
        item = item if is_class else self.share(item)  # llama.cpp multiplies the counts of nested groups
        if most is None or most > MAX_COUNT:
            return f"{item}{{{min(least, MAX_COUNT)},}}" if least else f"{item}*"
        return f"{item}{{{least},{most}}}"

    def run(self, units: Units, least: int = 0, most: int | None = None, then: Expression = EMPTY) -> Expression:
        """So many characters, and `then`. The first unit is the usual one, and the others are escapes and the like."""
        least, most = min(least, MAX_COUNT), None if most is None or most > MAX_COUNT else most
        if len(units) < 2:
            return sequence(self.repeat(units[0][0] if units else NEVER, least, most), then)
        if (least if most is None else most) <= self._max_counted and self.room > 0:
            return self._counted(units, least, most, then)
        # Only the usual unit is counted. xgrammar is quick on a repeated class if a literal directly follows.
        usual, loop = units[0][0], self._counted(units, 0, None, then)
        uncounted = (sequence(self.repeat(usual, 0, most), unit, loop) for unit, _ in units[1:])
        return either(sequence(self.repeat(usual, least, most), then), *uncounted)

    def _counted(self, units: Units, least: int, most: int | None, then: Expression) -> Expression:
        """A rule for each count, since xgrammar is slow on tokens that reach past the end of a rule."""
        if (units, then) not in self._runs:
            loop = self.reserve()
            self.define(loop, either(then, *(sequence(unit, loop) for unit, _ in units)))
            self._runs[units, then] = {(0, None): loop, (0, 0): then}
        runs, total = self._runs[units, then], least if most is None else most
        self.room -= total

        def rest(written: int) -> tuple[int, int | None]:
            return max(least - written, 0), None if most is None else most - written

        for written in reversed(range(total)):
            if rest(written) not in runs:
                options = (sequence(unit, runs.get(rest(written + size), NEVER)) for unit, size in units)
                runs[rest(written)] = self.share(either(then if written >= least else NEVER, *options))
        return runs[rest(0)]

    def text(self, root: Expression) -> str:
        lines = (f"{name} ::= {body}\n" for name, body in self._bodies.items())
        return f"root ::= {root}\n{''.join(lines)}"


def sequence(*parts: Expression) -> Expression:
    if NEVER in parts:
        return NEVER
    kept: list[Expression] = []
    for part in parts:
        if kept and kept[-1].rpartition(" ")[2] == BLANK == part.partition(" ")[0]:
            part = part.partition(" ")[2] or EMPTY
        if part != EMPTY:
            kept.append(part)
    return " ".join(kept) or EMPTY


def choice(options: Iterable[Expression]) -> Expression:
    kept = [option for option in dict.fromkeys(options) if option != NEVER]
    if len(kept) > 1:
        return f"({' | '.join(sorted(kept, key=lambda option: option != EMPTY))})"
    return kept[0] if kept else NEVER


def either(*options: Expression) -> Expression:
    return choice(options)


def optional(*parts: Expression) -> Expression:
    return either(EMPTY, sequence(*parts))


def literal(text: str) -> Expression:
    """Every name, key and value of the client's enters the grammar here."""
    if _UNWRITABLE.search(text):
        return NEVER
    return '"' + _NEEDS_ESCAPE.sub(lambda found: _SHORT_ESCAPES.get(found[0]) or _code(ord(found[0])), text) + '"'


def any_of(texts: Iterable[str]) -> Expression:
    return choice(map(literal, texts))


def one_of(ranges: Ranges) -> Expression:
    """One character."""
    if not ranges:
        return NEVER
    others = without(ANY, ranges)
    is_negated = bool(others) and others[-1][1] < 0x80  # xgrammar cannot negate beyond ASCII
    spans = (_code(low) + (f"-{_code(high)}" if high > low else "") for low, high in (others if is_negated else ranges))
    return f"[{'^' * is_negated}{''.join(spans)}]"


def ranges_of(characters: Iterable[str]) -> Ranges:
    return merged((ord(character), ord(character)) for character in characters)


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(high, result[-1][1])
        else:
            result.append((low, high))
    return tuple(result)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    result = []
    for low, high in ranges:
        for start, end in removed:
            if start <= high and end >= low:
                if start > low:
                    result.append((low, start - 1))
                low = end + 1
        if low <= high:
            result.append((low, high))
    return tuple(result)


def holds(ranges: Ranges, character: str) -> bool:
    return any(low <= ord(character) <= high for low, high in ranges)


def _code(point: int) -> str:
    if point < 0x80 and chr(point).isalnum():
        return chr(point)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"
