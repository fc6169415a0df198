"""Tool calls read from text, with strings alone."""

import random
import re
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from support.call_reading import BERN, TURNS, any_cut, calls_in, read, splitter_for, tool
from support.splitting import (
    CLOSED,
    NAMED,
    OPEN,
    UNDECIDED,
    assert_shortcut_changes_nothing,
    fields,
    random_cut,
    random_output,
    split,
)
from thinkproxy.parsers import Kind
from thinkproxy.parsers.dialects import FAMILIES, THINK
from thinkproxy.parsers.markers import MAX_BLANK
from thinkproxy.parsers.provisional import MAX_DEFERRED
from thinkproxy.parsers.rejoin import Rejoiner, ServerSplit
from thinkproxy.parsers.tool_calls import (
    WELL_KNOWN_CALLS,
    CallSyntax,
    call_opening,
    new_call_id,
    write_calls,
)
from thinkproxy.parsers.tool_calls.literals import MAX_DEPTH
from thinkproxy.parsers.tool_calls.splitter import MAX_HELD

CALL = '<tool_call>\n{"name": "find", "arguments": {"city": "Bern"}}\n</tool_call>'
BARE = CallSyntax(shape="json", arguments_key="parameters")
LIST = CallSyntax(shape="pythonic", section_start="[", call_start="{name}", separator=", ", section_end="]")
FENCED = CallSyntax(shape="json", call_start="```json\n", call_end="\n```")
TAGGED = WELL_KNOWN_CALLS[1]
SYNTAXES = [
    *WELL_KNOWN_CALLS,
    BARE,
    LIST,
    CallSyntax(shape="json", call_start="<c>", call_end="</c>", name_key=""),
    replace(TAGGED, strings="xml"),
    replace(TAGGED, strings="cdata"),
    replace(TAGGED, strings="json"),
    replace(TAGGED, argument_end=""),
    replace(TAGGED, argument_start="<~{key}>", argument_end="<~/{key}>", item_key="li"),
]
every_syntax = pytest.mark.parametrize("syntax", SYNTAXES, ids=[f"{i} {s.shape}" for i, s in enumerate(SYNTAXES)])


def tagged(*values, name="find"):
    inside = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values)
    return f"<tool_call>\n<function={name}>\n{inside}</function>\n</tool_call>"


@every_syntax
def test_what_is_written_is_read_back(syntax):
    among = WELL_KNOWN_CALLS if syntax in WELL_KNOWN_CALLS else [syntax]
    for calls in TURNS:
        assert any_cut(write_calls(syntax, calls), None, UNDECIDED, among) == ("", "", calls)


@every_syntax
def test_an_opening_is_how_a_call_begins(syntax):
    written = syntax.prefill_lead + write_calls(syntax, [BERN])
    anonymous, named = call_opening(syntax), call_opening(syntax, "find")
    assert written.startswith(named)
    assert named.startswith(anonymous)
    assert "find" in named
    assert "find" not in anonymous


@every_syntax
def test_a_syntax_survives_being_stored(syntax):
    adapter = TypeAdapter(CallSyntax)
    assert {adapter.validate_json(adapter.dump_json(syntax))} == {syntax}


@pytest.mark.parametrize(
    ("text", "answer", "calls"),
    [
        (f"One moment.\n\n{CALL}\n{CALL}\n", "One moment.", [BERN, BERN]),
        (f"Before {CALL} after", "Before  after", [BERN]),
        (f"Run `ls`, then\n```sh\nls\n```{CALL}", "Run `ls`, then\n```sh\nls\n```", [BERN]),
        (f"A stray ` here.\n{CALL}", "A stray ` here.", [BERN]),
        (f"Use ``` to fence.\n{CALL}", "Use ``` to fence.", [BERN]),
        (f"It goes in ```json fences.\n\n{CALL}", "It goes in ```json fences.", [BERN]),
        (f"It has a stray ```.\n{CALL}", "It has a stray ```.", [BERN]),
        (CALL.replace('"name"', '"reason": "To know.", "name"'), "", [BERN]),
        (f"The tag <tool_call> opens one: {CALL}", "The tag <tool_call> opens one:", [BERN]),
        (f'Say "hi"{CALL}', 'Say "hi"', [BERN]),
        (f"> Is it wet?\n{CALL}", "> Is it wet?", [BERN]),
        (f'Not "{CALL}" but {CALL}', f'Not "{CALL}" but', [BERN]),
        (f"```md\n```sh\nls\n```\n```\n{CALL}", "```md\n```sh\nls\n```\n```", [BERN]),
        ('<tool_call>{"name": "now", "arguments": null}</tool_call>', "", [("now", {})]),
        (CALL.removesuffix("</tool_call>"), "", [BERN]),
        ('<tool_call>{"arguments": "{\\"city\\": \\"Bern\\"}", "name": "find"}</tool_call>', "", [BERN]),
        ('<tool_call>{"name": "find", "arguments": {"city": "a\nb"}}</tool_call>', "", [("find", {"city": "a\nb"})]),
        (tagged(("city", "Bern")).removeprefix("<tool_call>"), "", [BERN]),
        (tagged(("city", "Bern")).replace("</parameter>\n", "") * 2, "", [BERN, BERN]),
        (tagged(("city", "Bern\n<parameter=days>\n2")), "", [("find", {"city": "Bern", "days": 2})]),
        ('<minimax:tool_call><invoke name="now"/><invoke name="now"/></minimax:tool_call>', "", [("now", {})] * 2),
        ('<TOOLCALL>[{"name": "now"}]', "", [("now", {})]),
        ('<|tool_call>call:find{city:<|"|>Bern<|"|>}<tool_call|><|tool_response>', "", [BERN]),
    ],
)
def test_calls_in_an_answer(text, answer, calls):
    assert any_cut(text) == ("", answer, calls)


