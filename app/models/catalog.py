"""The upstream's models, with what is known of each, kept fresh across its restarts."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from ...templates.sources import match_in
from ..adapters import KINDS, Adapter, Card, Facts, Plain, cards_in, detect
from ..logs import log, request_id
from ..settings import Settings
from ..transport.general import GeneralTransport
from ..transport.lookups import Lookups, Unavailable, json_of
from .discovery import Discovery
from .health import Health
from .inquiry import Backoff
from .model import Model

T = TypeVar("T")

_FRESH = 1.0  # seconds for which what the upstream said is taken as still true
_RECHECK = 3.0
_WAIT_FOR_HEALTH = 0.3  # a slower answer counts from the next look on
_POLL_UP, _POLL_DOWN = 5.0, 0.5
_LASTING = (403, 500)  # a model list that is forbidden or broken may stay so, while chat works
_BAD_GATEWAY = 502
_UNLISTED, _MAX_UNLISTED = "\0", 16  # the keys of names that only a client has given, and how many are kept


@dataclass
class _Entry:
    model: Model
    backoff: Backoff = field(default_factory=Backoff)
    checked: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)
    stale: bool = False
    #: A look at whether the server is still the same, which all requests wait for.
    check: "asyncio.Task[None] | None" = None

    @property
    def needs_study(self) -> bool:
        return self.stale or _is_quick_to_retry(self.model.files_failure)

    def note_failed_study(self, failure: Unavailable) -> bool:
        """Notes that a new study has failed, and says whether this model is still the better one."""
        if _is_quick_to_retry(failure):
            return self.model.files_failure is None  # old knowledge beats none
        self.backoff.failed()
        if _is_quick_to_retry(self.model.files_failure):
            return False
        self.stale = False
        return True  # with what its probes have shown meanwhile


class _Occupancy:
    """Counts those who are inside it."""

    count = 0

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1


class Catalog:
    def __init__(self, settings: Settings, discovery: Discovery, transport: GeneralTransport) -> None:
        key = settings.lookup_api_key
        self.background = Lookups(transport, [(b"authorization", f"Bearer {key}".encode())] if key else [])
        self.kind: type[Adapter] = KINDS.get(settings.backend, Plain)
        self.cards: dict[str, Card] = {}
        #: Why the model list could not be had at the last try.
        self.problem: Unavailable | None = Unavailable("The upstream has not been reached yet.")
        self.health = Health()
        #: Marks the time in which a poll could cut a client's reply short.
        self.generating = _Occupancy()
        self._settings, self._discovery = settings, discovery
        self._listed_at = -_FRESH
        self._lacks_key = False
        self._entries: dict[str, _Entry] = {}
        #: Models as they were last known in full. One serves while the server turns away its successor's probes.
        self._predecessors: dict[str, Model] = {}
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._said: dict[str, str] = {}

    @property
    def is_away(self) -> bool:
        """As of the last look at its model list."""
        return self.problem is not None and not 400 <= self.problem.status < 500

    @property
    def is_locked(self) -> bool:
        """It has refused to name its models."""
        return bool(self.problem and self.problem.needs_key and not self.cards)

    def inherit(self, earlier: "Catalog", *, is_same_kind: bool) -> None:
        """Begin with what was known before a reload."""
        self.cards, self.problem, self.health = earlier.cards, earlier.problem, earlier.health
        if is_same_kind:
            self.kind, self._predecessors = earlier.kind, earlier._predecessors | earlier._fully_known

    async def model(self, name: object, lookups: Lookups) -> Model:
        """The model that a request names. Look-ups that it needs are made with the client's own `lookups`."""
        name = name if isinstance(name, str) else ""
        if name not in self.cards and len(self.cards) != 1:  # a sole model answers to any name
            await self._refresh_now(lookups)  # the request itself is about to disturb the server as much
        key, _ = self._resolve(name)
        if entry := self._entries.get(key):
            self._check_if_due(key, entry, lookups)
            if entry.check and not entry.check.done():
                await asyncio.wait([entry.check], timeout=max(0.0, entry.checked + _FRESH - time.monotonic()))
        model = await self._known(name, lookups)
        return self._or_predecessor(self._resolve(name)[0], model) if self._predecessors else model

    async def refresh(self, lookups: Lookups) -> None:
        if not self._must_keep_quiet:
            await self._refresh_now(lookups)

    async def _refresh_now(self, lookups: Lookups) -> None:
        # A refusal is quick to ask about again, and the next request should not be served blind.
        failed_at_once = self.problem and not self.problem.slow
        if failed_at_once or time.monotonic() - self._listed_at > _FRESH:
            await asyncio.shield(self._shared(("list", lookups.key), lambda: self._list(lookups)))

    async def is_up(self) -> bool:
        await self.refresh(self.background)
        return not self.is_away

    async def readiness(self) -> str | None:
        """Why requests should not be sent here yet. A sole model is studied first, unless that would load it."""
        if not await self.is_up():
            return str(self.problem)
        if not await self._is_healthy():
            return "The upstream says on /health that it is not well."
        if (card := self._card_to_study()) is None:
            return None
        model = await self._known(card.id, self.background)
        problem, entry = model.files_failure or model.study.problem, self._entries.get(card.id)
        self._lacks_key = bool(problem and problem.needs_key)
        was_known = self._or_predecessor(card.id, model) is not model
        if problem is None or problem.needs_key:
            return None
        is_only_busy = was_known and problem.status == 429
        is_lasting = model.study.backoff.is_lasting or (entry and entry.backoff.is_lasting)
        return None if is_only_busy or is_lasting else str(problem)

    def _card_to_study(self) -> Card | None:
        if self.problem or len(self.cards) != 1:
            return None
        [card] = self.cards.values()
        would_disturb = card.on_demand or self.kind.traits.loads_on_demand or self._must_keep_quiet
        awaits_a_clients_key = self._lacks_key and card.id in self._entries
        return None if would_disturb or awaits_a_clients_key else card

    async def watch(self) -> None:
        """Notice the upstream coming and going, also while no requests do."""
        while True:
            problem = await self.readiness()
            if self.is_locked:
                status = "needs a key to list its models. Give it --lookup-api-key, unless it is the only upstream"
            elif problem:
                status = f"is not ready. {problem}"
            else:
                status = f"is {self.kind.traits.name}, with {len(self.cards)} listed"
            models_line_says_all = len(self._entries) == 1 and not (problem or self.problem)
            if "upstream" in self._said or not models_line_says_all:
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
        for entry in self._entries.values():
            entry.model.cancel_probes()

    @property
    def _must_keep_quiet(self) -> bool:
        return self.generating.count > 0 and self.kind.traits.serves_one_at_a_time and not self.is_away

    @property
    def _fully_known(self) -> dict[str, Model]:
        return {key: entry.model for key, entry in self._entries.items() if entry.model.failure is None}

    async def _is_healthy(self) -> bool:
        if self.health.is_due and not self._must_keep_quiet:
            # Given its key, a gateway such as LiteLLM answers by calling every model that it has.
            lookups = replace(self.background, credentials=[]) if self.kind is Plain else self.background
            await asyncio.wait([self._shared("health", lambda: self.health.check(lookups))], timeout=_WAIT_FOR_HEALTH)
        return not self.health.is_bad

    def _resolve(self, name: str) -> tuple[str, Card]:
        """The key to keep a model under, and its card."""
        card = self.cards.get(name) or next((card for card in self.cards.values() if name in card.aliases), None)
        if card is None and len(self.cards) == 1:
            [card] = self.cards.values()
        if card:
            return card.id, card
        if self._discovery.knows(name):
            return name, Card(name)
        if self.cards:
            return "", Card("")
        if self._settings.templates:
            with contextlib.suppress(OSError):
                if path := match_in(self._settings.templates, name):
                    return path.name, Card(name)
        return _UNLISTED + name[:256], Card(name)  # what is learned under a mistyped name must not serve the right one

    async def _known(self, name: str, lookups: Lookups) -> Model:
        key, card = self._resolve(name)
        entry = self._entries.get(key)
        if entry and entry.stale:
            await self.refresh(lookups)
            key, card = self._resolve(name)
        if entry is None or entry.needs_study:
            model = await asyncio.shield(
                self._shared(("study", key, lookups.key), lambda: self._study(key, card, lookups))
            )
        else:
            model = entry.model
            if model.files_failure and entry.backoff.is_due:
                self._shared(("study", key, lookups.key), lambda: self._study(key, card, lookups))
        if model.study.problem and not _is_quick_to_retry(model.files_failure):
            await model.wait_for(model.study, lookups.under(model.facts.prefix))
        return model

    def _or_predecessor(self, key: str, model: Model) -> Model:
        if (predecessor := self._predecessors.get(key)) is None:
            return model
        failure = model.failure
        is_another = model.files_failure is None and model.identity != predecessor.identity
        is_for_good = failure and failure.status in _LASTING and model.study.backoff.is_lasting
        is_outdated = is_another or is_for_good
        if failure and not is_outdated:
            return predecessor
        del self._predecessors[key]
        return model

    async def _study(self, key: str, card: Card, lookups: Lookups) -> Model:
        listed = card.id in self.cards
        try:
            model = await self._discovery.describe(self.kind, card, self.cards.get(card.parent), lookups, listed=listed)
        except Exception:  # templates and servers come in more shapes than we know; their requests are still served
            log.exception("a model could not be studied, so only well-known markers are split")
            model = Model(card.id if listed else "(unlisted)", self.kind(Facts(card)))
        if self.problem:
            self._note_missing_list(model, self.problem)
        before, failure = self._entries.get(key), model.files_failure
        entry = _Entry(model)
        if before and failure:
            if before.note_failed_study(failure):
                return before.model
            entry.backoff = before.backoff
        self._keep(key, entry)
        if failure is None:
            self._say(key, model.summary)
        return model

    def _note_missing_list(self, model: Model, problem: Unavailable) -> None:
        if not self.cards and problem.status not in _LASTING:
            # A key may be good for chat alone. With a template at hand, the probes will show whether it is.
            can_do_without = problem.needs_key and model.profile.rendered
            model.files_failure = model.files_failure or (None if can_do_without else problem)
        elif problem.status == _BAD_GATEWAY:
            model.files_failure = problem  # the gateway's answers say nothing of the model

    def _keep(self, key: str, entry: _Entry) -> None:
        if (before := self._entries.get(key)) and before.model.failure is None:
            self._predecessors[key] = before.model
        self._entries[key] = entry
        unlisted = [name for name in self._entries if name.startswith(_UNLISTED)]
        if len(unlisted) > _MAX_UNLISTED:
            oldest = min(unlisted, key=lambda name: self._entries[name].used)
            self._entries.pop(oldest).model.cancel_probes()
            self._said.pop(oldest, None)
            self._predecessors.pop(oldest, None)

    def _check_if_due(self, key: str, entry: _Entry, lookups: Lookups) -> None:
        """After a pause the upstream may have restarted unseen, so requests wait. Under traffic they need not."""
        now = time.monotonic()
        was_idle, entry.used = now - entry.used > _FRESH, now
        if entry.stale or now - entry.checked <= (_FRESH if was_idle else _RECHECK):
            return
        if was_idle or not self.kind.traits.serves_one_at_a_time:
            entry.checked = now
            check = self._shared(("check", key, lookups.key), lambda: self._check(entry, lookups))
            entry.check = check if was_idle else None

    async def _check(self, entry: _Entry, lookups: Lookups) -> None:
        model = entry.model
        await self.refresh(lookups)
        with contextlib.suppress(Unavailable):
            identity = await model.adapter.identity(lookups.under(model.facts.prefix))
            entry.stale |= identity != model.identity

    async def _list(self, lookups: Lookups) -> None:
        try:
            response = await lookups.fetch("GET", "/v1/models")
            if (listing := json_of(response)) is None and self.cards:  # a gateway whose server is away
                raise Unavailable(f"The upstream's model list is gone (status {response.status_code}).", _BAD_GATEWAY)
        except Unavailable as problem:
            if not (problem.slow or 400 <= problem.status <= 500):
                self.doubt()
            self.problem, self._listed_at = problem, time.monotonic()
            return
        self.problem, self._listed_at = None, time.monotonic()
        cards = {card.id: card for card in cards_in(listing)}
        kind = KINDS.get(self._settings.backend) or detect(list(cards.values()), response.headers.get("server", ""))
        if (cards, kind) != (self.cards, self.kind):
            same = {name for name, card in cards.items() if self.cards.get(name) == card and kind is self.kind}
            self._predecessors = {key: model for key, model in self._predecessors.items() if key in same}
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


def _is_quick_to_retry(failure: Unavailable | None) -> bool:
    """A server that is down, loading or locked says so at once, and the next request may find it otherwise."""
    return failure is not None and not failure.slow and failure.status in (0, 401, 403, 502, 503)
