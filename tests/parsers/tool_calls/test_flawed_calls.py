"""A call that the model plainly meant is delivered, flaws and all. One with two readings stays text."""

import json
import random
import re
from dataclasses import replace

import pytest
from slips import TOOLS, TURNS, slips, verdict

from support.call_reading import calls_in
from thinkproxy.parsers import Kind, PromptState
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.tool_calls import WELL_KNOWN_CALLS, CallSplitter, CallSyntax, write_calls
from thinkproxy.parsers.tool_calls.known import with_relatives
from thinkproxy.parsers.tool_calls.splitter import MAX_HELD


def syntax_with(marker):
    return next(syntax for syntax in WELL_KNOWN_CALLS if marker in write_calls(syntax, TURNS[0]))


HERMES, QWEN, GLM, MINIMAX = WELL_KNOWN_CALLS[:4]
GEMMA, MISTRAL, DEEPSEEK = syntax_with('<|"|>'), syntax_with("[ARGS]"), syntax_with("DSML｜tool_calls")
PYTHONIC, HARMONY, KIMI = syntax_with("python_start"), syntax_with("to="), syntax_with("functions.weather:0")
UNSEEN = [
    replace(
        QWEN, section_start="<x:act>", section_end="</x:act>", argument_start="<slot={key}>", argument_end="</slot>"
    ),
    replace(GLM, call_start="<use>{name}\n", argument_start="<field>{key}</field>\n<arg_value>", call_end="</use>"),
    replace(GLM, section_start="<all>\n", call_start="<one>{name}", call_end="\n</one>", section_end="\n</all>"),
    CallSyntax(shape="name-json", call_start='<run tool="{name}">\n', call_end="\n</run>"),
    CallSyntax(shape="json", section_start="<|act|>[", separator=",", section_end="]<|done|>", name_key="op"),
]
LAMP = {"on": {"type": "boolean"}, "level": {"type": "number"}, "hour": {"type": "integer"}, "data": {}}
OFFERED = [*TOOLS, {"function": {"name": "lamp", "parameters": {"properties": LAMP}}}]
OSLO = ("weather", {"city": "Oslo", "days": 3})


def splitter_for(syntax, **options):
    syntaxes = [syntax] if syntax else WELL_KNOWN_CALLS
    return CallSplitter(THINK, PromptState.CLOSED, syntaxes=syntaxes, tools=OFFERED, **options)


def read(syntax, text, size=1 << 20, complete=True):
    """The answer, and the name, the arguments' text and the repairs of each call that ended."""
    splitter = splitter_for(syntax)
    pieces = [piece for i in range(0, len(text), size) for piece in splitter.feed(text[i : i + size])]
    pieces += splitter.finish(complete=complete)
    calls, name, arguments = [], "", ""
    for call in (piece.call for piece in pieces if piece.call):
        name, arguments = (call.name, call.arguments) if call.name else (name, arguments + call.arguments)
        calls += [(name, arguments, call.repairs)] if call.ended else []
    return "".join(piece.text for piece in pieces if piece.kind is Kind.ANSWER), calls


def parsed(calls):
    return [(name, json.loads(arguments)) for name, arguments, _ in calls]


def flawed(syntax, old, new, call=OSLO):
    text = write_calls(syntax, [call])
    assert old in text
    return text.replace(old, new, 1)


@pytest.mark.parametrize("syntax", [*WELL_KNOWN_CALLS, *UNSEEN], ids=lambda syntax: syntax.summary)
def test_one_slip_gives_the_right_call_or_text(syntax):
    rng, verdicts = random.Random(0), []
    for calls in TURNS:
        assert [repairs for *_, repairs in read(syntax, write_calls(syntax, calls))[1]] == [()] * len(calls)
        for text in slips(syntax, calls, rng):
            answer, delivered = whole = read(syntax, text)
            verdicts.append(verdict(parsed(delivered), calls))
            assert verdicts[-1] != "wrong", text
            assert verdicts[-1] == "right" or answer, text
            assert rng.random() < 0.7 or read(syntax, text, size=rng.randint(1, 7)) == whole, text
    assert verdicts.count("right") > len(verdicts) / 3


