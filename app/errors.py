"""Errors that reach a client or an operator."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from .jsonio import Json, TooDeep, dig, dumps, loads
from .logs import log

Headers = list[tuple[bytes, bytes]]

#: The status that is recorded for a request whose client has gone.
CLIENT_LEFT = 499

_MAX_QUOTED = 500
_OVERFLOW = re.compile(
    r"maximum context length|longer than the (maximum model length|model's context length)"  # vLLM and SGLang
    r"|exceeds the maximum allowed length"  # SGLang
    r"|exceeds the available context size|larger than the max context size|Context size has been exceeded"  # llama
    r"|(should not exceed|greater than) max_(num_tokens|seq_len|input_len)|exceeds maximum input length"  # trtllm
    r"|`default_max_tokens` \(-?\d+\) must be greater than 0"
    r"|exceeds? (the )?context (window|length)|context_length_exceeded|prompt is too long",
    re.I,
)
_WINDOW = re.compile(
    r"(?:length is|length of|(?:context|allowed|maximum input) \w+ \(|max_(?:num_tokens|seq_len) \() ?(\d{1,9})"
)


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


class ContextOverflow(ApiError):
    """The conversation no longer fits. An agent that is told so in its API's words compacts it and goes on."""

    def sizes(self) -> tuple[int, int] | None:
        """The tokens that were asked for and those that fit, where the server's message gives both exactly."""
        text = self.message[:_MAX_QUOTED]
        is_inexact = "characters" in text or "at least" in text
        if is_inexact or not (window := _WINDOW.search(text)):
            return None
        wanted = max(map(int, re.findall(r"\d{1,9}", text)))
        return (wanted, int(window[1])) if wanted > int(window[1]) else None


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
    fields = inner if isinstance(inner, dict) else {}
    fields = {key: value for key, value in fields.items() if key not in ("object", "message", "detail")}
    if status != 429 and _OVERFLOW.search(text, 0, _MAX_QUOTED):
        error: ApiError = ContextOverflow(400, text, "upstream_error", headers=headers or [])  # clients repeat a 500
        fields["code"] = "context_length_exceeded"
    else:
        error = ApiError(status, text, "upstream_error", headers=headers or [])
    error.fields |= fields
    return error
