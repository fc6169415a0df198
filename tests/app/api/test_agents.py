"""What would otherwise end an agent's run: an overflow, a file, an image. And forced aliases, and `connect`."""

import json
import subprocess
import tomllib

import pytest

from support import CHAT, both_ways, command, events_in
from support.messages_api import HELLO
from support.offline import CONTINUING, model_of, plan_for
from support.raw_replies import SSE, refusal
from support.rigs.standin import Script

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
LLAMA_OVERFLOW = "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it"
OVERFLOWS = {
    LLAMA_OVERFLOW: True,
    "input (9000 tokens) is larger than the max context size (4096 tokens). skipping": True,
    "Context size has been exceeded.": False,
    "This model's maximum context length is 4096 tokens. However, your prompt contains 9000 input tokens": True,
    "This model's maximum context length is 4096 tokens. However, your prompt contains at least 4097 input": False,
    "This model's maximum context length is 4096 tokens. However, your prompt contains 90000 characters": False,
    "The decoder prompt (length 9000) is longer than the maximum model length of 4096.": True,
    "Input length (9000 tokens) exceeds the maximum allowed length (4096 tokens).": True,
    "The input (9000 tokens) is longer than the model's context length (4096 tokens).": True,
    "The sum of prompt length (9000.0), query length (0) should not exceed max_num_tokens (4096)": True,
    "prompt_token_ids length (9000) is greater than max_seq_len (4096)": True,
    "`default_max_tokens` (-4904) must be greater than 0, `default_max_tokens` (-4904) = max_seq_len (4096) - "
    "`splited_prompt_len` (9000) - `query_token_len` (0)": True,
}


def test_each_servers_overflow_is_told_in_each_apis_words(client, upstream):
    for message, has_sizes in OVERFLOWS.items():
        upstream.script = refusal(500, message)
        for reply in client.post(), client.post(RESPONSES, input="Hi", stream=True):
            error = reply.json()["error"]
            assert (reply.status_code, error["code"], error["message"]) == (400, "context_length_exceeded", message)
        sizes = "9000 tokens > 4096 maximum. " if has_sizes else ""
        told = client.post(MESSAGES, messages=HELLO).json()["error"]
        assert told == {"type": "invalid_request_error", "message": f"prompt is too long: {sizes}{message}"}


def test_another_refusal_is_no_overflow(client, upstream):
    upstream.script = refusal(400, "max_tokens=9000 cannot be greater than max_model_len=4096")
    assert "context_length_exceeded" not in client.post().text


def test_an_overflow_in_a_stream_that_has_begun(client, upstream):
    event = b"data: %b\n\n" % json.dumps({"error": {"message": LLAMA_OVERFLOW, "code": 400}}).encode()
    upstream.script = Script(raw=SSE + event)
    assert '"context_length_exceeded"' in client.post(stream=True).text
    assert "prompt is too long" in client.post(MESSAGES, messages=HELLO, stream=True).text
    *_, raised, failed = events_in(client.post(RESPONSES, input="Hi", stream=True).content)
    assert raised["error"]["code"] == failed["response"]["error"]["code"] == "context_length_exceeded"


def test_a_file_becomes_a_note(client, upstream):
    pdf = {"type": "document", "title": "a.pdf", "source": {"type": "base64", "data": "AA=="}}
    file = {"type": "input_file", "filename": "a.pdf", "file_data": "AA=="}
    for route, field, part in (MESSAGES, "messages", pdf), (RESPONSES, "input", file):
        reply = client.post(route, **{field: [{"role": "user", "content": [part] * 40}]})
        assert (reply.headers["x-thinkproxy-ignored"], "</think>" in reply.text) == (part["type"], False)
        assert "'a.pdf' was left out" in upstream.sent["messages"][0]["content"]


def test_what_another_provider_left_in_the_history_does_not_send_it_around_the_proxy(client, upstream):
    picture = {"role": "assistant", "content": [{"type": "input_image", "image_url": "data:,x"}]}
    items = [*HELLO, {"type": "local_shell_call"}, {"type": "local_shell_call_output"}, picture, *HELLO]
    turns = [*HELLO, {"role": "assistant", "content": [{"type": "image"}]}, *HELLO]
    for route, fields, named in (
        (RESPONSES, {"input": items}, "local_shell_call, local_shell_call_output, input_image"),
        (MESSAGES, {"messages": turns}, "image"),
    ):
        assert client.post(route, **fields).headers["x-thinkproxy-ignored"] == named
        assert "image was left out" in upstream.sent["messages"][1]["content"]


@pytest.mark.parametrize(
    ("given", "sent"), [('{"city": "Os', '{"unparsed_arguments":"{\\"city\\": \\"Os"}'), (" ", "{}"), ("{ }", "{ }")]
)
def test_a_call_that_was_cut_short_goes_back_as_json(client, upstream, given, sent):
    client.post(RESPONSES, input=[{"type": "function_call", "call_id": "a", "name": "f", "arguments": given}, *HELLO])
    assert upstream.sent["messages"][0]["tool_calls"][0]["function"]["arguments"] == sent


