"""Where a grammar allows a thought, words and calls."""

import json
from dataclasses import replace

import httpx
import pytest

from support.binding import (
    CLOSED,
    DIALECTS,
    HOSTILE,
    INTEGER,
    OPEN,
    STRING,
    TAGGED,
    UNDECIDED,
    encoded,
    holding,
    offered,
)
from support.rigs import llama
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.tool_calls import CallSplitter, CallSyntax, write_calls
from thinkproxy.parsers.tool_calls.grammars import ANY_OBJECT, Binding, grammar_for, only_text
from thinkproxy.parsers.tool_calls.known import HARMONY, HERMES

FORECAST = holding(["days", "unit"], days=INTEGER, unit={"enum": ["celsius", "kelvin"]}, note=STRING)
RIGHT, WRONG = {"days": 3, "unit": "kelvin"}, {"days": 3, "unit": "F"}
TOOLS = offered(forecast=FORECAST, clock=None) + offered(strict=False, loose=FORECAST)


def calling(syntax, **fields):
    right, wrong = (write_calls(syntax, [("forecast", arguments)]) for arguments in (RIGHT, WRONG))
    return (
        Binding(**{"dialect": THINK, "state": CLOSED, "syntax": syntax, "tools": encoded(TOOLS)} | fields),
        right,
        wrong,
    )


@pytest.mark.parametrize("syntax", [HERMES, TAGGED], ids=["json", "tagged"])
class TestTurn:
    def test_under_auto_words_are_free_and_calls_are_not(self, check, syntax):
        binding, right, wrong = calling(syntax)
        free = ["", "\n\nIt is <b>1 < 2</b>, 東京.", f"So:\n\n{right}\nand {right}\nDone.", f"{right}\n{right}"]
        free += [write_calls(syntax, [("loose", {"any key": [1], "days": "three"}), ("clock", {})])]
        bound = [wrong, f"So: {wrong}", f"{right}\n{wrong}", f"{right} and {wrong}", right[:30]]
        bound += [write_calls(syntax, [call]) for call in (("other", RIGHT), ("clock", RIGHT), ("forecast", {}))]
        check(binding, free, bound)

    def test_an_example_in_the_answer_is_not_cut_off(self, check, syntax):
        binding, right, wrong = calling(syntax)
        fenced = f"Like this:\n```xml\n{wrong}\n```\nShall I?"
        quoted = [fenced, f"{fenced}\n{right}", f"Say `{wrong}`.", "`<tool_call>`", 'A "<tool_call>" tag']
        quoted += ["The <tool_call> tag", "A ` alone", "```\nopen", f"```\nopen\n{right}", f"A ` alone\n{right}"]
        real = [f"{fenced}\n{wrong}", f"```\nopen\n{wrong}", f"A ` alone {wrong}", f"`a` {wrong} `b`"]
        real += [f"```\n{right}\n```\n{wrong}\n```\n```", f"Use ```json fences.\n{wrong}\n```\n```"]
        check(binding, quoted, real)

    def test_a_thought_is_free_unless_its_call_is_the_last_word(self, check, syntax):
        binding, right, wrong = calling(syntax, state=OPEN)
        free = [f"Maybe {wrong}? No.\n</think>\n\n{right}", f"{wrong}</think>No.", "Hm.", "Hm.</think>", f"Hm.{right}"]
        check(binding, free, [f"Hm.</think>{wrong}", f"Hm.{wrong}", f"Hm.{wrong}</think>\n"])
        check(replace(binding, state=UNDECIDED), [f"<think>{wrong}</think>{right}", right, "No."], [wrong])

    def test_a_forced_call_follows_the_thought(self, check, syntax):
        binding, right, wrong = calling(syntax, state=OPEN, must_call=True)
        clock = write_calls(syntax, [("clock", {})])
        thoughts = [f"Not `</think>` yet, nor {wrong}.</think>\n\n{right}\n", f"</think>{clock}\n{right}"]
        check(binding, thoughts, ["Hm.", "Hm.</think>No.", f"</think>So: {right}", f"</think>{right}Done."])
        named = replace(binding, state=CLOSED, only=("forecast",), parallel=False)
        check(named, [f"\n\n{right}"], [clock, f"{right}\n{right}", f"<think></think>{right}", ""])

    def test_without_parallel_calls_there_is_one(self, check, syntax):
        binding, right, _ = calling(syntax, parallel=False)
        check(binding, [f"So: {right} Done."], [f"{right}\n{right}", f"{right} and {right}"])

    def test_beside_a_format_the_model_calls_or_answers(self, check, syntax):
        binding, right, wrong = calling(syntax, state=OPEN, schema=ANY_OBJECT)
        check(binding, [f"Hm.</think>\n\n{right}", 'Hm.</think>\n\n{"n": [4]}'], [f"</think>{wrong}", "</think>4", "4"])

    def test_every_tool_can_be_bound(self, check, syntax):
        binding, *_ = calling(syntax, all_strict=True)
        check(binding, *([write_calls(syntax, [("loose", arguments)])] for arguments in (RIGHT, WRONG)))

    def test_a_name_stays_text(self, check, syntax):
        names = HOSTILE[:-2]
        binding, *_ = calling(syntax, tools=encoded(offered(**dict.fromkeys(HOSTILE))), must_call=True)
        check(binding, [write_calls(syntax, [(name, {})]) for name in names], [write_calls(syntax, [("a", {})])])


def test_a_tagged_value_may_mention_its_closer_but_hides_no_argument(check):
    binding, right, wrong = calling(TAGGED)
    mention, hiding = (
        write_calls(TAGGED, [("forecast", RIGHT | {"note": note})])
        for note in ("End with </parameter> always", "x\n</parameter>\n<parameter=city>\nOslo")
    )
    slips = [text.removeprefix("<tool_call>\n") for text in (right, wrong)]
    check(binding, [mention, mention.replace("always\n", "always"), slips[0]], [hiding, slips[1]])


