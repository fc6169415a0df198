"""The servers behind the proxy: how to reach each, and which of them has a model."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from urllib.parse import urlsplit

from ..config import Config, UpstreamConfig
from ..errors import ApiError, Headers, SetupError
from ..settings import UPSTREAM_NEEDED, Settings, flag
from ..transport.base import KEY_HEADERS, Endpoint, NotConnected
from ..transport.direct import DirectTransport
from ..transport.general import GeneralTransport
from ..transport.lookups import Lookups
from .catalog import Catalog
from .discovery import Discovery

# These belong to the generation request. vLLM, for one, would take a repeated request id for the same request.
_NOT_FOR_LOOKUPS = (b"x-request-id", b"idempotency-key", b"accept")
#: How long a request waits for the servers' model lists.
LIST_SECONDS = 3.0
_MAX_NAMED = 50
_BUSY = (429, 503)  # with these a server turns a request away before it has begun on it
_ASIDE_SECONDS = 10.0


class Upstream:
    """One server, with `settings` of its own. `api_key` is sent to it in place of each client's key."""

    def __init__(self, settings: Settings, config: Config, api_key: str | None = None) -> None:
        self.settings, self._api_key = settings, api_key
        self.address = urlsplit(settings.upstream).netloc
        self.endpoint = Endpoint.of(settings)
        self.direct, self.general = DirectTransport(self.endpoint), GeneralTransport(self.endpoint)
        self.catalog = Catalog(settings, Discovery(settings, config), self.general)
        self._until_closed = ExitStack()
        self._aside_until = 0.0

    @property
    def names(self) -> list[str]:
        return list(self.catalog.cards)

    @property
    def is_down(self) -> bool:
        """As of the last look."""
        return self.catalog.problem is not None and not 400 <= self.catalog.problem.status < 500

    @property
    def is_set_aside(self) -> bool:
        return time.monotonic() < self._aside_until

    def set_aside(self) -> None:
        """For a while, its replicas are tried first."""
        self._aside_until = time.monotonic() + _ASIDE_SECONDS

    def lists(self, name: str) -> bool:
        cards = self.catalog.cards
        return name in cards or any(name in card.aliases for card in cards.values())

    def authorize(self, headers: Headers) -> Headers:
        """A client's headers, as this server gets them."""
        if self._api_key is None:
            return headers
        others = [header for header in headers if header[0] not in KEY_HEADERS]
        return [*others, (b"authorization", f"Bearer {self._api_key}".encode())]

    def lookups_for(self, headers: Headers) -> Lookups:
        """Look-ups on behalf of the client that sent `headers`."""
        return Lookups(self.general, [h for h in self.authorize(headers) if h[0] not in _NOT_FOR_LOOKUPS])

    async def list_again(self, headers: Headers) -> None:
        """The client's key may be meant for another server, so it is shown only if there is no other way."""
        catalog = self.catalog
        await catalog.refresh(catalog.background)
        if catalog.problem and catalog.problem.needs_key and not catalog.background.credentials:
            await catalog.refresh(self.lookups_for(headers))

    def hand_over(self, successor: "Upstream") -> None:
        """On a reload. The server's models stay its own while it is down, and no poll cuts short a reply of ours."""
        ours, theirs = self.catalog, successor.catalog
        theirs.cards, theirs.problem, theirs.is_locked = ours.cards, ours.problem, ours.is_locked
        if successor.settings.backend == self.settings.backend:
            theirs.kind = ours.kind
        self._until_closed.enter_context(theirs.generating)

    async def close(self) -> None:
        self._until_closed.close()
        self.catalog.close()
        self.direct.close()
        await self.general.close()


