"""Who a caller is, by the keys in its headers."""

import hmac
from collections.abc import Iterable

from ..errors import ApiError, Headers
from ..generation.runtime import Runtime
from ..settings import Settings
from ..transport.base import KEY_HEADERS, key_in
from .client_request import ClientRequest

#: The owner of what was asked with no key at all.
ANONYMOUS = "anonymous"


def may_enter(headers: Headers, settings: Settings) -> bool:
    return not settings.api_key or bool(_with_own_key(headers, settings))


def is_operator(headers: Headers, settings: Settings) -> bool:
    return bool(_holding(headers, [settings.admin_key]))


def guard(client: ClientRequest, settings: Settings) -> None:
    """Refuse a client that lacks the proxy's key, and keep that key from the upstream."""
    client.withheld = _with_own_key(client.headers, settings)
    if client.withheld or not settings.api_key:
        return
    if client.method == "OPTIONS" and client.header(b"access-control-request-method"):
        return  # browsers send no credentials with a preflight
    message = "This proxy needs its API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
    challenge = [(b"www-authenticate", b"Bearer")]
    raise ApiError(401, message, "invalid_api_key", headers=challenge, type="authentication_error")


def owner_of(headers: Headers, runtime: Runtime) -> str:
    """The same for callers with the same keys, and fit to be written to disk."""
    keys = {key_in(value) for name, value in headers if name in KEY_HEADERS} - {b""}
    return runtime.memory.pseudonym(keys) if keys else ANONYMOUS


def _with_own_key(headers: Headers, settings: Settings) -> Headers:
    return _holding(headers, [*settings.api_key, settings.admin_key])


def _holding(headers: Headers, keys: Iterable[str | None]) -> Headers:
    return [
        (name, value)
        for key in filter(None, keys)
        for name, value in headers
        if name in KEY_HEADERS and hmac.compare_digest(key_in(value), key.encode())
    ]
