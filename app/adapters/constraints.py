"""The request fields that put the output under a grammar."""

from ...parsers.dialects import WELL_KNOWN
from ...parsers.splitter import Constraint
from ...parsers.tool_calls.grammars import ANY_OBJECT, Binding
from ...templates.chat import object_at, type_of
from ...templates.request import ChatRequest, only
from ..jsonio import dumps, object_in

GUIDED_FIELDS = ("guided_json", "guided_regex", "guided_choice", "guided_grammar")
_JSON_FIELDS = ("guided_json", "json_schema")
_OTHER_FIELDS = ("guided_regex", "guided_choice", "guided_grammar", "grammar", "regex", "ebnf")
FIELDS = ("response_format", "structured_outputs", *_JSON_FIELDS, *_OTHER_FIELDS)

# A structural tag with one of these leaves the model room for a thought.
_SIGNS_OF_FREE_TEXT = (b'"any_text"', b'"any_tokens"', b'"triggers"', b'"trigger_tokens"', b'dispatch"')
_END_MARKERS = tuple(dumps(dialect.end)[1:-1] for dialect in WELL_KNOWN)


def constraint_of(body: ChatRequest) -> Constraint | None:
    """The grammar that the whole answer is under, if there is one."""
    if body.keys().isdisjoint(FIELDS):
        return None
    kind, structured = type_of(body.get("response_format")), object_at(body, "structured_outputs")
    if kind in ("json_object", "json_schema", "json") or any(body.get(name) is not None for name in _JSON_FIELDS):
        return "json"
    if structured.get("json") is not None or structured.get("json_object"):
        return "json"
    if kind in ("regex", "ebnf") or any(body.get(name) for name in _OTHER_FIELDS):
        return "other"
    if any(map(structured.get, ("regex", "choice", "grammar"))):
        return "other"
    return _constraint_of_tag(tag) if (tag := _structural_tag(body)) else None


def has_grammar(body: ChatRequest) -> bool:
    """Unlike `constraint_of`, this counts a structural tag that leaves text free."""
    if body.keys().isdisjoint(FIELDS):
        return False
    return bool(constraint_of(body) or _structural_tag(body))


def as_binding(body: ChatRequest) -> Binding | None:
    """The answer's format, for the proxy's own grammar. None if only the server can read it."""
    if not has_grammar(body):
        return Binding()
    given = list(only(body, FIELDS).items())
    if isinstance(structured := body.get("structured_outputs"), dict) and len(given) == 1:
        given = [(name, value) for name, value in structured.items() if value]
    match given:
        case [("response_format", {"type": "json_schema", "json_schema": {"schema": dict(schema)}})]:
            return Binding(schema=dumps(schema))
        case [("response_format", {"type": "json" | "json_object", "schema": dict(schema)})]:
            return Binding(schema=dumps(schema))
        case [("json" | "json_schema" | "guided_json", dict(schema))]:
            return Binding(schema=dumps(schema))
        case [("response_format", {"type": "json_object"}) | ("json_object", True)]:
            return Binding(schema=ANY_OBJECT)
        case [("regex" | "guided_regex", str(pattern))]:
            return Binding(regex=pattern)
        case [("choice" | "guided_choice", list(texts))] if all(isinstance(text, str) for text in texts):
            return Binding(choices=tuple(texts))
    return None


def _structural_tag(body: ChatRequest) -> object:
    if type_of(body.get("response_format")) == "structural_tag":
        return body["response_format"]
    if isinstance(text := object_at(body, "structured_outputs").get("structural_tag"), str):
        return object_in(text) or text
    return text


def _constraint_of_tag(tag: object) -> Constraint | None:
    if type_of(object_at(tag, "format")) == "json_schema":
        return "json"
    written = dumps(tag)
    return None if any(sign in written for sign in _SIGNS_OF_FREE_TEXT + _END_MARKERS) else "other"
