"""/v1/models: the servers' lists as one, with the aliases added, and with the fields that Anthropic's SDKs expect."""

import asyncio
import contextlib
from datetime import UTC, datetime

import httpx

from ..errors import ApiError, Headers
from ..jsonio import Json
from ..models.upstreams import LIST_SECONDS, Upstream
from ..transport.general import READ_ERRORS
from ..transport.lookups import json_of
from .client_request import ClientRequest, reply_headers
from .messages.reply import Messages
from .passthrough import headers_of, relay
from .runtime import Runtime

_PATH = b"/v1/models"
_LATEST_TIME = 1 << 32  # a server that counts in milliseconds names no usable date


def is_merged(runtime: Runtime, client: ClientRequest) -> bool:
    """Whether the request is for a list or an entry that no one server has."""
    base, route, name = client.path.partition("/models")
    is_models_route = route and base in ("/v1", "")
    if client.method != "GET" or not is_models_route:
        return False
    if _speaks_messages(client):
        return True
    aliases = runtime.config.aliases
    return name.strip("/") in aliases if name.strip("/") else bool(aliases or runtime.upstreams.several)


async def list_models(runtime: Runtime, client: ClientRequest) -> None:
    """The whole list, or one entry. If no server gives that, the request is relayed."""
    upstreams, config, headers = runtime.upstreams, runtime.config, client.forwarded_headers(same_body=False)
    if upstreams.several:
        replies = await asyncio.gather(*(_ask_one_of_several(upstream, headers) for upstream in upstreams.all))
    else:
        replies = [await _ask(upstreams.first, upstreams.first.authorize(Messages.upstream_headers(headers)))]
    listings = [(reply, listing) for reply in replies if reply and (listing := _listing_in(reply))]
    if not listings:
        return await relay(runtime, client)
    by_id: dict[str, Json] = {}
    for _, listing in listings:
        for entry in listing["data"]:
            if isinstance(entry, dict):
                by_id.setdefault(str(entry.get("id")), entry)
    aliases = {
        name: by_id.get(alias.model, {"object": "model", "created": 0, "owned_by": "thinkproxy"}) | {"id": name}
        for name, alias in config.aliases.items()
    }
    first_reply, first_listing = listings[0]
    whole: Json = {"object": "list"} if upstreams.several else first_listing
    entries = by_id | {name: entry for name, entry in aliases.items() if name not in by_id}
    if _speaks_messages(client):
        entries = {name: _in_anthropics_terms(name, entry) | entry for name, entry in entries.items()}
        whole |= {"has_more": False, "first_id": next(iter(entries), None), "last_id": next(reversed(entries), None)}
    wanted = client.path.partition("/models")[2].strip("/")
    if wanted and wanted not in entries:
        return await relay(runtime, client)
    body = entries[wanted] if wanted else whole | {"data": list(entries.values())}
    return await client.respond(200, body, reply_headers(headers_of(first_reply), same_body=False))


def _speaks_messages(client: ClientRequest) -> bool:
    return bool(client.header(b"anthropic-version"))


def _in_anthropics_terms(name: str, entry: Json) -> Json:
    created = entry.get("created")
    seconds = created if isinstance(created, int | float) and 0 < created < _LATEST_TIME else 0
    created_at = f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
    return {"type": "model", "display_name": name, "created_at": created_at, "lifecycle": "active"}


async def _ask_one_of_several(upstream: Upstream, headers: Headers) -> httpx.Response | None:
    """Never with the client's key, which may be another server's."""
    if (problem := upstream.catalog.problem) and problem.slow:
        return None
    origin = [header for header in headers if header[0] == b"origin"]
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LIST_SECONDS):
            return await _ask(upstream, [*upstream.catalog.background.credentials, *origin])
    return None


async def _ask(upstream: Upstream, headers: Headers) -> httpx.Response | None:
    with contextlib.suppress(ApiError, *READ_ERRORS):
        async with contextlib.aclosing(await upstream.general.send("GET", _PATH, headers, b"", None)) as reply:
            await reply.aread()
            return reply
    return None


def _listing_in(reply: httpx.Response) -> Json | None:
    listing = json_of(reply)
    return listing if listing and isinstance(listing.get("data"), list) else None
