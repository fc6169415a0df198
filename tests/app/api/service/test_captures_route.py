"""Who may read captures over HTTP."""

import shutil
import socket

import pytest
from fastapi.testclient import TestClient

from support import ROOT, TEMPLATE, eventually, http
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


def test_an_id_names_no_path_and_what_the_proxy_sent_stays_on_disk(start, tmp_path):
    client = start(inspector=True, capture=tmp_path)
    client.post(headers={"x-request-id": "a/b"})
    eventually(lambda: http.get(client.url + ROUTE).json()["recent"])
    reply = http.get(client.url + ROUTE, params={"id": "a/b"})
    assert (reply.json()["choices"][0]["content"], reply.headers["cache-control"]) == ("It is 4.", "no-store")
    assert "sent" not in reply.json()
    assert status(client, f"{ROUTE}?id=../x") == 404


def shown(client, headers, request_id):
    """The ids that are listed, and the answer in the capture of `request_id`."""
    listing = http.get(client.url + ROUTE, headers=headers).json()["recent"]
    report = http.get(client.url + ROUTE, params={"id": request_id}, headers=headers).json()
    return [summary["id"] for summary in listing], report.get("choices", [{}])[0].get("content")


@pytest.mark.parametrize("team", [{}, {"x-api-key": "team"}], ids=["open", "guarded"])
def test_a_caller_sees_its_own_and_the_operator_all(start, upstream, tmp_path, team):
    options = {"inspector": True, "capture": tmp_path, "api_key": team.get("x-api-key"), "secret": "s"}
    client = start(admin_key="boss", **options)
    ann, bob = (team | {"authorization": f"Bearer key-of-{name}"} for name in ("ann", "bob"))
    for headers, request_id, upstream.script in (
        (ann, "a", "</think>A"),
        (ann, "x", "</think>X"),
        (bob, "x", "</think>B"),
    ):
        client.post(headers=headers | {"x-request-id": request_id})
    eventually(lambda: len(list(tmp_path.glob("*.json"))) == 3)
    assert shown(client, ann, "x") == (["x", "a"], "X")
    assert shown(client, bob, "a") == (["x"], None)
    assert shown(client, team, "a") == ([], None)
    assert shown(client, {"authorization": "Bearer boss", "x-forwarded-for": "192.0.2.1"}, "a") == (
        ["x", "x", "a"],
        "A",
    )
    assert shown(start(**options), ann, "a") == (["x", "a"], "A")  # after a restart
    assert shown(start(**options | {"secret": "other"}), ann, "a") == ([], None)  # the name alone tells nothing


def test_a_capture_without_an_owner_is_the_operators(start, tmp_path):
    shutil.copy(ROOT / "tests/captures/v1-vllm-token-ids.json", tmp_path / f"20260101T{'0' * 12}-a-{'0' * 12}.json")
    client = start(inspector=True, capture=tmp_path, admin_key="boss")
    assert [len(shown(client, headers, "a")[0]) for headers in ({}, {"x-api-key": "boss"})] == [0, 1]