class Upstreams:
    """All servers, in the operator's order. Creating one reads templates and certificates, and raises SetupError."""

    def __init__(self, settings: Settings, config: Config) -> None:
        self.all = [Upstream(own, config, api_key) for own, api_key in _described(settings, config)]
        self.first, self.several = self.all[0], len(self.all) > 1
        self._default, self._aliases = settings.default_model, config.aliases
        self._watching: list[asyncio.Task[None]] = []

    @property
    def names(self) -> list[str]:
        return [name for upstream in self.all for name in upstream.names]

    def listing(self, name: object) -> list[Upstream]:
        """The servers that list a model: the healthy ones first, and those that are down last."""
        found = [upstream for upstream in self.all if isinstance(name, str) and upstream.lists(name)]
        return sorted(found, key=lambda upstream: (upstream.is_down, upstream.is_set_aside))

    async def serving(self, name: object, headers: Headers) -> list[Upstream]:
        """The servers to try in turn for a generation. Raises ApiError if the model is not known."""
        if not (self.several and name and isinstance(name, str)):
            return [self.first]
        if found := self.listing(name) or await self.search(name, headers, self.all):
            return found
        raise self.unknown(name)

    async def search(self, name: str, headers: Headers, among: Iterable[Upstream]) -> list[Upstream]:
        """Ask for fresh lists, until one has the model."""
        asking = {asyncio.create_task(upstream.list_again(headers)) for upstream in among}
        deadline = asyncio.get_running_loop().time() + LIST_SECONDS
        try:
            while asking and not self.listing(name) and (left := deadline - asyncio.get_running_loop().time()) > 0:
                _, asking = await asyncio.wait(asking, timeout=left, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in asking:
                task.cancel()
        return self.listing(name)

    async def or_default(self, name: object, headers: Headers) -> object:
        """`name`, or the default model in place of one that is neither listed nor an alias."""
        if self._default is None or not isinstance(name, str | None) or name in self._aliases or self.listing(name):
            return name
        unlisted = [upstream for upstream in self.all if not upstream.names]
        return name if name and await self.search(name, headers, unlisted) else self._default

    def unknown(self, name: str) -> ApiError:
        shown = [listed for upstream in self.all if not upstream.catalog.is_locked for listed in upstream.names]
        known = list(dict.fromkeys([*shown, *self._aliases]))
        named = ", ".join(known[:_MAX_NAMED]) + (", and more" if len(known) > _MAX_NAMED else "")
        message = f"No upstream lists the model `{name[:200]}`. The models are: {named or 'none so far'}."
        silent = [problem for u in self.all if (problem := u.catalog.problem) and not u.names]
        if any(problem.needs_key for problem in silent):
            message += " A server that refuses this key may have it."
        elif silent:
            message += " A server that has not been reached yet may have it."
            return ApiError(503, message, "upstream_unreachable", headers=[(b"retry-after", b"1")])
        return ApiError(404, message, "model_not_found", param="model")

    async def readiness(self) -> str | None:
        """Why requests should not be sent here yet. One server that is ready is enough."""
        if not self.several:
            return await self.first.catalog.readiness()
        asking, problems = [asyncio.create_task(upstream.catalog.readiness()) for upstream in self.all], []
        try:
            for answer in asyncio.as_completed(asking):
                if (problem := await answer) is None:
                    return None
                problems.append(problem)
        finally:
            for task in asking:
                task.cancel()
        return f"None of the {len(self.all)} upstreams is ready. {' '.join(dict.fromkeys(problems))}"

    def watch(self) -> None:
        self._watching = [asyncio.create_task(upstream.catalog.watch()) for upstream in self.all]

    def stop_watching(self) -> None:
        for task in self._watching:
            task.cancel()

    async def close(self) -> None:
        self.stop_watching()
        for upstream in self.all:
            await upstream.close()


def give_way(servers: list[Upstream], error: ApiError) -> list[Upstream]:
    """The first of `servers` has failed with `error`. Gives those that may have the same request instead."""
    if isinstance(error, NotConnected):
        servers[0].catalog.doubt()
        servers[0].set_aside()
        return servers[1:]
    return give_way_if_busy(servers, error.status) if error.cause == "upstream_error" else []


def give_way_if_busy(servers: list[Upstream], status: int) -> list[Upstream]:
    """A busy server's own answer tells the client more than the silence of one that is down."""
    if status not in _BUSY:
        return []
    servers[0].set_aside()
    return [upstream for upstream in servers[1:] if not upstream.is_down]


def _described(settings: Settings, config: Config) -> Iterator[tuple[Settings, str | None]]:
    """Each server's own settings and key. The file's entries get no key from the command line."""
    entries = {
        url: UpstreamConfig(url=url, backend=settings.backend, lookup_api_key=settings.lookup_api_key)
        for url in settings.upstream.split()
    }
    if not entries and not config.upstreams:
        raise SetupError(f"{settings.config} lists no server, so {UPSTREAM_NEEDED}")
    if not entries and (settings.lookup_api_key or settings.backend != "auto"):
        name = "lookup_api_key" if settings.lookup_api_key else "backend"
        raise SetupError(f"{flag(name)} describes the servers of --upstream. In {settings.config}, give each `{name}`")
    for entry in (entries | {entry.url: entry for entry in config.upstreams}).values():
        own = {
            "upstream": entry.url,
            "backend": entry.backend,
            "lookup_api_key": entry.lookup_api_key or entry.api_key,
            "upstream_ca": entry.ca or settings.upstream_ca,
        }
        yield settings.model_copy(update=own), entry.api_key
