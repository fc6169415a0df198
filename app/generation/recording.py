"""A pipeline that remembers all that it was given, so that a capture can give it the same again."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ...parsers import Kind, Piece
from ..adapters import Adapter
from ..jsonio import Json
from ..models.prompt import Prompt
from ..planning.plan import Plan
from .choice import Choice
from .completion import WholeChoice
from .events import Encoder, Event, PlainWriter, Update
from .pipeline import Pipeline
from .questions import Compute, Question
from .reader import Observer
from .sources import UpstreamRequest


@dataclass
class Trip:
    """One request to the upstream, and what came back."""

    request: UpstreamRequest
    #: 0 if no reply began.
    status: int = 200
    prompt: Prompt | None = None
    #: The index of the paused choice that it went on with.
    continues: int | None = None
    whole: bool = False
    #: The body, cut as it was read. An empty part is a stream's end.
    parts: list[bytes] = field(default_factory=list)


class Deliveries(Encoder):
    """Notes each choice's text and calls on their way to `encoder`."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self.outcomes: defaultdict[int, WholeChoice] = defaultdict(WholeChoice)

    def encode(self, events: list[Event]) -> bytes:
        for event in events:
            if isinstance(event, Update):
                outcome = self.outcomes[event.choice["index"]]
                outcome.add_pieces(event.pieces)
                outcome.finish = event.finish or outcome.finish
        return self._encoder.encode(events)

    def plain_writer(self, envelope: Json, choice: Json, kind: Kind) -> PlainWriter:
        outcome, write = self.outcomes[choice["index"]], self._encoder.plain_writer(envelope, choice, kind)

        def note_and_write(text: str) -> bytes:
            outcome.add_pieces([Piece(kind, text)])
            return write(text)

        return note_and_write


class RecordingPipeline(Pipeline):
    """`room` is how many bytes of replies it may keep."""

    def __init__(self, plan: Plan, adapter: Adapter, encoder: Encoder, observer: Observer | None, room: int) -> None:
        self.deliveries = Deliveries(encoder)
        super().__init__(plan, adapter.spelling.texts, self.deliveries, observer)
        self.plan, self.adapter, self._room = plan, adapter, room
        self.trips: list[Trip] = []
        self.answers: list[tuple[Question, Any]] = []

    @property
    def overflowed(self) -> bool:
        return self._room < 0

    @property
    def fast_path(self) -> None:
        return None  # all bytes must be fed, to be kept

    def begin(self, request: UpstreamRequest, prompt: Prompt | None, continued: Choice | None = None) -> None:
        self.trips.append(Trip(request, prompt=prompt, continues=continued.index if continued else None))
        super().begin(request, prompt, continued)

    def refused(self, request: UpstreamRequest, status: int, body: bytes) -> None:
        self.trips.append(Trip(request, status, whole=True))
        self._keep(body)

    def feed(self, data: bytes) -> bytes:
        self._keep(data)
        return super().feed(data)

    def feed_whole(self, data: bytes) -> bytes:
        self.trips[-1].whole = True
        self._keep(data)
        return super().feed_whole(data)

    def answer(self, answer: Any) -> bytes:
        assert self.question
        if not isinstance(self.question, Compute):
            self.answers.append((self.question, answer))
        return super().answer(answer)

    def _keep(self, data: bytes) -> None:
        self._room -= len(data)
        if not self.overflowed:
            self.trips[-1].parts.append(data)
