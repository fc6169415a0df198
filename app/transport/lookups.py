"""Short questions to the upstream."""

from collections.abc import Mapping

import httpx
from msgspec import Struct
from msgspec.structs import replace

from ...templates.request import ChatRequest
from ..errors import ApiError, Headers
from ..jsonio import Json, dumps, object_in
from .base import redirected
from .general import READ_ERRORS, GeneralTransport

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
_PATIENCE = 10.0
_PASSING = (401, 403, 408, 429, 500, 502, 503, 504)  # these say nothing about the question itself


class Unavailable(Exception):
    """The upstream gave no answer this time. `status` is 0 if none came at all; `slow` if time ran out."""

    def __init__(self, reason: str, status: int = 0, slow: bool = False) -> None:
        super().__init__(reason)
        self.status, self.slow = status, slow

    @property
    def needs_key(self) -> bool:
        return self.status in (401, 403)

    def anew(self) -> "Unavailable":
        """A copy to raise. Raising one exception again and again would keep every traceback alive."""
        return Unavailable(str(self), self.status, self.slow)


class Lookups(Struct, frozen=True):
    """Asks with one party's credentials. A question that the upstream refuses or does not know gives None."""

    transport: GeneralTransport
    credentials: Headers
    prefix: str = ""
    timeout: float = _PATIENCE

    @property
    def key(self) -> tuple[bytes, ...]:
        """The same for requests with the same credentials, and for no others."""
        return tuple(value for name, value in self.credentials if name.endswith((b"authorization", b"key")))

    def under(self, prefix: str) -> "Lookups":
        return replace(self, prefix=prefix) if prefix else self

    def patiently(self) -> "Lookups":
        """For a question that may have to wait for a model to load, or for its turn."""
        return replace(self, timeout=600)

    async def get(self, path: str) -> Json | None:
        return json_of(await self.fetch("GET", path))

    async def post(self, path: str, body: Mapping[str, object]) -> Json | None:
        return json_of(await self.fetch("POST", path, dumps(body)))

    async def generate(self, request: ChatRequest) -> Json | None:
        """The reply to a short chat request, or None if the server refuses it. It may have to queue."""
        response = await self.patiently().fetch("POST", CHAT, dumps(request))
        if response.status_code == 404:
            raise Unavailable("The upstream does not know the model.", 404)
        return json_of(response)

    async def fetch(self, method: str, path: str, body: bytes = b"") -> httpx.Response:
        headers = [*self.credentials, (b"content-type", b"application/json")] if body else self.credentials
        try:
            response = await self.transport.send(method, (self.prefix + path).encode(), headers, body, self.timeout)
            try:
                await response.aread()
            finally:
                await response.aclose()
        except ApiError as error:
            raise Unavailable(error.message, slow=error.status == 504) from error
        except READ_ERRORS as error:
            raise Unavailable(
                "The upstream broke off its reply.", slow=isinstance(error, httpx.TimeoutException)
            ) from error
        if response.is_redirect:
            raise Unavailable(redirected(response.headers.get("location", "")).message, response.status_code)
        is_walled_off = response.status_code == 403 and not path.startswith("/v1/")  # by a gateway, for everyone
        if response.status_code in _PASSING and not is_walled_off:
            raise Unavailable(f"The upstream answers with status {response.status_code}.", response.status_code)
        return response


def json_of(response: httpx.Response) -> Json | None:
    return object_in(response.content) if response.status_code == 200 else None