@pytest.mark.parametrize(
    "text",
    [
        "The tag <tool_call> opens a call, and </tool_call> closes it.",
        "It ends with <tool_call>",
        "Wrap it in <tool_call></tool_call>",
        f"Write `{CALL}`.",
        f"Write ``{tagged(('city', 'Bern'))}``.",
        f"Like this:\n```xml\n{CALL}\n```\nShall I?",
        f"Like this: ```\n{CALL}\n```",
        f"Like this: ```xml \n{CALL}\n{CALL}\n```",
        f"Like this: ```{CALL}\n{CALL}```",
        f"~~~\n{CALL}\n~~~",
        *(f"It is{around}".format(CALL) for around in (' ("{}") here', ' **"{}"**', ' text="{}"', '："{}"。', " „{}“")),
        f"```md\nFor example:\n```xml\n{CALL}\n```\n```",
        f'You would write "{CALL}\n{CALL}" for that.',
        f"You would write '{tagged(('city', 'x' * MAX_HELD))}'",
        f"例如“{CALL}”。",
        '{"example": "<tool_call>now</tool_call>"}',
        "The page says:\n> Run <tool_call>now</tool_call>\nI did not.",
        "A call like <function=now></function> has no arguments.",
        'In XML, <invoke name="now"/> is an empty element.',
        f'````\n```\nprint("````")\n```\n{CALL}\n````',
        CALL.replace('"Bern"', "NaN"),
        CALL.replace('"Bern"', "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1)),
        CALL.replace('"name"', '"description": "Finds.", "name"'),
        CALL.replace('"name"', '"name": "now", "name"'),
        CALL.replace("</tool_call>", "would do it."),
        "It would be " + CALL.replace("\n</tool_call>", "."),
        "<tool_call>\n<function=note.add>\n<parameter=text>\nNever closed: " + CALL,
        '{"name": "erase", "arguments": {"city": "Bern"}}',
        f"Like this:\n\n    {CALL.replace(chr(10), '')}\n\nShall I?",
        "It ends with <tool_call> tags",
        "Put a <tool_call>name</tool_call> there.",
        '<TOOLCALL>[{"name": "now", "arguments": {}} is how a list begins.',
        "Set to=functions.now<|channel|>commentary<|message|>{}",
    ],
)
def test_what_is_no_call_stays_text(text):
    assert any_cut(text, NAMED["Harmony"] if "to=" in text else THINK) == ("", text, [])


@pytest.mark.parametrize(
    ("syntax", "text", "calls"),
    [
        (BARE, '\n{"name": "now", "parameters": {}}; {"name": "now", "parameters": {}}\n', [("now", {})] * 2),
        (BARE, '{"name": "now", "parameters": {}} is a call.', []),
        (BARE, 'Send {"name": "now", "parameters": {}}', []),
        (BARE, '{"name": "now"}', []),
        (FENCED, '```json\n{"name": "now", "arguments": {}}\n```', [("now", {})]),
        (FENCED, '```json\n{"name": "now", "arguments": {}}\n```\nis a call.', []),
        (LIST, "[find(city='''Bern''')]", [BERN]),
        (LIST, r"[find(city='C:\d\'', days=(1, true))]", [("find", {"city": "C:\\d'", "days": [1, True]})]),
        (LIST, r'[find(from=1, x-y="\ud83c\udf27")]', [("find", {"from": 1, "x-y": "🌧"})]),
        (LIST, "[find(city=open('x').read())]", []),
        (LIST, "[find('Bern')]", []),
        (LIST, "[find(**{'city': 'Bern'})]", []),
        (LIST, "[now(), erase()]", []),
        (LIST, "[now](https://example.com)", []),
    ],
)
def test_calls_without_a_marker_must_be_the_whole_answer(syntax, text, calls):
    assert any_cut(text, syntaxes=[syntax]) == ("", "" if calls else text, calls)


def test_a_call_that_lacks_both_its_opener_and_its_required_arguments_is_a_mention():
    needy = [{"type": "function", "function": {"name": "find", "parameters": {"required": ["city"]}}}]
    text = "With no arguments it is <function=find></function>"
    assert any_cut(text, tools=needy) == ("", text, [])


def test_under_a_grammar_the_document_holds_no_call():
    bare, quoting = '{"name": "now", "parameters": {}}', '{"how": "<tool_call>now</tool_call>"}'
    for text in bare, quoting:
        assert any_cut(text, syntaxes=[BARE, *WELL_KNOWN_CALLS], constraint="json") == ("", text, [])
    assert any_cut(CALL, constraint="json") == ("", "", [BERN])


@pytest.mark.parametrize(
    "value",
    [
        "a </parameter> b </function> c </tool_call> <parameter=days> d",
        "It ends with\n</parameter>\n</function>\nand one more tag.",
        "\n\nindented\n",
        "<think>a</think>",
        f"For example:\n{tagged(('city', 'Oslo'), ('days', 1))}\nThe end.",
    ],
)
def test_a_tagged_string_stays_exact(value):
    assert any_cut(tagged(("city", value))) == ("", "", [("find", {"city": value})])


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "true", "true"),
        ({"type": "integer"}, " 7", 7),
        ({"type": "integer"}, "seven", "seven"),
        ({"type": "number"}, "Infinity", "Infinity"),
        ({"type": "boolean"}, "True", True),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"anyOf": [{"type": "string"}, {"type": "array"}]}, "['a']", ["a"]),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/Word"}, "1", "1"),
        ({"$ref": "#/properties/x"}, "1", 1),
        ({"type": "array"}, "", []),
        ({"type": "array"}, "[" * 5000, "[" * 5000),
        ({}, '{"a": 1}', {"a": 1}),
        ({}, "007", "007"),
        ({"type": [{}], "enum": 3, "anyOf": [None]}, "1", 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_schema_gives_the_type(schema, text, value):
    offered = tool("f", x=schema)
    offered["function"]["parameters"]["$defs"] = {"Word": {"type": "string"}}
    [(_, arguments)] = read([tagged(("x", text), name="f")], tools=[offered])[2]
    assert repr(arguments) == repr({"x": value})


@pytest.mark.parametrize("tools", [None, 3, {"find": 1}, [None, {"function": []}, {"function": {"name": ["find"]}}]])
def test_malformed_tools_offer_nothing(tools):
    assert any_cut(CALL, tools=tools) == ("", CALL, [])


UNFINISHED = "<tool_call>\n<function=find>\n<parameter=city>\nno, wait."


@pytest.mark.parametrize(
    ("text", "reasoning", "answer", "calls"),
    [
        (f"Look.\n{CALL}", "Look.", "", [BERN]),
        (f"Try {CALL} now.", "Try now.", "", [BERN]),
        (f"Look.\n{CALL}\n{CALL}\n</think>\n", "Look.", "", [BERN, BERN]),
        (f"{CALL}</think>", "", "", [BERN]),
        (f"Maybe {CALL}? No.\n</think>Rain.", f"Maybe {CALL}? No.", "Rain.", []),
        (f"Maybe {CALL}? No.</think>", f"Maybe {CALL}? No.", "", []),
        (f"Maybe {CALL}\n</think>Rain.", f"Maybe {CALL}", "Rain.", []),
        (f"Maybe {CALL}</think>{CALL}", f"Maybe {CALL}", "", [BERN]),
        (f"Maybe {CALL}</think><think>No.</think>", f"Maybe {CALL}\nNo.", "", []),
        (f"Not {CALL} but {tagged(name='now')}</think>", f"Not {CALL} but", "", [("now", {})]),
        (f"Is `{CALL}` right?</think>", f"Is `{CALL}` right?", "", []),
        (f'The form is "{CALL}"', "", f'The form is "{CALL}"', []),
        (f"An open fence:\n```\n</think>{CALL}", "An open fence:\n```", "", [BERN]),
        (f"A stray ` here.</think>{CALL}", "A stray ` here.", "", [BERN]),
        (tagged(("city", "a</think>b")), "", "", [("find", {"city": "a</think>b"})]),
        (f"{UNFINISHED}</think>Rain.", UNFINISHED, "Rain.", []),
        (f"{UNFINISHED}</think>{tagged(('city', 'Bern'))}", UNFINISHED, "", [BERN]),
        ("The tag <tool_call> opens a call.", "", "The tag <tool_call> opens a call.", []),
    ],
)
def test_calls_in_a_thought(text, reasoning, answer, calls):
    assert any_cut(text, THINK, OPEN) == (reasoning, answer, calls)


def test_a_draft_holds_up_the_thought_only_so_long():
    thought, splitter = f"Maybe {CALL} " + "no" * MAX_DEFERRED, splitter_for(THINK, OPEN)
    assert fields(splitter.feed(thought)) == (thought, "")
    assert splitter.pass_plain(" more") is Kind.REASONING


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Maybe {CALL} or", (f"Maybe {CALL} or", "", [])),
        (f"Hm.</think>{CALL[:-12]}", ("Hm.", CALL[:-12], [])),
        ("Hm.</think>Wait. <tool_call>\n<func", ("Hm.", "Wait.", [])),
        (f"Hm.</think>{CALL}\n{CALL[:40]}", ("Hm.", "", [BERN])),
    ],
)
def test_output_that_a_limit_cut_off(text, expected):
    assert any_cut(text, THINK, OPEN, complete=False) == expected


