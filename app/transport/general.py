"""The general client, for look-ups and relayed routes."""

import ssl

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from ..errors import ApiError, Headers
from .base import IDLE_SECONDS, Endpoint, no_connection_within, unreachable

#: What reading a reply's body can raise.
READ_ERRORS = (httpx.HTTPError, aiohttp.ClientError)


class GeneralTransport:
    """httpx without its cookie jar, default headers and proxy variables, none of which a relay may apply."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self._root = endpoint, httpx.URL(endpoint.url)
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
        limits = {"timeout": {"connect": self.endpoint.connect_timeout, "read": timeout}}
        try:
            request = httpx.Request(method, url, headers=headers, content=body, extensions=limits)
            return await self._transport.handle_async_request(request)
        except (httpx.TransportError, aiohttp.ClientError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, aiohttp.ConnectionTimeoutError):
                raise no_connection_within(self.endpoint.connect_timeout) from error
            if isinstance(cause, aiohttp.ClientConnectorError):
                raise unreachable(getattr(cause, "certificate_error", None) or cause.os_error) from error
            if isinstance(error, httpx.TimeoutException):
                raise ApiError(504, "The upstream did not answer in time.", "upstream_timeout") from error
            raise unreachable(cause, ApiError) from error

    async def close(self) -> None:
        await self._transport.aclose()
