"""What a grammar allows. Each table is put to a plain interpreter, and to xgrammar and llama.cpp where installed."""

import functools
import json
import random
import re
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import httpx
import pytest
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from support import CORPUS
from support.rigs import grammars, llama
from thinkproxy.parsers import PromptState
from thinkproxy.parsers.dialects import FAMILIES, THINK
from thinkproxy.parsers.tool_calls import WELL_KNOWN_CALLS, CallSplitter, CallSyntax, write_calls
from thinkproxy.parsers.tool_calls.grammars import ANY_OBJECT, Binding, grammar_for, only_text, rules
from thinkproxy.parsers.tool_calls.grammars.schemas import MAX_DEPTH, MAX_NODES
from thinkproxy.parsers.tool_calls.known import HARMONY, HERMES
from thinkproxy.templates import probes, sources
from thinkproxy.templates.errors import RenderError
from thinkproxy.templates.profile import discover
from thinkproxy.templates.template import ChatTemplate
from thinkproxy.templates.tool_calls.rendered import CallProber, _Variant
from thinkproxy.templates.tool_calls.samples import NAMES, VALUES

OPEN, CLOSED, UNDECIDED = PromptState
TAGGED = WELL_KNOWN_CALLS[1]
DIALECTS = {family.name: family.dialect for family in FAMILIES}