@pytest.mark.parametrize("syntax", [s for s in WELL_KNOWN_CALLS if s.shape == "tagged"], ids=lambda s: s.summary)
def test_a_slip_around_an_empty_value_gives_no_wrong_call(syntax):
    calls = [("save", {"path": "", "body": "x"})]
    for text in slips(syntax, calls, random.Random(0)):
        assert verdict(parsed(read(syntax, text)[1]), calls) != "wrong", text


REPAIRS = [
    (QWEN, "</function>\n", "", "misspelt delimiter"),
    (QWEN, "\n</function>\n</tool_call>", "", "missing closer"),
    (QWEN, "</parameter>\n", "", "missing closer"),
    (QWEN, "</parameter>", "", "missing closer"),
    (QWEN, "</parameter>", "</parameter>\n</parameter>", "stray closer"),
    (QWEN, "</parameter>", "</city>", "misspelt delimiter"),
    (QWEN, "</parameter>", "</value>", "misspelt delimiter"),
    (QWEN, "</function>", "</function_call>", "misspelt delimiter"),
    (QWEN, "<tool_call>\n", "", "missing opener"),
    (QWEN, "<tool_call>", "<tool_call>\n<tool_call>", "misspelt delimiter"),
    (QWEN, "=days>", "=days", "misspelt delimiter"),
    (QWEN, "=days>", ' name="days">', "misspelt delimiter"),
    (QWEN, "=weather", '="weather"', "misspelt delimiter"),
    (QWEN, "weather", "Weather", "name"),
    (QWEN, "</function>", "</weather>", "misspelt delimiter"),
    (QWEN, "<function=weather>", "<function>weather</function>", "misspelt delimiter"),
    (QWEN, "<function=weather>", '<invoke name="weather">', "misspelt delimiter"),
    (QWEN, "<function=", "function=", "misspelt delimiter"),
    (QWEN, "=weather>", "=weather>\n</parameter>", "stray closer"),
    (QWEN, "=days>", "=days>>", "stray opener"),
    (QWEN, "</parameter>\n<parameter=", "</param>\n<param=", "misspelt delimiter"),
    (HERMES, '{"name"', '"name"', "misspelt delimiter"),
    (GEMMA, "call:", "", "misspelt delimiter"),
    (GLM, "days</arg_key>", "days", "misspelt delimiter"),
    (GLM, "weather", "weather</arg_value>", "misspelt delimiter"),
    (MINIMAX, '"days"', '"days" type="integer"', "misspelt delimiter"),
    (DEEPSEEK, ' string="true"', "", "misspelt delimiter"),
    (HERMES, '"days"', '"days', "quotes"),
    (HERMES, '"name"', '""name"', "quotes"),
    (HERMES, '"Oslo"', 'Oslo"', "quotes"),
    (HERMES, "}}", "}}>", "misspelt delimiter"),
    (HERMES, "<tool_call>", "<tool_call>\n```", "misspelt delimiter"),
    (GEMMA, '<|"|>Oslo', "Oslo", "quotes"),
    (GEMMA, "<tool_call|>", "<turn|>", "misspelt delimiter"),
    (HARMONY, "<|channel|>commentary json", "<|constrain|>json", "misspelt delimiter"),
    (GLM, "</tool_call>", "", "missing closer"),
    (GLM, "<arg_value>", "<arg_value><arg_value>", "stray opener"),
    (GLM, "<arg_value>", "", "misspelt delimiter"),
    (MINIMAX, '"days"', "days", "misspelt delimiter"),
    (MINIMAX, '"weather"', "'weather'", "misspelt delimiter"),
    (HERMES, "}}", "}", "missing closer"),
    (HERMES, "}}", "}}}", "misspelt delimiter"),
    (HERMES, "3}", "3,}", "comma"),
    (HERMES, '"Oslo",', '"Oslo"', "comma"),
    (HERMES, '"Oslo"', "'Oslo'", "quotes"),
    (HERMES, '"city"', "city", "quotes"),
    (HERMES, '"weather"', "weather", "quotes"),
    (HERMES, '{"name"', '{{"name"', "stray punctuation"),
    (HERMES, "3", '"3"', "type"),
    (HERMES, "</tool_call>", "<tool_call>", "missing closer"),
    (GEMMA, '<|"|>Oslo<|"|>', "Oslo", "quotes"),
    (GEMMA, "3", '<|"|>3<|"|>', "type"),
    (GEMMA, "3}", "3", "missing closer"),
    (MISTRAL, "[ARGS]", "", "misspelt delimiter"),
    (KIMI, ":0", "", "misspelt delimiter"),
    (PYTHONIC, "3)", "3,)", "comma"),
]


