"""The Responses API, through the OpenAI SDK and against its types."""

import json
import threading

import openai
import pytest

from support import CALL, CITY, both_ways, http
from support.raw_replies import call_reply
from support.responses_api import ROUTE, TOOL, create, dict_of, events, said, validated
from support.rigs.standin import Script
from thinkproxy.app.api.responses.request import ResponsesRequest


def names(found):
    return list(dict.fromkeys(event["type"].removeprefix("response.") for event in found))


@both_ways
def test_a_tool_loop_with_reasoning(client, upstream, stream):
    upstream.script = lambda request: "Rain.</think>Wet." if len(request["messages"]) > 2 else f"Look.</think>{CALL}"
    send = (
        (lambda **r: create(client, True, **r))
        if stream
        else (lambda **r: client.openai.responses.create(model="m", **r))
    )
    history = [{"role": "user", "content": "Weather?"}]
    thought, call = send(instructions="Be brief.", input=history, tools=[TOOL]).output
    assert (thought.content[0].text, call.name, json.loads(call.arguments)) == ("Look.", "weather", {"city": "Oslo"})
    history += [thought, call, {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}]
    second = send(instructions="Be brief.", input=history, tools=[TOOL])
    assert (second.output[0].content[0].text, second.output_text, second.usage.output_tokens) == ("Rain.", "Wet.", 5)
    system, _, turn, result = upstream.sent["messages"]
    assert (system["content"], turn["reasoning_content"]) == ("Be brief.", "Look.")
    assert turn["tool_calls"][0]["id"] == call.call_id
    assert result == {"role": "tool", "tool_call_id": call.call_id, "content": "rain"}


def test_the_event_sequence(client):
    assert names(events(client)) == [
        *("created", "in_progress", "output_item.added", "content_part.added", "reasoning_text.delta"),
        *("reasoning_text.done", "content_part.done", "output_item.done", "output_text.delta", "output_text.done"),
        "completed",
    ]


def test_a_summary_is_the_thought_both_ways(client, upstream):
    found = events(client, reasoning={"summary": "auto", "effort": "low"})
    assert [name for name in names(found) if "reasoning" in name] == [
        *("reasoning_summary_part.added", "reasoning_summary_text.delta"),
        *("reasoning_summary_text.done", "reasoning_summary_part.done"),
    ]
    client.post(ROUTE, input=[*found[-1]["response"]["output"], {"role": "user", "content": "More"}])
    assert upstream.sent["messages"][0] == {
        "role": "assistant",
        "content": "It is 4.",
        "reasoning_content": "Add them.",
    }


def test_incomplete_and_failed(client, upstream):
    response = create(client, False, input="Hi", max_output_tokens=2)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert names(events(client, max_output_tokens=2))[-1] == "incomplete"
    upstream.script = Script("one two three", drop_after=2)
    failed = events(client)[-1]
    assert (failed["type"], failed["response"]["output"][0]["content"][0]["text"]) == ("response.failed", "one two")


@both_ways
def test_custom_namespaced_and_hosted_tools(client, upstream, stream):
    upstream.script = '</think><tool_call>{"name": "fs__patch", "arguments": {"input": "a\\nb"}}</tool_call>'
    tools = [{"type": "namespace", "name": "fs", "description": "", "tools": [{"type": "custom", "name": "patch"}]}]
    [call] = create(client, stream, input="Hi", tools=tools).output
    assert (call.type, call.namespace, call.name, call.input) == ("custom_tool_call", "fs", "patch", "a\nb")
    history = [dict_of(call), {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "ok"}]
    response = client.post(ROUTE, input=history, tools=[*tools, {"type": "web_search"}], stream=stream)
    assert response.headers["x-thinkproxy-ignored"] == "web_search"
    assert upstream.sent["messages"][0]["tool_calls"][0]["function"] == {
        "name": "fs__patch",
        "arguments": '{"input":"a\\nb"}',
    }


