"""SGLang's real front end over a scripted scheduler."""

import json

import pytest

from support import (
    CALL,
    DOCTORS_SCRIPTS,
    OFF,
    SCHEMA,
    TOOLS,
    both_ways,
    command,
    differential,
    long_runs,
    proxy,
    source_of,
)
from support.offline import model_of, plan_for, request_of
from support.rigs import sglang
from thinkproxy.app.adapters import Ability

PARSERS = ("--reasoning-parser", "qwen3", "--tool-call-parser", "qwen")
CITY = '{"city": "Oslo"}'
OSLO = [("weather", {"city": "Oslo"})]


@pytest.fixture(scope="module", params=[False, True], ids=["no flags", "parsers on"])
def server(request):
    flags = PARSERS if request.param else ()
    with sglang.serve(source_of(), *flags, scripts=DOCTORS_SCRIPTS) as server, proxy(server.url) as server.client:
        server.parses = request.param

        def say(stream, script, if_closed=None, step=1, **fields):
            scheduler = {"script": script, "step": step} | ({"if_closed": if_closed} if if_closed else {})
            return server.client.ask(stream, model="rig", custom_params=scheduler, **fields)

        server.say = say
        yield server


def test_no_ordinary_request_comes_out_worse(server):
    def cue(script):
        return {"custom_params": {"script": script}}

    differential.compare(server.url, server.client.url, "sglang", cue, parses=server.parses)


@both_ways
@pytest.mark.parametrize("tools", [{}, {"tools": TOOLS}], ids=["alone", "with tools"])
@pytest.mark.parametrize("step", [1, 3])
def test_markers_keep_their_place(server, stream, tools, step):
    thought, answer = 'Strip `</think>` 🤔 and "</think>".', "Write <think>, then </think> x <"
    assert server.say(stream, f"{thought}\n</think>\n\n{answer}", step=step, **tools).fields == (thought, answer)
    assert server.say(stream, answer, step=step, **tools, **OFF).fields == ("", answer)


def test_a_model_that_only_the_parser_knows_to_think_is_still_split():
    bare = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"
    flags, scripts = ("--reasoning-parser", "deepseek-r1"), {"assistant:": "Add them.\n</think>\n\nIt is 4."}
    with sglang.serve(bare, *flags, scripts=scripts) as server, proxy(server.url) as client:
        for stream in False, True:
            assert client.ask(stream, model="rig").fields == ("Add them.", "It is 4.")


def test_doctor(server):
    result = command("doctor", "--upstream", server.url, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["server"]) == (0, "sglang")
    assert report["parser"] == ("right" if server.parses else "off")
    assert {trial["proxied"]["verdict"] for trial in report["trials"]} == {"clean"}
    assert report["second_turn"] == {"thought_reaches_prompt": True, "prompt_extends_first": True, "error": None}


@both_ways
def test_a_drafted_call_stays_a_thought_and_a_real_one_is_made(server, stream):
    reply = server.say(stream, f"Maybe {CALL}? No.</think>It rains.", tools=TOOLS)
    assert (reply.fields, reply.calls, reply.finish) == ((f"Maybe {CALL}? No.", "It rains."), [], "stop")
    reply = server.say(stream, f"Look.</think>{CALL}", tools=TOOLS)
    assert (reply.fields, reply.calls, reply.completion.choices[0].logprobs) == (("Look.", ""), OSLO, None)


@both_ways
def test_a_budget_closes_the_thought_as_the_template_does(server, stream):
    reply = server.say(stream, "think " * 200 + "</think>Late.", if_closed="It is 4.", reasoning={"max_tokens": 5})
    assert server.added()[-1]["prompt"].endswith(f"<think>\n{reply.reasoning}\n</think>\n\n")
    assert (reply.content, 5 <= len(reply.reasoning.split()) < 200) == ("It is 4.", True)


@both_ways
def test_a_schema_binds_exactly_when_the_thought_is_over(server, stream):
    def grammar_waits(script, **fields):
        assert server.say(stream, script, if_closed=CITY, response_format=SCHEMA, **fields).content == CITY
        assert server.added()[-1]["grammar"]
        return server.added()[-1]["grammar_waits"]

    assert grammar_waits(f"Norway.</think>{CITY}", think=True) is server.parses
    assert not grammar_waits("hm " * 200, think=True, thinking_token_budget=3)
    for off in {"reasoning_effort": "none"}, {"reasoning_effort": "off"}, {"think": False}:
        assert not grammar_waits(CITY, **off)


def test_the_proxys_grammar_reaches_the_scheduler_in_place_of_its_own(server):
    assert server.say(True, f"Look.</think>{CALL}", tools=TOOLS, tool_choice="required").calls == OSLO
    last = server.added()[-1]
    assert (bool(last["grammar"]), last["grammar_waits"]) == (True, server.parses)
    assert "Look it up." in last["prompt"]


@both_ways
def test_a_paused_thought_goes_on_from_exactly_there(server, stream):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "reasoning_content": "First we"}]
    assert server.say(stream, " add.</think>4", messages=messages, continue_final_message=True).fields == (" add.", "4")
    assert server.added()[-1]["prompt"].endswith("assistant\n<think>\nFirst we")


@both_ways
@pytest.mark.parametrize("fields", [{}, {"stop": "END"}, {"thinking_token_budget": 2}], ids=["plain", "stop", "budget"])
def test_both_counts_of_reasoning_tokens_agree(server, stream, fields):
    usage = server.say(stream, "one two three</think>4 END more", if_closed="4", **fields).completion.usage
    assert 2 <= usage.reasoning_tokens == usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens


@both_ways
def test_an_overflow_is_told_in_each_apis_words(server, stream):
    long_runs.check_overflow(server.client, stream)


def test_a_broken_call_and_an_image_end_no_conversation(server):
    long_runs.check_awkward_history(server.client, custom_params={"script": "Add.</think>It is 4."})


@both_ways
def test_a_loop_is_broken(server, stream):
    script = {"script": "Let me check that again. " * 200 + "</think>Late", "if_closed": "It is 4.", "step": 8}
    with proxy(server.url, break_loops=True) as client:
        assert client.ask(stream, model="rig", custom_params=script).content == "It is 4."


def test_a_parser_that_would_lose_the_markers_is_left_to_split():
    model = model_of(server="sglang", parses=True)
    model.adapter = model.adapter.knowing({Ability.GIVES_RAW_TEXT: False})
    plan = plan_for({}, model)
    assert request_of(plan, model).body["separate_reasoning"] is True
