"""Thoughts come back in a tool loop: restored from the store, or sealed with the client."""

import base64
import json

import pytest

from support import CALL, CHAT, TOOLS, both_ways, http, messages_api, proxy, raw_replies, responses_api
from support.rigs import standin
from support.tool_loops import ASKED, THOUGHT, send, thoughts_sent, turn

OMITTED = {"type": "adaptive", "display": "omitted"}
SEALED = {"include": ["reasoning.encrypted_content"], "store": False}


@pytest.fixture(autouse=True)
def _calls(upstream):
    upstream.script = f"{THOUGHT}</think>{CALL}"


@both_ways
@pytest.mark.parametrize("field", ["reasoning_content", "hidden"])
def test_each_turn_of_a_loop_gets_its_own_thought(start, upstream, stream, field):
    upstream.script = lambda request: f"Step {len(request['messages'])}.</think>{CALL}"
    client = start(reasoning_field=field)
    for turns in range(4):
        reply = send(client, [ASKED, *turn() * turns], stream=stream)
    assert thoughts_sent(upstream) == ["Step 1.", "Step 3.", "Step 5."]
    assert ("Step" in reply.text) == (field != "hidden")


def test_a_client_may_respell_the_conversation(client, upstream):
    upstream.script = THOUGHT + '</think><tool_call>{"name": "weather", "arguments": {"b": 1.0, "a": "é"}}</tool_call>'
    send(client, [ASKED])
    parts = [{"type": "text", "text": "Weather?", "cache_control": {"type": "ephemeral"}}]
    split = [{"role": "assistant", "content": "Wait."}, *turn("other", '{"a":"é","b":1}', reasoning_content=" ")]
    send(client, [{"role": "user", "content": parts}, *split])
    assert thoughts_sent(upstream) == [None, THOUGHT]


@pytest.mark.parametrize(
    "change",
    [
        {"headers": {"authorization": "Bearer two"}},
        {"headers": {"authorization": "Bearer one", "x-api-key": "two"}},
        {"headers": None},
        {"model": "other"},
        {"user": "bob"},
        {"safety_identifier": "bob"},
        {"metadata": {"user_id": "bob"}},
        {"messages": [{"role": "system", "content": "Be brief."}, ASKED, *turn()]},
        {"messages": [ASKED | {"content": "Rain?"}, *turn()]},
        {"messages": [ASKED | {"name": "second"}, *turn()]},
        {"messages": [ASKED, *turn(arguments='{"city": "Rome"}')]},
    ],
)
def test_a_thought_crosses_no_key_model_or_conversation(client, upstream, change):
    upstream.fields = None
    same = {"messages": [ASKED, *turn()], "headers": {"authorization": "Bearer one"}}
    send(client, [ASKED], headers=same["headers"])
    send(client, **same | change)
    assert thoughts_sent(upstream) == [None]
    send(client, **same)
    assert thoughts_sent(upstream) == [THOUGHT]


def calls_in(reply):
    return reply.json()["choices"][0]["message"]["tool_calls"]


def returned(reply):
    [call] = calls_in(reply)
    return turn(call["id"])


def test_an_end_user_is_the_same_in_every_apis_field(client, upstream):
    upstream.fields = None
    said = returned(send(client, [ASKED], user="ann"))
    call = {
        "type": "function_call",
        "call_id": said[1]["tool_call_id"],
        "name": "weather",
        "arguments": '{"city":"Oslo"}',
    }
    block = {"type": "tool_use", "id": call["call_id"], "name": "weather", "input": {"city": "Oslo"}}
    for name, thought in ("ann", THOUGHT), ("bob", None), (None, None):
        client.post("/v1/responses", input=[ASKED, call, responses_api.RESULT], safety_identifier=name)
        assert thoughts_sent(upstream) == [thought]
        history = [ASKED, {"role": "assistant", "content": [block]}, ASKED]
        client.post("/v1/messages", messages=history, metadata={"user_id": name})
        assert thoughts_sent(upstream) == [thought]


