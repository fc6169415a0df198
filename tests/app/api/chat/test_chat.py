"""What survives the trip through the chat route, and what the wire looks like."""

import json
import threading

import pytest

from support import CALL, CHAT, OFF, TEMPLATE, TOOLS, both_ways, events_in, http, joined, proxy
from support.rigs import standin
from support.rigs.standin import Script

CLEAN = ("Add them.", "It is 4.")


@both_ways
def test_each_choice_is_split(client, stream):
    assert [client.ask(stream, n=2, choice=i).fields for i in (0, 1)] == [CLEAN, CLEAN]


def test_a_stream_has_the_shape_that_clients_need(client, upstream):
    upstream.script = f"Hm.</think>Ok{CALL}"
    response = client.post(stream=True, tools=TOOLS, stream_options={"include_usage": True})
    *chunks, usage, done = events_in(response.content)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert [list(delta) for delta in deltas] == [["role"], *[["reasoning_content"]] * 2, ["content"], ["tool_calls"]]
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * 4 + ["tool_calls"]
    assert not any("usage" in chunk for chunk in chunks)
    assert (usage["choices"], usage["usage"]["completion_tokens"], done) == ([], 5, "[DONE]")
    assert response.headers["x-accel-buffering"] == "no"


def test_text_arrives_before_the_upstream_has_finished(client, upstream):
    upstream.script = Script("early late", gate=threading.Event())
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with http.stream("POST", client.url + CHAT, json=body) as response:
        assert any("early" in line for line in response.iter_lines())


def test_unknown_fields_images_and_headers_survive(client, upstream):
    upstream.fields, upstream.script = None, Script("Hm.</think>Hi", extra={"novel": "x"})
    messages = [{"role": "user", "novel": 1, "content": [{"type": "image_url", "image_url": {"url": "data:,x"}}]}]
    response = client.post(messages=messages, novel={"a": None}, seed=2**70, headers={"x-team": "a", "te": "trailers"})
    assert upstream.sent == {
        "model": "m",
        "messages": messages,
        "novel": {"a": None},
        "seed": 2**70,
        "skip_special_tokens": False,
    }
    assert (upstream.chats[-1].headers["x-team"], upstream.chats[-1].headers.get("te")) == ("a", None)
    body = response.json()
    assert body["novel"] == body["choices"][0]["novel"] == body["choices"][0]["message"]["novel"] == "x"
    assert response.headers["x-served-by"] == "standin"
    chunk = client.chunks()[1]
    assert chunk["novel"] == chunk["choices"][0]["novel"] == chunk["choices"][0]["delta"]["novel"] == "x"


@both_ways
def test_each_logprob_comes_once(client, upstream, stream):
    entries = client.ask(stream, logprobs=True).completion.choices[0].logprobs.content
    assert "".join(entry.token for entry in entries) == upstream.script


def test_a_drafted_call_stays_text_and_the_real_one_renumbered(client, upstream):
    thought = f"Maybe{CALL.replace('Oslo', 'Rome')}? No."
    upstream.script = f"{thought}</think>{CALL}"
    reply = client.ask(True, tools=TOOLS)
    assert (reply.reasoning, reply.calls) == (thought, [("weather", {"city": "Oslo"})])
    upstream.script = f"Maybe{CALL}? No.</think>Hi"
    reply = client.ask(True, tools=TOOLS)
    assert (reply.content, reply.calls, reply.finish) == ("Hi", [], "stop")


def test_a_thought_that_is_never_closed(start, upstream):
    upstream.script = "Hello!"
    assert start().ask().fields == ("", "Hello!")
    assert start().ask(True).fields == ("Hello!", "Hello!")
    assert start(unclosed="reasoning").post().json()["choices"][0]["message"] == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Hello!",
    }


def test_default_kwargs_are_both_rendered_and_sent(start, upstream):
    upstream.script = "Hi"
    client = start(template_kwargs={"enable_thinking": False})
    assert (client.ask(True).fields, upstream.sent["chat_template_kwargs"]) == (("", "Hi"), {"enable_thinking": False})
    upstream.script = "Hm.</think>Hi"
    assert client.ask(chat_template_kwargs={"enable_thinking": True}).fields == ("Hm.", "Hi")


