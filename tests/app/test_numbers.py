"""Numbers of any size, and arguments of any depth, pass through unchanged."""

import json

import pytest

from support import CHAT, CITY, both_ways, events_in, http
from support.rigs import standin
from thinkproxy.app.jsonio import dumps, loads

LONG = 25_000_000_000_000_000_001
ASKED = {"role": "user", "content": "Pay."}
SCHEMA = {"type": "object", "properties": {"account": {"enum": [LONG, -LONG]}}}
VALUES = {"long": str(LONG), "huge": "[1e999,-2E400]", "endless": "7" * 5000, "deep": "[" * 300 + "]" * 300}


@pytest.mark.parametrize(
    "number", [str(LONG), str(-(2**63) - 1), "1e999", "-Infinity", "NaN", "7" * 5000], ids=range(6)
)
@pytest.mark.parametrize("beside", ['"é"', r'"\ud83d"'])
def test_a_number_is_written_as_it_was_read(number, beside):
    data = f'{{{beside}:[{{"n":{number}}},{beside},0.5,true,null,[],{{}}]}}'.encode()
    assert dumps(loads(data)) == data


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"tools": [{"type": "function", "function": {"name": "pay", "parameters": SCHEMA}}]}),
        ("/v1/responses", {"input": "Pay.", "tools": [{"type": "function", "name": "pay", "parameters": SCHEMA}]}),
        ("/v1/messages", {"messages": [ASKED], "tools": [{"name": "pay", "input_schema": SCHEMA}]}),
    ],
)
def test_a_long_integer_in_a_request(client, upstream, route, fields):
    client.post(route, **fields).raise_for_status()
    assert upstream.sent["tools"][0]["function"]["parameters"] == SCHEMA


def streamed(*deltas, **envelope):
    """The stand-in would parse a scripted call, and so round it."""
    steps = [(delta, None) for delta in deltas] + [({}, "stop")]
    chunks = [envelope | {"choices": [{"index": 0, "delta": d, "finish_reason": end}]} for d, end in steps]
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return standin.Script(raw=b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + events.encode())


def test_a_long_integer_in_an_upstreams_chunks(client, upstream):
    upstream.script = streamed(*({"content": word} for word in ("Hm", "</think>", *"abcd")), seed=LONG)
    assert {chunk["seed"] for chunk in client.chunks()[:-1] if "seed" in chunk} == {LONG}


@both_ways
@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_an_argument_reaches_a_messages_client_and_comes_back(client, upstream, stream, value):
    function = {"name": "weather", "arguments": f'{{"n": {value}}}'}
    upstream.script = streamed({"content": "</think>"}, {"tool_calls": [{"index": 0, "id": "a", "function": function}]})
    tools = [{"name": "weather", "input_schema": CITY}]
    reply = client.post("/v1/messages", messages=[ASKED], tools=tools, stream=stream)
    deltas = [event.get("delta", {}) for event in events_in(reply.content)]
    written = "".join(delta.get("partial_json", "") for delta in deltas) if stream else reply.text
    assert f'"n":{value}' in written.replace(" ", "")
    assert '"stop_reason":"tool_use"' in reply.text

    upstream.script = "</think>Paid."
    call = {"type": "tool_use", "id": "a", "name": "weather", "input": {"n": "VALUE"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Done."}
    history = [ASKED, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    body = json.dumps({"model": "m", "messages": history, "tools": tools}).replace('"VALUE"', value)
    http.post(f"{client.url}/v1/messages", content=body).raise_for_status()
    assert upstream.sent["messages"][1]["tool_calls"][0]["function"]["arguments"] == f'{{"n":{value}}}'


@both_ways
@pytest.mark.parametrize(
    ("route", "fields"), [("/v1/messages", {"messages": [ASKED]}), ("/v1/responses", {"input": "Pay."})]
)
def test_a_deep_argument_that_the_server_gives_as_an_object(client, upstream, stream, route, fields):
    function = {"name": "weather", "arguments": {"n": json.loads(VALUES["deep"])}}
    upstream.script = streamed({"content": "</think>"}, {"tool_calls": [{"index": 0, "id": "a", "function": function}]})
    reply = client.post(route, tools=[{"name": "weather"}], stream=stream, **fields)
    assert (reply.status_code, VALUES["deep"] in reply.text) == (200, True)
