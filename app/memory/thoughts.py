"""Keep the thought of each turn that made a call, and put it back when that turn returns without it.

A thought is filed under its end user, the model, all that was said before its turn, and every call with its id.
For clients that rewrite ids or take parallel calls apart, an alias leads there. It has the first call without its id,
so it could fit another's reply, and therefore covers all else that the model saw. These names are a stored format:
see tests/stored/.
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
# Any other field may reach the model, as tools and template arguments do.
_UNSEEN_IN_REQUEST = (
    {"messages", "model", "stream", "stream_options", "tool_choice", "parallel_tool_calls"}
    | {"n", "stop", "max_tokens", "max_completion_tokens", "logprobs", "top_logprobs"}
    | {"seed", "temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"}
    | {"user", "safety_identifier", "metadata", "store", "service_tier", "prompt_cache_key", "request_id"}
)
# What is in the conversation's digest already, and what a client may change from one request to the next.
_SETTLED_IN_MESSAGE = frozenset(("role", "content", "tool_calls", "tool_call_id", "id", "cache_control"))
_decode = json.JSONDecoder(parse_int=float).decode  # JavaScript writes 1.0 back as 1
_encode = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class PastCall(NamedTuple):
    id: Any
    name: Any
    arguments: Any

    @property
    def has_predictable_id(self) -> bool:
        """Some models read the tool's name from it, as in `functions.weather:0`. Then every caller gets the same."""
        return f"{self.name}" in f"{self.id}"

    def canonical(self) -> str:
        """The same for the same call, however a client has written its arguments again. The id is left out."""
        arguments = self.arguments or "{}"
        try:
            return f"{self.name!r} {_encode(_decode(arguments if isinstance(arguments, str) else _encode(arguments)))}"
        except (ValueError, RecursionError):
            return f"{self.name!r} {arguments!r}"


class Thoughts:
    """Those of one conversation. A store that is down only makes it forget."""

    def __init__(self, locker: Locker, model: Any, request: Json) -> None:
        self._locker, self._model, self._request = locker, model, request
        self._messages: list[Json] = request["messages"]

    async def restored(self, dialect: Dialect | None) -> list[Json] | None:
        """The messages with the thoughts that they lack, or None if none was found."""
        if not any(values_at(messages := self._messages, "tool_calls")):
            return None
        starts = THINK.starts + (dialect.starts if dialect else ())
        places = [place for place, message in enumerate(messages[:-1]) if _lacks_thought(message, starts)]
        try:
            found = await self._find(places)
        except StoreDown:
            return None
        changed = {}
        for place, kept in found.items():
            thought = kept.decode(errors="surrogatepass")
            if thought and not text_of(messages[place].get("content")).startswith(thought):  # as Zed sends it
                changed[place] = messages[place] | {"reasoning_content": thought}
        return [changed.get(place, message) for place, message in enumerate(messages)] if changed else None

    async def keep(self, calls: list[PastCall], thought: str) -> None:
        """For the reply to the messages. An empty thought is kept too, or an earlier try's would stand in for it."""
        place = len(self._messages)
        name = self._name(place, calls)
        entries = {name: thought.encode(errors="surrogatepass")}
        if dig(self._messages, -1, "role") != "assistant":  # no later request shows how much of its turn was given
            entries[self._alias(place, calls)] = name.encode()
        self._locker.kept_thoughts.append(name)
        with contextlib.suppress(StoreDown):
            await self._locker.put(Shelf.THOUGHTS, entries)

    async def _find(self, places: list[int]) -> dict[int, bytes]:
        calls = {place: _calls_in(self._messages[place]) for place in places}
        found = await self._get({place: self._name(place, calls[place]) for place in places})
        if not (missing := [place for place in places if place not in found]):
            return found
        targets = await self._get({place: self._alias(place, calls[place]) for place in missing})
        found |= await self._get({place: name.decode() for place, name in targets.items()})
        unknown = [place for place in missing if place not in targets]
        return found | await self._find_in_format_1({place: calls[place] for place in unknown})

    async def _find_in_format_1(self, calls: dict[int, list[PastCall]]) -> dict[int, bytes]:
        """Those names have no end user, so a request that has one gets only what its calls' ids prove to be its own."""
        found = await self._get({place: self._turn(place, calls[place]) for place in calls})
        if self._locker.end_user:
            return found
        missing = [place for place in calls if place not in found]
        return found | await self._get({at: f"{self._digests[at]} {calls[at][0].canonical()}" for at in missing})

    async def _get(self, names: dict[int, str]) -> dict[int, bytes]:
        found = await self._locker.get(Shelf.THOUGHTS, list(names.values()))
        return {place: value for place, value in zip(names, found, strict=True) if value is not None}

    def _name(self, place: int, calls: list[PastCall]) -> str:
        could_be_anothers = not self._locker.end_user and all(call.has_predictable_id for call in calls)
        all_seen = self._all_seen[place] if could_be_anothers else ""
        return self._for_end_user("thought", all_seen + self._turn(place, calls))

    def _alias(self, place: int, calls: list[PastCall]) -> str:
        return self._for_end_user("alias", f"{self._all_seen[place]} {calls[0].canonical()}")

    def _for_end_user(self, kind: str, text: str) -> str:
        data = self._locker.end_user + b"\0" + text.encode(errors="surrogatepass")
        return f"{kind} {hashlib.sha256(data).hexdigest()}"

    def _turn(self, place: int, calls: list[PastCall]) -> str:
        return " ".join((self._digests[place], *sorted(f"{call.canonical()} {call.id!r}" for call in calls)))

    @cached_property
    def _all_seen(self) -> list[str]:
        """As `_digests`, with what those leave out: the tools, other fields, and the reasoning that the client sent."""
        fields = {name: value for name, value in self._request.items() if name not in _UNSEEN_IN_REQUEST}
        if isinstance(tools := fields.get("tools"), list):
            fields["tools"] = list(map(_without_hints, tools))
        running = hashlib.sha256(dumps(sorted(fields.items()), any_depth=True))
        digests = [running.hexdigest()]
        for message in self._messages:
            running.update(dumps(_beside_the_text(message), any_depth=True))
            digests.append(digests[-1] if message.get("role") == "assistant" else running.hexdigest())
        return [rest + said for rest, said in zip(digests, self._digests, strict=True)]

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


def _calls_in(message: Json) -> list[PastCall]:
    calls = message.get("tool_calls")
    return [
        PastCall(dig(call, "id"), dig(call, "function", "name"), dig(call, "function", "arguments"))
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
                parts.append(_without_hints(part))
    return parts


def _beside_the_text(message: Json) -> list[Any]:
    fields = sorted((name, value) for name, value in message.items() if value and name not in _SETTLED_IN_MESSAGE)
    parts = content if isinstance(content := message.get("content"), list) else []
    return fields + [_without_hints(part) for part in parts if dig(part, "type") == "thinking"]


def _without_hints(part: Any) -> Any:
    return {key: value for key, value in part.items() if key != "cache_control"} if isinstance(part, dict) else part
