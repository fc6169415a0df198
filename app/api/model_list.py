"""/v1/models: the servers' lists as one, with the aliases added."""

import asyncio
import contextlib

import httpx

from ..errors import ApiError, Headers
from ..generation.runtime import Runtime
from ..jsonio import Json, dig, loads
from ..models.upstreams import LIST_SECONDS, Upstream
from ..transport.general import READ_ERRORS
from .client_request import ClientRequest, reply_headers
from .passthrough import headers_of, relay

_PATH = b"/v1/models"


def is_merged(runtime: Runtime, client: ClientRequest) -> bool:
    """Whether the request is for a list or an entry that no one server has."""
    base, route, name = client.path.partition("/models")
    if client.method != "GET" or base not in ("/v1", "") or not route:
        return False
    aliases = runtime.config.aliases
    return name.strip("/") in aliases if name.strip("/") else bool(aliases or runtime.upstreams.several)


async def list_models(runtime: Runtime, client: ClientRequest) -> None:
    """The whole list, or one alias's entry. If no server gives a list, the first one's refusal is relayed."""
    upstreams, config, headers = runtime.upstreams, runtime.config, client.forwarded_headers(same_body=False)
    if upstreams.several:
        replies = await asyncio.gather(*(_ask_one_of_several(upstream, headers) for upstream in upstreams.all))
    else:
        replies = [await _ask(upstreams.first, upstreams.first.authorize(headers))]
    listings = [(reply, listing) for reply in replies if reply and (listing := _listing_in(reply))]
    if not listings:
        return await relay(runtime, client)
    by_id: dict[str, Json] = {}
    for _, listing in listings:
        for entry in listing["data"]:
            by_id.setdefault(str(dig(entry, "id")), entry)
    aliases = {
        name: by_id.get(alias.model, {"object": "model", "created": 0, "owned_by": "thinkproxy"}) | {"id": name}
        for name, alias in config.aliases.items()
    }
    first_reply, first_listing = listings[0]
    whole: Json = {"object": "list"} if upstreams.several else first_listing
    whole["data"] = [*by_id.values(), *(entry for name, entry in aliases.items() if name not in by_id)]
    wanted = client.path.partition("/models")[2].strip("/")
    return await client.respond(
        200, aliases.get(wanted, whole), reply_headers(headers_of(first_reply), same_body=False)
    )


async def _ask_one_of_several(upstream: Upstream, headers: Headers) -> httpx.Response | None:
    """As in `Upstream.list_again`, the client's key is shown only if there is no other way."""
    if (problem := upstream.catalog.problem) and problem.slow:
        return None
    own = upstream.catalog.background.credentials
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LIST_SECONDS):
            reply = await _ask(upstream, [*own, *(header for header in headers if header[0] == b"origin")])
            return await _ask(upstream, headers) if reply and reply.status_code in (401, 403) and not own else reply
    return None


async def _ask(upstream: Upstream, headers: Headers) -> httpx.Response | None:
    with contextlib.suppress(ApiError, *READ_ERRORS):
        async with contextlib.aclosing(await upstream.general.send("GET", _PATH, headers, b"", None)) as reply:
            await reply.aread()
            return reply
    return None


def _listing_in(reply: httpx.Response) -> Json | None:
    with contextlib.suppress(ValueError):
        if reply.status_code == 200 and isinstance(dig(listing := loads(reply.content), "data"), list):
            return dict(listing)
    return None