def test_hints_stay_behind_and_extensions_go_on(client, upstream):
    hints = {"store": True, "include": ["reasoning.encrypted_content"], "metadata": {"a": "b"}, "prompt_cache_key": "k"}
    content = [{"type": "input_text", "text": "See"}, {"type": "input_image", "image_url": "data:,x"}]
    given = [{"role": "developer", "content": "Two."}, {"role": "user", "content": content}]
    wanted = {"format": {"type": "json_schema", "name": "c", "schema": CITY}}
    client.post(ROUTE, instructions="One.", input=given, text=wanted, reasoning={"effort": "none"}, top_k=5, **hints)
    assert upstream.sent == {
        "model": "m",
        "top_k": 5,
        "messages": [
            {"role": "system", "content": "One.\n\nTwo."},
            {
                "role": "user",
                "content": [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:,x"}}],
            },
        ],
        "response_format": {"type": "json_schema", "json_schema": {"name": "c", "schema": CITY}},
        "chat_template_kwargs": {"enable_thinking": False},
        "skip_special_tokens": False,
    }


@pytest.mark.parametrize(
    "fields",
    [{"previous_response_id": "resp_1"}, {"background": True}, {"input": [{"type": "item_reference", "id": "x"}]}],
)
def test_what_needs_state_goes_to_the_upstreams_own_route(client, upstream, fields):
    refused = client.post(ROUTE, **{"input": "Hi"} | fields)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, *fields)
    upstream.routes[ROUTE] = lambda got: (200, got.data)
    assert client.post(ROUTE, **{"input": "Hi"} | fields).json() == {"model": "m", "input": "Hi"} | fields


def test_the_api_can_be_passed_through_whole(start, upstream):
    upstream.routes[ROUTE] = lambda _: (200, {"theirs": True})
    client = start(pass_through="responses")
    assert client.post(ROUTE, input="Hi").json() == {"theirs": True}
    assert client.post("/v1/messages", messages=[{"role": "user", "content": "Hi"}]).json()["type"] == "message"


def test_a_heartbeat_inside_an_item_is_an_empty_delta(start, upstream):
    def has_heartbeat(found):
        return any(event.get("delta") == "" for event in found)

    upstream.script = script = Script("a b</think>c", gate=threading.Event())
    client = start(heartbeat=0.02)
    found = validated(client.events(ROUTE, stream=True, input="Hi", once=has_heartbeat, then=script.gate.set))
    inside = found[[event["type"] for event in found].index("response.output_item.added") :]
    assert has_heartbeat(inside)
    assert "in_progress" not in names(inside)


@pytest.mark.parametrize(("arguments", "status"), [('{"a": 1}', "completed"), ('{"a', "incomplete")])
def test_a_broken_call_is_not_completed(client, upstream, arguments, status):
    upstream.script = call_reply(arguments, "stop")
    assert events(client, tools=[TOOL])[-1]["response"]["output"][0]["status"] == status


@pytest.mark.parametrize(
    ("choice", "meant"),
    [
        ({"name": "weather"}, "weather"),
        ({"name": "weather", "namespace": "sky"}, "sky__weather"),
        ({"name": "tides"}, "sky__tides"),
        ({"name": "sky.tides"}, "sky__tides"),
    ],
)
def test_a_chosen_tool_has_the_name_that_the_model_knows(choice, meant):
    tools = [{"type": "namespace", "name": "sky", "tools": [TOOL, TOOL | {"name": "tides"}]}, TOOL]
    choice = {"type": "function"} | choice
    forced, allowed = (
        ResponsesRequest({"input": "Hi", "tools": tools, "tool_choice": wanted}).chat
        for wanted in (choice, {"type": "allowed_tools", "tools": [choice]})
    )
    assert forced["tool_choice"]["function"]["name"] == meant
    assert [tool["function"]["name"] for tool in allowed["tools"]] == [meant]


@both_ways
def test_a_response_is_continued_without_its_instructions(client, upstream, stream):
    first = create(client, stream, input="One", instructions="Old.")
    second = create(client, stream, input="Two", previous_response_id=first.id)
    create(client, stream, input="Three", previous_response_id=second.id, instructions="New.")
    assert (second.previous_response_id, second.store) == (first.id, True)
    assert said(upstream) == ["New.", "One", "It is 4.", "Two", "It is 4.", "Three"]
    assert upstream.sent["messages"][2]["reasoning_content"] == "Add them."
    create(client, stream, input="Other", previous_response_id=first.id)
    assert said(upstream) == ["One", "It is 4.", "Other"]


