"""The Messages API, through the Anthropic SDK and against its types."""

import json

import anthropic
import pytest

from support import CALL, both_ways, proxy
from support.messages_api import HELLO, ROUTE, TOOL, create, events
from support.raw_replies import call_reply, raw_reply
from support.rigs import standin
from support.rigs.standin import Script
from thinkproxy.app.api import blocks
from thinkproxy.app.api.messages.request import MessagesRequest
from thinkproxy.parsers import Kind


@both_ways
def test_a_tool_loop_with_thinking(client, upstream, stream):
    upstream.script = lambda request: "Rain.</think>Wet." if len(request["messages"]) > 2 else f"Look.</think>{CALL}"
    request = {"system": [{"type": "text", "text": "Be brief."}], "tools": [TOOL], "thinking": {"type": "adaptive"}}
    first = create(client, stream, **request)
    thought, call = first.content
    assert (thought.thinking, call.input, first.stop_reason) == ("Look.", {"city": "Oslo"}, "tool_use")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "rain"}, image]}
    said = [block.model_dump(exclude_none=True) for block in first.content]
    history = [*HELLO, {"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    second = create(client, stream, messages=history, **request)
    assert (second.content[1].text, second.stop_reason, second.usage.input_tokens) == ("Wet.", "end_turn", 9)
    _, _, turn, tool, shown = upstream.sent["messages"]
    assert (turn["reasoning_content"], tool["content"]) == ("Look.", "rain")
    assert shown["content"][0]["image_url"]["url"] == "data:image/png;base64,AA=="
    assert upstream.chats[-1].headers["authorization"] == "Bearer client-key"


def test_the_event_sequence(client, upstream):
    upstream.script = "Hm</think>Hi"
    assert [event.get("delta", {}).get("type", event["type"]) for event in events(client)] == [
        *("message_start", "ping", "content_block_start", "thinking_delta", "signature_delta", "content_block_stop"),
        *("content_block_start", "text_delta", "content_block_stop", "message_delta", "message_stop"),
    ]


@both_ways
def test_stop_reasons(client, stream):
    message = create(client, stream, stop_sequences=["them", " 4"])
    assert (message.content[1].text, message.stop_reason, message.stop_sequence) == ("It is", "stop_sequence", " 4")
    assert create(client, stream, max_tokens=2).stop_reason == "max_tokens"


def test_interleaved_calls_become_blocks_in_turn(client, upstream):
    def fragment(index, arguments, name=None):
        call = {"index": index, "id": name and f"id{index}", "function": {"name": name, "arguments": arguments}}
        return {"tool_calls": [call]}

    deltas = [{"content": "</think>"}, fragment(0, '{"a"', "f"), fragment(1, '{"b"', "g"), {"content": "\n"}]
    deltas += [fragment(0, ": 1}"), fragment(1, ": 2}")]
    upstream.script = raw_reply(*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "tool_calls"})
    content = create(client, True, tools=[TOOL]).content
    assert [(block.name, block.input) for block in content] == [("f", {"a": 1}), ("g", {"b": 2})]


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ({"type": "any"}, "required"),
        ({"type": "tool", "name": "weather"}, {"type": "function", "function": {"name": "weather"}}),
    ],
)
def test_controls_tool_choice_hints_and_hosted_tools(client, upstream, choice, sent):
    tools = [TOOL, {"type": "web_search_20250305", "name": "web_search"}]
    hints = {"metadata": {"user_id": "u"}, "context_management": {"edits": []}, "thinking": {"type": "disabled"}}
    response = client.post(f"{ROUTE}?beta=true", messages=HELLO, tools=tools, tool_choice=choice, **hints)
    assert (response.status_code, response.headers["x-thinkproxy-ignored"]) == (200, "web_search_20250305, tool_choice")
    # The stand-in takes a forced choice, and does nothing about it.
    assert (upstream.sent["tool_choice"], upstream.sent["chat_template_kwargs"]) == (sent, {"enable_thinking": False})


def test_errors_have_anthropics_shape(client, upstream):
    refused = client.post(ROUTE, messages=HELLO, thinking={"type": "maybe"}).json()
    assert (refused["type"], refused["error"]["type"]) == ("error", "invalid_request_error")
    assert "`messages` must be a list" in client.post(ROUTE, messages="Hi").json()["error"]["message"]
    upstream.script = Script("one two three", drop_after=2)
    assert events(client)[-1]["error"]["type"] == "api_error"
    upstream.status = 429
    with pytest.raises(anthropic.RateLimitError):
        create(client, False)


