"""Which requests get the proxy's own grammar, how it travels, and what happens where it cannot."""

import json
from dataclasses import replace

import anthropic
import pytest

from support import CALL, CHAT, CITY, OFF, SCHEMA, TEMPLATE, TOOLS, both_ways, command, source_of
from support.offline import CONTINUING, model_of, plan_for, request_of
from support.rigs import grammars, standin
from support.rigs.standin import Script
from thinkproxy.app.adapters import Ability
from thinkproxy.parsers.tool_calls import WELL_KNOWN_CALLS

ON = {"chat_template_kwargs": {"enable_thinking": True}}
STRICT = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
NAMED = {"type": "function", "function": {"name": "weather"}}
OSLO = ("weather", {"city": "Oslo"})
THOUGHT, WRONG_CALL, ANSWER = "Look.\n</think>\n\n", CALL.replace("city", "town"), '{"city": "Oslo"}'


def grammar_of(request):
    wanted = request.get("response_format") or {}
    return wanted["format"]["grammar"] if wanted.get("type") == "structural_tag" else None


def stubborn(*texts):
    """A model that says the first of its texts which the request's grammar allows."""

    def say(request):
        grammar = grammar_of(request)
        return next(filter(grammars.Interpreter(grammar).accepts, texts)) if grammar else texts[0]

    return say


@pytest.fixture
def guided(upstream):
    """trtllm-serve with guided decoding."""
    upstream.template, upstream.probe_script = source_of(), stubborn("Hi.", "7 owls")
    return upstream


@both_ways
@pytest.mark.parametrize(
    ("fields", "rather"),
    [
        ({"tools": STRICT}, [WRONG_CALL]),
        ({"tools": TOOLS, "tool_choice": "required"}, ["It rains."]),
        ({"tools": STRICT, "tool_choice": NAMED, "response_format": SCHEMA}, ["It rains.", ANSWER, WRONG_CALL]),
        ({"tools": TOOLS, "response_format": SCHEMA}, ["It rains."]),
        ({"tools": STRICT, "parallel_tool_calls": False}, [f"{CALL}\n{CALL}"]),
    ],
)
def test_a_call_is_bound_in_one_request(guided, start, stream, fields, rather):
    guided.script = stubborn(*(THOUGHT + text for text in (*rather, CALL)))
    reply = start().ask(stream, **fields)
    assert (reply.fields, reply.calls, reply.finish, reply.ignored) == (("Look.", ""), [OSLO], "tool_calls", None)
    assert [sent.path for sent in guided.chats] == ["/v1/completions"]


def test_only_what_asks_for_it_is_bound(guided, start, write):
    guided.models, guided.script = ["m", "loose"], stubborn(THOUGHT + WRONG_CALL, THOUGHT + CALL)
    assert start().ask(tools=TOOLS).calls == [("weather", {"town": "Oslo"})]
    client = start(strict_tools=True, config=write("c.toml", "[models.loose]\nstrict_tools = false\n"))
    assert client.ask(tools=TOOLS).calls == [OSLO]
    assert client.ask(tools=TOOLS, model="loose").calls == [("weather", {"town": "Oslo"})]


def test_messages_and_responses_are_bound_too(guided, start):
    client, guided.script = start(), stubborn(*(THOUGHT + text for text in ("No.", WRONG_CALL, CALL)))
    message = anthropic.Anthropic(base_url=client.url, api_key="k").messages.create(
        model="m",
        max_tokens=99,
        thinking={"type": "adaptive"},
        messages=[{"role": "user", "content": "Hello"}],
        tools=[{"name": "weather", "input_schema": CITY, "strict": True}],
        tool_choice={"type": "any"},
    )
    assert message.content[-1].input == {"city": "Oslo"}
    tools = [{"type": "function", "name": "weather", "parameters": CITY, "strict": True}]
    response = client.openai.responses.create(model="m", input="Hello", tools=tools, tool_choice="required")
    assert json.loads(response.output[-1].arguments) == {"city": "Oslo"}


@both_ways
@pytest.mark.parametrize("wish", [ON, {"reasoning_effort": "high"}])
def test_a_format_leaves_a_wanted_thought_free(guided, start, stream, wish):
    client, guided.script = start(), stubborn(THOUGHT + "Oslo.", THOUGHT + ANSWER)
    assert client.ask(stream, response_format=SCHEMA, **wish).fields == ("Look.", ANSWER)
    guided.script = stubborn(ANSWER)
    assert client.ask(stream, response_format=SCHEMA, **wish).fields == ("", ANSWER)
    assert len(guided.chats) == 2


@pytest.mark.parametrize(
    "fields", [{"response_format": SCHEMA} | OFF, {"response_format": {"type": "ebnf", "ebnf": "x"}, "tools": STRICT}]
)
def test_a_format_that_needs_no_help_or_that_only_the_server_reads_is_left_alone(guided, start, fields):
    start().ask(**fields)
    assert guided.sent["response_format"] == fields["response_format"]


def test_the_chat_route_carries_it_where_the_other_cannot(guided, start):
    guided.fields, guided.script = standin.TRTLLM_FIELDS | {"cache_salt"}, stubborn(THOUGHT + "No.", THOUGHT + CALL)
    assert start().ask(tools=STRICT, tool_choice="required", cache_salt="tenant").calls == [OSLO]
    assert (guided.chats[-1].path, guided.sent["cache_salt"], "tool_choice" in guided.sent) == (CHAT, "tenant", False)