def test_fetching_referring_and_deleting(client, upstream):
    api = client.openai.responses
    first = api.create(model="m", input="One")
    second = api.create(model="m", input="Two", previous_response_id=first.id)
    assert api.retrieve(first.id) == first
    with pytest.raises(openai.BadRequestError, match="cannot be streamed"):
        api.retrieve(first.id, stream=True)
    references = [{"type": "item_reference", "id": first.output[0].id}, {"id": first.output[1].id}]
    referring = api.create(model="m", input=references)
    assert upstream.sent["messages"] == [{"role": "assistant", "content": "It is 4.", "reasoning_content": "Add them."}]
    api.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        api.retrieve(first.id)
    with pytest.raises(openai.BadRequestError, match="not stored"):
        api.create(model="m", input=references)
    for successor in second, referring:
        with pytest.raises(openai.BadRequestError, match="continues one that is gone"):
            api.create(model="m", input="Three", previous_response_id=successor.id)
    assert api.retrieve(second.id) == second


@both_ways
def test_a_response_that_does_not_fit_says_that_it_is_not_stored(start, stream):
    client = start(store_size=20_000)
    assert [create(client, stream, input="word " * words).store for words in (1, 5000)] == [True, False]
    assert '"store":true' not in client.post(ROUTE, input="word " * 5000, stream=stream).text


def test_consecutive_items_become_one_message():
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "t"}]}
    items = [{"role": "system", "content": "s"}] * 2 + [thought, {"role": "assistant", "content": "a"}] * 2
    assert ResponsesRequest({"input": items}).chat["messages"] == [
        {"role": "system", "content": "s\n\ns"},
        {"role": "assistant", "content": "a\na", "reasoning_content": "t\nt"},
    ]


def test_a_response_is_its_owners_alone(client):
    reply = client.openai.responses.create(model="m", input="Hi")
    address, other = f"{client.url}{ROUTE}/{reply.id}", {"authorization": "Bearer other"}
    assert {http.request(method, address, headers=other).status_code for method in ("GET", "DELETE")} == {404}
    refused = client.post(ROUTE, other, input="Hi", previous_response_id=reply.id)
    assert refused.json()["error"]["code"] == "previous_response_not_found"
    assert client.post(ROUTE, other, input=[{"id": reply.output[0].id}]).status_code == 400
    assert client.openai.responses.retrieve(reply.id) == reply


@pytest.mark.parametrize(("options", "fields"), [({"store": "off"}, {}), ({}, {"store": False})])
def test_what_is_not_stored_says_so_and_is_left_to_the_upstream(start, upstream, options, fields):
    reply = (client := start(**options)).post(ROUTE, input="Hi", **fields).json()
    upstream.routes[f"{ROUTE}/{reply['id']}"] = lambda _: (200, {"theirs": True})
    assert (reply["store"], http.get(f"{client.url}{ROUTE}/{reply['id']}").json()) == (False, {"theirs": True})


@pytest.mark.parametrize("naming", [lambda id: {"previous_response_id": id}, lambda id: {"input": [{"id": id}]}])
def test_an_upstreams_refusal_does_not_hide_that_an_id_of_the_proxys_is_gone(client, upstream, naming):
    def ask(wanted):
        return client.post(ROUTE, **{"input": "Hi"} | naming(wanted))

    upstream.routes[ROUTE] = lambda _: (400, {"error": {"message": "unsupported"}})
    assert "not stored for this key and end user" in ask("resp_" + "a" * 24).text
    assert "unsupported" in ask("resp_theirs").text
    upstream.routes[ROUTE] = lambda _: (200, {"theirs": True})
    assert ask("resp_" + "a" * 24).json() == {"theirs": True}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"store": "false"}, "`store` must be true or false"), ({"input": [{"content": "Hi"}]}, "role")],
)
def test_a_mistyped_request_is_told_its_mistake(client, fields, cause):
    reply = client.post(ROUTE, **{"input": "Hi"} | fields)
    assert (reply.status_code, cause in reply.text) == (400, True), reply.text


def test_input_tokens_cover_the_responses_that_are_continued(start, upstream):
    upstream.routes["/_internal/tokenize"] = lambda got: (200, {"tokens": [0] * got.body["prompt"].count("word")})
    api = start().openai.responses
    first = api.create(model="m", input="word word")
    counted = api.input_tokens.count(model="m", input="word", previous_response_id=first.id)
    assert (counted.object, counted.input_tokens) == ("response.input_tokens", 3)
