"""What the metrics and the log line say of a generation."""

import json
import logging
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest

from support import CALL, CHAT, CITY, TEMPLATE, TOOLS, both_ways, eventually, http, joined, proxy_process
from support.rigs.standin import Script

OUTCOMES = ("valid", "repaired", "invalid_arguments", "unknown_tool", "unreadable")
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
LONG_CALL = CALL.replace("Oslo", "far " * 1000)


def outcomes(client):
    counts = {name: client.metric(f'tool_calls_total{{model="m",outcome="{name}"}}') for name in OUTCOMES}
    return {name: count for name, count in counts.items() if count}


def tokens(client):
    kinds = "prompt", "completion", "reasoning"
    return [client.metric(f'tokens_total{{kind="{kind}",model="m"}}') for kind in kinds]


def reply_with_call(name, arguments, finish):
    call = {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return lambda _: (200, {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": finish}]})


@pytest.mark.parametrize(
    ("answer", "counted", "delivered"),
    [
        (CALL + CALL.replace('"Oslo"', "[]"), {"valid": 1, "invalid_arguments": 1}, 2),
        (CALL.replace("weather", "Weather"), {"repaired": 1}, 1),
        (CALL.replace("weather", "Weather").replace("city", "town"), {"invalid_arguments": 1}, 1),
        (CALL.replace("weather", "news"), {"unknown_tool": 1}, 1),
        ("<tool_call>\nthe weather, please\n</tool_call>", {"unreadable": 1}, 0),
        ("<tool_call>\n???\n</tool_call>", {"unreadable": 1}, 0),
        ("The <tool_call> tag begins a call.", {}, 0),
        (LONG_CALL, {"valid": 1}, 1),
        (f"`{CALL}` is how it looks.".replace("\n", ""), {}, 0),
    ],
    ids=range(9),
)
def test_calls_that_the_proxy_reads(client, upstream, answer, counted, delivered):
    choice = {"message": {"content": "Hm.</think>" + answer}, "finish_reason": "stop"}
    upstream.routes[CHAT] = lambda _: (200, {"choices": [choice]})
    assert (len(client.ask(tools=TOOLS).calls), outcomes(client)) == (delivered, counted)


@pytest.mark.parametrize(
    ("name", "arguments", "finish", "counted"),
    [
        ("weather", '{"city": "Oslo"}', "tool_calls", {"valid": 1}),
        ("weather", {"city": "Oslo"}, "tool_calls", {"valid": 1}),
        ("weather", "", "tool_calls", {"invalid_arguments": 1}),
        ("weather", '{"city": ', "tool_calls", {"invalid_arguments": 1}),
        ("weather", '{"city": ', "length", {}),
        ("news", "{}", "tool_calls", {"unknown_tool": 1}),
    ],
)
def test_calls_that_the_server_has_parsed(start, upstream, name, arguments, finish, counted):
    client = start(tool_calls="server")
    upstream.routes[CHAT] = reply_with_call(name, arguments, finish)
    [choice] = client.post(tools=TOOLS).json()["choices"]
    assert (len(choice["message"]["tool_calls"]), outcomes(client)) == (1, counted)


def test_a_long_call_that_breaks_in_mid_stream_is_counted_once(client, upstream):
    upstream.script = "Hm.</think>" + LONG_CALL.replace('"}}\n</tool_call>', '" ??? and so on')
    client.chunks(tools=TOOLS)
    assert sum(outcomes(client).values()) == 1
    assert "valid" not in outcomes(client)


@both_ways
@pytest.mark.parametrize("parser", [None, "starts-inside"])
def test_a_limit_in_the_thought_stands_apart(start, upstream, stream, parser):
    upstream.parser, upstream.script = parser, "a b c</think>d e f"
    client = start()
    for limit in 2, 2, 5, 99:
        client.ask(stream, max_tokens=limit)
    reasons = "length_in_thought", "length", "stop"
    assert [client.metric(f'endings_total{{model="m",reason="{reason}"}}') for reason in reasons] == [2, 1, 1]


def test_a_limit_in_a_call_is_not_in_the_thought(client, upstream):
    upstream.script = "Hm.</think>" + CALL.removesuffix("</tool_call>")
    client.ask(True, tools=TOOLS, max_tokens=14)
    assert client.metric('endings_total{reason="length"}') == 1


def test_a_finish_reason_is_no_label(client, upstream):
    upstream.routes[CHAT] = reply_with_call("weather", "{}", "whatever")
    client.post()
    assert client.metric('endings_total{reason="other"}') == 1


def test_a_stream_that_asks_for_no_usage_is_counted_and_gets_none(client, upstream):
    upstream.script = "a b c d e f</think>g h"
    chunks = client.chunks()
    assert (tokens(client), "usage" in json.dumps(chunks)) == ([9, 9, 6], False)
    assert all(chunk["choices"] for chunk in chunks[:-1])


def test_an_unknown_server_is_not_asked_and_its_chunks_are_counted(start, upstream):
    upstream.script = "a b c d e f</think>g h"
    (client := start(backend="openai")).chunks(n=2)
    assert (tokens(client), "stream_options" in upstream.sent) == ([0, 18, 12], False)


@pytest.mark.parametrize(("script", "counted"), [("aa bb cc dd</think>ee ff", [9, 7, 4]), ("aa bb", [9, 2, 0])])
def test_a_whole_thought_that_nobody_can_tokenize_gets_its_share_by_length(start, upstream, script, counted):
    upstream.script = script
    reply = (client := start(backend="openai")).ask()
    assert (tokens(client), reply.completion.usage.completion_tokens_details) == (counted, None)


def test_running_counts_and_timings_are_used(start, upstream):
    client, upstream.script = start(), "a b</think>c END d"
    client.chunks(stop="END")
    assert tokens(client) == [9, 5, 2]
    upstream.fields, upstream.script = None, Script(extra={"timings": {"cache_n": 4, "prompt_n": 1, "predicted_n": 2}})
    (llama := start(backend="llama-server")).chunks()
    assert tokens(llama)[:2] == [5, 2]


def test_an_abandoned_stream_is_counted_as_far_as_it_got(client, upstream):
    upstream.script = Script("a b c d e f g h", gate=threading.Event())
    with http.stream("POST", client.url + CHAT, json=HELLO | {"stream": True}) as reply:
        assert any('" g"' in line for line in reply.iter_lines())
    eventually(lambda: client.metric('endings_total{model="m",reason="client_left"}'))
    assert tokens(client) == [0, 7, 7]


@both_ways
def test_a_client_that_gives_up_before_the_first_word_is_counted(client, upstream, stream):
    upstream.script = Script(wait=600)
    with closing(HTTPConnection(client.url.removeprefix("http://"))) as connection:
        connection.request("POST", CHAT, json.dumps(HELLO | {"stream": stream}))
        eventually(lambda: upstream.chats)
    eventually(lambda: client.metric('requests_total{model="m",status="499"}'))
    counted = 'endings_total{model="m",reason="client_left"}', 'duration_seconds_count{model="m"}'
    assert list(map(client.metric, counted)) == [1, 1]


def test_a_rare_event_has_a_series_before_it_happens(client):
    client.ask()
    text = http.get(f"{client.url}/thinkproxy/metrics").text
    assert 'thinkproxy_tool_calls_total{model="m",outcome="unreadable"} 0.0' in text
    assert 'thinkproxy_endings_total{model="m",reason="length_in_thought"} 0.0' in text


@pytest.mark.parametrize("workers", [1, 2])
def test_every_api_is_counted_alike(upstream, workers):
    upstream.script = "Hm.</think>" + CALL + CALL.replace("city", "town")
    [function] = [tool["function"] for tool in TOOLS]
    bodies = {
        CHAT: {"tools": TOOLS},
        "/v1/responses": {"input": "Hello", "tools": [function | {"type": "function"}]},
        "/v1/messages": HELLO | {"max_tokens": 99, "tools": [{"name": "weather", "input_schema": CITY}]},
    }
    with proxy_process(upstream.url, "--template", TEMPLATE, "--workers", str(workers)) as client:
        for route, body in bodies.items():
            assert [client.post(route, stream=stream, **body).status_code for stream in (False, True)] == [200] * 2
        eventually(lambda: client.process.log().count("calls=valid:1,invalid_arguments:1") == 6)
        assert (outcomes(client), tokens(client)[0]) == ({"valid": 6, "invalid_arguments": 6}, 6 * 9)
        counted = 'endings_total{reason="tool_calls"}', "duration_seconds_count", "first_answer_seconds_count"
        assert list(map(client.metric, counted)) == [6, 6, 3]


def test_only_streams_have_waits(client):
    for stream in False, False, True:
        client.ask(stream)
    names = "first_thought", "first_answer", "duration"
    assert [client.metric(f'{name}_seconds_count{{model="m"}}') for name in names] == [1, 1, 3]


def test_a_clients_name_for_a_model_is_no_label(client, upstream):
    assert joined(client.chunks(model="made-up"), "content")
    client.post(model="made-up", messages="no list")
    assert "made-up" not in http.get(f"{client.url}/thinkproxy/metrics").text
    assert [client.metric(f'requests_total{{model="{name}"}}') for name in ("m", "")] == [1, 1]


def test_the_log_line_has_the_same_facts(client, upstream, caplog):
    caplog.set_level(logging.INFO, "thinkproxy")
    upstream.script = "Hm.</think>" + CALL
    client.post(stream=True, tools=TOOLS, headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
    [fields] = eventually(lambda: [record.fields for record in caplog.records if hasattr(record, "fields")])
    assert (fields["calls"], fields["ending"], fields["trace_id"]) == ({"valid": 1}, "tool_calls", "ab" * 16)
    assert fields["first_thought_ms"] <= fields["first_answer_ms"] <= fields["ms"]
