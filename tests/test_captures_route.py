"""Who may read captures over HTTP."""

import socket

import pytest
from fastapi.testclient import TestClient

from support import TEMPLATE, eventually, http
from thinkproxy.app import create_app

ROUTE = "/thinkproxy/captures"


def status(client, path=ROUTE, **headers):
    return http.get(client.url + path, headers={k.replace("_", "-"): v for k, v in headers.items()}).status_code


def test_it_needs_both_options(start, tmp_path):
    assert [status(start(inspector=True)), status(start(capture=tmp_path))] == [404, 404]


def test_with_a_key_it_is_for_those_who_have_it_wherever_they_are(start, tmp_path):
    client = start(inspector=True, capture=tmp_path, api_key="right")
    assert {status(client, ROUTE + ending) for ending in ("", "/", "%0A", "?id=x")} == {401}
    assert status(client, authorization="Bearer wrong") == 401
    assert status(client, authorization="Bearer right", host="example.org", x_forwarded_for="192.0.2.1") == 200


def test_without_a_key_it_is_not_for_another_sites_name_or_another_proxys_visitors(start, tmp_path):
    client = start(inspector=True, capture=tmp_path)
    assert {status(client, host=host) for host in ("localhost:1", "127.0.0.1", "[::1]:8400")} == {200}
    assert {status(client, host=host) for host in ("example.org", "localhost.example.org", "[", "")} == {403}
    assert {status(client, **{name: "x"}) for name in ("x_forwarded_for", "forwarded", "via", "x_real_ip")} == {403}
    with socket.create_connection(("127.0.0.1", int(client.url.rpartition(":")[2]))) as as_nginx:
        as_nginx.sendall(f"GET {ROUTE} HTTP/1.0\r\nhost: 127.0.0.1\r\n\r\n".encode())
        assert b" 403 " in as_nginx.makefile("rb").readline()


@pytest.mark.parametrize(
    ("host", "peer", "expected"), [("127.0.0.1", "127.0.0.1", 200), ("127.0.0.1", "192.0.2.1", 403), ("::", "::1", 403)]
)
def test_without_a_key_it_is_for_loopback_alone(upstream, tmp_path, host, peer, expected):
    app = create_app(upstream=upstream.url, template=TEMPLATE, inspector=True, capture=tmp_path, host=host)
    assert TestClient(app, "http://localhost", client=(peer, 1)).get(ROUTE).status_code == expected


def test_an_id_names_no_path_and_the_request_stays_on_disk(start, tmp_path):
    client = start(inspector=True, capture=tmp_path)
    client.post(headers={"x-request-id": "a/b"})
    eventually(lambda: http.get(client.url + ROUTE).json()["recent"])
    reply = http.get(client.url + ROUTE, params={"id": "a/b"})
    assert (reply.json()["content"], reply.headers["cache-control"]) == ("It is 4.", "no-store")
    assert "request" not in reply.json()
    assert status(client, f"{ROUTE}?id=../x") == 404
