"""Arguments are checked against a schema that nobody vouches for."""

import json

import pytest

from support.rigs import standin
from thinkproxy.app.accounting.argument_check import ArgumentCheck

ELSEWHERE = {"$ref": "other.json"}
TREE = {"type": "object", "properties": {"n": {"type": "integer"}, "kids": {"items": {"$ref": "#/$defs/tree"}}}}
DEFINITIONS = {"tree": TREE, "a/b c": {"anyOf": [{"type": "string"}]}}


def breaks(schema, value, **definitions):
    whole = {"type": "object", "properties": {"x": schema}, "$defs": DEFINITIONS | definitions}
    return ArgumentCheck().breaks({"x": value}, json.dumps({"x": value}), whole)


@pytest.mark.parametrize(
    ("schema", "fitting", "unfitting"),
    [
        ({"type": "integer", "minimum": 1}, 10**30, 0),
        ({"enum": ["C", "F"]}, "C", "c"),
        ({"const": None}, None, 0),
        ({"type": "string", "nullable": True}, None, 1),
        ({"pattern": r"^\d{4}$"}, "2026", "26"),
        ({"pattern": "^(a+)+$"}, "a" * 900, "a" * 900 + "b"),
        ({"required": ["a"], "properties": {"a": {}}, "additionalProperties": False}, {"a": 1}, {"a": 1, "b": 1}),
        ({"properties": {"$ref": {"type": "string"}}}, {"$ref": "#"}, {"$ref": 1}),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"xy": 1}, {"y": 1}),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 1.5, 1),
        ({"$ref": "#/$defs/tree"}, {"kids": [{"kids": [{"n": 1}]}]}, {"kids": [{"kids": [{"n": "1"}]}]}),
        ({"$ref": "#/$defs/a~1b%20c/anyOf/0", "allOf": [{"minLength": 1}]}, "a", 1),
        ({"uniqueItems": True}, [1, 2], [1, 1]),
        ({"type": "string"}, "a, " * 100_000, ["a, " * 100_000]),
        # What cannot be checked leaves the rest checked, and refuses nothing.
        ({"type": "string"} | ELSEWHERE, "a", 1),
        ({"type": "string", "oneOf": [ELSEWHERE, ELSEWHERE], "not": ELSEWHERE}, "a", 1),
        ({"type": "string", "if": ELSEWHERE, "then": False}, "a", 1),
        ({"type": "string", "pattern": "^(?!a)"}, "a", 1),
        ({"type": "string", "pattern": "(b{1000}){1000}"}, "a", 1),
        ({"type": "string", "pattern": "^b"}, "a" * 2000, [1] * 1000),
        ({"type": "array", "uniqueItems": True}, [1] * 1000, "a" * 2000),
        ({"type": "object", "patternProperties": {"(?=x)": {}}, "additionalProperties": False}, {"x": 1}, 1),
        ({"type": "array", "items": [{"type": "string"}]}, ["a", 1], 1),
        ({"type": "array", "contains": {"type": "string"}, "minContains": 0}, [1], 1),
        ({"type": "string", "$ref": "#/properties/x"}, "a", 1),
    ],
)
def test_what_fits_and_what_does_not(schema, fitting, unfitting):
    assert (breaks(schema, fitting), breaks(schema, unfitting)) == (False, True)


@pytest.mark.parametrize("schema", [None, "text", [], {"type": "dict"}, {"required": True}, {"pattern": 1}])
def test_what_is_no_schema_refuses_nothing(schema):
    assert not ArgumentCheck().breaks({"x": 1}, '{"x": 1}', schema)


def test_a_lone_surrogate_is_no_fault():
    assert not breaks({"minLength": 1}, "\ud800")


def test_no_file_is_read(write):
    assert not breaks({"$ref": "file://" + write("refusing.json", {"not": {}})}, 1)


def test_no_address_is_asked():
    with standin.serve() as server:
        server.routes["/refusing.json"] = lambda _: (200, {"not": {}})
        address = f"{server.url}/refusing.json"
        naming = [{keyword: address} for keyword in ("$ref", "$schema", "$id", "$dynamicRef")]
        naming += [{"$id": server.url, "$ref": "refusing.json"}, {"enum": [1, {"$ref": address}]}]
        for schema in naming:
            assert not breaks(schema, 1)
            assert not ArgumentCheck().breaks({}, "{}", schema | {"enum": [{}]})
        assert server.received == []


def test_references_that_double_at_each_step_come_to_an_end():
    steps = {str(step): {"anyOf": [{"$ref": f"#/$defs/{step + 1}"}] * 8} for step in range(14)}
    assert not breaks({"$ref": "#/$defs/0"}, 1, **steps, **{"14": False})


def test_a_large_schema_is_not_put_to_large_arguments():
    schema = {"items": {"enum": list(range(2000))}}
    assert (breaks(schema, [-1] * 10), breaks(schema, [-1] * 10_000)) == (True, False)


@pytest.mark.parametrize("slow", [1.5e300, 1.5e-300, 10**300], ids=["large", "small", "long"])
def test_numbers_that_are_slow_to_compare_count_as_many(slow):
    few, many = {"items": {"enum": [1, 2]}}, {"items": {"enum": list(range(1000))}}
    assert [breaks(few, [slow]), breaks(many, [-1] * 100), breaks(many, [slow] * 100)] == [True, True, False]
    assert not breaks({"items": {"enum": [slow] * 100}}, [-1] * 100)


def test_a_replys_calls_share_one_allowance():
    check, arguments = ArgumentCheck(), {"x": [-1] * 10}
    schema = {"properties": {"x": {"items": {"enum": list(range(2000))}}}}
    verdicts = [check.breaks(arguments, json.dumps(arguments), schema) for _ in range(1000)]
    assert (verdicts[:10], verdicts[100:]) == ([True] * 10, [False] * 900)
