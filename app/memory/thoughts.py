"""Keep the thought of each turn that made a call, and put it back when that turn returns without it."""

import contextlib
from collections.abc import Callable
from typing import Any

from ...parsers import Dialect
from ...parsers.dialects import THINK
from ...templates.chat import Message, items_of, type_of
from ...templates.messages import text_of
from ...templates.request import ChatRequest
from ..adapters.fields import ends_with_assistant
from ..offload import offloaded
from .locker import Locker
from .store import Shelf, StoreDown
from .thought_names import PastCall, ThoughtNames, calls_in

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking")
_CHARACTERS_PER_ITEM = 100


class Thoughts:
    """Those of one conversation. A store that is down only makes it forget."""

    def __init__(self, locker: Locker, model: Any, request: ChatRequest) -> None:
        self._locker, self._names = locker, ThoughtNames(locker.end_user, model, request)
        self._request, self._messages = request, request["messages"]

    async def restored(self, dialect: Dialect | None) -> list[Message] | None:
        """The messages with the thoughts that they lack, or None if none was found."""
        messages = self._messages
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
        items = place + sum(len(call.arguments) for call in calls) // _CHARACTERS_PER_ITEM
        name = await offloaded(lambda: self._names.exact(place, calls), items=items)
        entries = {name: thought.encode(errors="surrogatepass")}
        if not ends_with_assistant(self._request):  # no later request shows how much of its turn was given
            entries[await offloaded(lambda: self._names.alias(place, calls), items=items)] = name.encode()
        self._locker.kept_thoughts.append(name)
        with contextlib.suppress(StoreDown):
            await self._locker.put(Shelf.THOUGHTS, entries)

    async def _find(self, places: list[int]) -> dict[int, bytes]:
        found = await self._get(places, self._names.exact)
        if not (missing := [place for place in places if place not in found]):
            return found
        targets = await self._get(missing, self._names.alias)
        found |= await self._get(list(targets), lambda place, _: targets[place].decode())
        return found | await self._find_in_format_1([place for place in missing if place not in targets])

    async def _find_in_format_1(self, places: list[int]) -> dict[int, bytes]:
        """Those names have no end user, so a request that has one gets only what its calls' ids prove to be its own."""
        found = await self._get(places, self._names.exact_in_format_1)
        if self._locker.end_user:
            return found
        return found | await self._get([place for place in places if place not in found], self._names.loose_in_format_1)

    async def _get(self, places: list[int], name_of: Callable[[int, list[PastCall]], str]) -> dict[int, bytes]:
        if not places:
            return {}
        names = (name_of(place, calls_in(self._messages[place])) for place in places)
        found = await self._locker.get(Shelf.THOUGHTS, await offloaded(lambda: list(names), items=len(self._messages)))
        return {place: value for place, value in zip(places, found, strict=True) if value is not None}


def _lacks_thought(message: Message, starts: tuple[str, ...]) -> bool:
    if message.get("role") != "assistant" or not items_of(message.get("tool_calls")):
        return False
    for given in filter(None, map(message.get, _THOUGHT_FIELDS)):
        if not (isinstance(given, str) and given.isspace()):
            return False
    content = message.get("content")
    begins_with_thought = "thinking" in map(type_of, items_of(content)[:1])
    return not (begins_with_thought or text_of(content).lstrip().startswith(starts))
