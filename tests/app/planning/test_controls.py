"""The thinking controls, against a stand-in for trtllm-serve."""

import threading

import pytest

from support import CALL, OFF, SCHEMA, TEMPLATE, TOOLS, both_ways, joined, proxy, source_of
from support.rigs import standin
from support.rigs.standin import Script

ALWAYS_OPEN = source_of().replace("enable_thinking is defined", "false")
NO_PREFILL = ALWAYS_OPEN.replace('{{- "<think>\\n" -}}', "")
SAYS_OFF = [
    {"reasoning_effort": "none"},
    {"reasoning": {"enabled": False}},
    {"reasoning": {"effort": "none"}},
    {"thinking": {"type": "disabled"}},
    {"think": False},
    {"enable_thinking": False, "reasoning_effort": "high"},
    {"thinking_forced_off": True},
    {"thinking_token_budget": 0},
    {"reasoning_effort": "off"},
    {"reasoning_effort": 0},
    {"thinking": False},
    {"enable_thinking": "false"},
]
SAYS_ON = [
    {"reasoning_effort": "low"},
    {"thinking": {"type": "adaptive"}},
    {"think": "high"},
    {"thinking_forced_open": True},
    {"thinking": True},
    {"reasoning": True},
    {"think": "yes"},
]


@pytest.fixture
def last_prompt(upstream):
    """The server has the tests' template, so that turns can be continued. Gives the last prompt that was sent."""
    upstream.template = source_of()
    return lambda: upstream.sent["prompt"]


def test_every_spelling_reaches_the_templates_own_switch(start, upstream):
    client = start(template="demo-own-markers")
    for value, spellings in ("disabled", SAYS_OFF), ("enabled", SAYS_ON):
        for fields in spellings:
            levels = [name for name, said in fields.items() if said in ("low", "high") and value == "enabled"]
            assert client.ask(**fields).ignored == next(iter(levels), None)  # this template has no levels
            assert upstream.sent["chat_template_kwargs"] == {"thinking_mode": value}, fields


def test_explicit_kwargs_beat_a_field_which_beats_the_default(start, upstream):
    client = start(thinking="off")
    for fields, on in ({}, False), ({"think": True}, True), ({"think": True, **OFF}, False):
        client.ask(**fields)
        assert upstream.sent["chat_template_kwargs"] == {"enable_thinking": on}


def test_a_text_switch_goes_where_it_works(start, upstream):
    upstream.script = "Hi"
    reply = start(template="demo-text-switch").ask(True, "Hello", think=False)
    assert (reply.fields, upstream.sent["messages"]) == (("", "Hi"), [{"role": "user", "content": "Hello /no_think"}])


def test_an_effort_becomes_the_nearest_that_the_template_takes(start, upstream, write):
    check = "{% if reasoning_effort | default('low') not in ('low', 'xhigh') %}{{ raise_exception('no') }}{% endif %}"
    start(template=write("t.jinja", check + "{{ reasoning_effort }}" + ALWAYS_OPEN)).ask(reasoning_effort="high")
    assert (upstream.sent["chat_template_kwargs"], upstream.sent.get("reasoning_effort")) == (
        {"reasoning_effort": "xhigh"},
        None,
    )


@pytest.mark.parametrize(
    "fields",
    [{"think": "maybe"}, {"reasoning": {"max_tokens": True}}, {"thinking": {"type": "x"}}, {"reasoning_effort": [1]}],
)
def test_a_control_that_cannot_be_read_is_left_for_the_server_to_judge(client, upstream, fields):
    [(name, value)] = fields.items()
    upstream.fields = None
    assert (client.ask(**fields).ignored, upstream.sent[name]) == (name, value)
    upstream.fields = standin.TRTLLM_FIELDS - {name}
    assert name in client.post(**fields).json()["error"]["message"]


