"""The one short way through the pipeline, for the event that nearly all are: one more word of a text or an argument.

Such events differ from each other only in that word, and in a few numbers. So the fast path learns their shape from
an event that has gone the full way, and from then on parses nothing else. The choice's stages say how much text may
go by like that, and are shown all of it at once before the next event goes the full way.

It gives the same bytes as the full way, or declines having changed nothing. The tests hold it to that.
"""

from collections import deque
from collections.abc import Callable, Mapping

import orjson

from ...parsers import Kind
from ...parsers.markers import search_for
from ...parsers.splitter import REASONING
from ..jsonio import loads
from .events import Encoder, PlainWriter, Update, has_news
from .reader import ReplyReader
from .shapes import NUMERALS, Shape, shape_of

_USUAL_MISSES = 4  # as a line break and the word after it


class FastPath:
    # Between two of a stream's tokens its objects leave the processor's cache, so each one less to visit counts.
    __slots__ = (
        *("_allowance", "_defer", "_is_notable", "_latest", "_passed", "_shape", "_silent", "_spelling", "_write"),
        *("_encoder", "_hides", "_kind", "_known", "_misses", "_reader"),
    )
    # These hold until the next event goes the full way.
    _is_notable: Callable[[str], object]
    _spelling: Mapping[int, str] | None
    #: In a call, gives the splitter a word, and says whether that only made a value longer.
    _defer: Callable[[str], bool] | None
    _kind: Kind

    def __init__(self, reader: ReplyReader, encoder: Encoder, *, hides: bool) -> None:
        self._shape: Shape | None = None
        self._silent: Shape | None = None
        self._write: PlainWriter | None = None
        self._allowance = 0
        self._passed: list[str] = []
        self._latest = b""  # of those that have passed with numbers

        self._reader, self._encoder, self._hides = reader, encoder, hides
        self._known: dict[bool, Shape] = {}  # the latest with a string, and the latest without
        self._misses = 0  # events in a row that went the full way although a choice was open to this one

    def take(self, event: bytes) -> bytes | None:
        """`event` is whole, from `data:` to its blank line."""
        if (shape := self._shape) is None:
            return None
        if not (event.startswith(shape.head) and event.endswith(shape.tail)):
            if (shape := self._silent) is None:
                return None
            if not (event.startswith(shape.head) and event.endswith(shape.tail)):
                return None
        quoted, numbers = event[shape.inside], b""
        if shape.middle:
            quoted, _, numbers = quoted.rpartition(shape.middle)
            if not numbers or numbers.translate(None, NUMERALS) != shape.skeleton:
                return None
        try:
            text = orjson.loads(quoted) if shape.has_string else quoted or ""
            if (spelling := self._spelling) is not None and type(text) is str:
                text = spelling.get(int(numbers.partition(b"]")[0]))
        except ValueError:
            return None
        if type(text) is not str or self._is_notable(text):
            return None
        allowance = self._allowance - (len(text) if text.isascii() else 4 * len(text))
        if not 0 <= allowance < self._allowance:  # too long, or empty
            return None
        if self._defer and not self._defer(text):
            return None
        if numbers:
            self._latest = event
        self._allowance = allowance
        self._passed.append(text)
        return (self._write or self._begin_writing(shape))(text)

    def take_from(self, payloads: deque[bytes | None]) -> list[bytes]:
        """`take` each event's data off the front, up to the first that is declined."""
        out = []
        while payloads and (data := self.take(b"data: %b\n\n" % (payloads[0] or b""))) is not None:
            out.append(data)
            payloads.popleft()
        return out

    def catch_up(self) -> None:
        """Show the choice what has gone by. Call it before anything else looks at the choice."""
        if not (self._passed and self._shape):
            return
        latest, self._latest = self._latest.removeprefix(b"data: "), b""
        tokens = self._reader.meter.take(loads(latest), []) if latest else None
        self._shape.choice.catch_up(self._kind, "".join(self._passed), len(self._passed), tokens)
        self._passed.clear()

    def review(self, payload: bytes | None) -> None:
        """An event has gone the full way, which may have changed anything."""
        self._shape = self._silent = self._write = None
        self._misses += 1
        if payload and (shape := self._new_shape(payload)):
            self._known[shape.has_string] = shape
        if shape := self._known.get(True) or self._known.get(False):
            self._open_to(shape)

    def _new_shape(self, payload: bytes) -> Shape | None:
        if self._misses < _USUAL_MISSES:  # after more, the time in the events may have moved on
            is_due = not any(shape.begins(payload) for shape in self._known.values())
        else:  # where each event has a shape of its own, as with logprobs, the tries grow rarer
            is_due = self._misses.bit_count() == 1
        return shape_of(payload, self._reader) if is_due else None

    def _open_to(self, shape: Shape) -> None:
        choice, decoder = shape.choice, shape.choice.decoder
        self._kind = kind = choice.plain_kind
        if not (decoder.rejoiner.passes(as_reasoning=shape.is_reasoning) and (allowance := choice.allowance(kind))):
            return
        if (notable := choice.notable(kind)) is None:
            return
        self._allowance, self._is_notable, self._spelling = allowance, search_for(notable), choice.reader.spelling
        self._defer = in_call.defer if (in_call := decoder.in_call) else None
        self._shape, silent = shape, self._known.get(False)
        if silent and (silent.choice, silent.envelope, silent.entry) == (choice, shape.envelope, shape.entry):
            self._silent = silent

    def _begin_writing(self, shape: Shape) -> PlainWriter:
        envelope, entry = shape.envelope, shape.entry
        self._reader.envelope, self._misses = envelope, 0
        is_hidden = self._hides and self._kind is REASONING
        # The splitter reads an argument's words later, so the client gets none of them yet.
        if not (shape.choice.decoder.in_call or is_hidden):
            self._write = self._encoder.plain_writer(envelope, entry, self._kind)
        elif has_news(envelope, entry):
            self._write = lambda _: self._encoder.encode([Update(envelope, entry, {}, [])])
        else:
            self._write = lambda _: b""
        return self._write
