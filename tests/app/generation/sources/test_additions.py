"""What the proxy adds to a request for its own sake changes nothing that the client sees."""

import json
import time
from types import SimpleNamespace

import pytest

from support import SCHEMA, TEMPLATE, TOOLS, both_ways, proxy
from support.offline import CONTINUING, HELLO, model_of, plan_for, request_of
from support.rigs import standin
from support.rigs.standin import Script


def sent_for(fields, server, **facts):
    model = model_of(server=server, **facts)
    plan = plan_for(fields, model)
    return request_of(plan, model).body


@both_ways
def test_an_addition_that_is_refused_twice_is_left_out_for_a_while(client, upstream, stream, monkeypatch):
    upstream.fields = standin.TRTLLM_FIELDS - {"skip_special_tokens"}
    assert [client.ask(stream).fields for _ in range(3)] == [("Add them.", "It is 4.")] * 3
    assert ["skip_special_tokens" in got.body for got in upstream.chats] == [True, False, True, False, False]
    upstream.fields, later = None, time.monotonic() + 301
    monkeypatch.setattr("thinkproxy.app.models.refusals.time", SimpleNamespace(monotonic=lambda: later))
    client.ask(stream)
    assert upstream.sent["skip_special_tokens"] is False


def test_refusals_that_pass_are_not_held_against_an_addition(client, upstream):
    refusal = Script(raw=b'HTTP/1.1 400 No\r\n\r\n{"error": "The engine is not ready."}')
    scripts = iter([refusal, "Hi", "Hi"] * 2 + ["Hi"])
    upstream.script = lambda _: next(scripts)
    for _ in range(5):
        client.ask()
    assert ["skip_special_tokens" in got.body for got in upstream.chats] == [True, False, True] * 2 + [True]


def test_a_refusal_is_remembered_only_for_its_kind_of_request(client, upstream):
    refusal = Script(raw=b'HTTP/1.1 400 No\r\n\r\n{"error": "Failed to start"}')
    upstream.script = lambda request: refusal if {"response_format", "skip_special_tokens"} <= {*request} else "{}"
    assert [client.ask(response_format=SCHEMA).content for _ in range(2)] == ["{}", "{}"]
    client.ask()
    assert upstream.sent["skip_special_tokens"] is False


def test_a_stream_that_is_refused_still_stops_at_the_clients_string(client, upstream):
    upstream.fields, upstream.script = standin.TRTLLM_FIELDS - {"stream"}, "Say END.</think>4 END more"
    assert client.ask(stop="END").fields == ("Say END.", "4 ")


@pytest.mark.parametrize(
    ("status", "message", "tries"),
    [
        (400, "temperature is too high", 1),
        (400, "The context is full", 1),
        (400, "m is not a multimodal model", 1),
        (400, "At most 0 image(s) may be provided", 1),
        (400, "This model only supports text input", 1),
        (400, "Audio input is not supported", 1),
        (500, "Oops", 1),
        (400, "No", 2),
    ],
)
def test_the_clients_own_fault_is_reported_and_not_remembered(client, upstream, status, message, tries):
    body = json.dumps({"error": {"message": message}}).encode()
    upstream.script = Script(raw=b"HTTP/1.1 %d No\r\n\r\n%b" % (status, body))
    response = client.post(temperature=9)
    assert (response.status_code, message in response.text, len(upstream.chats)) == (status, True, tries)
    upstream.script = "Hi"
    client.ask(temperature=1)
    assert upstream.sent["skip_special_tokens"] is False


@pytest.mark.parametrize(
    ("server", "fields", "streams"),
    [
        ("llama-server", {"logprobs": True}, True),
        ("llama-server", {"logprobs": True, "tools": TOOLS}, False),
        ("llama-server", {"messages": [*HELLO["messages"], {"role": "assistant", "reasoning_content": "So"}]}, False),
        ("sglang", {"return_token_ids": True}, False),
        ("sglang", {"return_meta_info": True}, False),
        ("vllm", {"return_token_ids": True}, True),
        ("vllm", {"echo": True}, False),
        ("vllm", {"prompt_logprobs": 0}, False),
    ],
)
def test_a_whole_request_is_streamed_only_where_nobody_can_tell(server, fields, streams):
    assert sent_for({"stop": "END"} | fields, server).get("stream", False) is streams


