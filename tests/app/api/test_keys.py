"""The proxy's own keys."""

import pytest

from support import http, proxy_process
from thinkproxy.app import create_app

KEYS = ["first", "with, comma and space"]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def assert_takes_all_and_forwards_none(client, upstream):
    statuses = [client.post(headers=bearer(key)).status_code for key in (*KEYS, "with", "space")]
    assert statuses == [200, 200, 401, 401]
    assert not any("authorization" in got.headers for got in upstream.received)


def test_the_option_is_repeatable(upstream):
    with proxy_process(upstream.url, "--api-key", KEYS[0], "--api-key", KEYS[1]) as client:
        assert_takes_all_and_forwards_none(client, upstream)


def test_the_variable_has_one_on_each_line(start, upstream, monkeypatch):
    monkeypatch.setenv("THINKPROXY_API_KEY", "\r\n\r\n".join(KEYS) + "\r\n")
    assert_takes_all_and_forwards_none(start(), upstream)


def test_each_key_has_its_own_stored_responses(start):
    client = start(api_key=KEYS)
    place = f"{client.url}/v1/responses/{client.post('/v1/responses', bearer(KEYS[0]), input='Hi').json()['id']}"
    assert [http.get(place, headers=bearer(key)).status_code for key in KEYS] == [200, 404]


@pytest.mark.parametrize("api_key", [None, "first"])
def test_the_operators_key_is_let_in_and_not_forwarded(start, upstream, api_key):
    assert start(api_key=api_key, admin_key="boss").post(headers=bearer("boss")).status_code == 200
    assert "authorization" not in upstream.chats[-1].headers


@pytest.mark.parametrize("api_key", ["", " \n", ["first", ""]])
def test_an_empty_key_is_refused(api_key):
    with pytest.raises(ValueError, match="not empty"):
        create_app(upstream="http://127.0.0.1:1", api_key=api_key)
