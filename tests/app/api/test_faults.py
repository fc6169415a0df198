"""Upstreams that fail, clients that leave, and limits."""

import asyncio
import contextlib
import gc
import gzip
import itertools
import json
import random
import socket
import ssl
import threading

import httpx
import pytest
import trustme

from support import CHAT, TEMPLATE, answers, both_ways, events_in, eventually, http, joined, proxy
from support.raw_replies import SSE
from support.rigs import standin
from support.rigs.standin import Script
from thinkproxy.app.commands.http_protocol import HttpProtocol
from thinkproxy.app.errors import ApiError
from thinkproxy.app.generation.turn import Turn
from thinkproxy.app.transport.reply import Reply
from thinkproxy.app.transport.sse import EventReader

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


def chunk(text, finish=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return b"data: %b\n\n" % json.dumps({"id": "x", "choices": [choice]}, ensure_ascii=False).encode()


def whole(status, kind, body, *headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Type: {kind}", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def connect(client, body):
    data, connection = json.dumps(body).encode(), socket.create_connection(("127.0.0.1", httpx.URL(client.url).port))
    connection.sendall(
        b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (CHAT.encode(), len(data), data)
    )
    return connection


@both_ways
@pytest.mark.parametrize(
    ("raw", "status", "message"),
    [
        (whole(400, "application/json", b'{"object": "error", "message": "too long", "code": 400}'), 400, "too long"),
        (whole(401, "application/json", b'{"error": "Unauthorized"}'), 401, "Unauthorized"),
        (whole(422, "application/json", b'{"detail": [{"msg": "bad context"}]}'), 422, '"bad context"'),
        (whole(502, "text/html", b"<html><h1>Bad Gateway</h1></html>"), 502, "Bad Gateway"),
        (whole(500, "application/json", gzip.compress(b'{"error": "oops"}'), "Content-Encoding: gzip"), 500, "oops"),
        (whole(200, "text/html", b"<html>Sign in</html>"), 502, "not a JSON object"),
        (whole(200, "application/json", b"{}"), 502, "without choices"),
        (whole(200, "application/json", b"x", "Content-Encoding: br"), 502, "compressed its reply with br"),
        (whole(200, "application/json", b"not gzip", "Content-Encoding: gzip"), 502, "damaged"),
        (whole(200, "application/json", b'{"choices": []}')[:-3], 502, "closed the connection"),
        (b"SSH-2.0\r\n", 502, "not HTTP"),
        (b"", 502, "closed the connection"),
    ],
    ids=range(12),
)
def test_an_error_keeps_its_status_and_message(client, upstream, stream, raw, status, message):
    upstream.script = Script(raw=raw)
    response = client.post(stream=stream)
    assert (response.status_code, message in response.json()["error"]["message"]) == (status, True)
    assert len(upstream.chats) == 1  # never retried


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (b"", "ended its stream"),
        (b'data: {"choices": [{"del', "not a JSON object"),
        (b"data: {]\n\n", "not a JSON object"),
        (b'data: {"choices": [7]}\n\n', "not an object"),
        (b'data: {"choices": 7}\n\n', "not a list"),
        (b'data: {"error": {"message": "out of memory", "code": 500}}\n\ndata: [DONE]\n\n', "out of memory"),
        (b'error: {"message": "old style"}\n\n', "old style"),
    ],
)
def test_a_broken_stream_gives_all_its_text_and_then_an_error(client, upstream, ending, message):
    upstream.script = Script(raw=SSE + chunk("abc") + chunk(" </th") + ending)
    *chunks, last = client.chunks()
    assert (joined(chunks, "reasoning_content"), joined(chunks, "content")) == ("abc </th", "")
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    assert message in last["error"]["message"]
    assert client.metric("errors_total") == 1


def test_a_cut_connection(client, upstream):
    upstream.script = Script("one two three", drop_after=2)
    *chunks, last = client.chunks()
    assert (joined(chunks, "reasoning_content"), last["error"]["code"]) == ("one two", "upstream_broken")


def test_a_compressed_stream_and_a_whole_reply_to_a_stream_request(client, upstream):
    events = chunk("Hm.</think>\u2028") + chunk("Hi", "stop")
    reply = json.dumps({"choices": [{"message": {"content": "Hm.</think>\u2028Hi"}, "finish_reason": "stop"}]}).encode()
    compressed = whole(200, "text/event-stream", gzip.compress(events), "Content-Encoding: gzip")
    for raw in compressed, whole(200, "application/json", reply):
        upstream.script = Script(raw=raw)
        chunks = client.chunks()
        assert (joined(chunks, "reasoning_content"), joined(chunks, "content"), chunks[-1]) == (
            "Hm.",
            "\u2028Hi",
            "[DONE]",
        )


