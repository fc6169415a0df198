"""The one short way through the pipeline, for the event that nearly all are: one more word of plain text.

Such events differ from each other only in that word, and perhaps in its token's id. So the shortcut learns the bytes
around them from an event that has gone the full way, and from then on parses nothing else. It gives the same bytes
as the full way, or declines having changed nothing. tests/test_pipeline.py holds it to that.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from ...parsers.splitter import REASONING
from ..jsonio import Json, dumps
from .choice import Choice
from .events import EMPTY, HOLE, Encoder, PlainWriter
from .reader import Reader

_TEXT = re.compile(rb'"(content|reasoning|reasoning_content)": ?("(?:[^"\\]|\\.){1,256}")')
_TOKEN_ID = re.compile(rb'"token_ids": ?\[(\d+)\]')
_USUAL_MISSES = 4  # as a line break and the word after it
_LARGEST = 2048  # bytes of an event that is worth learning from


class _Shape(NamedTuple):
    """An event is `head`, a JSON string and `tail`. With a token's id, `middle` and the id come before the tail."""

    head: bytes
    middle: bytes
    tail: bytes
    choice: Choice
    #: What the event has beside its delta, as the client gets it.
    envelope: Json
    entry: Json


class Shortcut:
    def __init__(self, reader: Reader, encoder: Encoder) -> None:
        self._reader, self._encoder = reader, encoder
        self._known: _Shape | None = None
        self._misses = 0  # events in a row that went the full way although a choice only splits
        # These hold until the next event goes the full way.
        self._shape: _Shape | None = None
        self._notable: frozenset[str] = frozenset()
        self._spelling: Mapping[int, str] = {}
        self._write: PlainWriter | None = None

    def take(self, event: bytes) -> bytes | None:
        """`event` is whole, from `data:` to its blank line."""
        if self._shape is None:
            return None
        head, middle, tail, choice, envelope, entry = self._shape
        if not (event.startswith(head) and event.endswith(tail)):
            return None
        quoted = event[len(head) : -len(tail)]
        try:
            if middle:
                quoted, _, token = quoted.rpartition(middle)
            text = orjson.loads(quoted)
            if type(text) is not str or (middle and self._spelling.get(int(token)) != text):
                return None
        except ValueError:
            return None
        if not self._notable.isdisjoint(text) or (kind := choice.decoder.splitter.pass_plain(text)) is None:
            return None
        if kind is REASONING and choice.record.keeps_thought:
            choice.record.thought.add(text)
        if self._write is None:
            self._write, self._reader.envelope = self._encoder.plain_writer(envelope, entry, kind), envelope
            self._misses = 0
        return self._write(text)

    def review(self, payload: bytes | None) -> None:
        """An event has gone the full way, which may have changed anything."""
        self._shape = self._write = None
        splitting = [choice for choice in self._reader.choices.values() if choice.only_splits]
        if not splitting:
            return
        self._misses += 1
        is_known = self._known and payload and payload.startswith(self._known.head[len(b"data: ") :])
        # Where each event has a shape of its own, as with logprobs, the tries grow rarer.
        if payload and self._misses.bit_count() == 1 and not (is_known and self._misses < _USUAL_MISSES):
            self._known = self._shape_of(payload) or self._known
        if self._known and (choice := self._known.choice) in splitting:
            self._shape, self._notable = self._known, choice.notable
            self._spelling = choice.decoder.plain_tokens or {}

    def _shape_of(self, payload: bytes) -> _Shape | None:
        if len(payload) > _LARGEST or not (text := _TEXT.search(payload)):
            return None
        before, after, field = payload[: text.start(2)], payload[text.end(2) :], text[1].decode()
        try:
            envelope: Any = orjson.loads(before + dumps(HOLE) + after)
            [entry] = envelope.pop("choices")
            choice, delta = self._reader.choices[entry["index"]], entry.pop("delta")
            is_plain = delta.pop(field) == HOLE and all(value in EMPTY for value in delta.values())
        except (AttributeError, LookupError, TypeError, ValueError):
            return None
        if not is_plain or entry.pop("finish_reason", None) or envelope.get("usage") or envelope.get("error"):
            return None
        middle = b""
        if choice.decoder.recovery:
            token = _TOKEN_ID.search(after)
            if not (token and "token_ids" in self._reader.private and entry.get("token_ids") == [int(token[1])]):
                return None
            middle, after = after[: token.start(1)], after[token.end(1) :]
        elif field != "content":
            return None
        for key in self._reader.private:
            envelope.pop(key, None)
            entry.pop(key, None)
        return _Shape(b"data: " + before, middle, after + b"\n\n", choice, envelope, entry | {"index": choice.index})