def test_without_a_template_well_known_markers_serve_and_the_log_names_the_cure(start, upstream, caplog):
    upstream.script = "[THINK]Hm.[/THINK]Hi"
    client = start(template=None)
    assert [client.ask().fields for _ in range(2)] == [("Hm.", "Hi")] * 2
    assert caplog.text.count("--template") == 1


def test_a_failing_or_endless_template_takes_no_request_down(start, upstream, write, monkeypatch, caplog):
    monkeypatch.setattr("thinkproxy.templates.sandbox.CPU_SECONDS", 0.2)
    loop = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    refuse = "{% elif messages[0].name %}{{ raise_exception(messages[0].content) }}{% endif %}"
    traps = "{% if messages[0].name == 'a' %}" + loop + refuse
    client = start(template=write("t.jinja", traps + "<assistant><think>"))
    upstream.script = "<think>Hm.</think>Hi"
    for name in "a", "b", None:
        assert client.ask(messages=[{"role": "user", "content": "secret", "name": name}]).fields == ("Hm.", "Hi")
    assert "its template failed" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize(("special", "kept"), [(True, False), (False, None)])
def test_special_tokens_are_kept_only_for_the_markers_sake(start, upstream, write, special, kept):
    tokens = [("<think>", special), ("</think>", special), ("<|pad|>", True)]
    added = [{"id": i, "content": text, "special": is_special} for i, (text, is_special) in enumerate(tokens)]
    write("model/tokenizer.json", {"added_tokens": added})
    with open(TEMPLATE) as file:
        folder = write("model/chat_template.jinja", file.read()).rpartition("/")[0]
    upstream.script = Script("Hm.</think>Hi<|pad|>!", special=tuple(text for text, is_special in tokens if is_special))
    client = start(template=folder)
    assert [client.ask(stream).fields for stream in (False, True)] == [("Hm.", "Hi!")] * 2
    assert upstream.sent.get("skip_special_tokens") is kept


@both_ways
def test_a_plain_server_gets_no_extra_field(stream):
    fields = {"model", "messages", "max_tokens", "stream", "stream_options"}
    with standin.serve(owner="acme", fields=fields) as server, proxy(server.url, template=TEMPLATE) as client:
        server.script = "Add them.</think>It is 4."
        assert client.ask(stream).fields == CLEAN
        assert all(set(got.body) <= fields for got in server.received if got.data)
        assert server.sent.get("stream_options", {"include_usage": True}) == {"include_usage": True}


def test_a_plain_servers_parser_is_studied_once_a_client_uses_the_switch():
    with standin.serve(owner="acme", parser="starts-inside") as server, proxy(server.url, template=TEMPLATE) as client:
        assert client.ask(**OFF).fields == ("", "Hi.")


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
def test_the_upstream_url_in_any_form(upstream, suffix):
    with proxy(upstream.url + suffix, template=TEMPLATE) as client:
        assert client.ask().fields == CLEAN


def test_other_routes_pass_byte_for_byte(client, upstream):
    upstream.routes["/x/a%2Fb"] = lambda got: (418, got.data, {"Set-Cookie": "a=1", "Content-Type": "text/x"})
    for _ in range(2):
        response = http.put(f"{client.url}/x/a%2Fb?q=%20&q", content=b"\xff</think>", headers={"cookie": ""})
        assert (response.status_code, response.content, response.headers["content-type"]) == (
            418,
            b"\xff</think>",
            "text/x",
        )
    _, got = [got for got in upstream.received if got.method == "PUT"]
    assert (got.path, got.headers.get("cookie", "")) == ("/x/a%2Fb?q=%20&q", "")  # no cookie of another client's


def test_lone_surrogates_go_both_ways(client, upstream):
    upstream.script = "Hm.</think>\ud83d"
    body = json.dumps({"messages": [{"role": "user", "content": "\ud83d"}], "stream": True})
    assert joined(events_in(http.post(client.url + CHAT, content=body).content), "content") == "\ud83d"
    assert upstream.sent["messages"][0]["content"] == "\ud83d"