def test_a_wrong_value_in_a_field_of_the_proxys_own_is_named(client):
    response = client.post(thinking_forced_off="maybe")
    assert (response.status_code, response.json()["error"]["param"]) == (400, "thinking_forced_off")


def test_what_cannot_be_honoured_is_served_and_named(start, write):
    client = start(template=write("t.jinja", ALWAYS_OPEN))
    assert client.ask(think=False).ignored == "think"
    assert client.ask(True, thinking_token_budget=1).ignored == "thinking_token_budget"
    paused = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "It"}]
    assert client.ask(messages=paused, continue_final_message=True).ignored == "continue_final_message"


def test_an_unknown_server_keeps_the_controls_that_the_proxy_cannot_translate():
    with standin.serve(owner="acme", fields=None) as server, proxy(server.url) as client:
        client.ask(reasoning={"effort": "low"}, reasoning_effort="low")
        assert (server.sent["reasoning"], server.sent["reasoning_effort"]) == ({"effort": "low"}, "low")


@both_ways
def test_a_model_without_a_switch_is_forced_by_prefill(start, upstream, write, last_prompt, stream):
    upstream.script, upstream.template = "Hi", ALWAYS_OPEN
    assert start(template=write("a.jinja", ALWAYS_OPEN)).ask(stream, think=False).fields == ("", "Hi")
    assert last_prompt() == "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    upstream.script, upstream.template = "Hm.</think>Hi", NO_PREFILL
    assert start(template=write("b.jinja", NO_PREFILL)).ask(stream, thinking_forced_open=True).fields == ("Hm.", "Hi")
    assert last_prompt().endswith("assistant\n<think>\n")


@both_ways
def test_a_budget_gives_one_reply_with_summed_usage(upstream, last_prompt, start, stream):
    upstream.script = lambda request: "It is 4." if "prompt" in request else "one two three four five"
    reply = start().ask(stream, n=2, choice=1, max_tokens=50, thinking={"type": "enabled", "budget_tokens": 3})
    assert (reply.fields, reply.finish) == (("one two three", "It is 4."), "stop")
    assert (last_prompt().endswith("<think>\none two three\n</think>\n\n"), upstream.sent["max_tokens"]) == (True, 47)
    usage = reply.completion.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens) == (
        9,
        14,
        6,
    )


def test_a_continued_stream_has_one_id_one_role_and_one_finish(upstream, last_prompt, start):
    upstream.script = lambda request: "It is 4." if "prompt" in request else "hm " * 50
    *chunks, _ = start(answer_reserve=10).chunks(max_tokens=15)
    assert (joined(chunks, "reasoning_content"), joined(chunks, "content")) == ("hm hm hm hm hm", "It is 4.")
    assert (len({chunk["id"] for chunk in chunks}), joined(chunks, "role")) == (1, "assistant")
    assert [reason for chunk in chunks if (reason := chunk["choices"][0]["finish_reason"])] == ["stop"]
    assert not any("usage" in chunk for chunk in chunks)


@both_ways
def test_a_thought_within_its_budget_takes_one_request(upstream, last_prompt, start, stream):
    assert start().ask(stream, thinking_token_budget=6).fields == ("Add them.", "It is 4.")
    assert len(upstream.chats) == 1


@both_ways
def test_the_thought_comes_before_the_schema(upstream, last_prompt, start, stream):
    upstream.script = lambda request: (
        '{"city": "Oslo"}' if "response_format" in request else "Norway.</think>Oslo it is"
    )
    client = start()
    assert client.ask(stream, response_format=SCHEMA, think=True).fields == ("Norway.", '{"city": "Oslo"}')
    assert last_prompt().endswith("<think>\nNorway.\n</think>\n\n")
    assert client.ask(stream, response_format=SCHEMA).fields == ("", '{"city": "Oslo"}')  # nobody asked to think
    upstream.script = f"Look.</think>{CALL}"
    assert client.ask(stream, response_format=SCHEMA, think=True, tools=TOOLS).finish == "tool_calls"


