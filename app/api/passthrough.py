"""Every route that the proxy does not own, relayed byte for byte but for a model's other name."""

import contextlib
import re
from collections.abc import AsyncIterator
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import httpx

from ..errors import ApiError, broken_reply
from ..jsonio import dig, loads
from ..models.upstreams import Upstream, give_way, give_way_if_busy, key_withheld
from ..transport.general import READ_ERRORS
from .addressing import Parcel, address
from .client_request import ClientRequest, reply_headers
from .runtime import Runtime
from .translation import LostId, Untranslatable

_NO_SUCH_ROUTE = re.compile(r"(404:? )?(file |page |route )?not found\.?|invalid url.*|unknown (route|path).*", re.I)


class Unserved(Exception):
    """The upstream does not have the route, or not the id that the proxy has lost."""


async def relay(runtime: Runtime, client: ClientRequest, reason: Untranslatable | None = None) -> None:
    """Given the `reason` why the proxy cannot serve the request, raises Unserved where that is the better answer."""
    await client.body()
    await client.while_connected(_relay(runtime, client, reason))


async def _relay(runtime: Runtime, client: ClientRequest, reason: Untranslatable | None) -> None:
    segments = unquote_to_bytes(client.raw_path).split(b"/")
    if segments[0] or b".." in segments:  # it would leave the upstream URL's own path
        raise ApiError(400, "The request's path must begin with a slash and hold no `..`.")
    parcel = await address(runtime, client)
    servers = parcel.servers
    while servers:
        try:
            async with _open(servers[0], client, parcel) as response:
                if parcel.lacks_key and response.status_code in (401, 403):
                    raise key_withheld()
                if not (others := give_way_if_busy(servers, response.status_code)):
                    await _pass_back(response, servers[0], client, reason)
        except ApiError as error:
            if not (others := give_way(servers, error)):
                raise
        servers = others


async def _pass_back(
    response: httpx.Response, upstream: Upstream, client: ClientRequest, reason: Untranslatable | None
) -> None:
    if isinstance(reason, LostId) and response.status_code in (400, 404, 422, 500):
        raise Unserved
    if reason and response.status_code in (404, 405, 501):
        return await _relay_unless_unrouted(client, response)
    passed = [
        (name, _through_the_proxy(value, upstream.endpoint.url, client) if name == b"location" else value)
        for name, value in reply_headers(headers_of(response), same_body=True)
    ]
    await client.start(response.status_code, passed)
    assert isinstance(response.stream, httpx.AsyncByteStream)
    async for data in response.stream:
        await client.send({"type": "http.response.body", "body": data, "more_body": True})
    return await client.end()


def _through_the_proxy(location: bytes, upstream_url: str, client: ClientRequest) -> bytes:
    """A place on the upstream, as the client reaches it here. Any other place is left as it is."""
    root = urlsplit(upstream_url)
    asked = urlsplit(f"{upstream_url}{client.raw_path.decode('latin-1')}?{client.query.decode('latin-1')}")
    try:
        place = urlsplit(urljoin(asked.geturl(), location.decode("latin-1")))
        # The scheme may differ: a server behind a TLS gateway names itself with http.
        ports = {None if url.port in (80, 443) else url.port for url in (root, place)}
    except ValueError:
        return location
    is_same_server = place.hostname == root.hostname and len(ports) == 1
    if not (is_same_server and f"{place.path}/".startswith(f"{root.path}/")):
        return location
    if place.scheme != root.scheme and (place.path, place.query) == (asked.path, asked.query):
        return location  # a move to https, which would go round in circles here
    path = "/" + place.path.removeprefix(root.path).lstrip("/\\")  # two slashes would name another host
    return client.root.encode() + place._replace(scheme="", netloc="", path=path).geturl().encode("latin-1")


async def _relay_unless_unrouted(client: ClientRequest, response: httpx.Response) -> None:
    """A route that exists gives 404 too, for an unknown model or a response that it has not stored."""
    try:
        body = loads(await response.aread())
    except ValueError:
        raise Unserved from None
    message = dig(body, "error", "message") or dig(body, "message") or dig(body, "detail") or dig(body, "error")
    is_routes_own = isinstance(message, str) and not _NO_SUCH_ROUTE.fullmatch(message)
    if response.status_code != 404 or not is_routes_own:
        raise Unserved
    await client.respond(404, body, reply_headers(headers_of(response), same_body=False))


@contextlib.asynccontextmanager
async def _open(upstream: Upstream, client: ClientRequest, parcel: Parcel) -> AsyncIterator[httpx.Response]:
    headers = upstream.authorize(parcel.headers)
    if not upstream.catalog.kind.traits.reuses_connections:
        headers = [*headers, (b"connection", b"close")]
    target = client.raw_path + (b"?" + client.query if client.query else b"")
    # No limit on silence: a route that we do not know may be silent for as long as it works.
    with upstream.catalog.generating:
        response = await upstream.general.send(client.method, target, headers, parcel.body, timeout=None)
        try:
            yield response
        except READ_ERRORS as error:
            raise broken_reply("closed the connection before its reply was complete") from error
        finally:
            await response.aclose()


def headers_of(response: httpx.Response) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in response.headers.raw]
