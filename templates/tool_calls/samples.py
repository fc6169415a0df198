"""The calls that discovery renders, made of texts that no template holds."""

import json
from collections.abc import Sequence
from typing import Any

from ...parsers.tool_calls import CallSplitter, CallSyntax
from ..messages import Json
from ..probes import TOOL

Calls = Sequence[tuple[str, Json]]

NAMES = (TOOL, "gzqx")
IDS = ("idzqxaaaa", "idzqxbbbb")  # some templates insist on nine letters or digits
KEYS = ("azqxkey", "bzqxkey")  # in order, since some templates sort them
VALUES = ("Vzqx", "Wzqx")
ARGUMENTS = dict(zip(KEYS, VALUES, strict=True))
CALLS: Calls = [(name, ARGUMENTS) for name in NAMES]
EMPTY: Calls = [(NAMES[0], {})]

NUMBER, MARKUP = 7531, "Xzqx<&\nYzqx"
#: A value of each JSON type, under a key that names the type. The integer comes second.
TYPED: dict[str, Any] = {
    KEYS[0]: VALUES[0],
    "czqxinteger": NUMBER,
    "dzqxnumber": 0.5,
    "ezqxboolean": True,
    "hzqxarray": [VALUES[1]],
    "jzqxobject": {KEYS[1]: 1},
    "kzqxstring": MARKUP,
}
KEY_OF = {key.partition("zqx")[2]: key for key in TYPED}  # by the type

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Look up.",
            "parameters": {
                "type": "object",
                "properties": {key: {"type": "string", "description": "Which."} for key in KEYS},
                "required": list(KEYS),
            },
        },
    }
    for name in NAMES
]


def parse(syntax: CallSyntax, text: str) -> list[tuple[str, Json] | str]:
    """The calls that the parser finds, and the text that it leaves."""
    splitter = CallSplitter(syntaxes=[syntax], tools=TOOLS, streams=False)
    pieces = splitter.feed(text) + splitter.finish()
    if any(call and call.repairs for _, _, call in pieces):  # a wrong syntax may come close enough for those
        return [text]
    return [(call.name, json.loads(call.arguments)) if call else left for _, left, call in pieces]


def reads(syntax: CallSyntax, text: str, calls: Calls) -> bool:
    """Whether the parser finds these calls in the text, and nothing else."""
    return parse(syntax, text) == list(calls)
