"""Read tool calls from strings."""

import json
from dataclasses import replace

import pytest

from support.splitting import (
    CLOSED,
    fields,
)
from thinkproxy.parsers import Kind
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.tool_calls import (
    WELL_KNOWN_CALLS,
    CallSplitter,
    CallSyntax,
)


def tool(name, **properties):
    schemas = {key: {"type": kind} if not isinstance(kind, dict) else kind for key, kind in properties.items()}
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": schemas}}}


PLACE = {"type": "object", "properties": {"zip": {"type": "string"}, "floor": {"type": "integer"}}}
WORDS = {"type": "array", "items": {"type": "string"}}
TOOLS = [
    tool("find", city="string", days="integer"),
    tool("note.add", text="string", size="number", done="boolean", owner=["string", "null"], tags=WORDS, at=PLACE),
    tool("now"),
]
BERN = ("find", {"city": "Bern"})
AWKWARD = "  if a < b & c[\"k\"]:\n\tsay('\\n', {1: 2})  # </think> `é` 東京\n\n"
TURNS = [
    [BERN],
    [("now", {})],
    [("find", {"city": "12", "days": 12}), ("now", {}), BERN],
    [("note.add", {"text": AWKWARD, "size": -0.5, "done": False, "owner": None})],
    [("note.add", {"tags": ["a, b", "7"], "at": {"zip": "3000", "floor": 2}, "text": ""})],
]
CALL = '<tool_call>\n{"name": "find", "arguments": {"city": "Bern"}}\n</tool_call>'
BARE = CallSyntax(shape="json", arguments_key="parameters")
LIST = CallSyntax(shape="pythonic", section_start="[", call_start="{name}", separator=", ", section_end="]")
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


def splitter_for(dialect=THINK, state=CLOSED, syntaxes=WELL_KNOWN_CALLS, tools=TOOLS, **options):
    return CallSplitter(dialect, state, syntaxes=syntaxes, tools=tools, **options)


def calls_in(pieces):
    """Each call's name and arguments. Those of a call that never ended stay text."""
    calls = []
    for call in (piece.call for piece in pieces if piece.kind is Kind.CALL):
        calls += [(call.name, "")] if call.name else []
        assert call.number == len(calls) - 1
        name, arguments = calls[-1][0], calls[-1][1] + call.arguments
        calls[-1] = name, json.loads(arguments) if call.ended else arguments
    return calls


def read(deltas, *args, complete=True, **options):
    splitter = splitter_for(*args, **options)
    pieces = [piece for delta in deltas for piece in splitter.feed(delta)] + splitter.finish(complete=complete)
    return *fields(pieces), calls_in(pieces)


def any_cut(text, *args, **options):
    """The reasoning, the answer and the calls, having checked that three ways to cut the text agree."""
    whole = read([text], *args, **options)
    for size in 1, 5:
        assert read([text[i : i + size] for i in range(0, len(text), size)], *args, **options) == whole
    return whole