def test_an_upstream_that_is_loading_and_then_serves(client, upstream):
    upstream.status = 503
    eventually(client.has_lost_the_models)
    assert (client.post().status_code, client.post().json()["error"]["message"]) == (503, "Loading model")
    upstream.status, upstream.parser, upstream.script = None, "starts-inside", "Hi"  # back, and different
    eventually(lambda: answers(f"{client.url}/thinkproxy/ready"))
    assert client.ask(think=False).fields == ("", "Hi")


def test_silence_ends_a_stream_but_not_a_slow_reply(start, upstream):
    client = start(silence_timeout=3)
    upstream.script = script = Script("one two", gate=threading.Event())
    *chunks, last = client.chunks()
    assert (joined(chunks, "reasoning_content"), last["error"]["code"]) == ("one", "upstream_timeout")
    assert script.abandoned.wait(30)
    upstream.script = Script("</think>a b c d e f g h i j k l m n o p", pace=0.25)
    assert client.ask(True).finish == "stop"
    upstream.script = Script("</think>Hi", wait=3.5)  # a whole response is silent while it is made
    assert client.ask().content == "Hi"


def test_a_whole_response_is_given_up_when_the_upstream_is_no_longer_up(start, upstream):
    def hang(_):
        upstream.status = 503
        return Script(wait=60)

    upstream.script = hang
    assert start(silence_timeout=0.2).post().status_code == 504


def test_a_connection_that_is_never_accepted(stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))  # it never speaks TLS
    url = f"https://127.0.0.1:{listener.getsockname()[1]}"
    with proxy(url, wait_for="live", connect_timeout=0.2) as client:
        assert client.post().json()["error"]["code"] == "upstream_timeout"


@pytest.mark.parametrize(("stream", "script"), [(True, {"pace": 0.05}), (True, {"wait": 60}), (False, {"wait": 60})])
def test_a_client_that_leaves_cancels_the_generation(client, upstream, stream, script):
    upstream.script = script = Script("word " * 2000, **script)
    with connect(client, HELLO | {"stream": stream}):
        eventually(lambda: upstream.chats)
    assert script.abandoned.wait(30)
    eventually(lambda: client.metric('requests_total{api="chat",status="499"}') == 1)
    assert client.metric("open_streams") == 0


@pytest.mark.parametrize("protocol", [HttpProtocol, "h11"], ids=["our own", "another server's"])
def test_a_client_is_seen_to_leave_after_a_body_so_large_that_reading_paused(start, upstream, protocol):
    client = start(protocol=protocol)
    upstream.script = script = Script("word", wait=60)
    with connect(client, HELLO | {"messages": [{"role": "user", "content": "x" * 1_000_000}]}):
        eventually(lambda: upstream.chats)
    assert script.abandoned.wait(30)


