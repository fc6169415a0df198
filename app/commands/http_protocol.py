"""Uvicorn's HTTP protocol, with a way to write from a callback, and mended for clients that offer an upgrade.

Java's HttpClient and `curl --http2` offer HTTP/2 with `Upgrade: h2c`. The parser then ends the request at its headers,
and uvicorn drops the body. A server may ignore the offer, so the request is read again without it.
"""

from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..api.client_request import WRITE_NOW


class HttpProtocol(HttpToolsProtocol):
    #: The head of the request that has just offered an upgrade, without the offer.
    _plain_head = b""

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
            cast(dict[str, Any], self.scope)[WRITE_NOW] = self._write_now
            super().on_headers_complete()
            return
        first_line = b"%b %b HTTP/%b\r\n" % (parser.get_method(), self.url, parser.get_http_version().encode())
        kept = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self._plain_head = first_line + kept + b"\r\n"

    def on_message_complete(self) -> None:
        if not self._plain_head:
            super().on_message_complete()

    def _write_now(self, data: bytes) -> bool:
        """Uvicorn sends a body of unknown length in chunks."""
        if self.flow.write_paused or self.transport.is_closing():
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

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
