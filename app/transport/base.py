"""What the two transports share."""

import ssl
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from ..errors import ApiError, SetupError
from ..settings import Settings

IDLE_SECONDS = 2.0  # the servers drop idle connections after 5
KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")


@dataclass(frozen=True)
class Endpoint:
    """Where an upstream is, and how long to wait for it."""

    url: str
    tls: ssl.SSLContext | None
    connect_timeout: float
    silence_timeout: float

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Raises SetupError."""
        return cls(settings.upstream, _tls_context(settings), settings.connect_timeout, settings.silence_timeout)


class NotConnected(ApiError):
    """No connection could be opened, so the server cannot have seen the request."""


def key_in(value: bytes) -> bytes:
    """The key in a header's value."""
    return value[7:].strip() if value[:7].lower() == b"bearer " else value


def is_credential(header: bytes) -> bool:
    return header.endswith((b"authorization", b"key", b"token", b"secret", b"cookie"))


def redirected(location: str) -> ApiError:
    """A client that followed the redirect would go around the proxy, and take its key along."""
    target = urlsplit(location)._replace(query="", fragment="").geturl()
    message = f"The upstream redirects to {target or 'another address'}. Give that server's address as --upstream."
    return ApiError(502, message, "upstream_error")


def unreachable(error: BaseException, kind: type[ApiError] = NotConnected) -> ApiError:
    reason = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error or "no reason given"
    return kind(502, f"The upstream cannot be reached: {reason}.", "upstream_unreachable")


def no_connection_within(seconds: float) -> NotConnected:
    return NotConnected(504, f"The upstream accepted no connection within {seconds:g} s.", "upstream_timeout")


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.upstream.startswith("https:"):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.upstream_ca)
    except OSError as error:
        raise SetupError(f"{settings.upstream_ca} holds no CA certificate in PEM form ({error})") from None
    if cert := settings.upstream_cert:
        try:
            context.load_cert_chain(cert, settings.upstream_cert_key, password="")  # or OpenSSL would prompt for one
        except OSError as error:
            wanted = "a client certificate in PEM form, and its private key without a passphrase"
            raise SetupError(f"{cert} cannot be used ({error}). Give {wanted}") from None
    return context