@pytest.mark.parametrize("syntax", [TAGGED, CallSyntax(shape="name-json", call_start="<go>{name}", string_quote="~~")])
def test_an_unquoted_key_may_hold_a_space_but_hides_no_other_behind_one(check, syntax):
    tools = offered(f=holding(days=INTEGER) | {"additionalProperties": True})
    calls = [write_calls(syntax, [("f", {key: "x"})]) for key in ("days off", " days", "days ")]
    check(Binding(state=CLOSED, syntax=syntax, tools=encoded(tools)), calls[:1], calls[1:])


def test_a_bound_value_that_looks_like_flawed_markup_is_delivered(check):
    binding, *_ = calling(TAGGED, must_call=True)
    arguments = RIGHT | {"note": "a\n</parameter>\nparameter"}
    check(binding, [text := write_calls(TAGGED, [("forecast", arguments)])], [])
    splitter = CallSplitter(None, CLOSED, syntaxes=[TAGGED], tools=TOOLS, streams=False, bound=True)
    pieces = splitter.feed(text) + splitter.finish()
    assert [json.loads(piece.call.arguments) for piece in pieces if piece.call] == [arguments]


def test_without_a_marker_only_a_tools_name_begins_a_call(check):
    binding, right, wrong = calling(CallSyntax(shape="json", arguments_key="parameters"))
    check(binding, [right, '{"name": "Alice"}', f"Like {wrong}"], [wrong, " " + wrong.replace(" ", ""), right + wrong])


def test_channels(check):
    binding, *_ = calling(HARMONY, dialect=DIALECTS["Harmony"], state=UNDECIDED)
    thought, final = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant", "<|channel|>final<|message|>"
    preamble = "<|channel|>commentary<|message|>One moment.<|end|><|start|>assistant"
    headers = [
        "<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>",
        " to=functions.forecast<|channel|>commentary json<|message|>",
    ]
    right, wrong = ([thought + header + json.dumps(value) for header in headers] for value in (RIGHT, WRONG))
    words = [f"{thought}{final}Go to=town.", f"{final}Yes.<|return|>", right[0].replace(thought, thought + preamble)]
    check(binding, [*right, right[0] + "<|call|>", *words], [*wrong, wrong[1].replace(thought, preamble)])
    check(replace(binding, must_call=True), right, wrong + words)
    answers = [f"{thought}{final}{{}}", "<|channel|>final <|constrain|>json<|message|>{}"]
    check(replace(binding, schema=ANY_OBJECT), right + answers, [*words, thought + "{}"])


@pytest.mark.parametrize("name", DIALECTS)
def test_a_format_binds_only_the_answer(check, name):
    dialect = DIALECTS[name]
    start, end = ("".join(markers[:1]) for markers in (dialect.answer_starts, dialect.answer_ends))
    after = "".join(dialect.headers[:1]) + start if dialect.channels else "\n\n" + start
    binding = Binding(dialect=dialect, schema=ANY_OBJECT)
    for state, before in (UNDECIDED, f"{dialect.start}Hm.{dialect.end}"), (OPEN, f"Hm.{dialect.end}"), (CLOSED, ""):
        check(replace(binding, state=state), [before + after + "{}" + end], [before + after + "Yes." + end, before])


def test_json_may_stand_in_place_of_an_open_thought(check):
    right = ["{}", "\n{}", "</think>{}", "\nHm {}.</think>{}", "<b>Hm.</think>{}"]
    check(Binding(state=OPEN, schema=ANY_OBJECT), right, ["{} or?</think>{}", "[1]</think>{}", "Hm."])


def test_a_pattern_or_choices_bind_the_answer(check):
    check(Binding(regex=r"\d+"), ["12", "<think>Hm.</think>\n\n12"], ["a", " 12", "12\n"])
    check(Binding(state=OPEN, choices=("yes", 'n"o')), ["Hm.</think>\nyes", '</think>n"o'], ["yes", "</think>maybe"])


def test_a_probe_allows_one_text(allowed):
    assert allowed(only_text('a"b'), ('a"b', "a", 'a"b ', "")) == ['a"b']


def test_there_is_no_grammar_where_nothing_can_be_bound():
    binding, *_ = calling(HERMES)
    for fields in {"syntax": None}, {"tools": b"[1]"}, {"only": ("other",), "must_call": True}, {"regex": "(?=a)"}:
        assert grammar_for(replace(binding, **fields)) is None


def test_a_repeated_request_gets_the_same_grammar():
    assert grammar_for(calling(HERMES)[0]) is grammar_for(calling(HERMES)[0])


def test_llama_server_keeps_to_a_grammar_whose_markers_are_control_tokens():
    binding, right, wrong = calling(HERMES, state=OPEN, engine="llama.cpp")
    scripts = {"<1>": f"Not {wrong}.</think>So: {right} Done.", "<2>": f"Hm.</think>{wrong}"}
    fields = {"grammar": grammar_for(binding).text, "preserved_tokens": llama.MARKERS, "max_tokens": 250}
    with llama.serve(scripts, None, control=llama.MARKERS) as url:
        replies = [httpx.post(f"{url}/v1/completions", json={"prompt": cue} | fields, timeout=60) for cue in scripts]
    free, bound = (reply.json()["choices"][0]["text"] for reply in replies)
    assert free == scripts["<1>"]
    assert bound.startswith(scripts["<2>"].partition("F")[0]) and '"F"' not in bound
