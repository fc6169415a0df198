"""The `serve` command, keys, logs, metrics and shutdown."""

import json
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CHAT, OFF, TEMPLATE, answers, command, eventually, http, joined, proxy_process
from support.rigs.standin import Script

UPSTREAM = ("--upstream", "http://127.0.0.1:1")


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ((), "--upstream (or THINKPROXY_UPSTREAM) is needed"),
        (("--upstream", "localhost:8000"), "such as http://127.0.0.1:8000"),
        (("--upstream", "http://me:hunter2@host"), "leave out the query and any password"),
        ((*UPSTREAM, "--template", "gone.jinja"), "Give a .jinja file"),
        ((*UPSTREAM, "--template-kwargs", "a=1"), "give a JSON object"),
        ((*UPSTREAM, "--backend", "tgi"), "'ollama' or 'openai'"),
        ((*UPSTREAM, "--templates", "gone"), "--templates"),
    ],
)
def test_a_bad_option_gets_its_cure(arguments, cure):
    result = command("serve", *arguments)
    assert (result.returncode, cure in result.stderr) == (2, True), result.stderr
    assert "Traceback" not in result.stderr
    assert "hunter2" not in result.stderr


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Pick another with --port" in command("serve", *UPSTREAM, "--port", taken.getsockname()[1]).stderr


def test_variables_and_json_logs_that_hold_no_text_or_key(upstream):
    names = {"UPSTREAM": upstream.url, "TEMPLATE": TEMPLATE, "LOG_FORMAT": "json", "PORT": "tcp://10.0.0.1:80"}
    with proxy_process(None, env={f"THINKPROXY_{name}": value for name, value in names.items()}) as client:
        headers = {"x-request-id": "abc-1", "authorization": "Bearer hunter2"}
        assert client.post(headers=headers).headers["x-request-id"] == "abc-1"
        eventually(lambda: "abc-1" in client.process.log())
        log = client.process.log()
    [line] = [line for line in map(json.loads, log.splitlines()) if "status" in line]
    assert (line["message"], line["status"], line["request_id"]) == (f"POST {CHAT}", 200, "abc-1")
    assert not any(secret in log for secret in ("hunter2", "Hello", "Add them"))


def test_an_embedded_proxy_gives_its_request_lines_to_the_hosts_logging(client, caplog):
    caplog.set_level(logging.INFO, "thinkproxy")
    client.ask()
    [record] = eventually(lambda: [record for record in caplog.records if record.getMessage() == f"POST {CHAT}"])
    assert (record.fields["status"], record.fields["repairs"]) == (200, ["split"])


def test_the_log_level_holds_for_request_lines(upstream):
    with proxy_process(upstream.url, "--template", TEMPLATE, "--log-level", "warning") as client:
        client.ask()
        upstream.script = Script(raw=b"nonsense")
        client.post()
        assert eventually(lambda: f"WARNING POST {CHAT} status=502" in client.process.log())
        assert "status=200" not in client.process.log()


def test_a_path_cannot_forge_a_log_line(upstream):
    with proxy_process(upstream.url) as client:
        http.get(f"{client.url}/a%0Aforged%1B%E2%80%AE%20status=200")
        assert eventually(lambda: "GET /a\\nforged\\x1b\\u202e%20status=200 status=404" in client.process.log())


def test_the_log_line_says_what_was_done_and_a_models_name_stays_text(upstream):
    upstream.models, upstream.fields = [], None
    with proxy_process(upstream.url, "--template", TEMPLATE) as client:
        client.post(model='x status=500\n"', thinking_token_budget=5, headers={"x-request-id": "abc"})
        line = eventually(lambda: [line for line in client.process.log().splitlines() if "request_id=abc" in line])[0]
        assert line.partition(" model=")[2] == (
            r'"x status=500\n\"" prompt=open rendered=local source=fields prompt_tokens=9 completion_tokens=11 '
            "reasoning_tokens=5 finish=stop ending=stop repairs=split ignored=thinking_token_budget request_id=abc"
        )
        assert client.metric("tokens_total") == client.metric('tokens_total{model="(unlisted)"}') == 9 + 11 + 5


