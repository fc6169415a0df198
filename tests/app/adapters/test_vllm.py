"""vLLM's real front end over a scripted engine."""

import json

import anthropic
import pytest

from support import (
    CALL,
    CHAT,
    DOCTORS_SCRIPTS,
    OFF,
    SCHEMA,
    TOOLS,
    both_ways,
    browser,
    command,
    differential,
    http,
    long_runs,
    proxy,
    source_of,
)
from support.rigs import vllm
from thinkproxy.app.commands.doctor.trials import SUM, WEATHER

PARSERS = ("--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes")


@pytest.fixture(scope="module", params=[False, True], ids=["no flags", "parsers on"])
def server(request):
    flags = PARSERS if request.param else ()
    with vllm.serve(source_of(), *flags, scripts=DOCTORS_SCRIPTS) as server, proxy(server.url) as server.client:
        server.parses = request.param

        def say(stream, script, if_closed=None, step=1, **fields):
            engine = {"script": script, "step": step} | ({"if_closed": if_closed} if if_closed else {})
            return server.client.ask(stream, model="rig", vllm_xargs=engine, **fields)

        server.say = say
        yield server


def test_no_ordinary_request_comes_out_worse(server):
    def cue(script):
        return {"vllm_xargs": {"script": script, "delay": 0}}

    differential.compare(server.url, server.client.url, "vllm", cue, parses=server.parses)


@both_ways
@pytest.mark.parametrize("step", [1, 2, 3, 100])
def test_markers_return_to_their_place_however_tokens_are_batched(server, stream, step):
    thought, answer = "Strip `</think>` 🤔 first.", "Write <think>, then </think>, and </think></think> x <"
    assert server.say(stream, f"{thought}\n</think>\n\n{answer}", step=step).fields == (thought, answer)
    assert server.say(stream, answer, step=step, stop=["NEVER SAID"], **OFF).fields == ("", answer)


def test_nothing_that_the_proxy_asked_for_reaches_the_client(server):
    for stream in False, True:
        text = server.client.post(model="rig", stream=stream).text
        assert "prompt_text" not in text
        assert '"token_ids":[' not in text
    asked = server.client.post(model="rig", return_token_ids=True, return_prompt_text=True).json()
    assert asked["prompt_text"].endswith("<think>\n")
    assert asked["choices"][0]["token_ids"]


def test_a_whole_response_is_recovered_after_a_drafted_call(server):
    reply = server.say(False, f"Maybe {CALL}? No.</think>It rains.", tools=TOOLS)
    assert (reply.fields, reply.calls, reply.finish) == ((f"Maybe {CALL}? No.", "It rains."), [], "stop")
    reply = server.say(False, f"Look.</think>Ok.\n{CALL}", tools=TOOLS)
    assert (reply.fields, reply.calls) == (("Look.", "Ok."), [("weather", {"city": "Oslo"})])


@pytest.mark.parametrize("step", [1, 3])
def test_a_marker_in_a_calls_arguments_stays_there(server, step):
    reply = server.say(True, f"Hm.</think>See.{CALL.replace('Oslo', 'a <think> b')}", tools=TOOLS, step=step)
    assert (reply.fields, reply.calls) == (("Hm.", "See."), [("weather", {"city": "a <think> b"})])


def test_requests_that_it_takes_only_whole_or_with_infinities(server):
    assert server.say(False, "END</think>4 END", stop="END", prompt_logprobs=1).fields == ("END", "4 ")
    body = '{"model": "rig", "messages": [{"role": "user", "content": "Hi"}], "logit_bias": {"1": -Infinity}}'
    assert http.post(server.client.url + CHAT, content=body).status_code == 200


def test_a_hidden_thought_does_not_return_in_a_later_legs_prompt(server):
    fields = {"include_reasoning": False, "thinking_token_budget": 3, "return_prompt_text": True, "stream": True}
    engine = {"script": "secret " * 20 + "</think>Hi", "if_closed": "Hi"}
    assert "secret" not in server.client.post(model="rig", vllm_xargs=engine, **fields).text


@both_ways
def test_a_budget_closes_the_thought_as_the_template_does(server, stream):
    reply = server.say(stream, "think " * 40 + "</think>Late.", if_closed="It is 4.", thinking_token_budget=5)
    assert server.added()[-1]["prompt"].endswith(f"<think>\n{reply.reasoning}\n</think>\n\n")
    assert (reply.content, 5 <= len(reply.reasoning.split()) < 40) == ("It is 4.", True)


@both_ways
def test_thinking_before_a_schema(server, stream):
    city = '{"city": "Oslo"}'
    reply = server.say(stream, f"Norway.</think>{city}", if_closed=city, response_format=SCHEMA, think=True)
    assert reply.fields == ("Norway.", city)
    last = server.added()[-1]
    assert last["grammar"]
    assert last["prompt"].endswith("<think>\n")


def test_the_proxys_grammar_reaches_the_engine_in_place_of_its_own(server):
    assert server.say(True, f"Look.</think>{CALL}", tools=TOOLS, tool_choice="required").finish == "tool_calls"
    last = server.added()[-1]
    assert ("root ::=" in str(last["grammar"]), "Look it up." in last["prompt"]) == (True, True)


