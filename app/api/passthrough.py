"""Every route that the proxy does not own, relayed byte for byte."""

import contextlib
import re
from collections.abc import AsyncIterator
from urllib.parse import unquote_to_bytes

import aiohttp
import httpx

from ..errors import ApiError, broken_reply
from ..jsonio import Json, dig, loads
from ..models.upstreams import Gateway
from .client_request import ClientRequest, reply_headers

_NO_SUCH_ROUTE = re.compile(r"(404:? )?(file |page |route )?not found\.?|invalid url.*|unknown (route|path).*", re.I)


class Unrouted(Exception):
    """The upstream does not have the route."""


async def relay(gateway: Gateway, call: ClientRequest, *, needs_route: bool = False) -> None:
    """With `needs_route`, raises Unrouted rather than relay that the upstream has no such route."""
    await call.body()
    await call.while_connected(_relay(gateway, call, needs_route))


async def list_models(gateway: Gateway, call: ClientRequest) -> None:
    """The upstream's list with the aliases added, or one alias's entry."""
    wanted = call.path.partition("/models")[2].strip("/")
    headers = call.forwarded_headers(same_body=False)
    async with _open(gateway, "GET", b"/v1/models", headers, b"") as response:
        listing = None
        with contextlib.suppress(ValueError):
            listing = loads(await response.aread())
    passed = reply_headers(_headers_of(response), same_body=False)
    if response.status_code != 200 or not isinstance(entries := dig(listing, "data"), list):
        return await relay(gateway, call)
    by_id = {dig(entry, "id"): entry for entry in entries}
    aliases: dict[str, Json] = {
        name: by_id.get(alias.model, {"object": "model", "created": 0, "owned_by": "thinkproxy"}) | {"id": name}
        for name, alias in gateway.config.aliases.items()
    }
    entries += [entry for name, entry in aliases.items() if name not in by_id]
    return await call.respond(200, aliases[wanted] if wanted else listing, passed)


async def _relay(gateway: Gateway, call: ClientRequest, needs_route: bool) -> None:
    segments = unquote_to_bytes(call.raw_path).split(b"/")
    if segments[0] or b".." in segments:  # it would leave the upstream URL's own path
        raise ApiError(400, "The request's path must begin with a slash and hold no `..`.")
    headers = call.forwarded_headers(same_body=True)
    if not gateway.catalog.kind.reuses_connections:
        headers.append((b"connection", b"close"))
    target = call.raw_path + (b"?" + call.query if call.query else b"")
    async with _open(gateway, call.method, target, headers, await call.body()) as response:
        if needs_route and response.status_code in (404, 405, 501):
            await _relay_unless_unrouted(call, response)
            return
        await call.start(response.status_code, reply_headers(_headers_of(response), same_body=True))
        assert isinstance(response.stream, httpx.AsyncByteStream)
        async for data in response.stream:
            await call.send({"type": "http.response.body", "body": data, "more_body": True})
    await call.end()


async def _relay_unless_unrouted(call: ClientRequest, response: httpx.Response) -> None:
    """A route that exists gives 404 too, for an unknown model or a response that it has not stored."""
    try:
        body = loads(await response.aread())
    except ValueError:
        raise Unrouted from None
    message = dig(body, "error", "message") or dig(body, "message") or dig(body, "detail") or dig(body, "error")
    if response.status_code != 404 or not isinstance(message, str) or _NO_SUCH_ROUTE.fullmatch(message):
        raise Unrouted
    await call.respond(404, body, reply_headers(_headers_of(response), same_body=False))


@contextlib.asynccontextmanager
async def _open(
    gateway: Gateway, method: str, target: bytes, headers: list[tuple[bytes, bytes]], body: bytes
) -> AsyncIterator[httpx.Response]:
    # No limit on silence: a route that we do not know may be silent for as long as it works.
    response = await gateway.client.send(method, target, headers, body, timeout=None)
    try:
        yield response
    except (httpx.HTTPError, aiohttp.ClientError) as error:
        raise broken_reply("closed the connection before its reply was complete") from error
    finally:
        await response.aclose()


def _headers_of(response: httpx.Response) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in response.headers.raw]
