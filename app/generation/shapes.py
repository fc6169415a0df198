"""The bytes that a stream's events have in common, learned from one of them."""

import re
from dataclasses import dataclass
from typing import Any

from ..jsonio import Json, dumps, loads_strictly
from .choice import Choice
from .events import EMPTY, HOLE, has_news
from .reader import Reader

_TEXT = re.compile(rb'"(content|reasoning|reasoning_content|arguments)": ?("(?:[^"\\]|\\.){1,256}")')
_TOKEN_ID = re.compile(rb'"token_ids": ?\[(\d+)\]')
_LARGEST = 2048  # bytes of an event that is worth learning from


@dataclass(slots=True)
class Shape:
    """An event is `head`, a JSON string and `tail`. With a token's id, `middle` and the id come before the tail.

    A silent one has only the id: the server's parser is holding the token back.
    """

    head: bytes
    tail: bytes
    middle: bytes
    is_silent: bool
    choice: Choice
    #: What the event has beside its delta, as the client gets it.
    envelope: Json
    entry: Json
    #: Without its text, it would not be sent.
    is_bare: bool
    #: The server's index of the call, where the string is a fragment of its own parse.
    call: str | None


def shape_of(payload: bytes, reader: Reader) -> Shape | None:
    """None if the event says more than one word."""
    if len(payload) > _LARGEST:
        return None
    text = _TEXT.search(payload)
    before, after = (payload[: text.start(2)], payload[text.end(2) :]) if text else (b"", payload)
    field = text[1].decode() if text else None
    try:
        envelope: Any = loads_strictly(before + dumps(HOLE) + after if text else payload)
        [entry] = envelope.pop("choices")
        choice, delta, call = reader.choices[entry["index"]], entry.pop("delta"), None
        if field == "arguments":
            [part] = delta.pop("tool_calls")
            call, delta = str(part["index"]), delta | part["function"]
        is_plain = (not field or delta.pop(field) == HOLE) and all(value in EMPTY for value in delta.values())
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    if not is_plain or entry.pop("finish_reason", None) or envelope.get("usage") or envelope.get("error"):
        return None
    middle = b""
    if choice.decoder.recovery:
        token = _TOKEN_ID.search(after)
        if not (token and "token_ids" in reader.private and entry.get("token_ids") == [int(token[1])]):
            return None
        middle, after = after[: token.start(1)], after[token.end(1) :]
    elif field != "content":
        return None
    for key in reader.private:
        envelope.pop(key, None)
        entry.pop(key, None)
    entry["index"] = choice.index
    head, tail = b"data: " + (before if text else middle), after + b"\n\n"
    is_bare = not has_news(envelope, entry)
    return Shape(head, tail, middle if text else b"", not text, choice, envelope, entry, is_bare, call)