@both_ways
@pytest.mark.parametrize(
    ("said", "ending", "output", "fields"),
    [
        ({"reasoning_content": "First we"}, "<think>\nFirst we", " add.</think>4", (" add.", "4")),
        ({"content": "<think>First we "}, "<think>\nFirst we ", "add.</think>4", ("add.", "4")),
        ({"reasoning": "Add.", "content": "It"}, "Add.\n</think>\n\nIt", "\n<think> 4", ("", "\n<think> 4")),
    ],
)
def test_a_paused_turn_goes_on_from_exactly_there(upstream, last_prompt, start, stream, said, ending, output, fields):
    upstream.script = output
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", **said}]
    assert start().ask(stream, messages=messages, continue_final_message=True).fields == fields
    assert last_prompt().endswith(ending)


@both_ways
def test_stop_strings_spare_the_thought_and_cancel_the_rest(client, upstream, stream):
    upstream.script = script = Script("Say THE END.</think>4 THE END" + " more" * 5000, pace=0.002)
    reply = client.ask(stream, stop=["THE END"])
    assert (reply.fields, reply.finish, reply.completion.usage.completion_tokens) == (("Say THE END.", "4 "), "stop", 8)
    assert "stop" not in upstream.sent
    assert script.abandoned.wait(30)


def test_stop_strings_are_forwarded_when_no_thought_can_come(start, upstream, write):
    start().ask(stop="END", **OFF)
    assert (upstream.sent["stop"], upstream.sent.get("stream")) == ("END", None)
    start(template=write("t.jinja", "{{ messages }}<assistant>")).ask(stop=["END"])
    assert upstream.sent["stop"] == ["END"]


def test_reasoning_tokens_are_counted_or_left_out(start, upstream):
    assert start().ask(True).completion.usage.completion_tokens_details.reasoning_tokens == 4  # by running usage
    assert start().ask().completion.usage.completion_tokens_details is None
    upstream.routes["/_internal/tokenize"] = lambda got: (200, {"tokens": [0] * len(got.body["prompt"].split())})
    assert start().ask().completion.usage.completion_tokens_details.reasoning_tokens == 2


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("reasoning", {"reasoning": "Hm.", "content": "Hi"}),
        ("both", {"reasoning": "Hm.", "reasoning_content": "Hm.", "content": "Hi"}),
        ("inline", {"content": "<think>Hm.</think>Hi"}),
        ("hidden", {"content": "Hi"}),
    ],
)
def test_delivery(start, upstream, mode, expected):
    upstream.script = "<mm:think>Hm.</mm:think>Hi"
    client = start(template="demo-own-markers", reasoning_field=mode)
    assert client.post().json()["choices"][0]["message"] == {"role": "assistant", **expected}
    chunks = client.chunks()
    assert {
        key: text for key in ("reasoning", "reasoning_content", "content") if (text := joined(chunks, key))
    } == expected


@both_ways
def test_inline_closes_a_thought_that_is_cut_short(start, stream):
    assert start(reasoning_field="inline").ask(stream, max_tokens=2).content == "<think>Add them</think>"


@both_ways
@pytest.mark.parametrize("parser", [None, "starts-inside"])
def test_hidden_reasoning_appears_nowhere(stream, parser):
    with standin.serve(parser=parser) as server, proxy(server.url, template=TEMPLATE) as client:
        server.script = "It is secret.</think>\n\nIt is"
        entries = client.ask(stream, logprobs=True, include_reasoning=False).completion.choices[0].logprobs.content
        assert [entry.token for entry in entries] == ["It", " is"]
        for server.script in "secret", f"secret</think>{CALL}":
            assert (
                "secret" not in client.post(stream=stream, logprobs=True, tools=TOOLS, reasoning={"exclude": True}).text
            )


