"""Probes and polls: one that fails is no fact, none holds requests up twice, and none disturbs a generation."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CHAT, TEMPLATE, answers, command, eventually, http, proxy, source_of
from support.rigs import standin
from support.rigs.standin import Script

PLAN = source_of().replace("<think>", "[PLAN]").replace("</think>", "[/PLAN]")


def failing(status, *headers):
    return Script(raw=b"\r\n".join([b"HTTP/1.1 %d No" % status, *headers, b"", b"{}"]))


def probes_of(server):
    return [got for got in server.received if got.path == CHAT and standin.is_probe(got.body)]


@pytest.fixture
def misfiling():
    """Only a probe shows that this server files a closed prompt's answer as reasoning."""
    with standin.serve(parser="starts-inside") as server:
        yield server


@pytest.mark.parametrize(
    "failure",
    [*map(failing, (400, 500, 429, 503)), failing(307, b"Location: /elsewhere"), Script(raw=b"")],
    ids=["400", "500", "429", "503", "redirect", "hang-up"],
)
def test_a_probe_that_failed_is_made_again_and_readiness_waits(misfiling, failure, monkeypatch):
    monkeypatch.setattr("thinkproxy.app.models.inquiry._TRIES_BEFORE_READY", 1000)
    misfiling.probe_script = failure
    with proxy(misfiling.url, wait_for="live", template=TEMPLATE) as client:
        assert answers(f"{client.url}/thinkproxy/ready", 503)
        assert client.post().status_code == 200
        misfiling.probe_script = Script()
        eventually(lambda: answers(f"{client.url}/thinkproxy/ready"))
        assert client.ask(think=False).fields == ("", "Hi.")


def test_a_server_that_refuses_every_probe_is_served_and_examined_all_the_same(upstream, start):
    upstream.probe_script = failing(400)
    assert start().ask().fields == ("Add them.", "It is 4.")
    assert json.loads(command("doctor", "--upstream", upstream.url, "--template", TEMPLATE, "--json").stdout)["trials"]


def test_a_probe_that_queues_costs_neither_the_request_nor_the_rest_of_its_plan(monkeypatch):
    monkeypatch.setattr("thinkproxy.app.models.inquiry.PATIENCE", 0.2)
    with standin.serve(owner="acme", fields=None) as server, proxy(server.url, template=TEMPLATE) as client:
        server.probe_script, server.script = Script(wait=600), "Say END.</think>4 END more"
        before = len(probes_of(server))
        reply = client.ask(think=True, stop="END")
        assert (reply.fields, reply.ignored) == (("Say END.", "4 "), "think")
        monkeypatch.setattr("thinkproxy.app.models.inquiry.PATIENCE", 600)  # a second wait would outlast the client
        assert client.ask(think=True, stop="END").fields == ("Say END.", "4 ")
        assert len(probes_of(server)) == before + 1


def test_every_request_after_a_quick_swap_meets_the_new_model(write, tmp_path, monkeypatch):
    monkeypatch.setattr("thinkproxy.app.models.catalog._POLL_UP", 600)
    write("a.jinja", source_of())
    write("b.jinja", PLAN)
    with standin.serve(["a"]) as server, proxy(server.url, templates=tmp_path) as client:
        server.script = "x</think>y[/PLAN]z"
        assert client.ask().reasoning == "x"
        server.models = ["b"]
        time.sleep(1.1)  # no server restarts sooner
        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(lambda _: client.ask().reasoning, range(6))) == {"x</think>y"}


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_mistyped_name_spoils_nothing_behind_a_locked_model_list(misfiling, status):
    misfiling.routes["/v1/models"] = lambda _: (status, {})
    misfiling.probe_script = misfiling.script = lambda request: "Hi." if request["model"] == "m" else failing(404)
    with proxy(misfiling.url, template=TEMPLATE, backend="trtllm-serve") as client:
        assert client.post(model="typo").status_code == 404
        assert client.ask(think=False).fields == ("", "Hi.")


def test_a_redirect_of_a_generation_is_not_handed_to_the_client(client, upstream):
    upstream.script = failing(307, f"Location: {upstream.url}/v2/chat".encode())
    response = client.post()
    assert (response.status_code, "location" in response.headers) == (502, False)


@pytest.mark.parametrize("route", [CHAT, "/v1/completions"])
def test_an_unknown_server_is_not_polled_while_it_generates(monkeypatch, route):
    monkeypatch.setattr("thinkproxy.app.models.catalog._POLL_UP", 0.01)
    monkeypatch.setattr("thinkproxy.app.models.catalog._FRESH", 0.01)
    began, done = threading.Event(), threading.Event()

    def slowly(_):
        began.set()
        done.wait(60)
        return 200, {"choices": [{"message": {"content": "Hi"}}]}

    with standin.serve(owner="me") as server, proxy(server.url) as client, ThreadPoolExecutor(1) as pool:
        server.routes[route] = slowly
        reply = pool.submit(client.post, route)
        began.wait(60)
        before = len(server.received)
        for _ in range(10):
            assert answers(f"{client.url}/thinkproxy/ready")
            time.sleep(0.02)
        during = len(server.received) - before
        done.set()
        assert (reply.result().status_code, during <= 1) == (200, True)  # one may have been on its way
        eventually(lambda: len(server.received) > before + 2)


def test_a_probe_that_is_made_again_does_not_run_beside_such_a_servers_generation():
    with standin.serve(["m", "n"], owner="me") as server, proxy(server.url, template=TEMPLATE) as client:
        server.probe_script = failing(500)
        client.ask()
        server.probe_script = Script(wait=0.1)
        time.sleep(1.1)  # the first pause
        server.received.clear()
        client.ask()
        assert probes_of(server)
        assert [got for got in server.received if got.path == CHAT][-1] is server.chats[-1]
        assert len(probes_of(server)) == 1


def test_a_new_model_is_found_on_a_server_that_is_never_idle(write):
    folder = write("model/tokenizer_config.json", {"chat_template": PLAN}).rpartition("/")[0]
    busy = Script(gate=threading.Event())
    with standin.serve(["a", "b"], owner="gateway") as server, proxy(server.url) as client:
        server.script = lambda request: busy if request["model"] == "a" else "Hm.[/PLAN]Hi"
        with http.stream("POST", client.url + CHAT, json={"model": "a", "messages": [{}], "stream": True}):
            server.models.append(folder)
            eventually(lambda: client.ask(model=folder).fields == ("Hm.", "Hi"), patience=20)
            busy.gate.set()
