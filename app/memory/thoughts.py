"""Keep the thought of each turn that made a call, and put it back when that turn returns without it.

A thought is filed under the model and all that was said before its turn, with two names. The exact one adds every call
and its id, which tells two replies to the same conversation apart. The loose one adds the first call without its id,
for clients that rewrite ids or take parallel calls apart. These names are a stored format: see tests/stored/.
"""

import contextlib
import hashlib
import json
from functools import cached_property
from typing import Any, NamedTuple

from ...parsers import Dialect
from ...parsers.dialects import THINK
from ...templates.messages import text_of
from ..jsonio import Json, dig, dumps, values_at
from .locker import Locker
from .store import Shelf, StoreDown

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking")
_decode = json.JSONDecoder(parse_int=float).decode  # JavaScript writes 1.0 back as 1
_encode = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Call(NamedTuple):
    id: Any
    name: Any
    arguments: Any

    def canonical(self) -> str:
        """The same for the same call, however a client has written its arguments again. The id is left out."""
        arguments = self.arguments or "{}"
        try:
            return f"{self.name!r} {_encode(_decode(arguments if isinstance(arguments, str) else _encode(arguments)))}"
        except (ValueError, RecursionError):
            return f"{self.name!r} {arguments!r}"


class Thoughts:
    """Those of one conversation. A store that is down only makes it forget."""

    def __init__(self, locker: Locker, model: Any, messages: list[Json]) -> None:
        self._locker, self._model, self._messages = locker, model, messages

    async def restored(self, dialect: Dialect | None) -> list[Json] | None:
        """The messages with the thoughts that they lack, or None if none was found."""
        if not any(values_at(messages := self._messages, "tool_calls")):
            return None
        starts = THINK.starts + (dialect.starts if dialect else ())
        places = [place for place, message in enumerate(messages[:-1]) if _lacks_thought(message, starts)]
        names = [name for place in places for name in self._names(place, _calls_in(messages[place]))]
        try:
            found = await self._locker.get(Shelf.THOUGHTS, names)
        except StoreDown:
            return None
        changed = {}
        for place, exact, loose in zip(places, found[::2], found[1::2], strict=True):
            kept = loose if exact is None else exact
            thought = kept.decode(errors="surrogatepass") if kept else ""
            if thought and not text_of(messages[place].get("content")).startswith(thought):  # as Zed sends it
                changed[place] = messages[place] | {"reasoning_content": thought}
        return [changed.get(place, message) for place, message in enumerate(messages)] if changed else None

    async def keep(self, calls: list[Call], thought: str) -> None:
        """For the reply to the messages. An empty thought is kept too, or an earlier try's would stand in for it."""
        entries = dict.fromkeys(self._names(len(self._messages), calls), thought.encode(errors="surrogatepass"))
        with contextlib.suppress(StoreDown):
            await self._locker.put(Shelf.THOUGHTS, entries)

    def _names(self, place: int, calls: list[Call]) -> tuple[str, str]:
        """The exact name and the loose one."""
        before, written = self._digests[place], [call.canonical() for call in calls]
        with_ids = sorted(f"{text} {call.id!r}" for text, call in zip(written, calls, strict=True))
        return " ".join((before, *with_ids)), f"{before} {written[0]}"

    @cached_property
    def _digests(self) -> list[str]:
        """For each place, the one after the last too: a digest of all that came before the assistant's turn there.

        Reasoning and ids are left out, as is whatever else a client may spell in two ways.
        """
        running = hashlib.sha256(dumps(self._model))
        digests = [running.hexdigest()]
        for message in self._messages:
            role, calls = message.get("role"), [call.canonical() for call in _calls_in(message)]
            speaker = [message["name"]] if role == "user" and message.get("name") else []
            running.update(dumps([role, _canonical_content(message.get("content")), calls, *speaker]))
            # Some clients split a turn into its text and its calls.
            digests.append(digests[-1] if role == "assistant" else running.hexdigest())
        return digests


def _calls_in(message: Json) -> list[Call]:
    calls = message.get("tool_calls")
    return [
        Call(dig(call, "id"), dig(call, "function", "name"), dig(call, "function", "arguments"))
        for call in (calls if isinstance(calls, list) else ())
    ]


def _lacks_thought(message: Json, starts: tuple[str, ...]) -> bool:
    calls = message.get("tool_calls")
    if not (calls and isinstance(calls, list) and message.get("role") == "assistant"):
        return False
    for name in _THOUGHT_FIELDS:
        if (given := message.get(name)) and not (isinstance(given, str) and given.isspace()):
            return False
    content = message.get("content")
    return dig(content, 0, "type") != "thinking" and not text_of(content).lstrip().startswith(starts)


def _canonical_content(content: Any) -> list[Any]:
    """The text and the media, without hints such as `cache_control`, which move from one request to the next."""
    parts: list[Any] = [text_of(content).strip()]
    if isinstance(content, list):
        for part in content:
            if isinstance(part, dict) and part.get("type") not in ("text", "thinking"):
                parts.append({key: value for key, value in part.items() if key != "cache_control"})
    return parts