@pytest.mark.parametrize(
    "said",
    [
        {"reasoning": "Plan.", "content": "Hi"},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Plan."}], "content": "Hi"},
        {"content": "<think>\nPlan.\n</think>\n\nHi"},
    ],
)
def test_past_reasoning_reaches_the_template_or_is_dropped(start, upstream, write, said):
    def sent(**options):
        start(**options).ask(messages=[{"role": "assistant", **said}, {"role": "user", "content": "More"}])
        return upstream.sent["messages"][0]

    assert sent() == {"role": "assistant", "content": "Hi", "reasoning_content": "Plan."}
    assert sent(template=write("t.jinja", source_of().replace("reasoning_content", "thinking")))["thinking"] == "Plan."
    assert sent(history="drop") == {"role": "assistant", "content": "Hi"}


@pytest.mark.parametrize("text", ["Use <think>a</think> here.", "<think> opens a thought.", "`<think>`a</think>"])
def test_text_that_only_mentions_a_marker_is_left_alone(start, upstream, text):
    messages = [{"role": "assistant", "content": text}, {"role": "user", "content": "<think>a</think>b"}]
    start(history="drop").ask(messages=messages)
    assert upstream.sent["messages"] == messages


def test_an_answer_about_markers_keeps_them_beside_its_real_thought(client, upstream):
    said = {"role": "assistant", "reasoning_content": "Real.", "content": "<think> opens, and </think> closes."}
    client.ask(messages=[said, {"role": "user", "content": "More"}])
    assert upstream.sent["messages"][0] == said


def test_a_second_leg_is_not_taken_for_a_failed_switch(upstream, last_prompt, start):
    upstream.fields = None
    upstream.routes["/_internal/tokenize"] = lambda got: (200, {"tokens": list(map(ord, got.body["prompt"]))})
    upstream.script = lambda request: "Hi" if "prompt" in request else "one two three four"
    reply = start().ask(think=True, thinking_token_budget=2, min_tokens=5, echo=True)
    assert (reply.fields, reply.ignored) == (("one two", "Hi"), None)
    assert (upstream.sent["min_tokens"], "echo" in upstream.sent) == (3, False)


PAUSED = {
    "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "reasoning": "First"}],
    "continue_final_message": True,
}


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        (PAUSED | {"thinking_token_budget": 0}, "assistant\n<think>\nFirst\n</think>\n\n"),
        (PAUSED | {"think": False}, "assistant\n<think>\nFirst\n</think>\n\n"),
        ({"thinking_token_budget": 0, "chat_template_kwargs": {"enable_thinking": True}}, "<think>\n\n</think>\n\n"),
    ],
)
def test_a_thought_that_the_switch_cannot_prevent_is_closed(upstream, last_prompt, start, fields, ending):
    upstream.script = "Hi"
    assert start().ask(**fields).fields == ("", "Hi")
    assert last_prompt().endswith(ending)


def test_a_paused_thought_is_finished_before_the_schema(upstream, last_prompt, start):
    upstream.script = lambda request: "{}" if "response_format" in request else " this.</think>So"
    assert start().ask(response_format=SCHEMA, **PAUSED).fields == (" this.", "{}")
    assert last_prompt().endswith("<think>\nFirst this.\n</think>\n\n")


def test_a_client_beats_an_aliass_presets(start, upstream, write):
    aliases = "aliases.a = { model = 'm', template_kwargs = { enable_thinking = true } }\n"
    aliases += "aliases.b = { model = 'm', thinking_budget = 0 }"
    client = start(config=write("c.toml", aliases))
    for model, think in ("a", False), ("b", True):
        client.ask(model=model, think=think)
        assert upstream.sent["chat_template_kwargs"] == {"enable_thinking": think}


def test_stop_strings_wait_for_min_tokens(client, upstream):
    upstream.fields, upstream.script = None, "</think>a END b c END d"
    assert client.ask(stop="END", min_tokens=4).content == "a END b c "


