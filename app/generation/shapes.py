"""The bytes that a stream's events have in common, learned from one of them."""

import re
from typing import Any

from msgspec import Struct

from ..jsonio import Json, dumps, loads
from .choice import Choice
from .events import EMPTY, HOLE
from .reader import ReplyReader

NUMERALS = b"0123456789."

_TEXT = re.compile(rb'"(?:content|text|reasoning|reasoning_content|arguments)": ?("(?:[^"\\]|\\.){1,256}")')
_TOKEN_ID = re.compile(rb'"token_ids": ?\[(\d+)\]')
_COUNTS = re.compile(rb'"(?:usage|timings)": ?\{[^\d{}]*(\d(?:[^{}]|\{[^{}]*\})*)\}')
_LARGEST = 2048  # bytes of an event that is worth learning from


class Shape(Struct):
    """An event is `head`, a JSON string and `tail`.

    Where it has a token's id or running counts, `middle` and those numbers come before the tail. With an id, it may
    lack the string: the server's parser is holding the token back.
    """

    head: bytes
    tail: bytes
    #: Where in an event the rest is.
    inside: slice
    middle: bytes
    #: What is left of the numbers without their `NUMERALS`.
    skeleton: bytes
    has_string: bool
    #: The server has given the string as reasoning.
    is_reasoning: bool
    choice: Choice
    #: What the event has beside its text, as the client gets it.
    envelope: Json
    entry: Json

    def begins(self, payload: bytes) -> bool:
        return payload.startswith(self.head.removeprefix(b"data: ") if self.has_string else self.middle)


def shape_of(payload: bytes, reader: ReplyReader) -> Shape | None:
    """None if the event says more than one word."""
    if len(payload) > _LARGEST:
        return None
    text = _TEXT.search(payload)
    if not (text or "token_ids" in reader.private):
        return None
    before, after = (payload[: text.start(1)], payload[text.end(1) :]) if text else (b"", payload)
    try:
        envelope: Any = loads(before + dumps(HOLE) + after if text else payload)
        [entry] = envelope.pop("choices")
        choice = reader.choices[entry["index"]]
        delta = choice.reader.unpack(entry)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    says_more = entry.pop("finish_reason", None) or entry.get("logprobs") or envelope.get("error")
    says_more = says_more or any(value not in EMPTY for value in delta.others.values())
    if says_more or delta.is_whole:
        return None
    numbers = []
    if choice.reader.spelling is None:
        if delta.calls or [*delta.text, *filter(None, [delta.reasoning])] != [HOLE]:
            return None
    else:
        token = _TOKEN_ID.search(after) if "token_ids" in reader.private else None
        if not (token and entry.get("token_ids") == [int(token[1])]):
            return None
        numbers.append(token.span(1))
    if reader.meter.drop_counts(envelope):
        if not (counts := _COUNTS.search(after, numbers[0][1] if numbers else 0)):
            return None
        numbers.append(counts.span(1))
    start, end = (numbers[0][0], numbers[-1][1]) if numbers else (0, 0)
    reader.drop_private(envelope)
    reader.drop_private(entry)
    entry["index"] = choice.index
    is_miscut = b'"index"' in after[start:end] or dumps(HOLE) in dumps([envelope, entry])
    if is_miscut or envelope.get("usage"):
        return None
    head, tail = b"data: " + before, after[end:] + b"\n\n"
    return Shape(
        head=head,
        tail=tail,
        inside=slice(len(head), -len(tail)),
        middle=after[:start],
        skeleton=after[start:end].translate(None, NUMERALS),
        has_string=bool(text),
        is_reasoning=bool(delta.reasoning) and choice.reader.spelling is None,
        choice=choice,
        envelope=envelope,
        entry=entry,
    )
