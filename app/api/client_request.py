"""One HTTP request from a client, on raw ASGI."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import ApiError, Headers
from ..generation.turn import Turn
from ..jsonio import Json, TooDeep, Verbatim, dumps, loads
from .format import Format
from .wire import WIRE, Wire

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)
_NOT_FORWARDED = _HOP_BY_HOP | {b"host", b"content-length", b"expect"}
_NOT_RETURNED = _HOP_BY_HOP | {b"date"}
_OF_THE_BODY = frozenset(
    b"content-length content-type content-encoding accept-encoding content-md5 etag digest".split()
)
_USABLE_ID = re.compile(rb"[\w.:/=+-]{1,128}")
_LONG_BODY = 1 << 14


def _without(dropped: frozenset[bytes], headers: Headers, *, same_body: bool) -> Headers:
    kept, named = [], set()
    for name, value in headers:
        if name in dropped:
            if name == b"connection":
                named |= {token.strip() for token in value.lower().split(b",")}
        elif same_body or name not in _OF_THE_BODY:
            kept.append((name, value))
    return [header for header in kept if header[0] not in named] if named else kept


def reply_headers(headers: Headers, *, same_body: bool) -> Headers:
    """Those of an upstream's headers that the client should get."""
    return _without(_NOT_RETURNED, headers, same_body=same_body)


class ClientRequest:
    def __init__(self, scope: Scope, receive: Receive, send: Send, max_body: int) -> None:
        self._scope, self.receive, self.send, self._max_body = scope, receive, send, max_body
        self.wire: Wire | None = scope.get(WIRE)
        self.method: str = scope["method"]
        #: The path under which the proxy is mounted.
        self.root: str = scope.get("root_path", "")
        self.path: str = scope["path"].removeprefix(self.root)
        self.raw_path: bytes = (scope.get("raw_path") or scope["path"].encode()).removeprefix(self.root.encode())
        self.query: bytes = scope["query_string"]
        self.set_headers(list(scope["headers"]))
        #: Those of `headers` that hold one of the proxy's own keys.
        self.withheld: Headers = []
        given = self.header(b"x-request-id")
        self.id = given.decode() if given and _USABLE_ID.fullmatch(given) else os.urandom(8).hex()
        #: 0 until the reply has begun.
        self.status = 0
        self.left = self._ended = False
        self._body: bytes | None = None
        #: A long JSON body as it came, until a turn takes it.
        self.verbatim: Verbatim | None = None

        # For the log line and the capture.
        self.arrived = time.monotonic()
        self.caller = ""
        self.turn: Turn | None = None
        self.form: Format | None = None
        self.ignored: list[str] = []
        self.kept_body = b""
        #: The id that the client was told, where the upstream gave one of its own.
        self.upstreams_id: str | None = None

    def set_headers(self, headers: Headers) -> None:
        self.headers, self._first_values = headers, dict(reversed(headers))

    def header(self, name: bytes) -> bytes:
        return self._first_values.get(name, b"")

    def forwarded_headers(self, *, same_body: bool) -> Headers:
        headers = _without(_NOT_FORWARDED, self.headers, same_body=same_body)
        return [header for header in headers if header not in self.withheld] if self.withheld else headers

    async def body(self) -> bytes:
        if self._body is None:
            declared, parts, size, more = self.header(b"content-length"), [], 0, True
            self._check_size(int(declared) if declared.isdigit() else 0)
            while more:
                message = await self.receive()
                if message["type"] == "http.disconnect":
                    self.left = True
                    raise ApiError(400, "The client left before its request was complete.", "client_left")
                parts.append(message.get("body", b""))
                size, more = size + len(parts[-1]), message.get("more_body", False)
                self._check_size(size)
            self._body = b"".join(parts)
        return self._body

    async def json(self) -> Json:
        data = await self.body()
        try:
            body = loads(data)
        except TooDeep:
            raise
        except ValueError as error:
            raise ApiError(400, f"The request body is not valid JSON: {error}") from None
        if not isinstance(body, dict):
            raise ApiError(400, "The request body must be a JSON object.")
        self.verbatim = Verbatim(data, body) if len(data) > _LONG_BODY else None
        return body

    def forget_body(self, *, keep_for_capture: bool) -> None:
        if keep_for_capture:
            self.kept_body = self._body or b""
        self._body = b""

    async def start(self, status: int, headers: Headers) -> None:
        self.status = status
        if (told := dict(reversed(headers)).get(b"x-request-id")) is None:
            headers = [*headers, (b"x-request-id", self.id.encode())]
        elif told != self.id.encode():
            self.upstreams_id = told[:128].decode("latin-1")
        if self.path.startswith("/v1/messages") and b"request-id" not in dict(headers):  # where Anthropic's SDKs look
            headers = [*headers, (b"request-id", told or self.id.encode())]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def end(self, data: bytes = b"") -> None:
        self._ended = True
        await self.send({"type": "http.response.body", "body": data})

    async def respond(self, status: int, body: Any, headers: Headers) -> None:
        data = dumps(body)
        if self.wire and self.method != "HEAD":
            self.wire.join_next_writes()
        await self.start(
            status, [*headers, (b"content-type", b"application/json"), (b"content-length", b"%d" % len(data))]
        )
        await self.end(data)

    async def respond_with(self, response: ASGIApp) -> None:
        """Let a ready-made response do the sending. It is for `while_connected` to notice the client leaving."""

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                await self.start(message["status"], message["headers"])
            elif message.get("more_body"):
                await self.send(message)
            else:
                await self.end(message["body"])

        await response(self._scope, asyncio.Queue[Message]().get, send)

    async def while_connected(self, work: Coroutine[Any, Any, None]) -> None:
        """Do `work`, and cancel it if the client leaves. The body must have been read."""
        task = asyncio.current_task()
        assert task

        def leave() -> None:
            if not self._ended:
                self.left = True
                task.cancel()

        stop_watching = self._on_hang_up(leave)
        try:
            await work
        except asyncio.CancelledError:
            if not self.left or task.uncancel():
                raise
        finally:
            stop_watching()

    def _on_hang_up(self, callback: Callable[[], None]) -> Callable[[], object]:
        if self.wire:
            self.wire.on_hang_up(callback)
            return partial(self.wire.on_hang_up, None)

        async def watch() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            callback()

        return asyncio.create_task(watch()).cancel

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            raise ApiError(
                413, f"The request body is larger than {self._max_body} bytes (--max-body).", "body_too_large"
            )
