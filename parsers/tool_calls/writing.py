"""Write calls as the model would."""

import html
import json
import secrets
import string
from collections.abc import Mapping, Sequence
from typing import Any

from .schema import type_of
from .syntax import CallSyntax, fill, indent_of
from .tagged import CDATA_END, CDATA_START

_ID_CHARACTERS = string.ascii_letters + string.digits
_HOLE = "\ufdd2"  # a noncharacter, to cut a text at


def new_call_id(syntax: CallSyntax | None, name: str, number: int) -> str:
    """An id that the template accepts back. `number` counts the conversation's calls from 0.

    Nine letters and digits suit every template that does not read the name from the id, and some take no other.
    """
    if syntax and syntax.id_form:
        return fill(syntax.id_form, name=name, index=number, number=number + 1)
    return "".join(secrets.choice(_ID_CHARACTERS) for _ in range(9))


def write_calls(syntax: CallSyntax, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
    """The markup for calls, each a name and its arguments. The same calls always give the same text."""
    texts = []
    for index, (name, arguments) in enumerate(calls):
        values = _placeholders(name, index)
        before = syntax.section_start if index == 0 or syntax.section_per_call else ""
        after = syntax.section_end if index == len(calls) - 1 or syntax.section_per_call else ""
        if syntax.empty_call and not arguments:
            call = fill(syntax.empty_call, **values)
        else:
            call = (
                fill(syntax.call_start, **values) + _body(syntax, values, arguments) + fill(syntax.call_end, **values)
            )
        texts.append(fill(before, **values) + call + fill(after, **values))
    return syntax.separator.join(texts)


def call_opening(syntax: CallSyntax, name: str | None = None) -> str:
    """The text after which the model can only go on into a call, of that tool if one is named."""
    values = _placeholders(name or _HOLE, 0) | {"id": new_call_id(None, "", 0)}
    text = syntax.prefill_lead + fill(syntax.section_start + syntax.call_start, **values)
    if syntax.shape == "json":
        text += _object(syntax, values, _HOLE)
    elif syntax.shape == "pythonic":
        text += "("
    elif syntax.call_start.endswith("{name}"):  # or else the model could make the name longer
        text += "{" if syntax.shape == "name-json" else indent_of(syntax.argument_start)
    return text.partition(_HOLE)[0].rstrip(" ")  # a space belongs to the next token


def _placeholders(name: str, index: int) -> dict[str, Any]:
    return {"name": name, "id": f"call{index:05}", "index": index, "number": index + 1, "word": "tool"}


def _body(syntax: CallSyntax, values: dict[str, Any], arguments: Mapping[str, Any]) -> str:
    if syntax.shape == "json":
        return _object(syntax, values, _json(arguments))
    if syntax.shape == "name-json":
        return _with_bare_keys(arguments, syntax.string_quote) if syntax.string_quote else _json(arguments)
    if syntax.shape == "pythonic":
        spelled = (
            f"{key}={_json(value) if isinstance(value, str) else repr(value)}" for key, value in arguments.items()
        )
        return f"({', '.join(spelled)})"
    return _tagged(syntax, list(arguments.items()))


def _object(syntax: CallSyntax, values: dict[str, Any], arguments: str) -> str:
    name = _json(values["name"])
    members = [f"{name}: {arguments}"]
    if syntax.name_key:
        members = [f"{_json(syntax.name_key)}: {name}", f"{_json(syntax.arguments_key)}: {arguments}"]
    for key, form in syntax.extra_keys:  # an id comes last, so that a prefill leaves it to the model
        members.insert(len(members) if form == "{id}" else 0, f"{_json(key)}: {_json(fill(form, **values))}")
    return f"{{{', '.join(members)}}}"


def _with_bare_keys(value: Any, quote: str) -> str:
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{_with_bare_keys(item, quote)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{','.join(_with_bare_keys(item, quote) for item in value)}]"
    return quote + value + quote if isinstance(value, str) and quote != '"' else _json(value)


def _tagged(syntax: CallSyntax, members: list[tuple[str, Any]]) -> str:
    texts, type_names = [], dict(syntax.type_names)
    for key, value in members:
        values = {"key": key, "type": type_names.get(type_of(value), type_of(value))}
        texts.append(
            fill(syntax.argument_start, **values) + _value(syntax, value) + fill(syntax.argument_end, **values)
        )
    return syntax.argument_separator.join(texts)


def _value(syntax: CallSyntax, value: Any) -> str:
    if syntax.item_key and isinstance(value, dict):
        return _tagged(syntax, list(value.items()))
    if syntax.item_key and isinstance(value, list):
        return _tagged(syntax, [(syntax.item_key, item) for item in value])
    text = value if isinstance(value, str) and not syntax.quotes_strings else _json(value)
    may_need_cdata = syntax.strings == "cdata" and isinstance(value, str)
    if may_need_cdata and set(text) & set("<&\n"):
        return CDATA_START + text + CDATA_END
    return html.escape(text) if syntax.strings == "xml" else text


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
