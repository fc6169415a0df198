"""The one short way through the pipeline, for the event that nearly all are: one more word of a text or an argument.

Such events differ from each other only in that word, and perhaps in its token's id. So the shortcut learns the bytes
around them from an event that has gone the full way, and from then on parses nothing else. It gives the same bytes
as the full way, or declines having changed nothing. tests/test_pipeline.py holds it to that.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from ...parsers.splitter import REASONING
from ...parsers.tool_calls import CallSplitter
from ..jsonio import Json, dumps
from .choice import Choice
from .events import EMPTY, HOLE, Encoder, PlainWriter, has_news
from .reader import Reader

_TEXT = re.compile(rb'"(content|reasoning|reasoning_content|arguments)": ?("(?:[^"\\]|\\.){1,256}")')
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
    #: Without its text, it would not be sent.
    is_bare: bool
    #: The server's index of the call, where the string is a fragment of its own parse.
    call: str | None


class Shortcut:
    def __init__(self, reader: Reader, encoder: Encoder) -> None:
        self._reader, self._encoder = reader, encoder
        self._known: _Shape | None = None
        self._misses = 0  # events in a row that went the full way although a choice only splits
        # These hold until the next event goes the full way.
        self._shape: _Shape | None = None
        self._notable: frozenset[str] = frozenset()
        self._spelling: Mapping[int, str] = {}
        self._in_call: CallSplitter | None = None
        self._write: PlainWriter | None = None

    def take(self, event: bytes) -> bytes | None:
        """`event` is whole, from `data:` to its blank line."""
        if (shape := self._shape) is None or not (event.startswith(shape.head) and event.endswith(shape.tail)):
            return None
        quoted = event[len(shape.head) : -len(shape.tail)]
        try:
            if shape.middle:
                quoted, _, token = quoted.rpartition(shape.middle)
                shown, text = orjson.loads(quoted), self._spelling.get(int(token))
            else:
                shown = text = orjson.loads(quoted)
        except ValueError:
            return None
        if type(text) is not str or not self._notable.isdisjoint(text):
            return None
        if self._in_call:
            return self._take_argument(self._in_call, shape, text, shown)
        choice = shape.choice
        if shown != text or (kind := choice.decoder.splitter.pass_plain(text)) is None:
            return None
        if kind is REASONING and choice.record.keeps_thought:
            choice.record.thought.add(text)
        if self._write is None:
            self._write = self._encoder.plain_writer(shape.envelope, shape.entry, kind)
            self._reader.envelope, self._misses = shape.envelope, 0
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
            self._in_call = choice.decoder.in_call
            if self._known.is_bare if self._in_call else self._known.call is None:
                self._shape, self._notable = self._known, choice.notable
                self._spelling = choice.decoder.plain_tokens or {}

    def _take_argument(self, splitter: CallSplitter, shape: _Shape, text: str, shown: object) -> bytes | None:
        """The splitter puts such a word off, so the client gets nothing yet."""
        if not (type(shown) is str and shown and splitter.put_off(text)):
            return None
        if shape.call is not None:
            shape.choice.servers_arguments(shape.call).append(shown)
        self._reader.envelope, self._misses = shape.envelope, 0
        return b""

    def _shape_of(self, payload: bytes) -> _Shape | None:
        if len(payload) > _LARGEST or not (text := _TEXT.search(payload)):
            return None
        before, after, field = payload[: text.start(2)], payload[text.end(2) :], text[1].decode()
        try:
            envelope: Any = orjson.loads(before + dumps(HOLE) + after)
            [entry] = envelope.pop("choices")
            choice, delta, call = self._reader.choices[entry["index"]], entry.pop("delta"), None
            if field == "arguments":
                [part] = delta.pop("tool_calls")
                call, delta = str(part["index"]), delta | part["function"]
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
        entry["index"] = choice.index
        is_bare = not has_news(envelope, entry)
        return _Shape(b"data: " + before, middle, after + b"\n\n", choice, envelope, entry, is_bare, call)