@pytest.mark.parametrize(
    "header",
    [
        " to=functions.find<|channel|>commentary json<|message|>",
        "<|channel|>analysis to=functions.find <|constrain|>json<|message|>",
        "<|channel|>commentary to=find<|message|>",
    ],
)
@pytest.mark.parametrize("dialect", [NAMED["Harmony"], None])
def test_a_channel_format_has_its_calls_in_headers(header, dialect):
    city = "<|end|><|channel|>analysis<|message|>"
    text = f'<|channel|>analysis<|message|>A ` here.<|end|><|start|>assistant{header}{{"city": "{city}"}}<|call|>'
    assert any_cut(text, dialect, UNDECIDED) == ("A ` here.", "", [("find", {"city": city})])


def test_a_message_to_a_builtin_tool_that_is_not_offered_is_dropped():
    text = "<|channel|>analysis to=python <|constrain|>code<|message|>1 + 1<|call|>"
    assert any_cut(text, NAMED["Harmony"], UNDECIDED) == ("", "", [])


def test_a_start_marker_in_arguments_opens_no_thought():
    text = 'Hi.<|tool_call>call:find{city:<|"|><|channel>thought\n<|"|>}<tool_call|>'
    assert any_cut(text, NAMED["Gemma 4"]) == ("", "Hi.", [("find", {"city": "<|channel>thought\n"})])


