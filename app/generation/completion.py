"""The whole reply that a turn's events add up to."""

from collections import defaultdict

from msgspec import Struct, field

from ...parsers import Kind, Piece
from ...parsers.splitter import ANSWER, CALL, REASONING
from ..adapters.fields import RUNNING_TOTALS
from ..jsonio import Json
from .calls import MadeCall
from .events import Encoder, Event, PlainWriter, Update, has_news


class WholeChoice(Struct):
    """One choice, complete."""

    choice: Json = {}
    finish: str | None = None
    stop_string: str | None = None
    _reasoning: list[str] = []
    _answer: list[str] = []
    _calls: defaultdict[int, MadeCall] = field(default_factory=lambda: defaultdict(MadeCall))
    _others: Json = {}
    _texts: dict[str, list[str]] = {}

    @property
    def message(self) -> Json:
        """The fields that the proxy does not own. A string that each delta repeats is a label, and no growing text."""
        return self._others | {
            key: parts[0] if len(set(parts)) == 1 else "".join(parts) for key, parts in self._texts.items()
        }

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    @property
    def answer(self) -> str:
        return "".join(self._answer)

    @property
    def calls(self) -> list[Json]:
        return [call.whole(number) for number, call in self._calls.items()]

    def add(self, update: Update) -> None:
        _merge(self.choice, update.choice)
        for key, value in update.message.items():
            if value and isinstance(value, str):
                self._texts.setdefault(key, []).append(value)
        _merge(self._others, update.message)
        self.finish, self.stop_string = update.finish or self.finish, update.stop_string or self.stop_string
        self.add_pieces(update.pieces)

    def add_pieces(self, pieces: list[Piece]) -> None:
        for kind, text, call in pieces:
            if kind is REASONING:
                self._reasoning.append(text)
            elif kind is ANSWER:
                self._answer.append(text)
            elif kind is CALL:
                self._calls[call.number].add(call)
            else:
                self._reasoning = [self.reasoning.removesuffix(text)]


class Completion(Encoder):
    """Takes an encoder's place where the client wants a whole reply."""

    def __init__(self) -> None:
        self.envelope: Json = {}
        self.outcomes: defaultdict[int, WholeChoice] = defaultdict(WholeChoice)

    def encode(self, events: list[Event]) -> bytes:
        for event in events:
            self.add(event)
        return b""

    def plain_writer(self, envelope: Json, choice: Json, kind: Kind) -> PlainWriter:
        if has_news(envelope, choice):
            return super().plain_writer(envelope, choice, kind)
        outcome = self.outcomes[choice["index"]]

        def write(text: str) -> bytes:
            outcome.add_pieces([Piece(kind, text)])
            return b""

        return write

    def add(self, event: Event) -> None:
        known, news = self.envelope, event.envelope
        known |= {k: v for k, v in news.items() if known.get(k) is None or k in RUNNING_TOTALS} if known else news
        if isinstance(event, Update):
            self.outcomes[event.choice["index"]].add(event)


def _merge(known: Json, news: Json) -> None:
    """Lists, such as logprobs and token ids, come a part at a time."""
    for key, value in news.items():
        before = known.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            _merge(before, value)
        elif isinstance(before, list) and isinstance(value, list):
            known[key] += value
        elif value is not None or key not in known:
            known[key] = value
