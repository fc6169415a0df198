"""Text that is free but for some markers. A grammar has no "not", so each is an automaton, with a rule for a state.

When it compiles, xgrammar tries every token that can begin in a rule. So the moves that most tokens begin with have
rules of their own, which the states share.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from .rules import ANY, EMPTY, NEVER, Expression, Ranges, Rules, choice, holds, one_of, ranges_of, sequence, without

#: In a marker, any whitespace or none.
SPACING = "\0"
#: So much of a marker is watched for where a false alarm does little harm.
HINT = 4

_WHITESPACE = " \t\r\n"
_OTHER = "\uffff"  # stands for every character that a state does not name
_FENCE = 3
_MOST_TOKENS_BEGIN_WITH = ((0x20, 0x20), (0x80, 0x10FFFF))
_State = TypeVar("_State", bound=Hashable)
_Rests = frozenset[str]


class _Automaton(Generic[_State]):
    """`named` gives the characters that matter in a state, `step` the next state, and `leave` what may come instead."""

    def __init__(
        self,
        rules: Rules,
        named: Callable[[_State], Iterable[str]],
        step: Callable[[_State, str], _State | None],
        leave: Callable[[_State], Expression],
        alphabet: Ranges = ANY,
    ) -> None:
        self._rules, self._named, self._step, self._leave, self._alphabet = rules, named, step, leave, alphabet
        self._names: dict[_State, str] = {}
        self._unwritten: list[_State] = []

    def rule(self, start: _State) -> Expression:
        name = self._name(start)
        while self._unwritten:
            self._write(self._unwritten.pop())
        return name

    def _name(self, state: _State) -> str:
        if state not in self._names:
            self._names[state] = self._rules.reserve()
            self._unwritten.append(state)
        return self._names[state]

    def _write(self, state: _State) -> None:
        usual = self._step(state, _OTHER)
        unusual: dict[_State | None, str] = defaultdict(str)
        for character in sorted(set(self._named(state))):
            if holds(self._alphabet, character) and (target := self._step(state, character)) != usual:
                unusual[target] += character
        options = [
            sequence(one_of(ranges_of(characters)), self._name(target))
            for target, characters in unusual.items()
            if target is not None
        ]
        if usual is not None:
            others = without(self._alphabet, ranges_of("".join(unusual.values())))
            # xgrammar is quick on a rule that goes on with itself.
            name = self._name(usual)
            options.append(sequence(one_of(others), name) if usual == state else shared_move(self._rules, others, name))
        self._rules.define(self._names[state], choice([*options, self._leave(state)]))


def shared_move(rules: Rules, ranges: Ranges, target: Expression) -> Expression:
    seldom = without(ranges, _MOST_TOKENS_BEGIN_WITH)
    return choice(rules.share(sequence(one_of(part), target)) for part in (seldom, without(ranges, seldom)))


class Watch:
    """Looks for markers. Its state is what each marker that has begun still lacks."""

    def __init__(self, markers: Iterable[str]) -> None:
        self._by_first: dict[str, list[str]] = defaultdict(list)
        for marker in markers:
            self._by_first[marker[0]].append(marker[1:])

    def named(self, rests: _Rests) -> list[str]:
        return [*self._by_first, *(rest.lstrip(SPACING)[0] for rest in rests), *_WHITESPACE]

    def step(self, rests: _Rests, character: str) -> _Rests | None:
        """None once a marker is whole."""
        after = set(self._by_first.get(character, ()))
        for rest in rests:
            if rest[0] == SPACING and character in _WHITESPACE:
                after.add(rest)
            if (due := rest.lstrip(SPACING))[0] == character:
                after.add(due[1:])
        return None if "" in after else frozenset(after)


class TextWithout:
    def __init__(self, rules: Rules, markers: Iterable[str]) -> None:
        watch = Watch(markers)
        self._automaton: _Automaton[_Rests] = _Automaton(rules, watch.named, watch.step, lambda _: EMPTY)

    def rule(self, not_first: Iterable[str] = ()) -> Expression:
        """It may be empty, and does not begin with one of `not_first`."""
        return self._automaton.rule(frozenset(not_first))


def word_other_than(rules: Rules, words: Collection[str], alphabet: Ranges) -> Expression:
    """A space stands only inside it. At either end a reader may drop one, and so find one of `words`."""

    def step(rests: _Rests, character: str) -> _Rests | None:
        after = frozenset(rest[1:] for rest in rests if rest[:1] == character)
        if character == " ":
            return None if rests == first else after | {""}
        return after

    def named(rests: _Rests) -> list[str]:
        return [" ", *(rest[0] for rest in rests if rest)]

    first = frozenset(["", "\0", *words])  # no text holds NUL, so no later state is like this one
    return _Automaton(rules, named, step, lambda rests: NEVER if "" in rests else EMPTY, alphabet).rule(first)


class _Place(NamedTuple):
    rests: _Rests = frozenset()
    code: str = ""  # "span" or "fence"
    ticks: int = 0  # just read, and not yet acted on
    begins_line: bool = False
    quotes_marker: bool = False  # so the code has to be closed
    is_first: bool = False


class Prose:
    """Markdown in which a marker stands only inside code that is closed again.

    Outside code the text may give way to `onward`. Inside, it may give way to `last`, since the code may never close.
    """

    def __init__(self, rules: Rules, markers: Collection[str], onward: Expression, last: Expression) -> None:
        self._onward, self._last = onward, last
        self._outside, self._inside = Watch(markers), Watch(hint_of(marker) for marker in markers)
        self._has_code = not any("`" in marker for marker in markers)
        self._automaton = _Automaton(rules, self._named, self._step, self._leave)

    def anywhere(self) -> Expression:
        return self._automaton.rule(_Place())

    def from_first_word(self, not_first: Iterable[str]) -> Expression:
        """Not empty. It begins neither with whitespace nor with one of `not_first`."""
        return self._automaton.rule(_Place(frozenset(not_first), begins_line=True, is_first=True))

    def _named(self, place: _Place) -> list[str]:
        return ["`", *self._outside.named(place.rests)]

    def _leave(self, place: _Place) -> Expression:
        place = _after_ticks(place)
        if place.is_first or place.quotes_marker:
            return NEVER
        return self._last if place.code else self._onward

    def _step(self, place: _Place, character: str) -> _Place | None:
        if place.is_first and character in _WHITESPACE:
            return None
        if character == "`" and self._has_code:
            ticks = min(place.ticks + 1, _FENCE) if place.begins_line else 1
            return place._replace(rests=frozenset(), ticks=ticks, is_first=False)
        place = _after_ticks(place)
        code, quotes_marker = place.code, place.quotes_marker
        may_stay_unclosed = code == "span" and not quotes_marker
        if character == "\n" and may_stay_unclosed:
            code = ""
        rests = (self._inside if code else self._outside).step(place.rests, character)
        if rests is None and not code:
            return None
        if rests is None or quotes_marker:
            rests, quotes_marker = frozenset(), True
        begins_line = character == "\n" or (place.begins_line and character in _WHITESPACE)
        return _Place(rests, code, 0, begins_line and code != "span", quotes_marker)


def _after_ticks(place: _Place) -> _Place:
    if not place.ticks:
        return place
    if not place.code:
        return _Place(code="fence" if place.ticks == _FENCE else "span")
    if place.code == "span" or place.ticks == _FENCE:
        return _Place()
    return place._replace(ticks=0, begins_line=False)


def hint_of(marker: str) -> str:
    return marker[:HINT].rstrip(SPACING)