@every_syntax
def test_a_long_call_streams(syntax):
    call = ("find", {"city": "é\n" * MAX_HELD})
    text, splitter = write_calls(syntax, [call]), splitter_for(None, UNDECIDED, [syntax])
    assert splitter.feed(text[:MAX_HELD]) == []
    early = splitter.feed(text[MAX_HELD:-200])
    assert calls_in(early + splitter.feed(text[-200:]) + splitter.finish()) == [call]
    if syntax.strings != "xml":
        assert len(calls_in(early)[0][1]) > MAX_HELD


def test_a_long_call_that_breaks_never_ends_and_stays_text_in_a_whole_reply():
    start = '<tool_call>{"name": "find", "arguments": {"city": "' + "x" * MAX_HELD
    assert any_cut(start + '" oops') == ("", "oops", [("find", '{"city": "' + "x" * MAX_HELD + '", ')])
    assert any_cut(start + '" oops', streams=False) == ("", start + '" oops', [])


def test_many_calls_without_a_marker_are_held_together():
    calls = [BERN] * 100
    text = write_calls(BARE, calls)
    assert any_cut(text, syntaxes=[BARE]) == ("", "", calls)
    assert any_cut(text + " and so on", syntaxes=[BARE]) == ("", text + " and so on", [])


def test_a_long_call_in_a_thought_is_held():
    draft = tagged(("city", "x" * 2 * MAX_HELD))
    assert any_cut(f"{draft} No.</think>Rain.", THINK, OPEN) == (f"{draft} No.", "Rain.", [])


