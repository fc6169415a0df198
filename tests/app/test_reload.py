"""SIGHUP reads the config file and the templates again, and disturbs no request."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import OFF, TEMPLATE, eventually, proxy_process
from support.rigs import standin
from support.rigs.standin import Script

OPEN, PLAIN = Path(TEMPLATE).read_text(), "{{ messages }}<assistant>"


def reload(client, outcome="INFO reloaded", workers=1):
    before = client.process.log().count(outcome)
    client.process.send_signal(signal.SIGHUP)
    eventually(lambda: client.process.log().count(outcome) == before + workers)


def listed(client):
    return [model.id for model in client.openai.models.list()]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_stream_outlives_its_server_being_replaced(upstream, write, workers):
    upstream.script = script = Script("Hm.</think>It is 4", gate=threading.Event())
    config = write("c.toml", f'[[upstreams]]\nurl = "{upstream.url}"')
    with (
        standin.serve(["new"]) as other,
        proxy_process(None, "--template", TEMPLATE, "--config", config, "--workers", str(workers)) as client,
        ThreadPoolExecutor() as pool,
    ):
        eventually(lambda: client.process.log().count("markers") == workers)
        reply = pool.submit(client.ask, True)
        eventually(lambda: upstream.chats)
        write("c.toml", f'[[upstreams]]\nurl = "{other.url}"\n[aliases.quick]\nmodel = "new"')
        reload(client, workers=workers)
        assert list(pool.map(lambda _: listed(client), range(10))) == [["new", "quick"]] * 10
        script.gate.set()
        assert reply.result().fields == ("Hm.", "It is 4")
        reload(client, workers=workers)
        assert client.metric('requests_total{api="chat",status="200"}') == 1


def test_a_signal_waits_for_workers_that_are_still_starting(upstream, write):
    config = write("c.toml", f'[[upstreams]]\nurl = "{upstream.url}"')
    with proxy_process(None, "--config", config, "--workers", "3") as client:  # it returns once the first is ready
        write("c.toml", f'[[upstreams]]\nurl = "{upstream.url}"\n[aliases.quick]\nmodel = "m"')
        reload(client, workers=3)
        write("c.toml", "")
        reload(client, "c.toml lists no server", workers=3)
        assert listed(client) == ["m", "quick"]


@pytest.mark.parametrize("option", ["--template", "--templates"])
def test_a_template_is_read_again_and_a_bad_file_changes_nothing(upstream, write, option):
    upstream.script = "Hm.</think>Hi"
    template, config = Path(write("t/m.jinja", PLAIN)), write("c.toml", '[aliases.quick]\nmodel = "m"')
    source = template if option == "--template" else template.parent
    with proxy_process(upstream.url, option, str(source), "--config", config) as client:
        assert client.ask(True).reasoning == ""
        template.write_text(OPEN)
        reload(client)
        assert client.ask(True).fields == ("Hm.", "Hi")
        for path, damage in (template, "{% if"), (Path(config), "[aliases.quick"):
            path.write_text(damage)
            reload(client, "not reloaded")
            assert path.name in client.process.log().rpartition("not reloaded")[2]
            assert client.ask(True, model="quick").fields == ("Hm.", "Hi")


def test_a_server_that_takes_one_request_at_a_time_is_asked_nothing_in_mid_reply(upstream):
    upstream.owner, upstream.script = "me", Script("Hm.</think>Hi", gate=threading.Event())
    with proxy_process(upstream.url, "--template", TEMPLATE) as client, ThreadPoolExecutor() as pool:
        reply = pool.submit(client.ask, True)
        eventually(lambda: upstream.chats)
        reload(client)
        reload(client)
        since = upstream.received[upstream.received.index(upstream.chats[0]) + 1 :]
        upstream.script.gate.set()
        assert (since, reply.result().fields, client.ask(True).fields) == ([], ("Hm.", "Hi"), ("Hm.", "Hi"))


def test_what_is_stored_outlives_a_reload(upstream):
    with proxy_process(upstream.url, "--template", TEMPLATE) as client:
        stored = client.openai.responses.create(model="m", input="Hi")
        reload(client)
        assert client.openai.responses.retrieve(stored.id).output_text == "It is 4."


def test_requests_do_not_wait_for_the_new_set_up(upstream):
    with proxy_process(upstream.url, "--template", TEMPLATE) as client:
        asked, may_answer = threading.Event(), threading.Event()

        def slow_tokenizer(_):
            asked.set()
            may_answer.wait(60)
            return 404, {}

        upstream.routes["/_internal/tokenize"] = slow_tokenizer  # only a study asks it
        client.process.send_signal(signal.SIGHUP)
        assert asked.wait(60)
        assert client.post(stream=True).text.count("reasoning_content") > 1
        assert "reloaded" not in client.process.log()
        may_answer.set()
        eventually(lambda: "reloaded" in client.process.log())


def test_a_server_that_is_down_keeps_its_models(upstream):
    with (
        standin.serve(["b"]) as other,
        proxy_process(upstream.url, "--upstream", other.url, "--default-model", "m") as client,
    ):
        assert client.post(model="b").status_code == 200
        other.status = 503
        reload(client)
        assert "Loading model" in client.post(model="b").text


@pytest.mark.parametrize(("event", "models"), [("reload", ["m"]), ("reload", ["m", "n"]), ("outage", ["m"])])
def test_what_is_known_stays_until_a_probe_succeeds(upstream, monkeypatch, event, models):
    upstream.models, upstream.parser, upstream.script = models, "starts-inside", "Hi."
    chat, shed = standin.Handler.chat, []

    def shed_probes(handler, request, script):
        if not standin.is_probe(request):
            return chat(handler, request, script)
        shed.append(request)
        return handler.reply(429, {})

    with proxy_process(upstream.url, "--template", TEMPLATE) as client:
        assert client.ask(**OFF).fields == ("", "Hi.")
        monkeypatch.setattr(standin.Handler, "chat", shed_probes)
        if event == "reload":
            reload(client)
            reload(client)
        else:
            upstream.status = 503
            eventually(client.has_lost_the_models)
            upstream.status = None
        assert [client.ask(stream, **OFF).fields for stream in (False, True)] == [("", "Hi.")] * 2
        assert shed
        upstream.parser, upstream.script = "awaits-opener", "Hm.</think>Hi."  # which only a new study shows
        monkeypatch.undo()
        eventually(lambda: client.ask(True).fields == ("Hm.", "Hi."))


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="it counts in /proc")
def test_reloads_leak_no_thread_or_connection(upstream):
    with proxy_process(upstream.url, "--template", TEMPLATE) as client:

        def held():
            return sum(len(list(Path(f"/proc/{client.process.pid}", kind).iterdir())) for kind in ("task", "fd"))

        client.ask(True)
        before = held()
        for _ in range(20):
            reload(client)
            assert client.ask(True).content == "It is 4."
        eventually(lambda: held() < before + 10, patience=20)