def test_a_plain_servers_usage_is_kept_where_it_comes_right_after_a_stop_string(monkeypatch):
    monkeypatch.setattr("thinkproxy.app.generation.driver._WAIT_FOR_USAGE", 60)
    with standin.serve(owner="acme") as server, proxy(server.url, template=TEMPLATE) as client:
        server.script = Script("</think>4 END more", pace=0.001)
        reply = client.ask(stop="END")
        assert (reply.content, reply.completion.usage.completion_tokens) == ("4 ", 4)
        monkeypatch.undo()
        server.script = script = Script("</think>4 END more", gate=threading.Event())
        assert client.ask(stop="END").completion.usage is None
        assert script.abandoned.wait(30)


def test_a_prefill_that_cannot_be_prepared_is_not_taken_as_done(start, upstream, write, last_prompt):
    upstream.template, upstream.fields = NO_PREFILL, None
    upstream.routes["/_internal/tokenize"] = lambda _: (200, {"tokens": []})
    client = start(template=write("t.jinja", NO_PREFILL))
    upstream.routes["/_internal/tokenize"], upstream.script = lambda _: (503, {}), "{}"
    reply = client.ask(True, thinking_forced_open=True, response_format=SCHEMA, cache_salt="a")
    assert (reply.fields, reply.ignored) == (("", "{}"), "thinking_forced_open")


@both_ways
@pytest.mark.parametrize(("message", "thought"), [(None, "one two"), ("Time is up.", "one two\n\nTime is up.")])
def test_a_thought_is_closed_as_the_template_closes_one_although_the_server_has_a_budget(
    upstream, last_prompt, start, stream, message, thought
):
    upstream.parser, upstream.fields = "starts-inside", None
    upstream.script = lambda request: "Hi" if "</think>" in request["prompt"] else "one two three four"
    assert start(budget_message=message).ask(stream, thinking_token_budget=2).fields == (thought, "Hi")
    assert last_prompt().endswith(f"<think>\n{thought}\n</think>\n\n")


def test_a_servers_budget_serves_where_it_closes_alike_or_nothing_else_can(upstream, last_prompt, start, write):
    def budget_sent(**options):
        start(**options).ask(thinking_token_budget=50)
        return upstream.sent.get("thinking_token_budget")

    upstream.parser, upstream.fields = "starts-inside", None
    upstream.template = source_of().replace("\\n</think>\\n\\n", "</think>")
    bare = write("t.jinja", upstream.template)
    assert (budget_sent(template=bare), budget_sent(template=bare, budget_message="Enough.")) == (50, None)
    upstream.template = None
    assert budget_sent() == 50


def test_an_effort_that_is_the_only_switch_is_found_although_the_prompt_ends_alike(start, upstream, write):
    settings = "{% set effort = reasoning_effort | default('none') %}"
    settings += "{% if effort not in ('none', 'high') %}{{ raise_exception('no') }}{% endif %}[effort {{ effort }}]"
    client = start(template=write("t.jinja", settings + NO_PREFILL))
    for think, effort in (True, "high"), (False, "none"):
        assert client.ask(think=think).ignored is None
        assert upstream.sent["chat_template_kwargs"] == {"reasoning_effort": effort}


@both_ways
def test_a_switch_that_a_tool_result_defeats_is_named(start, write, stream):
    template = source_of().replace(
        "enable_thinking is defined", "messages[-1].role != 'tool' and enable_thinking is defined"
    )
    client, result = start(template=write("t.jinja", template)), {"role": "tool", "content": "Rain"}
    assert client.ask(stream, think=False).ignored is None
    assert client.ask(stream, think=False, messages=[{"role": "user", "content": "Hi"}, result]).ignored == "think"


@both_ways
def test_a_stop_token_in_mid_thought_does_not_make_it_the_answer(client, upstream, stream):
    upstream.fields, upstream.script = None, Script("Half a thought", extra={"stop_reason": 7})
    assert client.ask(stream, stop_token_ids=[7]).fields == ("Half a thought", "")
    assert client.ask(stream, stop_token_ids=[8]).content == "Half a thought"
