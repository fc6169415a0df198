"""From the upstream's bytes to the client's bytes, with no I/O: reader, decoder, stages, encoder.

    begin(request) -> feed(bytes) ... until it is `over` -> begin(...) again for each paused choice -> close()

Each call returns the client's next bytes, and none raises: a fault is left in `error`, after the text before it.
When a call leaves a `question`, nothing more is read until the caller has looked that up and given the `answer`.
"""

from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

from ..adapters import fields
from ..errors import ApiError, as_api_error, broken_reply
from ..jsonio import Json, loads_strictly, object_in
from ..models.prompt import Prompt
from ..planning.plan import Plan
from ..transport.sse import DONE, EventReader
from .choice import Choice
from .events import IDENTITY, Aside, Encoder, Event
from .fast import FastPath
from .prompt_echo import KEPT, parse_abridged
from .questions import Asking, Question
from .reader import Observer, ReplyReader, reports_error
from .sources import UpstreamRequest
from .usage import turn_usage


class Pipeline:
    _sse: EventReader

    def __init__(
        self, plan: Plan, spelling: Mapping[int, str], encoder: Encoder, observer: Observer | None = None
    ) -> None:
        """`spelling` has the text of each token id, as far as that has been looked up."""
        self._plan, self._spelling, self._encoder, self._observer = plan, spelling, encoder, observer
        self._intervenes = plan.intervenes
        self.readers: list[ReplyReader] = []
        #: Those of the first reply, as far as they have come.
        self.choices: Collection[Choice] = ()
        self.question: Question | None = None
        self.error: ApiError | None = None
        #: What the client was told, if it asked.
        self.usage: Json | None = None
        #: Nothing more is wanted of the present reply.
        self.over = False
        #: It has neither ended a choice nor a question nor an error, so its caller need only pass the bytes on.
        self.is_routine = True
        self._is_open_to_fast_path = False  # the next bytes begin an event, and none is waiting
        self._fast_path: FastPath | None = None
        self._payloads: deque[bytes | None] = deque()  # None is the end of the reply's bytes
        self._waiting: Asking[None] | None = None
        self._events: list[Event] = []

    @property
    def prompt(self) -> Prompt | None:
        return self.readers[0].prompt if self.readers else None

    @property
    def fast_path(self) -> FastPath | None:
        """A caller in a hurry may offer it the next bytes. What it takes need not be fed."""
        return self._fast_path if self._is_open_to_fast_path else None

    @property
    def cut_short(self) -> bool:
        """All choices of the present reply have ended, but the upstream is still working on some."""
        reader = self.readers[-1]
        return reader.all_ended and not all(choice.upstream_is_done for choice in reader.choices.values())

    @property
    def only_usage_is_left(self) -> bool:
        """The proxy has ended every choice itself, and is still reading."""
        return self._intervenes and not self.over and self.cut_short

    def begin(self, request: UpstreamRequest, prompt: Prompt | None, continued: Choice | None = None) -> None:
        """Expect the reply to `request`. Without a `prompt`, the reply is expected to bring it."""
        reader = ReplyReader(self._plan, request.reading, prompt, self._spelling, continued, self._observer)
        self.readers.append(reader)
        self.choices = self.readers[0].choices.values()
        self.over, self._sse = False, EventReader()
        self._payloads.clear()
        self.is_routine, self._is_open_to_fast_path = True, False
        may_hurry = request.reading.streams and not self._observer
        self._fast_path = FastPath(reader, self._encoder, hides=self._plan.hidden) if may_hurry else None

    def feed(self, data: bytes) -> bytes:
        """Take a stream's next bytes, or b"" at its end."""
        try:
            self._payloads += self._sse.feed(data) if data else [*self._sse.flush(), None]
        except ApiError as error:
            return self.break_off(error)
        return self._read_on()

    def feed_whole(self, data: bytes) -> bytes:
        """Take a whole response, which is read as a stream of one chunk."""
        return self._run(self._read_whole(data))

    def answer(self, answer: Any) -> bytes:
        assert self._waiting
        return self._run(self._waiting, answer) + self._read_on()

    def break_off(self, error: ApiError) -> bytes:
        """No more will come. A reply that breaks after every choice has ended is no fault."""
        reader = self.readers[-1]
        self.catch_up()
        if not (error.cause == "upstream_broken" and reader.all_ended):
            self.error = self.error or error
        self.over, self.question, self._waiting = True, None, None
        self.is_routine = self._is_open_to_fast_path = False
        self._events += reader.flush()
        return self._encode()

    def catch_up(self) -> None:
        """Bring the choices up to date with what has gone the fast way."""
        if self._fast_path:
            self._fast_path.catch_up()

    def end_paused(self, choice: Choice, finish: str) -> bytes:
        """A paused choice is not to go on after all."""
        self._events.append(choice.end(self._identity_of(self.readers[0]), finish))
        return self._encode()

    def close(self) -> bytes:
        """Usage comes last, and covers all requests."""
        return self._run(self._sum_up()) if self._plan.wants_usage else b""

    def _read_on(self) -> bytes:
        payloads, reader, out = self._payloads, self.readers[-1], []
        is_stopped = self.over or self.question
        while payloads and not is_stopped:
            # The first event may repeat the whole prompt, so it is not copied for a fast path that knows no shape.
            if self._fast_path and reader.choices:
                out += self._fast_path.take_from(payloads)
            if payloads:
                out.append(self._read_in_full(payloads.popleft()))
                is_stopped = self.over or self.question
        self.is_routine = not (is_stopped or reader.any_ended)
        self._is_open_to_fast_path = self.is_routine and self._sse.is_between_events
        return b"".join(out)

    def _read_in_full(self, payload: bytes | None) -> bytes:
        if not payload or payload == DONE:
            return self._run(self._read_unusual(payload))
        try:
            work = self.readers[-1].read(self._abridged(payload) or loads_strictly(payload), self._events)
        except ValueError:
            work = self._read_unusual(payload)
        return self._run(work, payload=payload)

    def _run(self, work: Asking[None], answer: Any = None, payload: bytes | None = None) -> bytes:
        """Do `work` until it is done or has a question, and encode the events that it has left."""
        try:
            self.catch_up()
            self.question, self._waiting = work.send(answer), work
        except StopIteration:
            self.question = self._waiting = None
        except Exception as error:  # the text so far is sent whatever it was
            return self.break_off(as_api_error(error))
        if self._fast_path and not self.over:
            self._fast_path.review(None if self.question else payload)
        if self.only_usage_is_left and not self.question:
            # Without running usage, the count comes only at the reply's end. The driver waits a moment for that.
            reader = self.readers[-1]
            awaits_usage = self._plan.wants_usage and not (reader.meter.running or reader.has_paused)
            self.over = not awaits_usage
        return self._encode()

    def _encode(self) -> bytes:
        if not self._events:
            return b""
        try:
            return self._encoder.encode(self._events)
        except ApiError as error:  # the client's format cannot say how the reply ended
            self.over, self.error = True, self.error or error
            return b""
        finally:
            self._events.clear()

    def _read_unusual(self, payload: bytes | None) -> Asking[None]:
        """The stream's end, or an event that is not strict JSON."""
        reader = self.readers[-1]
        if payload is None and not reader.all_ended:
            raise broken_reply("ended its stream before the reply was complete")
        if payload == DONE and not reader.choices:
            raise broken_reply("ended its stream without a choice")
        if payload is None or payload == DONE:
            self.over = True
            self._events += reader.flush()
        elif payload.strip():
            yield from reader.read(_parse(payload, "an event"), self._events)

    def _read_whole(self, data: bytes) -> Asking[None]:
        reader, chunk = self.readers[-1], self._abridged(data) or _parse(data, "a reply")
        if not (chunk.get("choices") or reports_error(chunk)):
            raise broken_reply("sent a reply without choices")
        yield from reader.read(chunk, self._events)
        self.over = True
        self._events += reader.flush()

    def _abridged(self, data: bytes) -> Json | None:
        if len(data) <= KEPT or self._observer:
            return None
        return parse_abridged(data, [key for key in self.readers[-1].private if key in fields.PROMPT_IN_REPLY])

    @staticmethod
    def _identity_of(reader: ReplyReader) -> Json:
        return {key: reader.envelope[key] for key in IDENTITY if key in reader.envelope}

    def _sum_up(self) -> Asking[None]:
        first, last = self.readers[0], self.readers[-1]
        if (usage := (yield from turn_usage(first.meter, self.choices, continued=first is not last))) is None:
            return
        self.usage = usage
        envelope = last.meter.closing or (self._identity_of(last) if self._plan.streams else {})
        self._events.append(Aside(envelope | {"usage": usage}))


def _parse(data: bytes, what: str) -> Json:
    if (chunk := object_in(data)) is None:
        raise broken_reply(f"sent {what} that is not a JSON object")
    return chunk
