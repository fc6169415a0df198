"""The one short way through the pipeline, for the event that nearly all are: one more word of a text or an argument.

Such events differ from each other only in that word, and perhaps in its token's id. So the shortcut learns their
shape from an event that has gone the full way, and from then on parses nothing else. It gives the same bytes
as the full way, or declines having changed nothing. tests/test_pipeline.py holds it to that.
"""

from collections.abc import Mapping

import orjson

from ...parsers.splitter import REASONING, Splitter
from ...parsers.tool_calls import CallSplitter
from ...parsers.transcript import Transcript
from .events import Encoder, PlainWriter
from .reader import Reader
from .shapes import Shape, shape_of

_USUAL_MISSES = 4  # as a line break and the word after it


class Shortcut:
    __slots__ = (
        *("_in_call", "_notable", "_shape", "_silent", "_spelling", "_splitter", "_thought", "_write"),
        *("_encoder", "_known", "_known_silent", "_misses", "_reader"),
    )
    # These, and the first group in `__init__`, hold until the next event goes the full way.
    _splitter: Splitter
    _notable: frozenset[str]
    _spelling: Mapping[int, str]

    def __init__(self, reader: Reader, encoder: Encoder) -> None:
        self._shape: Shape | None = None
        self._in_call: CallSplitter | None = None
        self._write: PlainWriter | None = None
        self._thought: Transcript | None = None
        self._silent: Shape | None = None

        self._reader, self._encoder = reader, encoder
        self._known: Shape | None = None
        self._known_silent: Shape | None = None
        self._misses = 0  # events in a row that went the full way although a choice only splits

    def take(self, event: bytes) -> bytes | None:
        """`event` is whole, from `data:` to its blank line."""
        if (shape := self._shape) is None or not (event.startswith(shape.head) and event.endswith(shape.tail)):
            return self._take_silent(self._in_call, event) if self._in_call else None
        inside = event[len(shape.head) : -len(shape.tail)]
        try:
            if shape.middle:
                quoted, _, token = inside.rpartition(shape.middle)
                shown, text = orjson.loads(quoted), self._spelling.get(int(token))
            else:
                shown = text = orjson.loads(inside)
        except ValueError:
            return None
        if type(text) is not str or not (self._notable.isdisjoint(text) or shape.choice.is_plain_token(text)):
            return None
        if self._in_call:
            return self._put_off(self._in_call, shape, text, shown) if shown and type(shown) is str else None
        if shown != text or (kind := self._splitter.pass_plain(text)) is None:
            return None
        if (write := self._write) is None:
            write = self._write = self._encoder.plain_writer(shape.envelope, shape.entry, kind)
            record = shape.choice.record
            self._thought = record.thought if kind is REASONING and record.keeps_thought else None
            self._reader.envelope, self._misses = shape.envelope, 0
        if self._thought is not None:
            self._thought.add(text)
        return write(text)

    def review(self, payload: bytes | None) -> None:
        """An event has gone the full way, which may have changed anything."""
        self._shape = self._in_call = self._write = None
        splitting = [choice for choice in self._reader.choices.values() if choice.only_splits]
        if not splitting:
            return
        self._misses += 1
        # Where each event has a shape of its own, as with logprobs, the tries grow rarer.
        if payload and self._misses.bit_count() == 1 and (self._misses >= _USUAL_MISSES or not self._knows(payload)):
            self._learn(payload)
        if (known := self._known or self._known_silent) and (choice := known.choice) in splitting:
            decoder = choice.decoder
            self._splitter, self._in_call = decoder.splitter, decoder.in_call
            self._notable, self._spelling = choice.notable, decoder.plain_tokens or {}
            if not known.is_silent and (known.is_bare if self._in_call else known.call is None):
                self._shape = known
            self._silent = silent if (silent := self._known_silent) and silent.choice is choice else None

    def _knows(self, payload: bytes) -> bool:
        event = b"data: " + payload
        return any(shape and event.startswith(shape.head) for shape in (self._known, self._known_silent))

    def _learn(self, payload: bytes) -> None:
        if (shape := shape_of(payload, self._reader)) and not shape.is_silent:
            self._known = shape
        elif shape and shape.is_bare:
            self._known_silent = shape

    def _take_silent(self, splitter: CallSplitter, event: bytes) -> bytes | None:
        """Some tool parsers hold back each line break of an argument, and some the whole call."""
        shape = self._silent
        if not (shape and event.startswith(shape.head) and event.endswith(shape.tail)):
            return None
        try:
            text = self._spelling[int(event[len(shape.head) : -len(shape.tail)])]
        except (KeyError, ValueError):
            return None
        is_plain = self._notable.isdisjoint(text) or shape.choice.is_plain_token(text)
        return self._put_off(splitter, shape, text, "") if is_plain else None

    def _put_off(self, splitter: CallSplitter, shape: Shape, text: str, shown: str) -> bytes | None:
        """The splitter reads an argument's words later, so the client gets nothing yet."""
        if not splitter.put_off(text):
            return None
        if shape.call is not None:
            shape.choice.servers_arguments(shape.call).append(shown)
        self._reader.envelope, self._misses = shape.envelope, 0
        return b""