EARLIER = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]


@pytest.mark.parametrize(
    ("fields", "earlier"),
    [
        ({"tools": [{"type": "function", "function": {"name": "weather", "description": "For Ann."}}]}, EARLIER),
        ({"chat_template_kwargs": {"name": "Ann"}}, EARLIER),
        ({}, [EARLIER[0], EARLIER[1] | {"reasoning_content": "It is Ann."}]),
    ],
)
def test_rewritten_ids_find_a_thought_only_if_the_model_saw_the_same(client, upstream, fields, earlier):
    said = returned(send(client, [*earlier, ASKED], **fields))
    upstream.script = "</think>Wet."
    for messages, given, thought in (
        ([*EARLIER, ASKED, *turn("mine")], {}, None),
        ([*earlier, ASKED, *turn("mine")], fields | {"temperature": 0.5}, THOUGHT),
        ([*EARLIER, ASKED, *said], {}, THOUGHT),
    ):
        send(client, messages, **given)
        assert thoughts_sent(upstream)[-1] == thought


@pytest.mark.parametrize("rewritten", [{}, {"call_id": "mine"}])
def test_a_deleted_response_takes_its_thought_along(client, upstream, rewritten):
    api, asked = client.openai.responses, {"model": "m", "tools": [responses_api.TOOL], "user": "ann"}
    reply = api.create(input=[ASKED], **asked)
    history = [ASKED, responses_api.dict_of(reply.output[-1]) | rewritten, responses_api.RESULT]
    api.create(input=history, **asked)
    assert thoughts_sent(upstream) == [THOUGHT]
    api.delete(reply.id)
    api.create(input=history, **asked)
    assert thoughts_sent(upstream) == [None]


@both_ways
def test_a_seal_that_does_not_open_is_named(start, upstream, stream):
    client, restarted = start(store="off"), start(store="off")
    seal = client.post("/v1/responses", input=[ASKED], user="ann", **SEALED).json()["output"][0]["encrypted_content"]
    item = {"type": "reasoning", "encrypted_content": seal}
    said = {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": seal}]}
    for asked, user, opens in (client, "ann", True), (client, "bob", False), (restarted, "ann", False):
        for route, body, field in (
            ("/v1/responses", {"input": [ASKED, item, ASKED], "user": user}, "encrypted_content"),
            ("/v1/messages", {"messages": [ASKED, said, ASKED], "metadata": {"user_id": user}}, "signature"),
        ):
            ignored = asked.post(route, stream=stream, **body).headers.get("x-thinkproxy-ignored")
            assert (ignored, THOUGHT in thoughts_sent(upstream)) == (None if opens else field, opens)


def test_equal_conversations_are_told_apart_by_their_call_ids(client, upstream):
    said = {}
    for thought in "Plan A.", "Plan B.":
        upstream.script = f"{thought}</think>{CALL}"  # the server says call_0 each time
        said[thought] = returned(send(client, [ASKED]))
    upstream.script = "</think>Wet."
    for thought, messages in said.items():
        send(client, [ASKED, *messages])
        assert thoughts_sent(upstream) == [thought]


def test_ids_that_every_caller_gets_prove_nothing(client, upstream):
    said = turn("functions.weather:0")
    ending = {"delta": {"tool_calls": said[0]["tool_calls"]}, "finish_reason": "tool_calls"}
    for name in "Ann", "Bob":
        upstream.script = raw_replies.raw_reply({"delta": {"content": f"For {name}.</think>"}}, ending)
        assert "functions.weather:0" in send(client, [ASKED], stream=True, chat_template_kwargs={"name": name}).text
    upstream.script = "</think>Wet."
    for name, thought in ("Ann", "For Ann."), ("Bob", "For Bob."), ("Eve", None):
        send(client, [ASKED, *said], chat_template_kwargs={"name": name})
        assert thoughts_sent(upstream) == [thought]


def test_a_stored_response_is_hidden_from_the_keys_other_end_users(client, upstream):
    def post(user, **fields):
        return client.post("/v1/responses", **{"input": [ASKED], "user": user} | fields)

    anns = post("ann").json()
    unnamed = post(None, previous_response_id=anns["id"]).json()
    for fields in (
        {"previous_response_id": anns["id"]},
        {"previous_response_id": unnamed["id"]},
        {"input": [ASKED, {"type": "item_reference", "id": anns["output"][0]["id"]}, ASKED]},
    ):
        assert [post(user, **fields).status_code for user in ("bob", "ann", None)] == [400, 200, 200]
    assert http.get(f"{client.url}/v1/responses/{anns['id']}").json() == anns


def test_parallel_calls_may_come_back_in_another_order(client, upstream):
    upstream.script += CALL.replace("Oslo", "Rome")
    calls = calls_in(send(client, [ASKED]))
    send(client, [ASKED, *turn(tool_calls=calls[::-1])])
    assert thoughts_sent(upstream) == [THOUGHT]


def test_parallel_calls_that_a_client_takes_apart_get_their_thought_once(client, upstream):
    upstream.script += CALL.replace("Oslo", "Rome")
    send(client, [ASKED])
    send(client, [ASKED, *turn(), *turn("call_1", '{"city": "Rome"}')])
    assert thoughts_sent(upstream) == [THOUGHT, None]


def test_a_turn_that_had_no_thought_gets_no_earlier_tries(client, upstream):
    send(client, [ASKED])
    upstream.script = CALL
    said = returned(send(client, [ASKED], reasoning_effort="none"))
    send(client, [ASKED, *said])
    assert thoughts_sent(upstream) == [None]


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({"reasoning": "Mine."}, "Mine."),
        ({"content": "<think>Mine.</think>"}, "Mine."),
        ({"content": f"{THOUGHT}\nOne moment."}, None),
    ],
)
def test_what_the_client_sent_wins(client, upstream, fields, sent):
    send(client, [ASKED])
    send(client, [ASKED, *turn(**fields)])
    assert thoughts_sent(upstream) == [sent]