def test_counting_tokens_needs_a_tokenizer(start, upstream):
    assert start().post(f"{ROUTE}/count_tokens", messages=HELLO).status_code == 400
    upstream.routes["/_internal/tokenize"] = lambda got: (200, {"tokens": [0] * len(got.body["prompt"].split())})
    assert start().post(f"{ROUTE}/count_tokens", messages=HELLO).json() == {"input_tokens": 4}


def test_calls_that_share_an_index_or_have_an_object_for_arguments(client, upstream):
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": {name: 1}}} for name in "fg"]
    upstream.script = raw_reply({"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"})
    assert [block.input for block in create(client, True, tools=[TOOL]).content] == [{"f": 1}, {"g": 1}]


def test_an_aborted_reply_is_not_passed_off_as_complete(client, upstream):
    upstream.script = raw_reply({"delta": {"content": "</think>half"}, "finish_reason": "abort"})
    *_, text, _, last = events(client)
    assert (text["delta"]["text"], last["type"]) == ("half", "error")
    assert client.post(ROUTE, messages=HELLO).status_code == 502


def test_a_plain_server_never_sees_this_apis_spellings():
    with standin.serve(owner="acme", fields={"model", "messages"}) as server, proxy(server.url) as client:
        response = client.post(ROUTE, messages=HELLO, thinking={"type": "adaptive"})
        assert (response.status_code, response.headers["x-thinkproxy-ignored"]) == (200, "thinking")


BILLING = "x-anthropic-billing-header: cc_version=2.1.a1b; cc_entrypoint=cli; cch=11aaa;"


@pytest.mark.parametrize(
    "system",
    [
        f"{BILLING}\nOne.\n\nTwo.",
        f"One.\n\n{BILLING}Two.",
        [{"type": "text", "text": text} for text in (BILLING, "One.", "Two.")],
        [{"type": "text", "text": text} for text in ("One.", BILLING, "Two.")],
    ],
)
def test_the_billing_line_never_reaches_the_prompt(system):
    assert translated(system=system, messages=HELLO)[0] == {"role": "system", "content": "One.\n\nTwo."}


def translated(**body):
    return MessagesRequest(body).chat["messages"]


REMINDER = "<system-reminder>\nSave often.\n</system-reminder>"


@pytest.mark.parametrize(
    ("texts", "role"),
    [([REMINDER, f"{REMINDER}\n{REMINDER}\n"], "system"), ([f"{REMINDER} Stop! {REMINDER}"], "user")],
)
def test_reminders_beside_a_result_are_not_the_users_words(texts, role):
    said = [{"type": "text", "text": text} for text in texts]
    result = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
    history = [{"role": "user", "content": said}, {"role": "user", "content": [result, *said]}]
    messages = translated(messages=[*history, {"role": "system", "content": "Late."}])
    assert [message["role"] for message in messages] == ["user", "tool", role, "system"]


@pytest.mark.parametrize(
    ("arguments", "finish", "reason"),
    [
        ('{"a": 1}', "stop", "tool_use"),
        ("", "stop", "tool_use"),
        ('{"a', "stop", "end_turn"),
        ('{"a', "length", "max_tokens"),
    ],
)
def test_only_whole_calls_are_to_be_run(client, upstream, arguments, finish, reason):
    upstream.script = call_reply(arguments, finish)
    assert events(client, tools=[TOOL])[-2]["delta"]["stop_reason"] == reason


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_arguments_are_parsed_once_however_they_are_cut(monkeypatch, size):
    text, parsed = json.dumps({"code": '}}\\"}{ \\', "inner": {"a": {}}}), []
    monkeypatch.setattr(blocks, "loads", lambda text: parsed.append(text) or json.loads(text))
    block, verdicts = blocks.Block(Kind.CALL), []
    for start in range(0, len(text), size):
        block.parts.append(text[start : start + size])
        verdicts.append(block.may_close())
    assert (verdicts.index(True), block.may_close(), parsed) == (len(verdicts) - 1, True, [text])
