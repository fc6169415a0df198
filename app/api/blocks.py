"""What the Responses and Messages formats share in writing a reply: blocks that open, grow and close in turn."""

from abc import abstractmethod
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from ...parsers import Kind, Piece
from ...parsers.splitter import ANSWER, CALL, REASONING, RETRACTION
from ...templates.chat import function_of
from ..errors import ApiError
from ..generation.calls import CallPart, arguments_as_text
from ..generation.completion import Completion
from ..generation.events import HOLE, Event, PlainWriter, Update
from ..generation.ids import new_id
from ..generation.pipeline import Pipeline
from ..jsonio import Json, dig, dumps, loads
from ..planning.intent import Intent
from ..settings import Settings
from ..transport.sse import named_event
from .arguments import ObjectEnd
from .format import Format
from .translation import Translation

_PLACES_IN_USAGE = (
    ("prompt_tokens",),
    ("prompt_tokens_details", "cached_tokens"),
    ("completion_tokens",),
    ("completion_tokens_details", "reasoning_tokens"),
)


class TokenCounts(NamedTuple):
    """0 where the upstream has not said."""

    prompt: int
    cached: int
    completion: int
    reasoning: int


@dataclass
class Block:
    kind: Kind
    parts: list[str] = field(default_factory=list)
    call_id: str = ""
    name: str = ""
    #: A thought that the client may have only under seal. It has no parts.
    hidden_thought: str = ""
    _end: ObjectEnd = field(default_factory=ObjectEnd)
    _parts_seen = 0
    _may_close = False

    @property
    def text(self) -> str:
        """For a call, its arguments."""
        return "".join(self.parts)

    def arguments(self) -> object:
        """None while they are not whole JSON."""
        try:
            return loads(self.text)
        except ValueError:
            return None

    def is_broken_call(self) -> bool:
        """The finish reason cannot tell: servers end a good call with "stop" too. No arguments at all are fine."""
        has_arguments = self.kind is CALL and bool(self.text.strip())
        return has_arguments and self.arguments() is None

    def may_close(self) -> bool:
        """A call may once its arguments are whole. However often this is asked, they are read once."""
        if self.kind is not CALL:
            return True
        if not self._end.reached:
            self._end.feed("".join(self.parts[self._parts_seen :]))
            self._parts_seen = len(self.parts)
            self._may_close = self._end.reached and self.arguments() is not None
        return self._may_close


