"""Who a caller is, by the keys in its headers."""

import hmac
from collections.abc import Iterable

from ..errors import ApiError, Headers
from ..settings import Settings
from ..transport.base import KEY_HEADERS, key_in
from .client_request import ClientRequest
from .runtime import Runtime

#: The owner of what was asked with no key at all.
ANONYMOUS = "anonymous"


def may_enter(headers: Headers, runtime: Runtime) -> bool:
    return not runtime.needs_key or bool(_with_own_key(headers, runtime))


def may_scrape(headers: Headers, runtime: Runtime) -> bool:
    """Metrics name every caller, so once they have a key of their own, the callers' keys do not open them."""
    settings = runtime.settings
    if settings.metrics_key:
        return bool(_holding(headers, [settings.metrics_key, settings.admin_key]))
    return may_enter(headers, runtime)


def is_operator(headers: Headers, settings: Settings) -> bool:
    return bool(_holding(headers, [settings.admin_key]))


def guard(client: ClientRequest, runtime: Runtime) -> None:
    """Name the caller, refuse one that lacks the proxy's key, and keep the proxy's keys from the upstream."""
    if not runtime.has_own_keys:
        return
    admitting = _with_own_key(client.headers, runtime)
    client.withheld = admitting + _holding(client.headers, [runtime.settings.metrics_key])
    for _, value in admitting:
        client.caller = client.caller or runtime.config.caller_with(key_in(value))
    if admitting or not runtime.needs_key:
        return
    if client.method == "OPTIONS" and client.header(b"access-control-request-method"):
        return  # browsers send no credentials with a preflight
    raise key_needed("This proxy needs its API key")


def key_needed(problem: str) -> ApiError:
    message = f"{problem}, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
    challenge = [(b"www-authenticate", b"Bearer")]
    return ApiError(401, message, "invalid_api_key", headers=challenge, type="authentication_error")


def owner_of(headers: Headers, runtime: Runtime) -> str:
    """The same for callers with the same keys, and fit to be written to disk."""
    keys = {key_in(value) for name, value in headers if name in KEY_HEADERS} - {b""}
    return runtime.memory.pseudonym(keys) if keys else ANONYMOUS


def _with_own_key(headers: Headers, runtime: Runtime) -> Headers:
    settings, config = runtime.settings, runtime.config
    found = _holding(headers, [*settings.api_key, settings.admin_key])
    if config.callers:
        found += [(name, value) for name, value in headers if name in KEY_HEADERS and config.caller_with(key_in(value))]
    return found


def _holding(headers: Headers, keys: Iterable[str | None]) -> Headers:
    return [
        (name, value)
        for key in filter(None, keys)
        for name, value in headers
        if name in KEY_HEADERS and hmac.compare_digest(key_in(value), key.encode())
    ]
