"""What clients and upstreams do with HTTP itself: offers to upgrade, and redirects."""

import json
import socket
from http.client import HTTPResponse

import pytest

from support import CHAT, TEMPLATE, http, proxy, proxy_process
from support.rigs.standin import Script
from thinkproxy.app.commands.http_protocol import HttpProtocol, SocketWire

OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"


@pytest.mark.parametrize("workers", ["1", "2"])
def test_an_offer_of_http2_is_declined_and_the_body_is_read(upstream, workers):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello " * 30_000}]})
    head = f"POST {CHAT} HTTP/1.1\r\nHost: proxy\r\n{OFFER}"
    sized = f"{head}Content-Length: {len(body)}\r\n\r\n"
    chunked = f"{head}Transfer-Encoding: chunked\r\n\r\n5\r\n{body[:5]}\r\n{len(body) - 5:x}\r\n{body[5:]}\r\n0\r\n\r\n"
    closing = sized.replace("Connection: ", "Connection: close, ")
    with (
        proxy_process(upstream.url, "--template", TEMPLATE, "--workers", workers, "--store", "off") as client,
        socket.create_connection(("127.0.0.1", int(client.url.rpartition(":")[2])), timeout=60) as connection,
    ):
        for parts in [sized + body], [sized[:60], sized[60:], body], [chunked], [closing + body]:
            for part in parts:
                connection.sendall(part.encode())
            (reply := HTTPResponse(connection)).begin()
            assert json.load(reply)["choices"][0]["message"]["content"] == "It is 4."
            assert upstream.sent["messages"] == json.loads(body)["messages"]
        assert "WARNING" not in client.process.log()
    assert not {"upgrade", "http2-settings"} & set(upstream.chats[-1].headers)


def test_requests_sent_ahead_on_one_connection_are_answered_in_order(client):
    def post(body, *headers):
        return "\r\n".join([f"POST {CHAT} HTTP/1.1", "Host: proxy", f"Content-Length: {len(body)}", *headers, "", body])

    hello = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    whole, stream = json.dumps(hello), json.dumps(hello | {"stream": True})
    with socket.create_connection(("127.0.0.1", int(client.url.rpartition(":")[2])), timeout=60) as connection:
        connection.sendall((post(whole) + post("[") + post(stream) + post(whole, "Connection: close")).encode())
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200", b"400", b"200", b"200"]
    assert replies[2].endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n")
    for reply in replies[0], replies[3]:
        assert json.loads(reply.partition(b"\r\n\r\n")[2])["choices"][0]["message"]["content"] == "It is 4."


def test_a_redirect_to_the_upstream_itself_leads_through_the_proxy(upstream):
    secure = upstream.url.replace("http:", "https:")
    cases = {
        f"{upstream.url}/base/docs/?a=1#top": "/docs/?a=1#top",
        f"{secure}/base/docs/": "/docs/",
        "/base/v1/files": "/v1/files",
        "docs/": "/docs/",
        "/base": "/",
        f"{upstream.url}/base//example.org": "/example.org",
    }
    left_alone = [f"{secure}/base/docs", f"{upstream.url}/basement", "http://127.0.0.1:1/base/docs/"]
    with proxy(f"{upstream.url}/base", wait_for="live") as client:
        for location, expected in (cases | {location: location for location in left_alone}).items():
            upstream.routes["/base/docs"] = lambda _, location=location: (307, b"", {"Location": location})
            assert http.get(f"{client.url}/docs").headers["location"] == expected


@pytest.mark.parametrize("protocol", [HttpProtocol, "h11"], ids=["our own", "another server's"])
def test_a_paced_stream_is_the_same_from_the_read_callback_and_from_the_task(upstream, protocol, monkeypatch):
    writes, write_now = [], SocketWire.write_now
    monkeypatch.setattr(SocketWire, "write_now", lambda self, data: writes.append(data) or write_now(self, data))
    upstream.script = Script("word " * 30 + "</think>" + "more " * 30, pace=0.005)
    with proxy(upstream.url, protocol=protocol, template=TEMPLATE) as client:
        for _ in range(5):  # a proxy that was stalled finds the whole stream in one read
            assert client.ask(True).fields == (" ".join(["word"] * 30), "more " * 30)
            if writes:
                break
    assert bool(writes) == (protocol is HttpProtocol)