@pytest.mark.parametrize("options", [{"history": "drop"}, {"store": "off"}])
def test_restoring_can_be_turned_off(start, upstream, options):
    send(client := start(**options), [ASKED])
    send(client, [ASKED, *turn()])
    assert thoughts_sent(upstream) == [None]


@pytest.mark.parametrize(
    ("options", "fields", "restored"),
    [({"reasoning_field": "hidden"}, {}, None), ({}, {"include_reasoning": False}, None), ({}, {}, THOUGHT)],
    ids=["by the operator", "by the request", "not hidden"],
)
def test_a_hidden_thought_cannot_be_had_by_asking_for_the_prompt(start, upstream, options, fields, restored):
    upstream.fields = None
    [call] = send(client := start(**options), [ASKED], **fields).json()["choices"][0]["message"]["tool_calls"]
    send(client, [ASKED, *turn(call["id"])], prompt_logprobs=0, **fields)
    assert thoughts_sent(upstream) == [restored]


def test_the_thought_is_kept_before_the_client_hears_the_finish_reason(client, upstream):
    whole = raw_replies.call_reply('{"city": "Oslo"}', "tool_calls").raw.replace(b"</think>", b"Early.</think>")

    def never_ending():
        yield whole
        script.abandoned.wait(60)

    upstream.script = script = standin.Script(raw=never_ending())
    body = {"model": "m", "messages": [ASKED], "tools": TOOLS, "stream": True}
    with http.stream("POST", client.url + CHAT, json=body) as reply:
        next(line for line in reply.iter_lines() if '"finish_reason":"tool_calls"' in line)
    script.abandoned.set()
    upstream.script = "</think>Wet."
    send(client, [ASKED, *turn("a")])
    assert thoughts_sent(upstream) == ["Early."]