IMAGE = {"type": "image_url", "image_url": {"url": "data:,x"}}
SHOWN = {"type": "image", "source": {"type": "url", "url": "data:,x"}}
WITH_IMAGE = {
    CHAT: {"messages": [{"role": "tool", "tool_call_id": "a", "content": [IMAGE]}]},
    MESSAGES: {
        "messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [SHOWN]}]}]
    },
    RESPONSES: {
        "input": [
            {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": "x"}]}
        ]
    },
}


def refusing_images(status, message):
    return lambda request: refusal(status, message) if "image_url" in json.dumps(request) else "Hm.</think>Blind."


@both_ways
@pytest.mark.parametrize(
    ("route", "status", "message"),
    [
        (CHAT, 500, "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj"),
        (MESSAGES, 400, "m is not a multimodal model"),
        (RESPONSES, 400, "Model only supports text input; received unsupported content type 'image_url'."),
    ],
)
def test_a_text_model_is_offered_a_results_image_once(client, upstream, stream, route, status, message):
    upstream.script = refusing_images(status, message)
    for _ in range(2):
        upstream.received.clear()
        reply = client.post(route, stream=stream, **WITH_IMAGE[route])
        assert ("Blind" in reply.text, reply.headers["x-thinkproxy-ignored"]) == (True, "image")
    [result] = upstream.sent["messages"]
    assert (result["role"], "image was left out" in result["content"], len(upstream.chats)) == ("tool", True, 1)
    assert client.post(MESSAGES, messages=[{"role": "user", "content": [SHOWN]}]).status_code == status


def test_one_unlisted_models_refusal_takes_no_images_from_another(client, upstream):
    refusing = refusing_images(400, "m is not a multimodal model")
    upstream.script = lambda request: refusing(request) if request["model"] == "text" else "</think>Seen."
    replies = [client.post(model=model, **WITH_IMAGE[CHAT]) for model in ("text", "vision")]
    assert [reply.headers.get("x-thinkproxy-ignored") for reply in replies] == ["image", None]


def test_a_broken_image_is_not_taken_for_a_text_model(client, upstream):
    upstream.script = refusing_images(400, "This image format is not supported")
    assert client.post(MESSAGES, **WITH_IMAGE[MESSAGES]).status_code == 400


def forced(alias, **fields):
    config = {"aliases": {"a": {"model": "m", "force": True} | alias}}
    return plan_for({"model": "a"} | fields, model_of(can=CONTINUING), config)


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        {"reasoning_effort": "high"},
        {"thinking_forced_open": True},
        {"chat_template_kwargs": {"enable_thinking": True}},
    ],
)
@pytest.mark.parametrize("alias", [{"thinking": False}, {"reasoning_effort": "none"}, {"thinking_budget": 0}])
def test_a_forced_alias_turns_thinking_off_however_it_is_asked_for(alias, fields):
    assert forced(alias, **fields) == forced(alias)
    assert forced(alias).body["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_forced_alias_leaves_alone_what_it_does_not_set():
    alias = {"thinking": True, "max_tokens": 900, "template_kwargs": {"tone": "dry"}}
    fields = {"max_completion_tokens": 5, "top_p": 0.5, "chat_template_kwargs": {"tone": "warm", "size": 1}}
    plan = forced(alias, think=False, include_reasoning=False, **fields)
    assert (plan.max_tokens, plan.body["top_p"], plan.hidden) == (900, 0.5, True)
    assert plan.body["chat_template_kwargs"] == {"enable_thinking": True, "tone": "dry", "size": 1}
    assert forced({"thinking_budget": 50}, thinking_token_budget=9000).budget == 50


def test_what_lost_to_a_forced_alias_is_named(start, write):
    client = start(config=write("c.toml", '[aliases.a]\nmodel = "m"\nforce = true\nthinking = false\ntop_p = 0.5'))
    reply = client.post(MESSAGES, model="a", messages=HELLO, thinking={"type": "adaptive"}, top_p=0.5)
    assert reply.headers["x-thinkproxy-ignored"] == "thinking"


def test_connect_prints_each_agents_set_up(start, upstream):
    name = 'org/it\'s "$(odd)"'
    upstream.routes["/v1/models"] = lambda _: (200, {"data": [{"id": name, "max_model_len": 40_000}]})
    url = start(api_key="hush").url
    printed = {
        agent: command("connect", agent, "--url", f"{url}/v1", env={"THINKPROXY_API_KEY": "hush"}).stdout
        for agent in ("codex", "claude-code", "opencode")
    }
    assert "hush" not in str(printed)
    codex = tomllib.loads(printed["codex"])
    assert (codex["model"], codex["model_context_window"]) == (name, 40_000)
    assert codex["model_providers"]["thinkproxy"]["base_url"] == f"{url}/v1"
    limit = json.loads(printed["opencode"])["provider"]["thinkproxy"]["models"][name]["limit"]
    assert limit == {"context": 40_000, "output": 10_000}
    show = "printenv ANTHROPIC_MODEL ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_MAX_CONTEXT_TOKENS"
    shown = subprocess.check_output(f"THINKPROXY_API_KEY=hush\n{printed['claude-code']}{show}", shell=True, text=True)
    assert shown.splitlines() == [name, "hush", "40000"]
    assert "--api-key" in command("connect", "codex", "--url", url).stderr


def test_connect_says_what_it_cannot_find(client, upstream):
    upstream.routes["/props"] = lambda _: (200, {"default_generation_settings": {"n_ctx": 8192}})
    assert "--context-window" in command("connect", "codex", "--url", client.url).stderr
    upstream.owner = "llamacpp"
    assert "model_context_window = 8192" in command("connect", "codex", "--url", client.url).stdout
    assert "the models are m" in command("connect", "codex", "--url", client.url, "--model", "x").stderr
    assert "thinkproxy serve" in command("connect", "codex", "--url", "http://127.0.0.1:1").stderr