@pytest.fixture(scope="module", params=["python", "xgrammar", "llama.cpp"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def allowed(engine):
    with grammars.engine(engine) as allowed:
        yield functools.cache(allowed)  # many templates share a syntax


@pytest.fixture
def check(engine, allowed):
    def check(binding, right, wrong):
        binding = replace(binding, engine="xgrammar" if engine == "xgrammar" else "llama.cpp")
        assert allowed(grammar_for(binding), (*right, *wrong)) == list(right)

    return check


def offered(strict=True, **schemas):
    functions = ({"name": name, "parameters": schema, "strict": strict} for name, schema in schemas.items())
    return [{"type": "function", "function": function} for function in functions]


def encoded(value):
    return json.dumps(value).encode()


def holding(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


# Schemas

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TREE = {"$ref": "#/$defs/a~1b", "$defs": {"a/b": holding(["n"], n=INTEGER, kids={"items": {"$ref": "#/$defs/a~1b"}})}}
SIX = dict.fromkeys("fedcba", 1)
HOSTILE = ['a" | [^x]* "', "\\", "\nroot ::= x", "]-^", "{name}", "é東😀\x7f", "\0", "\ud800"]
SCHEMAS = {
    "enum": (
        {"enum": ["a", 1, 2.5, None, True, {"k": [1]}]},
        ["a", 1, 2.5, None, True, {"k": [1]}],
        ["b", 2, {"k": []}],
    ),
    "a long enum": (
        {"enum": ["", *(f'é"{n}' for n in range(300))]},
        ["", 'é"1', 'é"10', 'é"299'],
        ["é", 'é"', 'é"300'],
    ),
    "enum and type": (STRING | {"enum": ["a", 1]}, ["a"], [1]),
    "user text": ({"enum": HOSTILE}, HOSTILE, ["a", "x", ""]),
    "keys of user text": (holding(**dict.fromkeys(HOSTILE, INTEGER)), [{key: 1} for key in HOSTILE], [{"x": 1}]),
    "types": ({"type": ["boolean", "null"]}, [True, None], [0, "true"]),
    "nullable": (STRING | {"nullable": True}, ["a", None], [1]),
    "numbers": ({"type": "number"}, [0, -1.5, 1e-07, 1e-100, 10**30], ["1"]),
    "bounds": ({"type": "number", "exclusiveMinimum": 0, "maximum": 1.5}, [0.001, 1, 1.0, 1.5], [0, 0.0, 1.51, -1, 2]),
    "exponents": ({"type": "number", "minimum": 0}, [1e-05, 2.5e-07, 1e20], [-1e-05]),
    "exponents within bounds": ({"type": "number", "minimum": 1e-06, "maximum": 1}, [1e-05, 1e-06], [1e-07, 1e20]),
    "all digits": ({"type": "number", "minimum": 0, "maximum": 1}, [0.1 + 0.2, 1 / 7000], [1 + 2e-16]),
    "one bound": (INTEGER | {"minimum": 7}, [7, 10, 99, 10**20], [6, -7, 7.5]),
    "bounds of draft 4": (INTEGER | {"maximum": -2, "exclusiveMaximum": True}, [-3, -100], [-2, 0]),
    "lengths": (STRING | {"minLength": 2, "maxLength": 3}, ["ab", 'é"\n'], ["a", "abcd"]),
    "a long length": (STRING | {"minLength": 1, "maxLength": 10**6}, ["a" * 50], [""]),
    "pattern": (STRING | {"pattern": r'^(?<a>[A-Z]{2}|é)-\d+[^a"]?$'}, ["AB-1", "é-22東"], ["ab-1", "AB-", 'AB-1"']),
    "pattern inside": (STRING | {"pattern": "^a|b"}, ["ax", "xbx"], ["xa"]),
    "pattern of a path": (STRING | {"pattern": r"(^|/)(\w+\.)+py(/|$)"}, ["a.py", "-/a.b.py/"], ["-a.py", "a.pyc"]),
    "an optional part": (STRING | {"pattern": r"^(\+\d*)?( ?\d)+$"}, ["+1 2", "12", "+ 1"], ["+", "1 "]),
    "pattern and length": (STRING | {"pattern": "^[a-z]+$", "maxLength": 2}, ["ab"], ["abc", "A"]),
    "a name and its length": (
        STRING | {"pattern": r"^[a-z]\w*$", "minLength": 2, "maxLength": 3},
        ["a1", "a12"],
        ["a", "a123", "1a"],
    ),
    "a pattern that looks ahead": (STRING | {"pattern": r"^(?!^[-+.]*$)[+-]?\d*\.?\d*\b$"}, ["-1.5"], ["one"]),
    "repeats of nothing": (STRING | {"pattern": "^(a*)*(b?)+x$"}, ["x", "aabx"], ["bax"]),
    "too many states to count": (STRING | {"pattern": "^[^/]{1,200}/[^/]{1,200}$"}, ["a" * 200 + "/b"], ["a", "a/b/"]),
    "a long pattern": (STRING | {"pattern": "^([0-9a-f]{2}:){99}x$"}, ["0a:" * 99 + "x"], ["0a:" * 98 + "x"]),
    "date-time": (STRING | {"format": "date-time"}, ["2024-02-29T10:00:00.5Z"], ["2024-02-29", "now"]),
    "uuid": (STRING | {"format": "uuid"}, [str(UUID(int=7))], [str(UUID(int=7))[:-1]]),
    "duration": (STRING | {"format": "duration"}, ["P1Y2DT3M", "PT1H0.5S", "P2W"], ["P", "P1DT", "1h"]),
    "hostname": (STRING | {"format": "hostname"}, ["a", "xn--a.b-1.example"], ["a b", "-a", "a..b"]),
    "date": (STRING | {"format": "date"}, ["2024-02-29", "2025-12-31"], ["2025-02-29", "2025-04-31", "today"]),
    "items": ({"items": INTEGER, "minItems": 1, "maxItems": 2}, [[1], [1, 2]], [[], [1, 2, 3], ["a"]]),
    "tuple": ({"prefixItems": [INTEGER, STRING], "items": False, "minItems": 2}, [[1, "a"]], [[1], [1, "a", 1]]),
    "additionalItems beside no tuple": ({"items": INTEGER, "additionalItems": False}, [[1, 2]], [["a"]]),
    "tuple of draft 7": ({"items": [INTEGER], "additionalItems": False}, [[1]], [[1, 2]]),
    "undefined": ({"anyOf": [{"not": {}}, INTEGER]}, [1], ["a"]),
    "keys under a condition": (
        holding(a=INTEGER) | {"if": {"required": ["a"]}, "then": holding("b", b=INTEGER)},
        [{"a": 1, "b": 1}],
        [{"a": ""}],
    ),
    "keys from elsewhere": (holding(a=INTEGER) | {"$ref": "base.json"}, [{"a": 1, "b": 1}], [{"a": ""}]),
    "any order": (holding("a", a=INTEGER, b=STRING), [{"a": 1}, {"b": "", "a": 1}], [{"b": ""}, {"a": 1, "c": 1}]),
    "many optional keys": (holding("c", **dict.fromkeys(SIX, INTEGER)), [SIX, {"a": 1, "c": 1, "f": 1}], [{"a": 1}]),
    "many required keys": (holding(SIX, **dict.fromkeys(SIX, INTEGER)), [SIX, dict(sorted(SIX.items()))], [{"f": 1}]),
    "other keys": (
        holding(ab=INTEGER) | {"additionalProperties": STRING},
        [{"a": "", "ab": 1, "abc": ""}],
        [{"ab": ""}, {"x": 1}],
    ),
    "other keys beside many": (
        holding(**{f"key_number_{n}": INTEGER for n in range(100)}) | {"additionalProperties": True},
        [{"key_number_1": 1, "other": ""}],
        [[]],
    ),
    "a key that is only required": (holding("x"), [{"x": [1]}], [{}]),
    "allOf": ({"allOf": [holding("a", a=INTEGER), holding(a={"minimum": 2})]}, [{"a": 2}], [{"a": 1}, {}]),
    "anyOf beside keys": (
        holding(a=INTEGER, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}],
        [{}],
    ),
    "recursion": (TREE, [{"n": 1, "kids": [{"n": 2, "kids": [{"n": 3}]}]}], [{"n": 1, "kids": [{"kids": []}]}]),
    "a cycle without a value": ({"anyOf": [{"$ref": "#"}, INTEGER]}, [1], ["a"]),
    "no end": (holding("a", a={"$ref": "#"}), [], [{}]),
}
LEFT_OPEN = [
    {"$ref": "#"},
    {"$ref": "other.json#/a"},
    {"$ref": "#/$defs/missing"},
    {"enum": []},
    {"anyOf": []},
    {"allOf": [STRING, INTEGER]},
    {"type": "text"},
    {"type": [{}], "enum": 3, "allOf": {}, "$ref": 4},
    {"not": {"const": 0}, "multipleOf": 3},
    {"minimum": 5, "maximum": 1, "minLength": 5, "maxLength": -1},
    {"minimum": float("-inf"), "maximum": float("nan")},
    *(
        {"pattern": pattern}
        for pattern in (
            "(",
            r"\p{L}",
            "(?=f)",
            r"(a)\1",
            "a^",
            r"^\x01$",
            "a.{900}b" * 9,
            r"^[[:alpha:]]+$",
            "(?i)X",
            "(" * 900,
        )
    ),
    False,
    "string",
]


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_schema_binds_its_values(check, name):
    schema, right, wrong = SCHEMAS[name]
    plain = [
        json.dumps(value, ensure_ascii="\ud800" in value if isinstance(value, str | dict) else False) for value in right
    ]
    check(Binding(schema=encoded(schema)), plain, [json.dumps(value) for value in wrong])


class Leaf(BaseModel):
    kind: Literal["leaf"]
    price: Decimal
    seen: AwareDatetime
    wait: timedelta


class Fork(BaseModel):
    kind: Literal["fork"]
    parts: list[Annotated["Leaf | Fork", Field(discriminator="kind")]]
    id: UUID | None = None
    at: tuple[float, Annotated[int, Field(gt=0)]] = (0.1, 1)
    counts: dict[str, int] = {}


def test_a_schema_of_pydantics_allows_what_it_writes(check):
    leaf = Leaf(kind="leaf", price="-1.50", seen="2024-02-29T10:00:00.5+01:00", wait=timedelta(days=400, seconds=1.5))
    fork = Fork(kind="fork", parts=[leaf, Fork(kind="fork", parts=[leaf], id=UUID(int=7), counts={'é "a"': 1})])
    text = fork.model_dump_json()
    flaws = ('"leaf"', '"fork"'), ('"-1.50"', "true"), ("02-29", "02-30"), ("0.1,1]", "0.1,0]"), (":1}", ':"1"}')
    wrong = [text.replace(*flaw) for flaw in flaws]
    check(Binding(schema=encoded(Fork.model_json_schema())), [text, fork.model_dump_json(indent=2)], wrong)


def test_what_no_grammar_expresses_is_left_open(check):
    for schema in LEFT_OPEN:
        check(Binding(schema=encoded(schema)), ['"free"', "3"], ["free"])


@pytest.mark.parametrize("syntax", [HERMES, TAGGED], ids=["json", "tagged"])
def test_a_string_of_bounded_length_may_hold_markup(check, engine, syntax):
    tools = offered(post=holding(["text"], text=STRING | {"minLength": 20, "maxLength": 200}))
    page = '<p class="a">1 < 2</p>\n'
    code = "cout << 1; /// </param>\n<<<<<<< ours"
    texts = ["a" * 200, page * 8, code, "a" * 19, "a" * 201, *([] if engine == "xgrammar" else [page * 9])]
    calls = [write_calls(syntax, [("post", {"text": text})]) for text in texts]
    check(Binding(state=CLOSED, syntax=syntax, tools=encoded(tools)), calls[:3], calls[3:])


def random_pattern(seeded, depth=0):
    def part():
        atoms = ["a", "b", "<", ".", "[^a]", r"\w", '"']
        options = (
            [f"({random_pattern(seeded, depth + 1)}|{random_pattern(seeded, depth + 1)})"] * 2 if depth < 1 else []
        )
        return seeded.choice(atoms + options) + seeded.choice(["", "", "", "*", "+", "?", "{2}", "{1,3}"])

    parts = "".join(part() for _ in range(seeded.randint(1, 3 - depth)))
    return "^" * (seeded.random() < 0.5 - 0.3 * depth) + parts + "$" * (seeded.random() < 0.5 - 0.3 * depth)


@pytest.mark.parametrize("syntax", [HERMES, TAGGED], ids=["json", "tagged"])
def test_a_pattern_means_what_it_does_in_python(check, syntax):
    seeded = random.Random(1)
    for _ in range(20):
        pattern = random_pattern(seeded)
        texts = {"".join(seeded.choices('aab<" ', k=seeded.randint(0, 5))) + seeded.choice("ab") for _ in range(12)}
        tools = offered(f=holding(["s"], s=STRING | {"pattern": pattern}))
        calls = {write_calls(syntax, [("f", {"s": text})]): re.search(pattern, text) for text in sorted(texts)}
        right, wrong = ([call for call in calls if bool(calls[call]) is matches] for matches in (True, False))
        check(Binding(state=CLOSED, syntax=syntax, tools=encoded(tools), must_call=True), right, wrong * bool(right))


def test_a_tagged_string_that_is_not_empty_may_end_as_its_closer_begins(check):
    tools = offered(f=holding(["s"], s=STRING | {"minLength": 1}))
    calls = [write_calls(TAGGED, [("f", {"s": text})]) for text in ("<", "a </", "")]
    check(Binding(state=CLOSED, syntax=TAGGED, tools=encoded(tools)), calls[:2], calls[2:])


def test_bounds_hold_for_every_number(check):
    seeded = random.Random(1)
    for step, kind in [(1, "integer"), (8, "number")] * 8:
        low, high = sorted(seeded.randint(-1200, 1200) // seeded.choice([1, 10, 100]) / step for _ in "ab")
        near = [edge + offset / step for edge in (low, high, 0, 10, -10, 100) for offset in range(-2, 3)]
        texts = {f"{value:g}": low <= value <= high for value in near}
        binding = Binding(schema=encoded({"type": kind, "minimum": low, "maximum": high}))
        check(binding, [text for text in texts if texts[text]], [text for text in texts if not texts[text]])


def test_whitespace_is_free_but_bounded_and_a_key_comes_once(check):
    binding = Binding(schema=encoded(holding(a={"items": INTEGER})))
    right = ['{"a":[1,2]}', "\n" + json.dumps({"a": [1, 2]}, indent=4) + "\n"]
    check(binding, right, ["{" + " " * 50 + "}", "{}" + "\n" * 50, "\n" * 50 + "{}", '{"a":[],"a":[]}'])


def test_past_the_limits_values_are_left_open(check):
    def nested(depth):
        return functools.reduce(lambda inner, _: {"type": "array", "items": inner}, range(depth), INTEGER)

    def text(depth):
        return "[" * depth + '"a"' + "]" * depth

    check(Binding(schema=encoded(nested(MAX_DEPTH))), [], [text(MAX_DEPTH)])
    check(Binding(schema=encoded(nested(500))), [text(MAX_DEPTH + 1)], [])
    check(Binding(schema=encoded(INTEGER | {"enum": list(range(MAX_NODES + 1))})), ["-1"], ['"a"'])


def test_a_definition_counts_once_however_often_it_is_used(check):
    zones = {"enum": [f"zone {n}" for n in range(1000)]}
    schema = holding(**{f"k{n}": {"$ref": "#/$defs/zone"} for n in range(MAX_NODES // 900)}) | {
        "$defs": {"zone": zones}
    }
    last = list(schema["properties"])[-1]
    check(Binding(schema=encoded(schema)), [json.dumps({last: "zone 7"})], [json.dumps({last: "none"})])


def referring(definition):
    """Each use differs from the others, so none can share a rule."""
    uses = {f"k{n}": {"$ref": "#/$defs/d", "minLength": n, "required": [f"r{n}"]} for n in range(300)}
    return holding(**uses) | {"$defs": {"d": definition}}


PRODUCTS = {f"d{i}": {"allOf": [{"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 9}] * 9} for i in range(30)}
MULTIPLYING = {
    "products": {"$ref": "#/$defs/d0", "$defs": PRODUCTS},
    "a long value": referring({"enum": ["x" * 10_000]}),
    "a long key": referring(holding(**{"x" * 10_000: INTEGER})),
    "counts": referring(STRING | {"maxLength": 1000}),
    "counts in a pattern": STRING | {"pattern": "".join(f"[^{chr(0x100 + n)}]{{999}}" for n in range(200))},
}


@pytest.mark.parametrize("name", MULTIPLYING)
def test_a_schema_cannot_multiply_the_grammar(monkeypatch, name):
    monkeypatch.setattr(rules, "MAX_SIZE", 100_000)
    assert len(grammar_for(Binding(engine="llama.cpp", schema=encoded(MULTIPLYING[name]))).text) < 300_000


# The turn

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


# Every syntax


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Place(Closed):
    floor: Annotated[int, Field(ge=-2, le=120)]
    zip: Annotated[str, Field(pattern="^[0-9]{4}$")]


class Booking(Closed):
    at: Place | None = None
    days: int
    note: str
    paid: bool = False
    share: Annotated[float, Field(gt=0, le=1)] = 1
    tags: Annotated[list[Literal["a b", "7"]], Field(max_length=2)] = []
    unit: Literal["celsius", "kelvin"]


BOOK, CLOCK = NAMES
MODELS = {BOOK: Booking, CLOCK: Closed}
BOOKING_TOOLS = offered(**{name: model.model_json_schema() for name, model in MODELS.items()})
LEAST = {"days": 3, "note": VALUES[0], "unit": "kelvin"}
MOST = {"at": {"floor": -2, "zip": "3000"}, "paid": True, "share": 0.5, "tags": ["7", "a b"]} | LEAST
VALID = [
    [(BOOK, LEAST)],
    [(BOOK, MOST | {"note": f"{VALUES[0]} if a < b & c[\"k\"]:\n\tsay('\\n')  # `é` 東京"})],
    [(BOOK, LEAST), (CLOCK, {})],
]
FLAWS = {"unit": "F"}, {"days": "three"}, {"city": "Oslo"}, {"paid": "yes"}, {"share": 2}, {"tags": ["c"]}
INVALID = [[(BOOK, LEAST | flaw)] for flaw in (*FLAWS, {"at": {"floor": 1, "zip": "x"}}, {"at": {"floor": 1}})]
INVALID += [[(BOOK, {"note": VALUES[0], "unit": "kelvin"})]]
OWN_SYNTAXES = [
    *(syntax for syntax in WELL_KNOWN_CALLS if syntax is not HARMONY),
    CallSyntax(shape="json", arguments_key="parameters"),
    CallSyntax(shape="json", call_start="```json\n", call_end="\n```", separator="\n", follows_text=True),
    CallSyntax(shape="json", call_start="<c>", call_end="</c>", name_key=""),
    CallSyntax(shape="json", call_start="@@go", call_end="og@@", strings="python", extra_keys=(("ref", "{id}"),)),
    CallSyntax(shape="name-json", call_start="<go>{name}<with>", call_end="</go>", empty_call="<go>{name}</go>"),
    CallSyntax(shape="name-json", call_start="Action: {name}\nInput: ", separator="\n"),
    CallSyntax(shape="pythonic", section_start="[", call_start="{name}", separator=", ", section_end="]"),
    *(replace(TAGGED, strings=strings) for strings in ("xml", "cdata", "json")),
    replace(TAGGED, argument_end=""),
    replace(TAGGED, argument_start="<~{key}>", argument_end="<~/{key}>", item_key="li"),
]
CORPUS_TEMPLATES = sorted(CORPUS.glob("*/*.jinja")) or [
    pytest.param(None, marks=pytest.mark.skip(reason="the template corpus is not beside the checkout"))
]


def check_turns(check, binding, written):
    """`written` gives a turn with calls, or nothing where a template refuses them."""
    right, wrong = ([text for calls in turns if (text := written(calls))] for turns in (VALID, INVALID))
    assert len(right) >= 2 and len(wrong) == len(INVALID)
    for must_call in False, True:
        check(replace(binding, must_call=must_call), right, wrong)


@functools.cache
def check_samples(syntax, dialect):
    """Whatever the grammar allows is read as valid calls. Strings are lured into holding markers."""
    binding = Binding(dialect=dialect, state=CLOSED, syntax=syntax, tools=encoded(BOOKING_TOOLS), must_call=True)
    interpreter, seeded = grammars.Interpreter(grammar_for(binding).text), random.Random(1)
    for _ in range(6):
        text = interpreter.sample(seeded, [*syntax.markers, BOOK, "days", "null"])
        splitter = CallSplitter(dialect, CLOSED, syntaxes=[syntax], tools=BOOKING_TOOLS, streams=False, bound=True)
        pieces = splitter.feed(text) + splitter.finish()
        calls = [piece.call for piece in pieces if piece.call]
        assert calls, text
        for call in calls:
            assert MODELS[call.name].model_validate_json(call.arguments), text


@pytest.mark.parametrize("syntax", OWN_SYNTAXES, ids=lambda syntax: syntax.summary)
def test_every_syntax_is_bound(check, syntax):
    binding = Binding(state=CLOSED, syntax=syntax, tools=encoded(BOOKING_TOOLS))
    check_turns(check, binding, functools.partial(write_calls, syntax))
    check_samples(syntax, None)


@functools.cache
def learned(path):
    """A template's profile, and a function that has it render a turn with calls."""
    template = ChatTemplate(sources.load(str(path)))

    def render(request):
        try:
            return template.render(request)
        except RenderError:
            return None

    profile = discover(render, template.clues)
    call_prober = CallProber(probes.Prober(render, template.clues), profile.dialect)
    variants = [
        *call_prober._usual_variants,
        *(_Variant(call_prober._render_source, spell, None) for spell in (dict, json.dumps)),
    ]
    variant = next((variant for variant in variants if call_prober._learn(variant)), None)

    @functools.cache
    def turn(calls):
        calls = json.loads(calls)
        if variant is None:  # the template only describes its syntax
            return write_calls(profile.calls, calls)
        text = call_prober._without_header(call_prober._turn(variant, calls))[1]
        cut, ends = call_prober._without_ending(variant, text)
        return text if profile.calls.call_end.endswith(ends) else cut

    return profile, lambda calls: turn(json.dumps(calls))


@pytest.mark.parametrize("path", CORPUS_TEMPLATES, ids=lambda path: path and path.stem)
def test_over_the_corpus_a_templates_own_calls_are_bound(check, path):
    profile, written = learned(path)
    binding = Binding(dialect=profile.dialect, state=CLOSED, syntax=profile.calls, tools=encoded(BOOKING_TOOLS))
    if profile.calls is None:
        assert grammar_for(binding) is None
        return
    check_turns(check, binding, written)
    check_samples(profile.calls, profile.dialect)