def test_a_server_that_refuses_restored_thoughts_is_asked_without_them():
    def strict(request):
        if "reasoning_content" not in json.dumps(request):
            return f"<think>{THOUGHT}</think>{CALL}"
        return raw_replies.refusal(400, "property 'reasoning_content' is unsupported")

    with standin.serve(owner="acme", fields=None) as server, proxy(server.url) as client:
        server.script = strict
        for turns in range(3):
            send(client, [ASKED, *turn() * turns])
        assert ["reasoning_content" in chat.data.decode() for chat in server.chats] == [False, True, False, False]


def test_a_hidden_thought_returns_after_a_stored_response_that_lacks_it(start, upstream):
    client = start(reasoning_field="hidden")
    reply = client.post("/v1/responses", input=[ASKED], tools=[responses_api.TOOL]).json()
    assert "Look" not in http.get(f"{client.url}/v1/responses/{reply['id']}").text
    client.post("/v1/responses", previous_response_id=reply["id"], input=[responses_api.RESULT])
    assert thoughts_sent(upstream) == [THOUGHT]


@both_ways
@pytest.mark.parametrize("field", ["reasoning_content", "hidden"])
def test_the_translated_apis_restore_a_thought_for_its_key_alone(start, upstream, stream, field):
    client = start(reasoning_field=field)
    *_, block = messages_api.create(client, stream, tools=[messages_api.TOOL]).content
    asked = {"input": [ASKED], "tools": [responses_api.TOOL]}
    *_, item = client.openai.responses.create(model="m", store=False, **asked).output
    history = [ASKED, responses_api.dict_of(item), responses_api.RESULT]
    for key, thought in ("other", None), ("client-key", THOUGHT):
        continue_messages(client, [block], key, stream=stream)
        assert thoughts_sent(upstream) == [thought]
        client.post("/v1/responses", {"authorization": f"Bearer {key}"}, input=history, stream=stream)
        assert thoughts_sent(upstream) == [thought]


def continue_messages(client, blocks, key="client-key", **fields):
    said = [block.model_dump(exclude_none=True) for block in blocks]
    result = {"type": "tool_result", "tool_use_id": "call_0", "content": "rain"}
    history = [*messages_api.HELLO, {"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    client.post("/v1/messages", {"x-api-key": key}, messages=history, **fields).raise_for_status()


@both_ways
def test_an_omitted_thought_travels_in_its_signature(start, upstream, stream):
    one, replica, stranger = (start(store="off", secret=secret) for secret in ("ours", "ours", "theirs"))
    blocks = messages_api.create(one, stream, tools=[messages_api.TOOL], thinking=OMITTED).content
    assert ([block.type for block in blocks], blocks[0].thinking) == (["thinking", "tool_use"], "")
    assert b"Look" not in base64.b64decode(blocks[0].signature)
    for client, key, thought in (replica, "client-key", THOUGHT), (replica, "k", None), (stranger, "client-key", None):
        continue_messages(client, blocks, key)
        assert thoughts_sent(upstream) == [thought]


def test_an_omitted_thought_that_was_cut_short_is_sealed_too(client, upstream):
    blocks = messages_api.create(client, True, thinking=OMITTED, max_tokens=2).content
    continue_messages(client, blocks)
    assert thoughts_sent(upstream) == ["Look "]


@both_ways
@pytest.mark.parametrize("field", ["reasoning_content", "hidden"])
def test_a_thought_travels_in_encrypted_content(start, upstream, stream, field):
    client = start(store="off", reasoning_field=field)
    thought, call = responses_api.create(client, stream, input=[ASKED], tools=[responses_api.TOOL], **SEALED).output
    assert ("Look" in thought.model_dump_json()) == (field != "hidden")
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": thought.encrypted_content}
    responses_api.create(client, stream, input=[ASKED, sealed, call, responses_api.RESULT], **SEALED)
    assert thoughts_sent(upstream) == [THOUGHT]
