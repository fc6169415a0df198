"""Uvicorn's HTTP protocol, with a `Wire` in the scope, and mended for clients that offer an upgrade.

Java's HttpClient and `curl --http2` offer HTTP/2 with `Upgrade: h2c`. The parser then ends the request at its headers,
and uvicorn drops the body. A server may ignore the offer, so the request is read again without it.
"""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..api.wire import WIRE


class SocketWire:
    """It also stands between uvicorn's replies and the transport."""

    __slots__ = ("_flow", "_hang_up", "_head", "_transport", "close", "is_closing")

    def __init__(self, transport: asyncio.Transport, flow: FlowControl) -> None:
        self._transport, self._flow = transport, flow
        self.close, self.is_closing = transport.close, transport.is_closing
        self._head: bytes | None = None  # b"" while it is expected
        self._hang_up: Callable[[], None] | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._transport.write(data)
        elif self._head:
            self._transport.write(self._head + data)
            self._head = None
        else:
            self._head = data

    def write_now(self, data: bytes) -> bool:
        """Uvicorn sends a body of unknown length in chunks."""
        transport = self._transport
        if transport.get_write_buffer_size() or transport.is_closing():
            return False
        transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    def join_next_writes(self) -> None:
        self._head = b""

    def on_hang_up(self, callback: Callable[[], None] | None) -> None:
        self._hang_up = callback
        if callback and self._transport.is_closing():
            asyncio.get_running_loop().call_soon(self.hung_up)
        elif callback:
            self._flow.resume_reading()  # a large body has paused it, and only reading shows a hang-up

    def hung_up(self) -> None:
        callback, self._hang_up = self._hang_up, None
        if callback:
            callback()


class HttpProtocol(HttpToolsProtocol):
    #: The head of the request that has just offered an upgrade, without the offer.
    _plain_head = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wire = SocketWire(transport, self.flow)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._wire.hung_up()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")

    def on_headers_complete(self) -> None:
        parser = self.parser
        if not parser.should_upgrade() or parser.get_method() == b"CONNECT":
            cast(dict[str, Any], self.scope)[WIRE] = self._wire
            super().on_headers_complete()
            self.cycle.transport = cast(asyncio.Transport, self._wire)
            return
        first_line = b"%b %b HTTP/%b\r\n" % (parser.get_method(), self.url, parser.get_http_version().encode())
        kept = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self._plain_head = first_line + kept + b"\r\n"

    def on_message_complete(self) -> None:
        if not self._plain_head:
            super().on_message_complete()

    def _parse(self, data: bytes) -> bytes:
        """Returns what must be parsed again."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            head, self._plain_head = self._plain_head, b""
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets up its own
            return head + data[upgrade.args[0] :] if head else b""
        return b""
