"""The upstream's models, with what is known of each, kept fresh across its restarts."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...templates.sources import match_in
from ..adapters import KINDS, Adapter, Card, Facts, Plain, cards_in, detect
from ..jsonio import loads
from ..logs import log, request_id
from ..settings import Settings
from ..transport.general import GeneralTransport
from ..transport.lookups import Lookups, Unavailable
from .discovery import Discovery
from .model import Model

T = TypeVar("T")

_FRESH = 1.0  # seconds for which what the upstream said is taken as still true
_RECHECK = 3.0
_POLL_UP, _POLL_DOWN = 5.0, 0.5
_RETRY_SLOW = 30.0
_LASTING = (403, 500)  # a model list that is forbidden or broken may stay so, while chat works


@dataclass
class _Entry:
    model: Model
    checked: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)
    stale: bool = False


class Catalog:
    def __init__(self, settings: Settings, discovery: Discovery, transport: GeneralTransport) -> None:
        key = settings.lookup_api_key
        self.background = Lookups(transport, [(b"authorization", f"Bearer {key}".encode())] if key else [])
        self.kind: type[Adapter] = KINDS.get(settings.backend, Plain)
        self.cards: dict[str, Card] = {}
        #: Why the model list could not be had at the last try.
        self.problem: Unavailable | None = Unavailable("The upstream has not been reached yet.")
        self._settings, self._discovery = settings, discovery
        self._listed_at = -_FRESH
        self._lacks_key = False
        self._entries: dict[str, _Entry] = {}
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._said: dict[str, str] = {}

    async def model(self, name: object, ask: Lookups) -> Model:
        """The model that a request names. Look-ups that it needs are made with `ask`, the client's own."""
        name = name if isinstance(name, str) else ""
        if not self.cards or (name not in self.cards and len(self.cards) > 1):
            await self.refresh(ask)
        key, _ = self._resolve(name)
        if entry := self._entries.get(key):
            now = time.monotonic()
            was_idle, entry.used = now - entry.used > _FRESH, now
            if now - entry.checked > (_FRESH if was_idle else _RECHECK) and not entry.stale:
                entry.checked = now
                check = self._shared(("check", key, ask.key), lambda: self._check(entry, ask))
                if was_idle:  # the upstream may have restarted unseen
                    await asyncio.wait([check], timeout=_FRESH)
        return await self._known(name, ask)

    async def refresh(self, ask: Lookups) -> None:
        # A refusal is quick to ask about again, and the next request should not be served blind.
        if time.monotonic() - self._listed_at > _FRESH or (self.problem and not self.problem.slow):
            await asyncio.shield(self._shared(("list", ask.key), lambda: self._list(ask)))

    async def is_up(self) -> bool:
        await self.refresh(self.background)
        return self.problem is None or 400 <= self.problem.status < 500

    async def readiness(self) -> str | None:
        """Why requests should not be sent here yet. A sole model is studied first, unless that would load it."""
        if not await self.is_up():
            return str(self.problem)
        if self.problem or len(self.cards) != 1 or self.kind.traits.loads_on_demand:
            return None
        [card] = self.cards.values()
        if card.on_demand or (self._lacks_key and card.id in self._entries):
            return None
        setback = (await self._known(card.id, self.background)).setback
        self._lacks_key = bool(setback and setback.needs_key)
        return str(setback) if setback and not (setback.needs_key or setback.slow) else None

    async def watch(self) -> None:
        """Notice the upstream coming and going, also while no requests do."""
        while True:
            problem = await self.readiness()
            if self.problem and self.problem.needs_key and not self.cards:
                status = "needs a key, so it is studied with the first request. --lookup-api-key does so sooner"
            else:
                status = (
                    f"is not ready. {problem}"
                    if problem
                    else f"is {self.kind.traits.name}, with {len(self.cards)} listed"
                )
            if problem or self.problem or len(self._entries) != 1 or "upstream" in self._said:
                self._say("upstream", f"{self._settings.upstream} {status}")
            await asyncio.sleep(_POLL_DOWN if problem else _POLL_UP)

    def doubt(self) -> None:
        """The upstream was away, and may come back different."""
        self._listed_at = -_FRESH
        for entry in self._entries.values():
            entry.stale = True

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def _resolve(self, name: str) -> tuple[str, Card]:
        """The key to keep a model under, and its card. Only the upstream and the operator can add keys."""
        card = self.cards.get(name) or next((card for card in self.cards.values() if name in card.aliases), None)
        if card is None and len(self.cards) == 1:
            [card] = self.cards.values()
        if card:
            return card.id, card
        if self._discovery.knows(name):
            return name, Card(name)
        if not self.cards and self._settings.templates:
            with contextlib.suppress(OSError):
                if path := match_in(self._settings.templates, name):
                    return path.name, Card(name)
        return "", Card(name if not self.cards else "")

    async def _known(self, name: str, ask: Lookups) -> Model:
        key, card = self._resolve(name)
        entry = self._entries.get(key)
        if entry and not entry.stale:
            setback = entry.model.setback
            if setback is None or setback.slow:
                return entry.model
        elif entry:
            await self.refresh(ask)
            key, card = self._resolve(name)
        return await asyncio.shield(self._shared(("study", key, ask.key), lambda: self._study(key, card, ask)))

    async def _study(self, key: str, card: Card, ask: Lookups) -> Model:
        listed = card.id in self.cards
        try:
            model = await self._discovery.study(self.kind, card, self.cards.get(card.parent), ask, listed=listed)
        except Exception:  # templates and servers come in more shapes than we know; their requests are still served
            log.exception("a model could not be studied, so only well-known markers are split")
            model = Model(key, self.kind(Facts(card)))
        if self.problem and not self.cards and self.problem.status not in _LASTING:
            model.setback = model.setback or self.problem
        before = self._entries.get(key)
        if model.setback and before and before.model.setback is None:
            before.stale = not model.setback.slow
            return before.model  # old knowledge beats none
        self._entries[key] = _Entry(model)
        if model.setback is None:
            self._say(key, model.summary)
        return model

    async def _check(self, entry: _Entry, ask: Lookups) -> None:
        model = entry.model
        if model.setback and model.setback.slow:
            entry.checked += _RETRY_SLOW
            key, card = self._resolve(model.name)
            await self._study(key, card, ask)
            return
        await self.refresh(ask)
        with contextlib.suppress(Unavailable):
            if await model.adapter.identity(ask.under(model.facts.prefix)) != model.identity:
                entry.stale = True

    async def _list(self, ask: Lookups) -> None:
        try:
            response = await ask.fetch("GET", "/v1/models")
            if response.status_code >= 500 and response.status_code != 501:
                raise Unavailable(f"The upstream answers with status {response.status_code}.", response.status_code)
        except Unavailable as problem:
            if not (problem.slow or 400 <= problem.status <= 500):
                self.doubt()
            self.problem, self._listed_at = problem, time.monotonic()
            return
        self.problem, self._listed_at, listing = None, time.monotonic(), None
        with contextlib.suppress(ValueError):
            listing = loads(response.content)
        cards = {card.id: card for card in cards_in(listing)}
        kind = KINDS.get(self._settings.backend) or detect(list(cards.values()), response.headers.get("server", ""))
        if (cards, kind) != (self.cards, self.kind):
            same = {name for name, card in cards.items() if self.cards.get(name) == card and kind is self.kind}
            self._entries = {key: entry for key, entry in self._entries.items() if key in same}
            self._said = {key: line for key, line in self._said.items() if key in same or key == "upstream"}
            self.cards, self.kind = cards, kind

    def _shared(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> "asyncio.Task[T]":
        """One task for all who wait for the same thing."""

        async def run() -> T:
            request_id.set(None)
            try:
                return await work()
            finally:
                del self._tasks[key]

        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(run())
        return self._tasks[key]

    def _say(self, topic: str, line: str) -> None:
        if self._said.get(topic) != line:
            self._said[topic] = line
            log.info("%s", line)
