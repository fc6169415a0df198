"""Tools and schemas for the tests of grammars."""

import json

from thinkproxy.parsers import PromptState
from thinkproxy.parsers.dialects import FAMILIES
from thinkproxy.parsers.tool_calls import WELL_KNOWN_CALLS

OPEN, CLOSED, UNDECIDED = PromptState
TAGGED = WELL_KNOWN_CALLS[1]
DIALECTS = {family.name: family.dialect for family in FAMILIES}
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
HOSTILE = ['a" | [^x]* "', "\\", "\nroot ::= x", "]-^", "{name}", "é東😀\x7f", "\0", "\ud800"]


def offered(strict=True, **schemas):
    functions = ({"name": name, "parameters": schema, "strict": strict} for name, schema in schemas.items())
    return [{"type": "function", "function": function} for function in functions]


def encoded(value):
    return json.dumps(value).encode()


def holding(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}