class BlockFormat(Format):
    """Chat may interleave text and calls; these formats cannot. What comes during a call waits until it is whole."""

    always_beats = translates = True

    def __init__(self, translation: Translation, settings: Settings) -> None:
        super().__init__(translation.chat, settings)
        self.model, self.sealing, self.ignored = translation.model, translation.sealing, translation.ignored
        self._seals_hidden = False
        self._pipeline: Pipeline | None = None
        self._sealed_size = 0
        self.finish: str | None = None
        self.stop_string: str | None = None
        self.usage: Json = {}
        self.made_calls = self.is_last_block = False
        self._streams = translation.streams
        self.current: Block | None = None
        self._waiting: deque[Block] = deque()
        self._calls: dict[int, Block] = {}
        self._blank: list[str] = []  # whitespace alone opens no block
        self._out: list[bytes] = []

    @abstractmethod
    def opened(self, block: Block) -> None: ...

    @abstractmethod
    def grew(self, block: Block, text: str) -> None: ...

    @abstractmethod
    def closed(self, block: Block) -> None: ...

    @abstractmethod
    def result(self) -> Json:
        """The reply as one object, once all blocks are closed."""

    def note_intent(self, intent: Intent) -> None:
        self._seals_hidden = intent.hidden and self.sealing is not None

    def note_pipeline(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline if self._seals_hidden else None

    def emit(self, event: Json) -> None:
        if self._streams:
            self._out.append(named_event(event))

    def emitted(self) -> bytes:
        data, self._out = b"".join(self._out), []
        return data

    @property
    def tokens(self) -> TokenCounts:
        counts = (dig(self.usage, *place) for place in _PLACES_IN_USAGE)
        return TokenCounts(*(count if isinstance(count, int) else 0 for count in counts))

    def whole(self, completion: Completion) -> Json:
        self._note(completion.envelope)
        if outcome := completion.outcomes.get(0):
            self.finish, self.stop_string = outcome.finish, outcome.stop_string
            calls = [Piece(CALL, "", CallPart(*call)) for call in enumerate(outcome.calls)]
            for piece in Piece(REASONING, outcome.reasoning), Piece(ANSWER, outcome.answer), *calls:
                self._add(piece)
        self._check_finish()
        self.close_blocks()
        return self.result()

    def encode(self, events: list[Event]) -> bytes:
        for event in events:
            self._note(event.envelope)
            if isinstance(event, Update) and event.choice["index"] == 0:
                self.finish, self.stop_string = event.finish or self.finish, event.stop_string or self.stop_string
                for piece in event.pieces:
                    self._add(piece)
                if event.finish:
                    self._check_finish()
        return self.emitted()

    def plain_writer(self, envelope: Json, choice: Json, kind: Kind) -> PlainWriter:
        is_settled = self.model and not self._waiting
        block = self.current if is_settled and choice["index"] == 0 else None
        if block is None or block.kind is not kind:
            return super().plain_writer(envelope, choice, kind)
        self.grew(block, HOLE)
        return self.delta_writer(block.parts, *self.emitted().split(dumps(HOLE)))

    def delta_writer(self, parts: list[str], before: bytes, after: bytes) -> PlainWriter:
        """From the bytes around the text of a sample event, which is never sent: a writer that adds to `parts`."""

        def write(text: str) -> bytes:
            parts.append(text)
            return before + orjson.dumps(text) + after

        return write

    def _check_finish(self) -> None:
        """Neither format has a word for these endings, and none of its words would be true."""
        if self.finish in ("abort", "error"):
            raise ApiError(502, f"The upstream ended the reply with finish reason {self.finish!r}.", "upstream_error")

    def close_blocks(self) -> None:
        self._add_hidden_thought()
        if self._blank and not self.made_calls:
            self._waiting.append(Block(ANSWER, self._blank))
        self._blank = []
        while self._waiting:
            self._switch_to(self._waiting.popleft())
        self._switch_to(None)

    def _note(self, envelope: Json) -> None:
        self.usage = envelope.get("usage") or self.usage
        self.model = self.model or str(envelope.get("model") or "")

    def _add(self, piece: Piece) -> None:
        is_empty = not (piece.text or piece.call)
        if is_empty or piece.kind is RETRACTION:
            return
        if self._pipeline:
            self._add_hidden_thought()
        block, text = self._call_block(piece.call) if piece.kind is CALL else self._text_block(piece)
        if block and text:
            block.parts.append(text)
            if block is self.current:
                self.grew(block, text)
        while self._waiting and self._may_open(self._waiting[0]):
            self._switch_to(self._waiting.popleft())

    def _add_hidden_thought(self) -> None:
        """It comes in no event. What the record has gained gets a block of its own, before what it led to."""
        for choice in self._pipeline.choices if self._pipeline else ():
            thought = choice.record.thought
            if choice.index == 0 and thought.size > self._sealed_size:
                text, self._sealed_size = str(thought)[self._sealed_size :], thought.size
                self._waiting.append(Block(REASONING, hidden_thought=text.removeprefix("\n")))

    def _call_block(self, part: CallPart) -> tuple[Block, str]:
        if part.number not in self._calls:
            self.made_calls = True
            self._calls[part.number] = Block(CALL, call_id=str(part.fields.get("id") or new_id("call_")))
            self._waiting.append(self._calls[part.number])
        block, function = self._calls[part.number], function_of(part.fields)
        if function.name and not block.name:
            block.name = function.name
        return block, arguments_as_text(function.arguments or "")

    def _text_block(self, piece: Piece) -> tuple[Block | None, str]:
        last = self._waiting[-1] if self._waiting else self.current
        if last and last.kind is piece.kind:
            return last, piece.text
        if piece.kind is ANSWER and piece.text.isspace():
            self._blank.append(piece.text)
            return None, ""
        self._waiting.append(Block(piece.kind))
        if piece.kind is not ANSWER:
            return self._waiting[-1], piece.text
        blank, self._blank = "".join(self._blank), []
        return self._waiting[-1], blank + piece.text

    def _may_open(self, block: Block) -> bool:
        if self.current and not self.current.may_close():
            return False
        return block.kind is not CALL or bool(block.name)

    def _switch_to(self, block: Block | None) -> None:
        self.is_last_block = block is None
        if self.current:
            self.closed(self.current)
        self.current = block
        if block:
            self.opened(block)
            if block.parts:
                self.grew(block, block.text)
