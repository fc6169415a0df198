"""The general client, for look-ups and relayed routes."""

import ssl

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from ..errors import ApiError, Headers
from .base import IDLE_SECONDS, Endpoint, unreachable

#: What reading a reply's body can raise.
READ_ERRORS = (httpx.HTTPError, aiohttp.ClientError)


def never_connected(error: ApiError) -> bool:
    """Whether `send` failed before the server could have seen the request."""
    return isinstance(error.__cause__ and error.__cause__.__cause__, aiohttp.ClientConnectorError)


class GeneralTransport:
    """httpx without its cookie jar, default headers and proxy variables, none of which a relay may apply."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._root = httpx.URL(endpoint.url)
        self._connect_timeout = endpoint.connect_timeout
        self._transport = AiohttpTransport(
            verify=endpoint.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=False,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS),
        )

    async def send(
        self, method: str, target: bytes, headers: Headers, body: bytes, timeout: float | None
    ) -> httpx.Response:
        """The reply's body is still to be read. Raises ApiError."""
        try:
            url = self._root.copy_with(raw_path=self._root.raw_path.rstrip(b"/") + target)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ApiError(400, "The request's path is not a valid URL.") from error
        limits = {"timeout": {"connect": self._connect_timeout, "read": timeout}}
        try:
            request = httpx.Request(method, url, headers=headers, content=body, extensions=limits)
            return await self._transport.handle_async_request(request)
        except httpx.TimeoutException as error:
            raise ApiError(504, "The upstream did not answer in time.", "upstream_timeout") from error
        except (httpx.TransportError, aiohttp.ClientError) as error:
            cause = error.__cause__ or error
            raise unreachable(getattr(cause, "certificate_error", None) or getattr(cause, "os_error", cause)) from error

    async def close(self) -> None:
        await self._transport.aclose()