def test_it_binds_at_once_after_a_budget(guided, start):
    guided.script = stubborn("hm " * 50 + THOUGHT + CALL, WRONG_CALL, CALL)
    reply = start().ask(tools=STRICT, tool_choice="required", reasoning={"max_tokens": 5})
    assert (reply.calls, len(guided.chats), len(reply.reasoning) < 50) == ([OSLO], 2, True)


def test_a_bound_call_streams_from_its_name_on(guided, start):
    client = start()
    guided.script = Script(THOUGHT + CALL.removesuffix("</tool_call>"))  # the stand-in sends a closed call in one piece
    deltas = [c["delta"] for chunk in client.chunks(tools=STRICT)[:-1] for c in chunk["choices"]]
    parts = [call["function"].get("arguments", "") for delta in deltas for call in delta.get("tool_calls", [])]
    assert (len(parts) > 1, json.loads("".join(parts))) == (True, {"city": "Oslo"})


@pytest.mark.parametrize("server", ["vllm", "sglang"])
@pytest.mark.parametrize("parses", [False, True])
def test_a_grammar_that_the_server_delays_begins_after_the_thought(server, parses):
    model = model_of(server=server, can=(*CONTINUING, Ability.ENFORCES_GRAMMARS, Ability.PARSES_CALLS), parses=parses)
    request = request_of(plan_for({"tools": TOOLS, "tool_choice": "required"}, model), model)
    allows = grammars.Interpreter(grammar_of(request.body)).accepts
    assert (allows(THOUGHT + CALL), allows(f"\n\n{CALL}")) == (not parses, parses)


def test_a_forced_call_is_awaited_where_a_delayed_grammar_may_never_begin():
    undecided = source_of().replace('{{- "<think>\\n" -}}', "")
    can = (*CONTINUING, Ability.ENFORCES_GRAMMARS, Ability.PARSES_CALLS)
    plans = [
        plan_for({"tools": TOOLS, "tool_choice": "required"}, model_of(template, "vllm", can, parses=parses))
        for template, parses in ((undecided, True), (undecided, False), (source_of(), True))
    ]
    assert [plan.awaits_call for plan in plans] == [True, False, False]


def test_a_server_that_ignores_grammars_is_found_out(upstream, start):
    upstream.template, upstream.script = source_of(), THOUGHT + CALL
    reply = start().ask(tools=STRICT)
    assert (reply.calls, reply.ignored, grammar_of(upstream.sent)) == ([OSLO], "strict", None)
    report = command("doctor", "--upstream", upstream.url, "--template", TEMPLATE)
    assert "guided_decoding_backend" in report.stdout


@both_ways
def test_a_format_that_the_server_ignores_takes_no_second_request(upstream, start, stream):
    upstream.template, upstream.script = source_of(), THOUGHT + ANSWER
    assert start().ask(stream, response_format=SCHEMA, **ON).fields == ("Look.", ANSWER)
    assert [sent.body["response_format"] for sent in upstream.chats] == [SCHEMA]


ALLOWED = {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}}}


@pytest.mark.parametrize(
    ("fields", "parses_calls", "ignored"),
    [
        (ALLOWED, False, ("strict",)),
        (ALLOWED, True, ()),
        ({"structured_outputs": {"grammar": 'root ::= "x"'}}, True, ("strict",)),
    ],
)
def test_a_strict_tool_that_nobody_binds_is_named(fields, parses_calls, ignored):
    model = model_of(server="vllm", can=(*CONTINUING, Ability.ENFORCES_GRAMMARS))
    model.adapter = model.adapter.knowing({Ability.PARSES_CALLS: parses_calls})
    assert plan_for({"tools": STRICT} | fields, model).ignored == ignored


@pytest.mark.parametrize(("name", "is_ours"), [("mcp.get-weather", True), ("Get Weather", False), ("$search", False)])
def test_a_name_that_a_tag_cannot_carry_is_left_to_the_server(name, is_ours):
    model = model_of(server="vllm", can=(*CONTINUING, Ability.ENFORCES_GRAMMARS, Ability.PARSES_CALLS))
    tagged = next(syntax for syntax in WELL_KNOWN_CALLS if syntax.shape == "tagged")
    model.adapter = model.adapter.knowing({"profile": replace(model.profile, calls=tagged)})
    plan = plan_for({"tools": [{"type": "function", "function": {"name": name, "strict": True}}]}, model)
    assert (plan.binding is not None, plan.calls.needs_server) == (is_ours, not is_ours)


def test_a_refused_grammar_fails_no_request(guided, start):
    client = start()

    def picky(got):
        if grammar_of(got.body):
            return 400, {"error": "Failed to compile the grammar"}
        message = {"role": "assistant", "content": THOUGHT + CALL}
        return 200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}

    guided.script = THOUGHT + CALL
    client.ask(tools=STRICT)  # for the probes
    guided.routes |= {CHAT: picky, "/v1/completions": picky}
    sent = []
    for _ in range(3):
        guided.received.clear()
        assert client.ask(tools=STRICT).calls == [OSLO]
        sent.append(len(guided.chats))
    assert sent == [3, 3, 1]


@both_ways
def test_a_failed_forced_call_shows_only_what_the_model_wrote(upstream, start, stream):
    upstream.template = source_of()
    upstream.script = lambda request: "It is sunny." if "Look." in request["prompt"] else THOUGHT + "No."
    reply = start().ask(stream, tools=TOOLS, tool_choice="required")
    assert (reply.fields, reply.calls, reply.finish) == (("Look.", "It is sunny."), [], "stop")
    assert upstream.sent["prompt"].rstrip().endswith('"arguments":')