def test_a_slow_client_holds_the_upstream_back(client, upstream):
    piece, total, sent = chunk("x" * 50_000), 4000, itertools.count()
    progress = []
    upstream.script = script = Script(
        raw=itertools.chain([SSE], (piece for _ in range(total) if not progress.append(next(sent))))
    )
    with connect(client, HELLO | {"stream": True}):
        samples = []

        def stalled():
            samples.append(len(progress))
            return len(samples) > 25 and samples[-25] == samples[-1] > 0

        eventually(stalled)
        assert samples[-1] < total / 4  # the rest is in no buffer of ours
    assert script.abandoned.wait(30)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"messages": [', "not valid JSON"),
        (b'{"model": "\xff"}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"messages": [1]}', "`messages`"),
        (b'{"messages": [], "chat_template_kwargs": 1}', "`chat_template_kwargs`"),
        (b'{"messages": [], "x": %b}' % (b"[" * 300 + b"]" * 300), "nested more than 254"),
        (b'{"messages": %b}' % (b"[" * 100_000), "nested more than 254"),
    ],
    ids=range(7),
)
def test_a_bad_body_is_explained(client, body, message):
    response = http.post(client.url + CHAT, content=body)
    assert (response.status_code, message in response.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize("route", [CHAT, "/v1/embeddings"])
def test_the_body_limit_holds_for_chunked_bodies_too(start, upstream, route):
    client = start(max_body=1000)
    for content in b" " * 1001, iter([b" " * 600] * 2):
        assert http.post(client.url + route, content=content).status_code == 413
    assert not upstream.chats


def test_the_stream_limit(start, upstream):
    client = start(max_streams=1)
    upstream.script = Script(wait=60)
    with connect(client, HELLO):
        eventually(lambda: upstream.chats)
        refused = client.post()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    upstream.script = "Hi"
    eventually(lambda: client.post().status_code == 200)


def has_heartbeat(chunks):
    return any(chunk["choices"][0]["delta"] == {} for chunk in chunks)


def test_heartbeats_begin_before_the_upstreams_headers_and_keep_one_id(start, upstream):
    gate = threading.Event()
    upstream.script = lambda _: gate.wait(60) and "Hm.</think>Hi"
    *chunks, _ = start(heartbeat=0.02).events(stream=True, once=has_heartbeat, then=gate.set)
    assert [chunk["choices"][0]["delta"] for chunk in chunks[:2]] == [{"role": "assistant"}, {}]
    assert (len({chunk["id"] for chunk in chunks}), joined(chunks, "role"), joined(chunks, "content")) == (
        1,
        "assistant",
        "Hi",
    )


def test_heartbeats_are_on_by_default_only_while_reasoning_is_hidden(client, upstream, monkeypatch):
    monkeypatch.setattr("thinkproxy.app.api.exchange._QUIET_SECONDS", 0.02)
    upstream.script = Script("a b c</think>Hi", pace=0.1)
    assert not has_heartbeat(client.chunks()[:-1])
    upstream.script = script = Script("a b c", gate=threading.Event())
    *chunks, _ = client.events(stream=True, include_reasoning=False, once=has_heartbeat, then=script.gate.set)
    assert (has_heartbeat(chunks[:-1]), joined(chunks, "reasoning_content")) == (True, "")


def test_https_with_a_ca_of_ones_own(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with standin.serve(tls=tls) as server:
        server.script = "Hm.</think>Hi"
        with proxy(server.url, template=TEMPLATE, upstream_ca=tmp_path / "ca.pem") as client:
            assert [client.ask(stream).fields for stream in (False, True, True)] == [("Hm.", "Hi")] * 3
        with proxy(server.url, wait_for="live") as client:
            assert "certificate" in client.post().json()["error"]["message"]


def test_events_do_not_depend_on_the_cut_or_the_line_ending():
    rng = random.Random(3)
    lines = [b"data: a", b"data:b", b"data", b": note", b"event: x", b"", b"", "data: \u2028\x85".encode()]
    for _ in range(1000):
        chosen = rng.choices(lines, k=rng.randrange(12))
        reader = EventReader()
        expected = reader.feed(b"\n".join(chosen)) + reader.flush()
        data, reader, size = rng.choice([b"\n", b"\r\n", b"\r"]).join(chosen), EventReader(), rng.randrange(1, 9)
        assert [
            e for i in range(0, len(data), size) for e in reader.feed(data[i : i + size])
        ] + reader.flush() == expected
    assert events_in(chunk("\u2028")) == [json.loads(event) for event in EventReader().feed(chunk("\u2028"))]


@pytest.mark.parametrize("piece", [b"x" * 60, b"data: x\n" * 9])
def test_an_endless_event_is_refused(piece):
    reader = EventReader(limit=100)
    reader.feed(piece)
    with pytest.raises(ApiError, match="more than 100 bytes"):
        reader.feed(piece)


def test_clients_that_leave_leave_no_task_or_socket_behind(client, upstream):
    def alive():
        gc.collect()
        things = gc.get_objects()
        tasks = sum(type(thing) is asyncio.Task and not thing.done() for thing in things)
        return tasks, sum(type(thing) in (Reply, Turn) for thing in things)

    upstream.script = Script("word " * 2000, pace=0.05)
    tasks, others = alive()
    for done in range(1, 6):
        with contextlib.ExitStack() as leaving:
            for i in range(40):
                leaving.enter_context(connect(client, HELLO | {"stream": i % 2 == 0, "stop": "x"}))
            eventually(lambda done=done: len(upstream.chats) == 40 * done)
    eventually(lambda: (now := alive())[0] <= tasks and now[1] <= others)
    eventually(lambda: sum(connection.fileno() >= 0 for connection in upstream.connections) <= 1)