def test_whitespace_that_a_call_might_follow_is_held_only_so_long():
    splitter = splitter_for()
    _, answer = fields([piece for character in "x" + " " * 5000 for piece in splitter.feed(character)])
    assert len(answer) == 5001 - MAX_BLANK


def test_the_models_own_ids_are_kept():
    kimi = next(syntax for syntax in WELL_KNOWN_CALLS if syntax.id_form)
    text = write_calls(kimi, [BERN, BERN]) + "[TOOL_CALLS]now[CALL_ID]abcdefghi[ARGS]{}" + CALL
    ids = [piece.call.id for piece in splitter_for().feed(text)]
    assert ids == ["functions.find:0", "functions.find:1", "abcdefghi", ""]


def test_new_ids():
    assert new_call_id(CallSyntax(shape="json", id_form="f.{name}:{index}"), "now", 4) == "f.now:4"
    ids = {new_call_id(None, "now", 0) for _ in range(100)}
    assert len(ids) == 100
    assert all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids)


@pytest.mark.parametrize("dialect", [THINK, NAMED["Harmony"], None])
def test_calls_are_read_from_a_servers_fields(dialect):
    rejoiner = Rejoiner(splitter_for(dialect, UNDECIDED), UNDECIDED, ServerSplit())
    pieces = rejoiner.feed("", CALL) + rejoiner.feed("Hm.", "") + rejoiner.feed("", CALL)
    pieces += rejoiner.finish(complete=True)
    assert (*fields(pieces), calls_in(pieces)) == ("Hm.", "", [BERN, BERN])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"shape": "yaml"}, "shape must be"),
        ({"shape": "name-json", "call_start": "<c>"}, "must hold {name}"),
        ({"shape": "tagged", "call_start": "<{name}>"}, "argument_start"),
        ({"shape": "json", "arguments_key": "name"}, "arguments_key"),
        ({"shape": "json", "argument_end": "</a>"}, "belong to the shape tagged"),
        ({"shape": "json", "turn_ends": (" ",)}, "blank"),
    ],
)
def test_a_syntax_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        CallSyntax(**settings)


def test_pass_plain_takes_ordinary_words():
    splitter = splitter_for(None, UNDECIDED)
    for opening, kind in ("<think>Let", Kind.REASONING), ("</think>It", Kind.ANSWER):
        splitter.feed(opening)
        assert {splitter.pass_plain(word) for word in (" to", " it", " {", " isn't", ".")} == {kind}


def random_markup(rng, syntax, dialect):
    """Calls, their pieces, and what a thought may hold. Each § is text outside whole calls."""
    parts = []
    for i in range(rng.randrange(7)):
        text = write_calls(syntax, rng.choice([*TURNS, [("find", {"city": "x" * MAX_HELD})], [("erase", {})]]))
        place = rng.randrange(len(text))
        others = [
            *dialect.markers,
            *syntax.markers,
            "`",
            "\n```\n",
            '"',
            " ",
            "\n",
            "\n> ",
            "“",
            "(",
            "```",
            "so",
            f" §{i} ",
        ]
        parts.append(rng.choice([text, text, text[:place], text[place:], *rng.choices(others, k=5), f" §{i} "]))
    return "".join(parts)


@every_syntax
def test_the_cut_never_matters_and_no_text_is_lost(syntax):
    rng = random.Random(syntax.summary)
    for _ in range(150):
        dialect, state = rng.choice([THINK, NAMED["Gemma 4"], NAMED["Harmony"]]), rng.choice([OPEN, CLOSED, UNDECIDED])
        text, setup = random_markup(rng, syntax, dialect), (dialect, state, [syntax])
        options = {"complete": rng.random() < 0.8, "streams": rng.random() < 0.5}
        whole = read([text], *setup, **options)
        assert read(random_cut(rng, text), *setup, **options) == whole, text
        assert len(text) > 600 or read(text, *setup, **options) == whole, text
        if options["complete"] and not syntax.section_start:
            assert sorted(re.findall(r"§\d", str(whole))) == sorted(re.findall(r"§\d", text)), text
        assert_shortcut_changes_nothing(splitter_for(*setup), splitter_for(*setup), random_cut(rng, text))


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_without_calls_it_splits_as_the_splitter_does(family):
    rng, dialect = random.Random(family.name), family.dialect
    for _ in range(150):
        text, state = random_output(rng, dialect), rng.choice([OPEN, CLOSED, UNDECIDED])
        deltas = random_cut(rng, text)
        assert read(deltas, dialect, state) == (*split([text], dialect, state), []), text
        assert_shortcut_changes_nothing(splitter_for(dialect, state), splitter_for(dialect, state), deltas)
