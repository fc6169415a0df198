"""Short questions to the upstream, and the client that they share with passed-through routes."""

import ssl
from dataclasses import dataclass, replace
from typing import Any

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from ..errors import ApiError, Headers, SetupError
from ..jsonio import Json, dumps, loads
from ..settings import Settings
from .direct import IDLE_SECONDS, unreachable

_PATIENCE = 10.0
_PASSING = (401, 403, 408, 429, 502, 503, 504)  # these say nothing about the question itself


class Unavailable(Exception):
    """The upstream gave no answer this time. `status` is 0 if none came at all; `slow` if time ran out."""

    def __init__(self, reason: str, status: int = 0, slow: bool = False) -> None:
        super().__init__(reason)
        self.status, self.slow = status, slow

    @property
    def needs_key(self) -> bool:
        return self.status in (401, 403)


class Client:
    """httpx without its cookie jar, default headers and proxy variables, none of which a relay may apply."""

    def __init__(self, settings: Settings) -> None:
        self.tls = _tls_context(settings)
        self._root = httpx.URL(settings.upstream)
        self._connect_timeout = settings.connect_timeout
        self._transport = AiohttpTransport(
            verify=self.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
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


@dataclass(frozen=True)
class Lookups:
    """Asks with one party's credentials. A question that the upstream refuses or does not know gives None."""

    client: Client
    credentials: Headers
    prefix: str = ""
    timeout: float = _PATIENCE

    @property
    def key(self) -> tuple[bytes, ...]:
        """Tells parties apart."""
        return tuple(value for name, value in self.credentials if name.endswith((b"authorization", b"key")))

    def under(self, prefix: str) -> "Lookups":
        return replace(self, prefix=prefix) if prefix else self

    def patiently(self) -> "Lookups":
        """For a question that makes the upstream load a model."""
        return replace(self, timeout=600)

    async def get(self, path: str) -> Any:
        return _json_of(await self.fetch("GET", path))

    async def post(self, path: str, body: Json) -> Any:
        return _json_of(await self.fetch("POST", path, dumps(body)))

    async def fetch(self, method: str, path: str, body: bytes = b"") -> httpx.Response:
        headers = [*self.credentials, *[(b"content-type", b"application/json")] * bool(body)]
        try:
            response = await self.client.send(method, (self.prefix + path).encode(), headers, body, self.timeout)
            try:
                await response.aread()
            finally:
                await response.aclose()
        except ApiError as error:
            raise Unavailable(error.message, slow=error.status == 504) from error
        except (httpx.HTTPError, aiohttp.ClientError) as error:
            raise Unavailable(
                "The upstream broke off its reply.", slow=isinstance(error, httpx.TimeoutException)
            ) from error
        is_walled_off = response.status_code == 403 and not path.startswith("/v1/")  # by a gateway, for everyone
        if response.status_code in _PASSING and not is_walled_off:
            raise Unavailable(f"The upstream answers with status {response.status_code}.", response.status_code)
        return response


def _json_of(response: httpx.Response) -> Any:
    try:
        return loads(response.content) if response.status_code == 200 else None
    except ValueError:
        return None


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.upstream.startswith("https:"):
        return None
    try:
        return ssl.create_default_context(cafile=settings.upstream_ca)
    except OSError as error:
        raise SetupError(f"--upstream-ca: {settings.upstream_ca} holds no certificate in PEM form ({error})") from None
