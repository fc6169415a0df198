"""Errors that reach a client or an operator."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from .jsonio import Json, TooDeep, dig, dumps, loads
from .logs import log

Headers = list[tuple[bytes, bytes]]

_MAX_QUOTED = 500


class SetupError(ValueError):
    """An option, the config file or a template is wrong. The message names the cure."""


class ApiError(Exception):
    """A request cannot be served. `cause` is a short name, for logs and metrics."""

    def __init__(
        self,
        status: int,
        message: str,
        cause: str = "invalid_request",
        *,
        headers: Sequence[tuple[bytes, bytes]] = (),
        **fields: Any,
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.cause, self.headers = status, message, cause, list(headers)
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.fields: Json = {"message": message, "type": kind, "param": None, "code": cause} | fields

    @property
    def body(self) -> Json:
        """In OpenAI's shape."""
        return {"error": self.fields}


def bad_field(name: str, expected: str) -> ApiError:
    return ApiError(400, f"`{name}` must be {expected}.", param=name)


def as_api_error(error: Exception) -> ApiError:
    """What to tell the client. An exception that was not expected is logged."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, TooDeep):
        return ApiError(400, f"The request body is refused: {error}.")
    log.exception("a request met a fault in the proxy")
    return ApiError(500, "The proxy met a fault of its own; its log has the details.", "internal")


def broken_reply(problem: str) -> ApiError:
    return ApiError(502, f"The upstream {problem}.", "upstream_broken")


def upstream_error(status: int | None, reply: Any, headers: Headers | None = None) -> ApiError:
    """An upstream's error, in whichever shape it came. A stream's has no status but its `code`."""
    if isinstance(reply, bytes):
        with contextlib.suppress(ValueError):
            reply = loads(reply)
    inner = reply.get("error") or reply if isinstance(reply, dict) else reply
    if isinstance(inner, bytes):  # a gateway's HTML page, say
        inner = " ".join(re.sub("<[^<>]*>", " ", inner[:8192].decode(errors="replace")).split())[:_MAX_QUOTED]
    message = inner if isinstance(inner, str) else dig(inner, "message") or dig(inner, "detail") or inner
    if status is None:
        status = code if isinstance(code := dig(inner, "code"), int) and 400 <= code < 600 else 502
    if not message:
        message = f"The upstream answered with status {status} and no message."
    text = message if isinstance(message, str) else dumps(message).decode()
    error = ApiError(status, text, "upstream_error", headers=headers or [])
    if isinstance(inner, dict):
        error.fields |= {key: value for key, value in inner.items() if key not in ("object", "message", "detail")}
    return error
