"""An automaton for a pattern, written with a rule for each set of places that a text can have reached.

So an engine has one way to read a text. Given several, xgrammar takes longer for each token than for the last.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from .free_text import Watch, shared_move
from .rules import NEVER, Expression, Ranges, Rules, Units, choice, merged, sequence

_MAX_WORK = 300_000  # steps, for one pattern
#: What xgrammar may spend on compiling one pattern. It tries every token that a state can begin with.
_MAX_WEIGHT = 3000
_WEIGHTS = ((1000, 50), (20, 10))  # of a move on more than so many characters. A state weighs 1.


class Inexpressible(Exception):
    pass


class Place(NamedTuple):
    following: list[int]
    #: What leads on from here: a character, the text's start or end, or nothing.
    needs: Ranges | Literal["start", "end"] | None = None


class _State(NamedTuple):
    places: frozenset[int]
    is_match: bool
    rests: frozenset[str] = frozenset()


class Matcher:
    """A text that reaches place 0 matches."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._work = rules, 0
        self.places = [Place([])]
        #: From here, any text matches.
        self.free: int | None = None

    def add(self, *following: int, needs: Ranges | Literal["start", "end"] | None = None) -> int:
        self._spend(10)
        self.places.append(Place(list(following), needs))
        return len(self.places) - 1

    def is_anchored(self, place: int) -> bool:
        """Only at the text's start does anything lead on from it."""
        return self._reached([place]) == _State(frozenset(), is_match=False)

    def written(
        self, start: int, units: Callable[[Ranges], Units], closer: Expression, stops: Sequence[str]
    ) -> Expression:
        """Texts that match and hold none of `stops`, and then `closer`."""
        first = self._reached([start], is_at_start=True)
        table = self._table(first, Watch(stops))
        table = {state: {to: ranges for to, ranges in moves.items() if units(ranges)} for state, moves in table.items()}
        if first not in (alive := _alive(table)):
            return NEVER
        names = {state: self._rules.reserve() for state in alive}
        for state, name in names.items():
            options = [closer if state.is_match else NEVER]
            for target, ranges in table[state].items():
                if target not in names:
                    continue
                may_be_shared = stops and target != state and not target.rests
                if may_be_shared and _weight(ranges):
                    options.append(shared_move(self._rules, ranges, names[target]))
                else:
                    options += (sequence(unit, names[target]) for unit, _ in units(ranges))
            self._rules.define(name, choice(options))
        return names[first]

    def _table(self, first: _State, watch: Watch) -> dict[_State, dict[_State, Ranges]]:
        table: dict[_State, dict[_State, Ranges]] = {}
        due, weights = [first], dict[frozenset[int], int]()
        while due:
            if (state := due.pop()) in table:
                continue
            table[state] = self._moves(state, watch)
            due += table[state]
            weights[state.places] = max([weights.get(state.places, 0), *map(_weight, table[state].values())])
            self._spend(len(weights) // 100)
            if len(table) + sum(weights.values()) > _MAX_WEIGHT:
                raise Inexpressible
        return table

    def _moves(self, state: _State, watch: Watch) -> dict[_State, Ranges]:
        spans = [(span, place) for place in state.places for span in self._characters(place)]
        named = [(ord(character),) * 2 for character in watch.named(state.rests)]
        cuts = sorted({edge for low, high in (*named, *(span for span, _ in spans)) for edge in (low, high + 1)})
        self._spend(len(cuts) * (1 + len(spans) // 20))
        found: dict[tuple[frozenset[int], frozenset[str]], list[tuple[int, int]]] = defaultdict(list)
        for first, end in pairwise(cuts):
            places = frozenset(self.places[place].following[0] for (low, high), place in spans if low <= first <= high)
            if places and (rests := watch.step(state.rests, chr(first))) is not None:
                found[places, rests].append((first, end - 1))
        moves: dict[_State, Ranges] = {}
        for (places, rests), ranges in found.items():
            target = self._reached(places)._replace(rests=rests)
            moves[target] = merged([*moves.get(target, ()), *ranges])
        return moves

    def _characters(self, place: int) -> Ranges:
        return needs if isinstance(needs := self.places[place].needs, tuple) else ()

    def _reached(self, places: Iterable[int], *, is_at_start: bool = False) -> _State:
        """All places that these lead to without a character."""
        due, seen = [(place, False) for place in places], set()
        passable = (None, "end", "start") if is_at_start else (None, "end")
        while due:
            if (entry := due.pop()) not in seen:
                seen.add(entry)
                (following, needs), has_ended = self.places[entry[0]], entry[1]
                if needs in passable:
                    due += ((place, has_ended or needs == "end") for place in following)
        self._spend(len(seen))
        if self.free is not None and (self.free, False) in seen:
            return _State(frozenset([self.free]), is_match=True)
        waiting = frozenset(place for place, has_ended in seen if not has_ended and self._characters(place))
        return _State(waiting, is_match=(0, False) in seen or (0, True) in seen)

    def _spend(self, steps: int) -> None:
        self._work += steps
        self._rules.room -= steps
        if self._work > _MAX_WORK or self._rules.room <= 0:
            raise Inexpressible


def _weight(ranges: Ranges) -> int:
    size = sum(high - low + 1 for low, high in ranges)
    return next((weight for least, weight in _WEIGHTS if size > least), 0)


def _alive(table: dict[_State, dict[_State, Ranges]]) -> list[_State]:
    """The states from which a match can be reached. In any other, a model could never end its turn."""
    sources = defaultdict(list)
    for state, moves in table.items():
        for target in moves:
            sources[target].append(state)
    due, alive = [state for state in table if state.is_match], set()
    while due:
        if (state := due.pop()) not in alive:
            alive.add(state)
            due += sources[state]
    return [state for state in table if state in alive]