@both_ways
def test_a_paused_thought_goes_on_from_exactly_there(server, stream):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "reasoning_content": "First we "}]
    reply = server.say(stream, f"look.</think>{CALL}", messages=messages, continue_final_message=True, tools=TOOLS)
    assert (reply.reasoning, reply.finish) == ("look.", "tool_calls")
    assert server.added()[-1]["prompt"].endswith("assistant\n<think>\nFirst we ")


@both_ways
def test_stop_strings_and_reasoning_tokens(server, stream):
    assert server.say(stream, "Say END.</think>4 END more", stop=["END"]).fields == ("Say END.", "4 ")
    usage = server.say(stream, "one two three</think>4").completion.usage
    assert usage.completion_tokens_details.reasoning_tokens == 3


@both_ways
def test_a_switch_that_the_prompt_defeats_is_named_before_the_stream_begins(server, stream):
    assert server.say(stream, "Hi", think=False).ignored is None
    assert server.say(stream, "Hi", think=False, add_generation_prompt=False).ignored == "think"


@both_ways
def test_an_overflow_is_told_in_each_apis_words(server, stream):
    long_runs.check_overflow(server.client, stream)


def test_a_broken_call_and_an_image_end_no_conversation(server):
    long_runs.check_awkward_history(server.client, vllm_xargs={"script": "Add.</think>It is 4."})


@both_ways
def test_a_loop_is_broken(server, stream):
    script = {"script": "Let me check that again. " * 200 + "</think>Late", "if_closed": "It is 4.", "step": 8}
    with proxy(server.url, break_loops=True) as client:
        assert client.ask(stream, model="rig", vllm_xargs=script).content == "It is 4."


def test_counting_tokens(server):
    api = anthropic.Anthropic(base_url=server.client.url, api_key="k").messages
    counted = api.count_tokens(model="rig", messages=[{"role": "user", "content": "Hello"}]).input_tokens
    assert counted == server.say(False, "Hi").completion.usage.prompt_tokens


def test_state_is_left_to_its_own_responses_route(server):
    response = server.client.post("/v1/responses", model="rig", input="Hi", previous_response_id="resp_1")
    assert (response.status_code, "resp_1" in response.text) == (404, True)


def test_the_inspector_page_shows_the_source_and_a_call(server, stack, tmp_path):
    page = stack.enter_context(browser.page_in(stack.enter_context(browser.chromium())))
    browser.visit(page, stack.enter_context(proxy(server.url, inspector=True, capture=tmp_path)))
    browser.ask(page, SUM)
    shown = ("#state", "#prompt mark", "#source", "#reasoning", "#answer")
    expected = ["open", "<think>↵\n", "tokens" if server.parses else "raw", "Add.", "42"]
    assert browser.texts(page, *shown) == expected
    assert bool(page.locator("#raw .reasoning").count()) == server.parses
    browser.open_newest_capture(page, 1)
    assert browser.texts(page, *shown) == expected

    page.go_back()
    page.get_by_role("switch").check()
    browser.ask(page, WEATHER)
    assert page.text_content("#calls") == 'weather {"city": "Oslo"}'


def test_doctor(server):
    result = command("doctor", "--upstream", server.url, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["server"], report["parser"]) == (0, "vllm", "right" if server.parses else "off")
    assert {trial["proxied"]["verdict"] for trial in report["trials"]} == {"clean"}


@pytest.mark.parametrize(
    ("parser", "script", "thought"),
    [
        ("granite", "Here is my thought process: Add. Here is my response: It is 4.", "Add."),
        ("hunyuan_a13b", "<think>\nAdd.\n</think>\n<answer>\nIt is 4.\n</answer>", "Add."),
        ("qwen3", "It is 4.", ""),
    ],
    ids=["markers of its own", "a wrapper of its own", "it takes the answer for a thought"],
)
def test_a_parser_behind_a_template_without_markers(parser, script, thought):
    bare = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"
    flags, scripts = ("--reasoning-parser", parser), {"assistant:": script}
    with vllm.serve(bare, *flags, scripts=scripts) as server, proxy(server.url) as client:
        reply = client.ask(model="rig")
        assert (reply.reasoning.strip(), reply.content.strip()) == (thought, "It is 4.")


def test_renamed_special_markers_are_learned_through_its_rendering_routes():
    template = source_of().replace("enable_thinking is defined", "false")
    template = template.replace("<think>", "<|turn>").replace("</think>", "<turn|>")  # special tokens of the rig's
    with vllm.serve(template) as server, proxy(server.url) as client:
        for stream in False, True:
            reply = client.ask(stream, model="rig", vllm_xargs={"script": "Hm.<turn|>Hi<|think|>!"})
            assert reply.fields == ("Hm.", "Hi!")
            assert client.ask(stream, model="rig", think=False).fields == ("", "Hi there.")
            assert server.added()[-1]["prompt"].endswith("<|turn>\n\n<turn|>\n\n")