@pytest.mark.parametrize(("syntax", "old", "new", "repair"), REPAIRS, ids=lambda v: v if isinstance(v, str) else "")
@pytest.mark.parametrize("is_long", [False, True])
def test_a_flaw_is_repaired_and_named(syntax, old, new, repair, is_long):
    text, padding = flawed(syntax, old, new), " x" * MAX_HELD * is_long
    for size in 3, len(text):
        answer, calls = read(syntax, text.replace("Oslo", "Oslo" + padding), size)
        assert (answer, parsed(calls)) == ("", [("weather", {"city": "Oslo" + padding, "days": 3})])
        assert repair in calls[0][2]


@pytest.mark.parametrize(
    ("own", "text"),
    [
        (QWEN, write_calls(HERMES, [OSLO])),
        (HERMES, write_calls(QWEN, [OSLO])),
        (UNSEEN[0], '<x:act>{"name": "weather", "arguments": {"city": "Oslo", "days": 3}}</x:act>'),
        (DEEPSEEK, write_calls(DEEPSEEK, [OSLO]).replace("tool_calls", "function_calls")),
        (QWEN, write_calls(QWEN, [("weather", {"arguments": OSLO[1]})])),
        (HERMES, write_calls(HERMES, [("weather", {"parameters": json.dumps(OSLO[1])})])),
        (HERMES, f'<tool_call>{{"function": {{"name": "weather", "args": {json.dumps(OSLO[1])}}}}}</tool_call>'),
        (HARMONY, f"<|channel|>analysis to=functions.weather code<|message|>{json.dumps(OSLO[1])}"),
        (HARMONY, f"<|channel|>commentary to=functions.weather<|channel|>commentary<|message|>{json.dumps(OSLO[1])}"),
        (HERMES, f"<tool_call>{json.dumps({'name': 'weather', **OSLO[1]})}</tool_call>"),
        (QWEN, write_calls(QWEN, [OSLO]).replace("parameter", "param")),
        (None, json.dumps({"name": "weather", "parameters": OSLO[1]})),
        (None, '[weather(city="Oslo", days=3)]'),
        (PYTHONIC, '[weather(city="Oslo", days=3)]<|python_end|>'),
        (QWEN, f"<tool_call>\n<function=weather>\n{json.dumps(OSLO[1])}\n</function>\n</tool_call>"),
        (QWEN, write_calls(QWEN, [OSLO]).replace("\n", "\r\n")),
        (GLM, f"<tool_call>weather\n{json.dumps(OSLO[1])}</tool_call>"),
        (GEMMA, '<|tool_call>call:weather(city="Oslo", days=3)<tool_call|>'),
        (DEEPSEEK, write_calls(DEEPSEEK, [OSLO]).replace("｜DSML｜", "")),
        (DEEPSEEK, write_calls(DEEPSEEK, [OSLO]).replace("｜", "|")),
        (MINIMAX, write_calls(MINIMAX, [OSLO]).replace("minimax:", "")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_way_to_write_the_call(own, text):
    answer, calls = read(own, text, size=2)
    assert (answer, parsed(calls)) == ("", [OSLO])


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (HERMES, flawed(HERMES, "3}}", "3")),
        (HERMES, flawed(HERMES, '"Oslo"', '"Oslo')),
        (HERMES, flawed(HERMES, "2}", "2", TURNS[3][0])),
        (MISTRAL, flawed(MISTRAL, "2}", "2}}", TURNS[3][0])),
        (GEMMA, flawed(GEMMA, 'Oslo<|"|>', "Oslo")),
        (GEMMA, flawed(GEMMA, '<|"|>Oslo<|"|>', "Oslo, note: cold")),
        (QWEN, flawed(QWEN, "<parameter=days>\n", "")),
        (QWEN, flawed(QWEN, "=days>", "=Buy milk.")),
        (QWEN, flawed(QWEN, "\n</parameter>", "</div>")),
        (QWEN, flawed(QWEN, "=weather>", "=weather>\n</function>")),
        (QWEN, flawed(QWEN, "</parameter>", "</parameter>\n</function>")),
        (QWEN, flawed(QWEN, "</parameter>", "</parameter>\nand")),
        (QWEN, flawed(QWEN, "</parameter>\n<parameter=days", "<parameter=unit")),
        (QWEN, flawed(QWEN, "=city>\nOslo\n</parameter>", "=city=Oslo>")),
        (QWEN, flawed(QWEN, "\n</parameter>\n", "")),
        (GLM, flawed(GLM, "<arg_value>", "<arg_key>")),
        (GLM, flawed(GLM, "</arg_value>", "<arg_key>")),
        (GLM, flawed(GLM, "</arg_value><arg_key>days</arg_key><arg_value>", "<arg_key>days</arg_key>")),
        (MINIMAX, flawed(MINIMAX, '\n<parameter name="days">3</parameter>', "3")),
        (MINIMAX, flawed(MINIMAX, ">Oslo", ' value="Oslo">')),
        (DEEPSEEK, flawed(DEEPSEEK, '"true">Oslo', '"Oslo">')),
        (
            replace(MINIMAX, strings="cdata"),
            flawed(MINIMAX, "Oslo</", "<![CDATA[Oslo]]>/").replace("3", "<![CDATA[3]]>"),
        ),
        (HERMES, '<tool_call>{"name": "weather", "city": "Oslo", "arguments": {"days": 3}}</tool_call>'),
        (HERMES, flawed(HERMES, '"Oslo"', "“Oslo”")),
        (GEMMA, flawed(GEMMA, 'Oslo<|"|>', 'Oslo"', TURNS[0][0])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_two_readings_leave_text_and_are_counted(syntax, text):
    splitter = splitter_for(syntax)
    assert "".join(piece.text for piece in splitter.feed(text) + splitter.finish()) == text
    assert splitter.unreadable_calls > 0


@pytest.mark.parametrize("frame", ["{}\n{}", "{}, {}", "[{}, {}]"])
def test_two_calls_in_one_pair_of_tags(frame):
    objects = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in TURNS[4])
    answer, calls = read(HERMES, f"<tool_call>\n{frame.format(*objects)}\n</tool_call>", size=2)
    assert (answer, parsed(calls)) == ("", TURNS[4])


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (QWEN, "<tool_call>\n<function=lamp/>\n</tool_call>"),
        (GEMMA, "<|tool_call>call:lamp<tool_call|>"),
        (KIMI, flawed(KIMI, "{}", "", ("lamp", {}))),
        (HERMES, flawed(HERMES, "{}", "[]", ("lamp", {}))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_call_with_no_body(syntax, text):
    answer, calls = read(syntax, text, size=2)
    assert (answer, parsed(calls)) == ("", [("lamp", {})])


def test_tokens_show_where_a_comma_is_missing():
    [call] = TURNS[3]
    assert parsed(read(GEMMA, flawed(GEMMA, '<|"|>,<|"|>', '<|"|><|"|>', call))[1]) == [call]


def test_prose_after_a_call_that_lacks_its_last_closer():
    text = flawed(QWEN, "</tool_call>", "One moment.")
    answer, calls = read(QWEN, text, size=2)
    assert (answer.strip(), parsed(calls)) == ("One moment.", [OSLO])
    assert read(QWEN, text, complete=False) == (text, [])  # the value might have gone on


def test_a_token_that_is_longer_than_its_tag_stays_out_of_a_value():
    token = "]<]x[>["
    tags = {"argument_start": token + "<{key}>", "argument_end": token + "</{key}>", "item_key": "item"}
    syntax = CallSyntax(shape="tagged", call_start="<run {name}>", call_end="</run>", **tags)
    assert parsed(read(syntax, write_calls(syntax, [OSLO]))[1]) == [OSLO]
    assert read(syntax, flawed(syntax, "Oslo", "Oslo" + token))[1] == []


@pytest.mark.parametrize("syntax", WELL_KNOWN_CALLS, ids=lambda syntax: syntax.summary)
def test_a_limit_never_leaves_part_of_a_call(syntax):
    text = write_calls(syntax, [OSLO])
    for size in range(len(text)):
        assert parsed(read(syntax, text[:size], complete=False)[1]) in ([], [OSLO]), text[:size]


@pytest.mark.parametrize(
    "value",
    [
        *("<b>x</b>", "<section>\nx\n</section>", "<parameter>x</parameter>", "a\n</function>", "a\n</tool_call>"),
        *("a\n\n", "a\r", "End with </parameter> and </function> then </tool_call>."),
        *('ends = [\n"</parameter>",\n"</arg_value>",\n]', '<a>\n  <param name="body">x</param>\n</a>'),
        '<parameter name="x">1</parameter>\n<parameter name="y">2</parameter>',
    ],
)
@pytest.mark.parametrize("syntax", [QWEN, GLM, MINIMAX], ids=lambda syntax: syntax.summary)
def test_a_flawless_value_that_ends_like_markup_stays_exact(syntax, value):
    for call in ("save", {"path": value, "body": value}), ("save", {"path": value}):
        assert parsed(read(syntax, write_calls(syntax, [call]))[1]) == [call]


def test_a_tool_that_is_not_offered_is_delivered_as_written():
    call = ("forecast", {"city": "Oslo"})
    for syntax in WELL_KNOWN_CALLS:
        assert parsed(read(syntax, write_calls(syntax, [call]))[1]) == [call]


@pytest.mark.parametrize(
    ("key", "text", "spelled"),
    [
        ("hour", "07", "7"),
        ("hour", "+5", "5"),
        ("hour", "1" * 5000, "1" * 5000),
        ("level", ".5", "0.5"),
        ("level", "-5.", "-5"),
        ("level", "1e999", "1e999"),
        ("on", "TRUE", "true"),
        ("data", "[" * 300 + "]" * 300, "[" * 300 + "]" * 300),
    ],
    ids=lambda value: value[:9],
)
@pytest.mark.parametrize("syntax", [HERMES, QWEN, GEMMA, PYTHONIC], ids=lambda syntax: syntax.summary)
def test_a_value_has_its_plain_meaning_exactly(syntax, key, text, spelled):
    [(_, arguments, _)] = read(syntax, flawed(syntax, "4242", text, ("lamp", {key: 4242})), size=7)[1]
    assert arguments.replace(" ", "") == f'{{"{key}":{spelled}}}'


@pytest.mark.parametrize("syntax", [*with_relatives(WELL_KNOWN_CALLS), *UNSEEN], ids=lambda syntax: syntax.summary)
def test_each_bound_call_streams_from_its_name_on(syntax):
    calls = [OSLO, ("save", {"body": "x" * 300 + "§"})]
    first, second, rest = re.split("(?=Oslo)|(?=§)", write_calls(syntax, calls))
    assert splitter_for(syntax).feed(first) == []
    splitter = splitter_for(syntax, bound=True)
    pieces = splitter.feed(first)
    assert [piece.call.name for piece in pieces] == ["weather"]
    pieces += [piece for character in second for piece in splitter.feed(character)]
    assert "x" * 100 in calls_in(pieces)[1][1]
    assert calls_in(pieces + splitter.feed(rest) + splitter.finish()) == calls