def test_the_proxys_own_key_guards_it_and_is_not_forwarded(start, upstream):
    client = start(api_key="client-key")
    for route in CHAT, "/v1/messages", "/v1/embeddings":
        assert client.post(route, headers={"authorization": "Bearer wrong"}).status_code == 401
    assert http.get(f"{client.url}/thinkproxy/metrics").status_code == 401
    assert client.ask().content == "It is 4."
    assert client.post(headers={"x-api-key": "client-key"}).status_code == 200
    assert not any("client-key" in str(got.headers) for got in upstream.received)


def test_a_preflight_reaches_the_upstream(start, upstream):
    upstream.routes[CHAT] = lambda _: (200, {}, {"Access-Control-Allow-Origin": "*"})
    headers = {"origin": "http://app", "access-control-request-method": "POST"}
    assert http.options(start(api_key="k").url + CHAT, headers=headers).headers["access-control-allow-origin"] == "*"


def test_a_path_cannot_leave_the_upstreams(client):
    assert http.get(f"{client.url}/v1/%2E%2E/admin").status_code == 400


def test_metrics_add_up_over_workers(upstream):
    with proxy_process(upstream.url, "--template", TEMPLATE, "--workers", "2") as client:
        eventually(lambda: client.process.log().count("markers") == 2)
        with ThreadPoolExecutor(8) as pool:
            assert {reply.content for reply in pool.map(lambda _: client.ask(True), range(40))} == {"It is 4."}
        eventually(lambda: client.metric('repairs_total{kind="split",model="m"}') == 40)  # the last to be counted
        assert client.metric('tokens_total{kind="prompt",model="m"}') == 40 * 9
        samples = ['prompt_states_total{source="local",state="open"}', 'requests_total{api="chat",status="200"}']
        samples += ['endings_total{model="m",reason="stop"}', 'duration_seconds_count{model="m"}']
        samples += ["first_thought_seconds_count", "first_answer_seconds_count", "open_streams"]
        assert [client.metric(sample) for sample in samples] == [40] * 6 + [0]


def test_a_misread_prompt_is_counted_and_logged_once(client, upstream, caplog):
    upstream.script = "It thinks anyway.</think>Hi"
    for stream in False, True:
        client.ask(stream, **OFF)
    eventually(lambda: client.metric('misreads_total{model="m",sign="end_marker_in_answer"}') == 2)
    assert caplog.text.count("holds an end marker") == 1


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_fails_readiness_and_lets_a_stream_finish(upstream, workers):
    upstream.script = script = Script("Hm.</think>It is 4", gate=threading.Event())
    with (
        proxy_process(upstream.url, "--template", TEMPLATE, "--workers", workers) as client,
        ThreadPoolExecutor() as pool,
    ):
        reply = pool.submit(client.ask, True)
        eventually(lambda: upstream.chats)
        client.process.terminate()
        eventually(lambda: answers(f"{client.url}/thinkproxy/ready", 503))
        script.gate.set()
        assert reply.result().content == "It is 4"
        assert client.process.wait(30) == 0


def test_a_stream_that_outlasts_the_grace_ends_with_an_error(upstream):
    upstream.script = Script("one two", gate=threading.Event())
    with proxy_process(upstream.url, "--template", TEMPLATE, "--grace", "1") as client:
        *chunks, last = client.events(
            stream=True, once=lambda chunks: joined(chunks, "reasoning_content"), then=client.process.terminate
        )
    assert (joined(chunks, "reasoning_content"), last["error"]["code"]) == ("one", "shutting_down")


@pytest.mark.parametrize(("grace", "last"), [("30", "done"), ("0.2", "error")])
def test_sigterm_drains_the_inspectors_streams_too(upstream, grace, last):
    upstream.script = script = Script("Hm.</think>Hi", gate=threading.Event())

    def thoughts(events):
        return [event["text"] for event in events if event["type"] == "reasoning"]

    def terminate():
        client.process.terminate()
        if last == "done":
            eventually(lambda: answers(f"{client.url}/thinkproxy/ready", 503))
            script.gate.set()

    with proxy_process(upstream.url, "--template", TEMPLATE, "--inspector", "--grace", grace) as client:
        hello = [{"role": "user", "content": "Hello"}]
        events = client.events("/thinkproxy/inspect", messages=hello, once=lambda e: "." in thoughts(e), then=terminate)
        assert client.process.wait(30) == 0
    assert (thoughts(events), events[-1]["type"]) == (["Hm", "."], last)
