"""What a turn tells a client format, and the whole reply that those events add up to."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...parsers import Piece
from ...parsers.splitter import ANSWER, CALL, REASONING
from ..jsonio import Json, dig


@dataclass(slots=True)
class Update:
    """News of one choice. The dictionaries hold whatever the upstream sent that the proxy does not own."""

    envelope: Json
    choice: Json
    message: Json
    pieces: list[Piece]
    finish: str | None = None
    stop_string: str | None = None


@dataclass(slots=True)
class Aside:
    """A chunk about no choice. The last one has the usage, if that is wanted and known."""

    envelope: Json


Event = Update | Aside


class CallPart(NamedTuple):
    """What a call's piece carries: a tool call or a fragment of one, and which call of the choice that is."""

    number: int
    fields: Json


class Calls:
    """Assembles tool calls from their fragments."""

    def __init__(self) -> None:
        self._calls: dict[int, tuple[Json, list[str]]] = {}

    def add(self, part: CallPart) -> None:
        arguments = dig(part.fields, "function", "arguments")
        call, parts = self._calls.setdefault(part.number, (part.fields, []))
        parts += [arguments] if isinstance(arguments, str) else []
        if call is not part.fields:
            call |= {name: value for name, value in part.fields.items() if value and not call.get(name)}
            if name := dig(part.fields, "function", "name"):
                call["function"]["name"] = name

    def whole(self) -> list[Json]:
        for number, (call, parts) in self._calls.items():
            if parts:
                call["function"]["arguments"] = "".join(parts)
            if "index" in call:
                call["index"] = number
        return [call for call, _ in self._calls.values()]


@dataclass
class Outcome:
    """One choice, complete."""

    choice: Json = field(default_factory=dict)
    message: Json = field(default_factory=dict)
    calls: Calls = field(default_factory=Calls)
    finish: str | None = None
    stop_string: str | None = None
    _reasoning: list[str] = field(default_factory=list)
    _answer: list[str] = field(default_factory=list)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    @property
    def answer(self) -> str:
        return "".join(self._answer)

    def add(self, update: Update) -> None:
        _merge(self.choice, update.choice)
        _merge(self.message, update.message, join_text=True)
        self.finish, self.stop_string = update.finish or self.finish, update.stop_string or self.stop_string
        self.add_pieces(update.pieces)

    def add_pieces(self, pieces: list[Piece]) -> None:
        for kind, text, call in pieces:
            if kind is REASONING:
                self._reasoning.append(text)
            elif kind is ANSWER:
                self._answer.append(text)
            elif kind is CALL:
                self.calls.add(call)
            else:
                self._reasoning = [self.reasoning.removesuffix(text)]


@dataclass
class Completion:
    envelope: Json = field(default_factory=dict)
    outcomes: dict[int, Outcome] = field(default_factory=dict)

    def add(self, event: Event) -> None:
        known = self.envelope
        known |= {key: value for key, value in event.envelope.items() if known.get(key) is None or key in _LATEST}
        if isinstance(event, Update):
            self.outcomes.setdefault(event.choice["index"], Outcome()).add(event)


_LATEST = ("usage", "timings")


def _merge(known: Json, news: Json, join_text: bool = False) -> None:
    """Lists, such as logprobs and token ids, come a part at a time."""
    for key, value in news.items():
        before = known.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            _merge(before, value)
        elif type(before) is type(value) and isinstance(value, list | str if join_text else list):
            known[key] += value
        elif value is not None or key not in known:
            known[key] = value
