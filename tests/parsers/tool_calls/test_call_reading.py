"""Which text is a tool call, and what its arguments are."""

import pytest

from support.call_reading import BARE, BERN, CALL, LIST, any_cut, calls_in, read, splitter_for, tagged, tool
from support.splitting import (
    NAMED,
    UNDECIDED,
    fields,
)
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.rejoin import Rejoiner, ServerSplit
from thinkproxy.parsers.tool_calls import (
    WELL_KNOWN_CALLS,
    CallSyntax,
    write_calls,
)
from thinkproxy.parsers.tool_calls.literals import MAX_DEPTH
from thinkproxy.parsers.tool_calls.splitter import MAX_HELD

FENCED = CallSyntax(shape="json", call_start="```json\n", call_end="\n```")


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


def test_the_models_own_ids_are_kept():
    kimi = next(syntax for syntax in WELL_KNOWN_CALLS if syntax.id_form)
    text = write_calls(kimi, [BERN, BERN]) + "[TOOL_CALLS]now[CALL_ID]abcdefghi[ARGS]{}" + CALL
    ids = [piece.call.id for piece in splitter_for().feed(text)]
    assert ids == ["functions.find:0", "functions.find:1", "abcdefghi", ""]


@pytest.mark.parametrize("dialect", [THINK, NAMED["Harmony"], None])
def test_calls_are_read_from_a_servers_fields(dialect):
    rejoiner = Rejoiner(splitter_for(dialect, UNDECIDED), UNDECIDED, ServerSplit())
    pieces = rejoiner.feed("", CALL) + rejoiner.feed("Hm.", "") + rejoiner.feed("", CALL)
    pieces += rejoiner.finish(complete=True)
    assert (*fields(pieces), calls_in(pieces)) == ("Hm.", "", [BERN, BERN])
