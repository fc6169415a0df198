"""Named keys, and the key that opens only the metrics."""

import logging
import signal

import pytest

from support import TEMPLATE, eventually, http, proxy_process
from thinkproxy.app import create_app

CALLERS = '[callers.ann]\nkeys = ["secret-1", "secret-2"]\n[callers.bob]\nkeys = ["secret-3"]\n'


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def scrape(client, key):
    return http.get(f"{client.url}/thinkproxy/metrics", headers=bearer(key))


def test_a_name_is_a_label_and_its_key_goes_nowhere(start, upstream, write, caplog, tmp_path):
    caplog.set_level(logging.INFO, "thinkproxy")
    client = start(config=write("c.toml", CALLERS), api_key="secret-4", capture=tmp_path / "captures")
    question = [{"role": "user", "content": "Is secret-3 a key?"}]
    keys = ["secret-1", "secret-2", "secret-3", "secret-4", "wrong", None]
    assert [client.post(headers=bearer(key)).status_code for key in keys] == [200] * 4 + [401] * 2
    assert [client.metric(f'requests_total{{caller="{name}"}}', "secret-1") for name in ("ann", "bob", "")] == [2, 1, 3]
    assert client.metric('tokens_total{caller="ann",kind="prompt"}', "secret-1") == 18
    lines = [record.fields for record in caplog.records if hasattr(record, "fields")]
    assert [line.get("caller") for line in lines] == ["ann", "ann", "bob", None, None, None]
    assert "secret" not in f"{lines} {scrape(client, 'secret-1').text} {[got.headers for got in upstream.received]}"

    client.post(headers=bearer("secret-1"), messages=question)
    [capture] = eventually(lambda: [t for p in tmp_path.glob("captures/*.json") if "a key?" in (t := p.read_text())])
    assert ("secret-3" in capture, '"ann"' in capture) == (False, False)


def test_named_keys_alone_guard_the_proxy(start, write, tmp_path):
    client = start(config=write("c.toml", CALLERS), inspector=True, capture=tmp_path / "captures")
    captures = http.get(f"{client.url}/thinkproxy/captures")
    assert [reply.status_code for reply in (client.post(), scrape(client, None), captures)] == [401] * 3


def test_the_metrics_key_opens_nothing_else(start):
    client = start(api_key="client", admin_key="admin", metrics_key="scraper")
    assert [scrape(client, key).status_code for key in ("scraper", "admin", "client", None)] == [200, 200, 401, 401]
    assert client.post(headers=bearer("scraper")).status_code == 401


def test_the_metrics_key_alone_guards_only_the_metrics(start, upstream):
    client = start(metrics_key="scraper")
    assert (scrape(client, None).status_code, client.post(headers=bearer("scraper")).status_code) == (401, 200)
    assert "authorization" not in upstream.chats[-1].headers


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ('callers.ann = "secret"', r"\[callers.NAME\]"),
        ('callers.ann.keys = "secret"', "give a list"),
        ("callers.ann.keys = []", "at least 1"),
        ('callers.ann.keys = ["secreté"]', "printable ASCII"),
        ('callers.ann.key = ["secret"]', "Did you mean keys"),
        ('callers."a b".keys = ["secret"]', "is no name"),
        ('callers.ann.keys = ["secret"]\ncallers.bob.keys = ["secret"]', "ann and bob have the same key"),
    ],
)
def test_a_mistake_is_named_without_the_key(write, text, cure):
    with pytest.raises(ValueError, match=cure) as error:
        create_app(upstream="http://127.0.0.1:1", config=write("c.toml", text))
    assert "secret" not in str(error.value)


def test_a_reload_withdraws_a_key_but_never_the_last(upstream, write):
    with proxy_process(upstream.url, "--template", TEMPLATE, "--config", write("c.toml", CALLERS)) as client:
        for text, logged in (CALLERS.replace('"secret-1", ', ""), "reloaded"), ("", "has no caller left"):
            write("c.toml", text)
            client.process.send_signal(signal.SIGHUP)
            eventually(lambda logged=logged: logged in client.process.log())
            assert [client.post(headers=bearer(key)).status_code for key in ("secret-1", "secret-2")] == [401, 200]