def test_a_label_that_every_delta_repeats_comes_once_in_a_whole_reply(client, upstream):
    upstream.script = Script("Hm.</think>It is 4.", extra={"channel": "final"})
    assert client.post(stop="END").json()["choices"][0]["message"]["channel"] == "final"


def test_raw_text_is_not_asked_of_llama_server_under_any_json_format():
    for wanted, expected in ({"type": "text"}, "none"), ({"type": "json_object"}, "deepseek"), (SCHEMA, "deepseek"):
        assert sent_for({"response_format": wanted}, "llama-server")["reasoning_format"] == expected


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Secret."}]}


def replying_in_parts(stream, *parts):
    key = "delta" if stream else "message"
    reply = json.dumps({"id": "x", "choices": [{"index": 0, key: {"content": parts}, "finish_reason": "stop"}]})
    kind, body = ("text/event-stream", f"data: {reply}\n\ndata: [DONE]\n\n") if stream else ("application/json", reply)
    return Script(raw=f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n\r\n{body}".encode())


@both_ways
@pytest.mark.parametrize(
    "parts",
    [
        [THINKING, {"type": "text", "text": "Hi"}],
        [{"type": "reasoning", "text": "Secret."}, {"type": "text", "text": "H"}, {"type": "text", "text": "i"}],
        [{"type": "text", "text": "<think>Secret.</th"}, {"type": "text", "text": "ink>Hi"}],
    ],
)
def test_content_in_parts_is_split_hidden_and_translated(stream, parts):
    with standin.serve(owner="acme") as server, proxy(server.url, template=TEMPLATE) as client:
        server.script = replying_in_parts(stream, *parts)
        assert client.ask(stream).fields == ("Secret.", "Hi")
        assert "Secret" not in client.post(stream=stream, include_reasoning=False).text
        assert '"Hi"' in client.post("/v1/messages", stream=stream, max_tokens=9, **HELLO).text


def test_parts_that_are_no_text_stay_and_the_thought_beside_them_is_still_hidden(client, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    upstream.script = replying_in_parts(False, THINKING, {"type": "text", "text": "Hi"}, image)
    [choice] = client.post(include_reasoning=False).json()["choices"]
    assert choice["message"]["content"] == [{"type": "text", "text": "Hi"}, image]


@pytest.mark.parametrize("takes_it", [True, False])
def test_vllm_gets_a_budget_only_if_it_has_taken_one(takes_it):
    fields = (
        standin.TRTLLM_FIELDS | {"spaces_between_special_tokens"} | ({"thinking_token_budget"} if takes_it else set())
    )
    with (
        standin.serve(owner="vllm", parser="starts-inside", fields=fields) as server,
        proxy(server.url, template=TEMPLATE) as client,
    ):
        reply = client.ask(reasoning={"max_tokens": 5})
        assert (reply.ignored, server.sent.get("thinking_token_budget")) == (
            (None, 5) if takes_it else ("reasoning", None)
        )


def test_llama_servers_own_budget_is_told_how_the_template_closes_a_thought():
    body = sent_for({"thinking_token_budget": 5, "verbose": True}, "llama-server", parses=True)
    assert (body["thinking_budget_tokens"], body["reasoning_budget_message"]) == (5, "\n")


def test_trtllm_serve_is_not_continued_where_it_would_refuse_or_lose_the_rest():
    adapter = model_of(can=CONTINUING, parses=True).adapter
    named = {"type": "function", "function": {"name": "weather"}}
    assert adapter.can_continue(HELLO | {"tools": TOOLS})
    assert adapter.can_continue(HELLO | {"response_format": SCHEMA})
    assert adapter.can_continue(HELLO | {"cache_salt": "a"})
    assert not adapter.can_continue(HELLO | {"tools": TOOLS, "tool_choice": named})
    assert not adapter.can_continue(HELLO | {"response_format": SCHEMA, "cache_salt": "a"})
