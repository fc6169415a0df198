"""The request fields that put the output under a grammar."""

from ...parsers.splitter import Constraint
from ..jsonio import Json, dig

_JSON_FIELDS = ("guided_json", "json_schema")
_OTHER_FIELDS = ("guided_regex", "guided_choice", "guided_grammar", "grammar", "regex", "ebnf")
FIELDS = ("response_format", "structured_outputs", *_JSON_FIELDS, *_OTHER_FIELDS)


def constraint_of(body: Json) -> Constraint | None:
    if body.keys().isdisjoint(FIELDS):
        return None
    kind, structured = dig(body, "response_format", "type"), body.get("structured_outputs")
    if kind in ("json_object", "json_schema", "json") or any(body.get(name) is not None for name in _JSON_FIELDS):
        return "json"
    if dig(structured, "json") is not None or dig(structured, "json_object"):
        return "json"
    if kind in ("regex", "ebnf") or any(body.get(name) for name in _OTHER_FIELDS):
        return "other"
    return "other" if any(dig(structured, name) for name in ("regex", "choice", "grammar")) else None
