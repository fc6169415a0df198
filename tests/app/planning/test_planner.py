"""What is sent for a request, and what the proxy takes on itself."""

import copy
import itertools

import pytest
from pydantic import TypeAdapter

from support import OFF, SCHEMA, TOOLS, source_of
from support.offline import CONTINUING, HELLO, model_of, plan_for, request_of
from thinkproxy.app.adapters import KINDS, Ability, Facts
from thinkproxy.app.adapters.facts import ParserSample
from thinkproxy.app.models.prompt import Prompt
from thinkproxy.app.planning.draft import Draft
from thinkproxy.parsers import PromptState

NO_SWITCH = source_of().replace("enable_thinking is defined", "false")
SPLITS = {"parses": True, "parser_samples": (ParserSample(PromptState.OPEN, False, True),)}


def test_a_request_without_controls_is_sent_as_it_came():
    plan = plan_for({"temperature": 0})
    assert (plan.body, plan.intervenes, plan.ignored, plan.prompt) == (HELLO | {"temperature": 0}, False, (), None)


@pytest.mark.parametrize("server", KINDS)
def test_the_steps_that_are_skipped_for_a_plain_request_would_have_done_nothing(server, monkeypatch):
    requests = [{}, {"stop": "x"}, {"response_format": SCHEMA}, {"tools": TOOLS}, {"max_tokens": 50}, {"think": False}]
    requests += [{"tools": TOOLS, "tool_choice": "required"}, {"thinking_token_budget": 9}, {"reasoning_effort": "low"}]
    requests += [{"continue_final_message": True, "messages": [{"role": "assistant", "content": "a"}]}]
    requests += [{"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "low"}]
    requests += [{"guided_regex": "a"}, {"tool_choice": "required"}, {"continue_final_message": True}, {"think": []}]
    settings = [{}, {"thinking": "off"}, {"answer_reserve": 20}, {"break_loops": True}]
    cases = list(itertools.product(requests, [None, NO_SWITCH], settings))

    def plans():
        return [plan_for(fields, model_of(template, server), **options) for fields, template, options in cases]

    skipping = plans()
    monkeypatch.setattr(Draft, "is_plain", False)
    assert skipping == plans()


def test_planning_changes_neither_the_request_nor_a_finished_plan():
    past = [{"role": "assistant", "content": "<think>a</think>b"}, {"role": "user", "content": "More"}]
    fields = {"messages": past, "think": True, "stop": ["x"], "chat_template_kwargs": {}, "response_format": SCHEMA}
    before = copy.deepcopy(fields)
    plan = plan_for(fields)
    assert fields == before
    with pytest.raises(AttributeError, match="immutable"):
        plan.budget = 1


@pytest.mark.parametrize(
    ("fields", "options", "on"),
    [
        ({}, {"thinking": "off"}, False),
        ({"model": "quick"}, {"thinking": "on"}, False),
        ({"model": "quick", "reasoning_effort": "low"}, {}, True),
        ({"reasoning_effort": "low", "think": False}, {}, False),
        ({"think": True, **OFF}, {}, False),
        ({"think": True, "thinking_token_budget": 0}, {}, False),
    ],
)
def test_who_decides_whether_the_model_thinks(fields, options, on):
    plan = plan_for(fields, config={"aliases": {"quick": {"model": "m", "thinking": False}}}, **options)
    assert plan.body == HELLO | {"chat_template_kwargs": {"enable_thinking": on}}


def test_a_switch_that_the_prompt_does_not_show_is_reported():
    plan = plan_for({"think": False})
    assert plan.ignored_after(Prompt(PromptState.CLOSED, None, "upstream")) == ()
    assert plan.ignored_after(Prompt(PromptState.OPEN, None, "upstream")) == ("think",)


def test_without_a_switch_the_thought_is_shut_by_prefill_or_the_wish_is_reported():
    model = model_of(NO_SWITCH, can=CONTINUING)
    assert request_of(plan_for({"think": False}, model), model).body["prompt"].endswith("<think>\n\n</think>\n\n")
    plan = plan_for({"think": False}, model_of(NO_SWITCH, can=[Ability.TAKES_KWARGS]))
    assert (plan.prefill, plan.ignored) == (None, ("think",))


@pytest.mark.parametrize(
    ("fields", "reserve", "budget"),
    [
        ({"thinking_token_budget": 5}, 0, 5),
        ({"thinking_token_budget": 5, "max_tokens": 5}, 0, None),
        ({"thinking_token_budget": 5, "think": False}, 0, None),
        ({"max_tokens": 30}, 10, 20),
        ({"max_tokens": 30, "thinking_token_budget": 7}, 10, 7),
    ],
)
def test_the_budget(fields, reserve, budget):
    assert plan_for(fields, model_of(can=CONTINUING), answer_reserve=reserve).budget == budget


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


def budgeted_server(*more, template=None):
    can = (*CONTINUING, Ability.CONTINUES_WITH_MEDIA, Ability.PARSES_CALLS, Ability.BUDGETS_EVERY_CHAT, *more)
    return model_of(template, "llama-server", can, parses=True)


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({"thinking_budget_tokens": 50}, 50),
        ({"thinking_budget_tokens": 500}, 70),
        ({"thinking_budget_tokens": 50, "think": False}, None),
        ({}, None),
        ({"tools": TOOLS, "logprobs": True}, None),
    ],
)
def test_a_clients_budget_may_replace_the_servers_but_the_reserve_may_not(fields, sent):
    plan = plan_for(fields | {"max_tokens": 100}, budgeted_server(), answer_reserve=30)
    assert plan.body.get("thinking_budget_tokens") == sent


