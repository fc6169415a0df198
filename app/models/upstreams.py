"""The servers behind the proxy: how to reach each, and which of them has a model."""

import asyncio
import hmac
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from urllib.parse import urlsplit

from ..config import Config, UpstreamConfig
from ..errors import ApiError, Headers, SetupError
from ..settings import UPSTREAM_NEEDED, Settings, flag
from ..transport.base import KEY_HEADERS, Endpoint, NotConnected, is_credential, key_in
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
_LOOKUP_KEY = "--lookup-api-key, or `lookup_api_key` in the config file"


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
        return self.catalog.is_away or self.catalog.health.is_bad

    @property
    def may_have_any_model(self) -> bool:
        """It has never named its models, since it was not reached or would not."""
        return self.catalog.problem is not None and not self.names

    @property
    def wants_key(self) -> bool:
        return bool(self.settings.lookup_api_key) or self.catalog.is_locked

    @property
    def is_set_aside(self) -> bool:
        return time.monotonic() < self._aside_until

    def set_aside(self) -> None:
        """For a while, its replicas are tried first."""
        self._aside_until = time.monotonic() + _ASIDE_SECONDS

    def lists(self, name: str) -> bool:
        cards = self.catalog.cards
        return name in cards or any(name in card.aliases for card in cards.values())

    def owns_key_in(self, headers: Headers) -> bool:
        """Whether a client has sent the key that the operator gave for this server."""
        own = (self.settings.lookup_api_key or "").encode()
        keys = [key_in(value) for name, value in headers if name in KEY_HEADERS]
        return bool(own) and any(hmac.compare_digest(key, own) for key in keys)

    def would_see_key_in(self, headers: Headers) -> bool:
        return any(is_credential(header[0]) and header in headers for header in self.authorize(headers))

    def authorize(self, headers: Headers) -> Headers:
        """A client's headers, as this server gets them."""
        if self._api_key is None:
            return headers
        others = [header for header in headers if header[0] not in KEY_HEADERS]
        return [*others, (b"authorization", f"Bearer {self._api_key}".encode())]

    def lookups_for(self, headers: Headers) -> Lookups:
        """Look-ups on behalf of the client that sent `headers`."""
        return Lookups(self.general, [h for h in self.authorize(headers) if h[0] not in _NOT_FOR_LOOKUPS])

    def hand_over(self, successor: "Upstream") -> None:
        """On a reload. The server's models stay its own while it is down, and no poll cuts short a reply of ours."""
        is_same_kind = successor.settings.backend == self.settings.backend
        successor.catalog.inherit(self.catalog, is_same_kind=is_same_kind)
        successor._aside_until = self._aside_until
        self._until_closed.enter_context(successor.catalog.generating)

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

    def meant_for(self, headers: Headers) -> list[Upstream]:
        """For a request that names no model: the servers that it is known to be for, if there are any."""
        if not self.several:
            return self.all
        names = self.first.names
        if names and all(set(upstream.names) == set(names) for upstream in self.all):
            return self.listing(names[0])
        return [upstream for upstream in self.all if upstream.owns_key_in(headers)][:1]

    async def serving(self, name: object, headers: Headers) -> list[Upstream]:
        """The servers to try in turn for a model. Raises ApiError if none is known to have it."""
        if not self.several:
            return self.all
        if name and isinstance(name, str):
            if found := self.listing(name) or await self._search(name, headers, self.all):
                return found
            raise self._unknown(name)
        if found := self.meant_for(headers):
            return found
        if self.first.would_see_key_in(headers):
            message = "The request names no model, so its key might go to the wrong server."
            raise ApiError(400, f"{message} Name one, or start the proxy with --default-model.", param="model")
        return [self.first]

    async def _search(self, name: str, headers: Headers, among: Iterable[Upstream]) -> list[Upstream]:
        """Ask for fresh lists, until one has the model. Among several, the client's key may be another server's."""
        asking = {
            asyncio.create_task(u.catalog.refresh(u.catalog.background if self.several else u.lookups_for(headers)))
            for u in among
        }
        try:
            async with asyncio.timeout(LIST_SECONDS):
                while asking and not self.listing(name):
                    _, asking = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
        except TimeoutError:
            pass
        finally:
            for task in asking:
                task.cancel()
        return self.listing(name)

    async def or_default(self, name: object, headers: Headers) -> object:
        """`name`, or the default model in place of one that is neither listed nor an alias."""
        if self._default is None or not isinstance(name, str | None):
            return name
        if name in self._aliases or self.listing(name):
            return name
        unlisted = [upstream for upstream in self.all if not upstream.names]
        if name and await self._search(name, headers, unlisted):
            return name
        may_be_hidden = name and self.several and any(upstream.may_have_any_model for upstream in unlisted)
        return name if may_be_hidden else self._default

    def _unknown(self, name: str) -> ApiError:
        known = list(dict.fromkeys([*self.names, *self._aliases]))
        named = ", ".join(known[:_MAX_NAMED]) + (", and more" if len(known) > _MAX_NAMED else "")
        message = f"No upstream lists the model `{name[:200]}`. The models are: {named or 'none so far'}."
        if any(upstream.catalog.is_locked for upstream in self.all):
            message += f" A server that will not list its models may have it. Give the proxy its key: {_LOOKUP_KEY}."
        elif any(upstream.may_have_any_model for upstream in self.all):
            message += " A server that has not been reached yet may have it. If not, make it an alias in --config."
            return ApiError(503, message, "upstream_unreachable", headers=[(b"retry-after", b"1")])
        else:
            message += " --default-model would answer for other names."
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


def key_withheld() -> ApiError:
    message = (
        "No upstream is known to have what this request is for. The first one wants a key, and this request's may be "
        f"another server's. Name a model, or give the proxy each server's key: {_LOOKUP_KEY}."
    )
    return ApiError(404, message, "upstream_not_found")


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
    describes_servers = settings.lookup_api_key or settings.backend != "auto"
    if describes_servers and not entries:
        name = "lookup_api_key" if settings.lookup_api_key else "backend"
        raise SetupError(f"{flag(name)} describes the servers of --upstream. In {settings.config}, give each `{name}`")
    for entry in (entries | {entry.url: entry for entry in config.upstreams}).values():
        own = {
            "upstream": entry.url,
            "backend": entry.backend,
            "lookup_api_key": entry.lookup_api_key or entry.api_key,
            "upstream_ca": entry.ca or settings.upstream_ca,
        }
        if entry.cert:
            own |= {"upstream_cert": entry.cert, "upstream_cert_key": entry.cert_key}
        yield settings.model_copy(update=own), entry.api_key
