"""Keep the thought of each turn that made a call, and put it back when that turn returns without it.

A thought is filed under the model, all that was said before its turn, and the turn's first call. It is filed twice:
with the call's id, which tells equal conversations apart, and without, for clients that rewrite ids.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...parsers import Dialect
from ...parsers.dialects import THINK
from ...templates.messages import text_of
from ..jsonio import Json, dig, dumps
from .locker import Locker
from .store import Shelf, StoreDown

_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking")
_decode = json.JSONDecoder(parse_int=float).decode  # JavaScript writes 1.0 back as 1
_encode = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Call(NamedTuple):
    id: Any
    name: Any
    arguments: Any

    @classmethod
    def of(cls, fields: Any) -> "Call":
        return cls(dig(fields, "id"), dig(fields, "function", "name"), dig(fields, "function", "arguments"))


class Thoughts:
    """Those of one conversation. A store that is down only makes it forget."""

    def __init__(self, locker: Locker, model: Any, messages: list[Json]) -> None:
        self._locker, self._model, self._messages = locker, model, messages
        self._digests: list[str] = []

    async def restored(self, dialect: Dialect | None) -> list[Json] | None:
        """The messages with the thoughts that they lack, or None if none was found."""
        messages, starts = self._messages, THINK.starts + (dialect.starts if dialect else ())
        places = [place for place, message in enumerate(messages[:-1]) if _lacks_thought(message, starts)]
        names = [name for place in places for name in self._names(place, Call.of(messages[place]["tool_calls"][0]))]
        try:
            found = await self._locker.get(Shelf.THOUGHTS, names)
        except StoreDown:
            return None
        changed = {}
        for place, with_id, without_id in zip(places, found[::2], found[1::2], strict=True):
            kept = without_id if with_id is None else with_id
            thought = kept.decode(errors="surrogatepass") if kept else ""
            if thought and not text_of(messages[place].get("content")).startswith(thought):  # as Zed sends it
                changed[place] = messages[place] | {"reasoning_content": thought}
        return [changed.get(place, message) for place, message in enumerate(messages)] if changed else None

    async def keep(self, first_call: Call, thought: str) -> None:
        """For the reply to the messages. An empty thought is kept too, or an earlier try's would stand in for it."""
        entries = dict.fromkeys(self._names(len(self._messages), first_call), thought.encode(errors="surrogatepass"))
        with contextlib.suppress(StoreDown):
            await self._locker.put(Shelf.THOUGHTS, entries)

    def _names(self, place: int, call: Call) -> tuple[str, str]:
        self._digests = self._digests or list(_digests(self._model, self._messages))
        name = f"{self._digests[place]} {_spelled(call)}"
        return f"{name} {call.id!r}", name


def _lacks_thought(message: Json, starts: tuple[str, ...]) -> bool:
    calls = message.get("tool_calls")
    if not (calls and isinstance(calls, list) and message.get("role") == "assistant"):
        return False
    for name in _FIELDS:
        if (given := message.get(name)) and not (isinstance(given, str) and given.isspace()):
            return False
    content = message.get("content")
    return dig(content, 0, "type") != "thinking" and not text_of(content).lstrip().startswith(starts)


def _digests(model: Any, messages: list[Json]) -> Iterator[str]:
    """For each place, the one after the last too: a digest of all that came before the assistant's turn there.

    Reasoning and ids are left out, as is whatever else a client may spell in two ways.
    """
    running = hashlib.sha256(dumps(model))
    before_turn = running.hexdigest()
    for message in messages:
        yield before_turn
        role, calls = message.get("role"), message.get("tool_calls")
        spelled = [_spelled(Call.of(call)) for call in calls] if isinstance(calls, list) else []
        running.update(dumps([role, _said(message.get("content")), spelled]))
        if role != "assistant":  # some clients split a turn into its text and its calls
            before_turn = running.hexdigest()
    yield before_turn


def _said(content: Any) -> list[Any]:
    """The text and the media, without hints such as `cache_control`, which move from one request to the next."""
    said: list[Any] = [text_of(content).strip()]
    if isinstance(content, list):
        for part in content:
            if isinstance(part, dict) and part.get("type") not in ("text", "thinking"):
                said.append({key: value for key, value in part.items() if key != "cache_control"})
    return said


def _spelled(call: Call) -> str:
    """The same for the same call, however a client has written its arguments again."""
    arguments = call.arguments or "{}"
    try:
        return f"{call.name!r} {_encode(_decode(arguments if isinstance(arguments, str) else _encode(arguments)))}"
    except (ValueError, RecursionError):
        return f"{call.name!r} {arguments!r}"