@pytest.mark.parametrize("field", ["thinking_budget_tokens", "reasoning_budget_tokens", "reasoning_control"])
def test_a_field_about_the_thought_does_not_keep_the_answer_on_the_chat_route(field):
    model = budgeted_server()
    plan = plan_for({"thinking_token_budget": 50, field: 50}, model)
    assert model.adapter.as_completion(plan.body) is None
    assert model.adapter.as_completion(plan.rest_after(50)) is not None


def test_a_budget_is_not_left_to_a_server_that_prefers_its_own():
    template, fields = source_of().replace("\\n</think>\\n\\n", "</think>"), {"thinking_token_budget": 5}
    assert plan_for(fields, budgeted_server(template=template)).budget is None
    assert plan_for(fields, budgeted_server(Ability.OVERRULES_BUDGETS, template=template)).budget == 5


@pytest.mark.parametrize(
    ("fields", "tool_calls"),
    [
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "auto"),
        ({"tools": TOOLS}, "server"),
        ({"tools": TOOLS, "response_format": {"type": "text"}, "json_schema": {"type": "object"}}, "auto"),
    ],
)
def test_a_thought_is_not_cut_where_the_servers_budget_would_count_it_again(fields, tool_calls):
    fields = fields | {"thinking_token_budget": 5}
    newer, older = budgeted_server(), budgeted_server(Ability.OVERRULES_BUDGETS)
    newer.tool_calls = older.tool_calls = tool_calls
    assert plan_for(fields, newer).budget == 5
    plan = plan_for(fields, older, break_loops=True)
    assert (plan.intervenes, plan.ignored) == (False, ("thinking_token_budget",))


def test_a_schema_waits_for_the_thought_unless_the_server_sees_to_that():
    fields = {"think": True, "response_format": SCHEMA, "max_tokens": 50, "n": 2}
    plan = plan_for(fields, model_of(can=CONTINUING))
    assert "response_format" not in plan.body
    rest = plan.rest_after(20)
    assert (rest["response_format"], rest["max_tokens"], "n" in rest) == (SCHEMA, 30, False)
    assert plan_for(fields, model_of(**SPLITS)).body["response_format"] == SCHEMA


def test_stop_strings_are_taken_over_only_where_a_thought_can_come():
    taken, left = plan_for({"stop": "END"}), plan_for({"stop": "END", **OFF})
    assert (taken.stops, "stop" in taken.body, left.stops, left.body["stop"]) == (("END",), False, (), "END")


def test_a_paused_turn_becomes_the_prompts_end():
    messages = [*HELLO["messages"], {"role": "assistant", "reasoning_content": "First we"}]
    plan = plan_for({"messages": messages, "continue_final_message": True}, model := model_of(can=CONTINUING))
    assert (plan.body["messages"], plan.prefill.reasoning) == (HELLO["messages"], "First we")
    assert request_of(plan, model).body["prompt"].endswith("assistant\n<think>\nFirst we")


def test_a_probe_replaces_the_facts_and_they_survive_json():
    model = model_of(server="vllm", special_tokens={2: "<|im_end|>"}, **SPLITS)
    before = model.facts
    plan_for({"guided_regex": "a"}, model)
    assert [facts.can(Ability.READS_GUIDED_FIELDS) for facts in (before, model.facts)] == [False, True]
    codec = TypeAdapter(Facts)
    assert codec.validate_json(codec.dump_json(model.facts)) == model.facts
