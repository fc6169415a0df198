"""Which values a schema's grammar allows."""

import functools
import json
import random
import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AwareDatetime, BaseModel, Field

from support.binding import CLOSED, HOSTILE, INTEGER, STRING, TAGGED, encoded, holding, offered
from thinkproxy.parsers.tool_calls import write_calls
from thinkproxy.parsers.tool_calls.grammars import Binding, grammar_for, rules
from thinkproxy.parsers.tool_calls.grammars.schemas import MAX_DEPTH, MAX_NODES
from thinkproxy.parsers.tool_calls.known import HERMES

TREE = {"$ref": "#/$defs/a~1b", "$defs": {"a/b": holding(["n"], n=INTEGER, kids={"items": {"$ref": "#/$defs/a~1b"}})}}
SIX = dict.fromkeys("fedcba", 1)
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
