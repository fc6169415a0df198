"""Tool calls from the upstream's chunks to the client's events, without a socket."""

import asyncio
import itertools
import json
from dataclasses import dataclass, field

import pytest

from support import CALL, OFF, TOOLS, both_ways, source_of
from support.offline import CONTINUING, begun, chunk, model_of, plan_for
from thinkproxy.app.adapters import Ability
from thinkproxy.app.adapters.probes import tool_parser
from thinkproxy.app.generation.events import Encoder, Ending, Update
from thinkproxy.parsers import Kind

OSLO, ROME = ("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})
CLOCK = {"type": "function", "function": {"name": "clock"}}
NAMED = {"type": "function", "function": {"name": "weather"}}
END_OF_TURN = 0
PARSING = (Ability.TAKES_KWARGS, Ability.GIVES_TOKEN_IDS, Ability.PARSES_CALLS, Ability.FORCES_A_CALL)


@dataclass
class Heard(Encoder):
    """What a client would have of one choice."""

    reasoning: str = ""
    content: str = ""
    parts: list = field(default_factory=list)
    finish: str | None = None
    ending: Ending | None = None

    def encode(self, events):
        for update in (event for event in events if isinstance(event, Update)):
            self.reasoning += "".join(piece.text for piece in update.pieces if piece.kind is Kind.REASONING)
            self.content += "".join(piece.text for piece in update.pieces if piece.kind is Kind.ANSWER)
            self.parts += [piece.call for piece in update.pieces if piece.kind is Kind.CALL]
            self.finish, self.ending = update.finish, update.ending
        return b""

    @property
    def ids(self):
        return [part.fields["id"] for part in self.parts if "id" in part.fields]

    @property
    def calls(self):
        names = [name for part in self.parts if (name := part.fields["function"].get("name"))]
        return [(name, json.loads(self.arguments(number))) for number, name in enumerate(names)]

    def arguments(self, number):
        return "".join(part.fields["function"].get("arguments", "") for part in self.parts if part.number == number)


def heard_from(model, fields):
    return begun(plan_for({"tools": TOOLS} | fields, model), model, heard := Heard()), heard


def parsed(call=OSLO, index=0):
    function = {"name": call[0], "arguments": json.dumps(call[1])}
    return {"tool_calls": [{"index": index, "id": f"server-{index}", "type": "function", "function": function}]}


def through_vllm(stream, *steps, finish="tool_calls", is_cut_off=False, **fields):
    """Each step is a text that the model writes, and what the server's parsers make of it."""
    model = model_of(server="vllm", can=PARSING, parses=True, special_tokens={})
    model.adapter.spelling.texts.update({code: chr(code) for code in range(128)} | {END_OF_TURN: "<eos>"})
    pipeline, heard = heard_from(model, {"stream": stream} | fields)
    tokens = list("".join(text for text, _ in steps).encode()) + ([] if is_cut_off else [END_OF_TURN])
    if stream:
        left = iter(tokens[:-1])
        for text, delta in steps:
            pipeline.feed(chunk(delta, entry={"token_ids": list(itertools.islice(left, len(text)))}))
        pipeline.feed(chunk({}, finish, entry={"token_ids": tokens[-1:]}))
    else:
        message = {key: "".join(delta.get(key, "") for _, delta in steps) for key in ("reasoning", "content")}
        message["tool_calls"] = [call for _, delta in steps for call in delta.get("tool_calls", [])]
        choice = {"index": 0, "message": message, "finish_reason": finish, "token_ids": tokens}
        pipeline.feed_whole(json.dumps({"choices": [choice]}).encode())
    assert (pipeline.error, pipeline.question) == (None, None)
    return heard


def thought(text="Look."):
    return f"{text}</think>", {"reasoning": text}


def said(text):
    return text, {"content": text}


def through_fields(*deltas, finish="stop", model=None, **fields):
    pipeline, heard = heard_from(model or model_of(), {"stream": True} | fields)
    pipeline.feed(b"".join(map(chunk, deltas)) + chunk({}, finish))
    assert pipeline.error is None
    [choice] = pipeline.choices
    heard.repairs = choice.repairs
    return heard


# The exact text beside the server's parse


@both_ways
def test_only_the_text_counts_and_not_the_servers_calls(stream):
    draft = CALL.replace("Oslo", "Rome")
    heard = through_vllm(stream, (draft, parsed(ROME)), (" No.</think>", {}), (CALL, parsed(index=1)))
    assert (heard.reasoning, heard.content, heard.calls, heard.finish) == (f"{draft} No.", "", [OSLO], "tool_calls")


@both_ways
def test_a_call_that_a_wrong_parser_swallows_is_read(stream):
    heard = through_vllm(stream, thought(), said("So:"), (CALL, {}), finish="stop")
    assert (heard.content, heard.calls, heard.finish) == ("So:", [OSLO], "tool_calls")


@both_ways
def test_a_call_that_the_servers_grammar_forced_is_taken_from_the_server(stream):
    heard = through_vllm(stream, thought(), ('{"city": "Oslo"}', parsed()), tool_choice="required")
    assert (heard.content, heard.calls) == ("", [OSLO])


@both_ways
@pytest.mark.parametrize("code", ["`{}`", "``{}``", "```\n{}\n```", "````\n{}\n````", "~~~\n{}\n~~~"])
def test_the_servers_call_from_quoted_markup_is_text(stream, code):
    before, after = code.split("{}")
    heard = through_vllm(stream, thought(), said(before), (CALL, parsed()), (after, {}))
    assert (heard.content, heard.calls, heard.finish) == (code.format(CALL), [], "stop")


@both_ways
@pytest.mark.parametrize("ending", ["Os", "Oslo<"])
@pytest.mark.parametrize("has_limit", [True, False], ids=["max_tokens", "context"])
def test_a_limit_that_an_older_vllm_calls_tool_calls_is_length(stream, ending, has_limit):
    text = CALL.partition("Oslo")[0] + ending
    limit = {"max_tokens": len(thought()[0] + text)} if has_limit else {}
    heard = through_vllm(stream, thought(), (text, parsed(("weather", {}))), is_cut_off=True, **limit)
    assert (heard.content, heard.calls, heard.finish) == (text, [], "length")


@pytest.mark.parametrize(("made", "finish"), [(30, "length"), (29, "tool_calls")])
def test_its_own_parse_is_judged_by_its_count_of_tokens(made, finish):
    pipeline, heard = heard_from(model_of(server="vllm", can=PARSING[2:]), {"stream": True, "max_tokens": 30} | OFF)
    pipeline.feed(chunk(parsed(), "tool_calls", usage={"prompt_tokens": 9, "completion_tokens": made}))
    assert heard.finish == finish


@both_ways
def test_hidden_reasoning_hides_a_draft_and_keeps_the_call(stream):
    steps = (CALL, parsed()), (" Yes.</think>", {}), (CALL, parsed(index=1))
    heard = through_vllm(stream, *steps, include_reasoning=False)
    assert (heard.reasoning, heard.content, heard.calls) == ("", "", [OSLO])


# The server's fields alone

OPENING = {"tool_calls": [{"index": 0, "id": "server-0", "function": {"name": "weather"}}]}


def more(arguments):
    return {"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]}


@pytest.mark.parametrize("call", [[parsed()], [OPENING, more('{"city": '), more('"Oslo"}')]], ids=["one", "fragments"])
@pytest.mark.parametrize("rest", ["", "? No.", " no" * 400], ids=["last", "followed", "long"])
def test_a_draft_that_the_server_took_is_written_back(call, rest):
    heard = through_fields("Maybe ", *call, rest, "</think>Rain.", finish="tool_calls")
    assert (heard.reasoning, heard.content, heard.calls, heard.finish) == (f"Maybe {CALL}{rest}", "Rain.", [], "stop")
    assert "draft_call" in heard.repairs


def test_a_draft_whose_arguments_are_no_json_keeps_them():
    heard = through_fields("Maybe ", OPENING, more("{city"), "? No.</think>Rain.")
    assert heard.reasoning == 'Maybe <tool_call>\n{"name": "weather", "arguments":{city? No.'


@pytest.mark.parametrize(("rest", "finish"), [("", "tool_calls"), ("</think>", "tool_calls"), ("", "length")])
def test_a_real_call_from_the_thought_is_not_written_back(rest, finish):
    heard = through_fields("Look.\n", OPENING, more('{"city": "Oslo"}'), rest, finish=finish)
    assert (heard.reasoning, heard.content, heard.calls) == ("Look.", "", [OSLO])


@pytest.mark.parametrize("call", [[parsed()], [OPENING, more('{"city": "Oslo"}')]], ids=["one", "fragments"])
def test_a_call_that_the_server_reports_and_also_leaves_in_the_text_comes_once(call):
    assert through_fields(f"Look.</think>{CALL}", *call, finish="tool_calls").calls == [OSLO]


def test_a_call_that_the_server_missed_comes_beside_one_that_it_read():
    heard = through_fields(f"Look.</think>{CALL}", parsed(ROME), finish="tool_calls")
    assert (heard.calls, len(set(heard.ids))) == ([OSLO, ROME], 2)
    assert "read_call" in heard.repairs


@pytest.mark.parametrize("finish", ["stop", "length", "tool_calls"])
def test_a_streamed_call_that_breaks_never_ends_as_tool_calls(finish):
    start = CALL.partition("Oslo")[0]
    heard = through_fields("Look.</think>", start, *["Oslo " * 100] * 6, finish=finish)
    assert heard.arguments(0).startswith('{"city": "Oslo Oslo')
    assert heard.finish == ("length" if finish == "length" else "stop")


def test_one_call_is_delivered_where_parallel_ones_are_ruled_out():
    heard = through_fields("Look.</think>", CALL, CALL.replace("Oslo", "Rome"), parallel_tool_calls=False)
    assert (heard.content, heard.calls) == ("", [OSLO])


def test_a_stop_string_spares_a_calls_arguments_and_ends_the_answer():
    heard = through_fields("Look.</think>", CALL, "Oslo is", stop=["Oslo"])
    assert (heard.content, heard.calls, heard.finish) == ("", [OSLO], "tool_calls")


@pytest.mark.parametrize(("fields", "thought"), [({}, "Look.</think>"), (OFF, "")], ids=["thinking", "not thinking"])
@pytest.mark.parametrize("in_one_delta", [True, False])
def test_a_calls_closer_as_a_stop_string_ends_the_choice_after_that_call(fields, thought, in_one_delta):
    text = thought + CALL + CALL.replace("Oslo", "Rome") + "It rains."
    heard = through_fields(*([text] if in_one_delta else text), stop="</tool_call>", **fields)
    assert (heard.content, heard.calls, heard.finish, heard.ending) == ("", [OSLO], "tool_calls", Ending.STOPPED)


def test_a_calls_opener_as_a_stop_string_ends_the_answer_before_it_and_spares_a_draft():
    heard = through_fields(f"Maybe {CALL}?</think>", "One.", CALL, stop="<tool_call>")
    assert (heard.reasoning, heard.content, heard.calls, heard.finish) == (f"Maybe {CALL}?", "One.", [], "stop")


def test_a_tool_that_a_message_declares_is_offered_too():
    messages = [{"role": "system", "content": "", "tools": [CLOCK]}, {"role": "user", "content": "Hi"}]
    assert through_fields("Look.</think>", CALL.replace("weather", "clock"), messages=messages).calls[0][0] == "clock"


@pytest.mark.parametrize(
    "choice", ["none", "anything", {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [CLOCK]}}]
)
def test_no_call_is_read_under_a_choice_that_may_rule_it_out(choice):
    heard = through_fields(CALL, tool_choice=choice, **OFF)
    assert (heard.content, heard.calls) == (CALL, [])


def test_calls_can_be_left_to_the_server():
    model = model_of()
    model.tool_calls = "server"
    heard = through_fields(CALL, parsed(ROME), model=model, finish="tool_calls", **OFF)
    assert (heard.content, heard.calls) == (CALL, [ROME])


# Forcing


def forcing():
    """It can continue a turn, and gives its text as chat."""
    model = model_of(server="sglang", can=CONTINUING)
    model.adapter = model.adapter.knowing({Ability.PARSES_CALLS: False})
    return model


@pytest.mark.parametrize(
    "deltas",
    [["Hm.</think>No need."], ["Hm."], ["Hm.</think>", CALL.replace("weather", "clock")]],
    ids=["an answer", "nothing", "another tool"],
)
@pytest.mark.parametrize("finish", ["stop", "tool_calls"])
def test_a_forced_choice_pauses_a_model_that_does_not_make_the_call(deltas, finish):
    heard = through_fields(*deltas, model=forcing(), tools=[*TOOLS, CLOCK], tool_choice=NAMED, finish=finish)
    assert (heard.reasoning, heard.content, heard.calls, heard.ending) == ("Hm.", "", [], Ending.PAUSED)


def test_a_model_that_makes_the_forced_call_by_itself_needs_no_second_request():
    heard = through_fields("Hm.</think>", CALL, model=forcing(), tool_choice="required")
    assert (heard.calls, heard.ending) == ([OSLO], Ending.FINISHED)


def test_a_choice_that_nobody_can_enforce_is_named():
    plan = plan_for({"tools": TOOLS, "tool_choice": "required"}, model_of(server="openai"))
    assert (plan.ignored, plan.call_opening) == (("tool_choice",), "")


@pytest.mark.parametrize(
    ("message", "finish", "enforces"),
    [
        (parsed(), "tool_calls", True),
        ({"content": '[{"name": "lookup", "parameters": {"key": "what is 17 times'}, "length", True),
        ({"reasoning_content": "The user wants a product"}, "length", True),
        ({"content": "391"}, "stop", False),
        ({"content": "To multiply 17 by 23, first"}, "length", False),
        ({"content": "<think>\nThe user wants a product"}, "length", False),
    ],
)
def test_a_long_answer_is_no_sign_that_a_server_enforces_a_choice(message, finish, enforces):
    class Answering:
        async def generate(self, request):
            return {"choices": [{"message": message, "finish_reason": finish}]}

    found = asyncio.run(tool_parser.forces_a_call(model_of().adapter, Answering()))
    assert found == {Ability.TAKES_REQUIRED_CHOICE: True, Ability.FORCES_A_CALL: enforces}


# Past calls


@pytest.mark.parametrize(("mode", "content"), [("auto", f"So:\n{CALL}"), ("server", "So:")])
def test_past_calls_are_written_out_for_a_template_that_ignores_them(mode, content):
    model = model_of(source_of("demo-described-calls"))
    model.tool_calls = mode
    turn = [{"role": "assistant", "content": "So:"} | parsed(), {"role": "tool", "content": "Rain"}]
    plan = plan_for({"tools": TOOLS, "messages": [{"role": "user", "content": "Hi"}, *turn]}, model)
    assert plan.body["messages"][1]["content"] == content
