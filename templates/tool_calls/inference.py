"""Infer a syntax from the text of the sample calls.

The bodies are found first, and show the shape. What stands before, between and after them gives the delimiters.
"""

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

from ...parsers.tool_calls import CallSyntax, write_calls
from .delimiters import TAG, closers_for, divide
from .samples import ARGUMENTS, CALLS, EMPTY, IDS, KEYS, NAMES, VALUES, reads

_K1, _K2, _V1, _V2 = *KEYS, *VALUES
_BARE_KEYS = re.compile(rf"\{{\s*{_K1}\s*:\s*(\S+?){_V1}\1\s*,\s*{_K2}\s*:\s*\1{_V2}\1\s*\}}")
_KEYWORDS = re.compile(rf"""\(\s*{_K1}\s*=\s*(["']){_V1}\1\s*,\s*{_K2}\s*=\s*\1{_V2}\1\s*\)""")
_TAGGED = re.compile(rf"{_K1}(.*?){_V1}(.*?){_K2}\1{_V2}", re.S)
_NAME_IN_ID = re.compile(r"[\w.]*\{name\}[:_-]\{(?:index|number)\}")
_SAMPLES = {**dict.fromkeys(NAMES, "{name}"), **dict.fromkeys(IDS, "{id}"), **dict.fromkeys(KEYS, "{key}")}


class _Body(NamedTuple):
    start: int
    end: int
    fields: dict[str, Any]  # of the syntax


def infer(text: str, count: int) -> CallSyntax | None:
    """`text` holds the first `count` sample calls."""
    first = _find_body(text, 0)
    last = _find_body(text, first.end) if first and count > 1 else first
    if first is None or last is None:
        return None
    fields = dict(first.fields)
    if fields.get("extra_keys"):
        pairs = zip(fields["extra_keys"], last.fields.get("extra_keys", ()), strict=False)
        fields["extra_keys"] = tuple((key, _numbered([one, two])[0]) for (key, one), (_, two) in pairs)
    around = [_as_form(part) for part in (text[: first.start], text[first.end : last.start], text[last.end :])]
    head, between, tail = _numbered(around)

    if fields["shape"] == "tagged":
        start, end, separator = _argument_forms(head, fields.pop("after_key"), fields.pop("between"), tail)
        fields |= {"argument_start": start, "argument_end": end, "argument_separator": separator}
        start = start.rpartition("{key}")[0]
        head, tail = head.removesuffix(start), tail.removeprefix(end)
        between = between.removeprefix(end).removesuffix(start)

    end, separator, start = divide(head, between, tail) if count > 1 else _divide_lone(head, tail)
    section_start = head.removesuffix(start)
    section_end, rest = closers_for(section_start, tail.removeprefix(end))
    if not section_start.strip():
        section_start, section_end, rest = "", "", section_end + rest
    naming = _NAME_IN_ID.search(start)
    try:
        return _with_own_sections(
            CallSyntax(
                section_start=section_start,
                call_start=start,
                call_end=end,
                separator=separator,
                section_end=section_end,
                turn_ends=(rest.strip(),) if rest.strip() else (),
                id_form=naming[0] if naming else "",
                **fields,
            )
        )
    except ValueError:
        return None


def _argument_forms(head: str, after_key: str, between: str, tail: str) -> tuple[str, str, str]:
    """The start, the end and the separator. `between` runs from the first value to the second key."""
    quote = between[:1] if between[:1] in "\"'" and after_key.endswith(between[:1]) else ""  # it closes the value
    end, separator, start = divide(head, between.removeprefix(quote), tail.removeprefix(quote))
    return start + "{key}" + after_key, quote + end, separator


def _find_body(text: str, position: int) -> _Body | None:
    if body := _json_body(text, position):
        return body
    if body := _json_body(text.replace("'", '"'), position):
        return body._replace(fields=body.fields | {"strings": "python"})
    if found := _BARE_KEYS.search(text, position):
        return _Body(*found.span(), {"shape": "name-json", "string_quote": found[1]})
    if found := _KEYWORDS.search(text, position):
        return _Body(*found.span(), {"shape": "pythonic"})
    if found := _TAGGED.search(text, position):
        return _Body(*found.span(), {"shape": "tagged", "after_key": _as_form(found[1]), "between": _as_form(found[2])})
    return None


def _json_body(text: str, position: int) -> _Body | None:
    """The object that holds the name and the arguments, or else the arguments alone."""
    for brace in re.compile(r"\{").finditer(text, position):
        try:
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
        except ValueError:
            continue
        if value == ARGUMENTS:
            return _Body(brace.start(), end, {"shape": "name-json"})
        holder = next((key for key, item in value.items() if item in (ARGUMENTS, json.dumps(ARGUMENTS))), None)
        namer = next((key for key, item in value.items() if item in NAMES), "")
        has_name = namer or holder in NAMES
        if holder and has_name:
            extra = tuple((key, _as_form(str(item))) for key, item in value.items() if key not in (holder, namer))
            keys = {"name_key": namer, "arguments_key": holder if namer else "", "extra_keys": extra}
            return _Body(brace.start(), end, {"shape": "json", **keys})
    return None


def _as_form(text: str) -> str:
    return re.sub("|".join(_SAMPLES), lambda found: _SAMPLES[found[0]], text)


def _numbered(texts: list[str]) -> list[str]:
    """Put a placeholder where the first text counts the first call and the second text the second."""
    for placeholder, digits in ("{index}", "01"), ("{number}", "12"):
        one, two, both = (re.compile(rf"(?<![^\W_])[{digit}](?![^\W_])") for digit in (*digits, digits))
        counts_up = one.search(texts[0]) and two.search(texts[1])
        if counts_up and not two.search(texts[0]):
            return [both.sub(placeholder, text) for text in texts]
    return texts


def _divide_lone(head: str, tail: str) -> tuple[str, str, str]:
    """Like `divide`, for a template that takes one call at a time."""
    if (bracket := re.search(r"\[\s*(?=(\{name\})?\Z)", head)) and tail.lstrip().startswith("]"):
        return "", ", ", head[bracket.end() :]
    return closers_for(head, tail)[0], "", head


def _with_own_sections(syntax: CallSyntax) -> CallSyntax:
    """Where a call's tag lies inside another pair, that pair is a section, which models may leave out."""
    openers, closers = list(TAG.finditer(syntax.call_start)), list(TAG.finditer(syntax.call_end))
    is_nested = min(len(openers), len(closers)) > 1 and "{name}" in openers[-1][0]
    if syntax.section_start or not is_nested:
        return syntax
    start, end = openers[-1].start(), closers[0].end()
    return replace(
        syntax,
        section_start=syntax.call_start[:start],
        call_start=syntax.call_start[start:],
        call_end=syntax.call_end[:end],
        section_end=syntax.call_end[end:],
        section_per_call=True,
    )


def with_empty_call(syntax: CallSyntax, text: str) -> CallSyntax:
    """Complete a syntax from the text of a call without arguments, which has a form of its own."""
    form = _as_form(text).rstrip().removeprefix(syntax.section_start).removesuffix(syntax.section_end.rstrip())
    try:
        completed = replace(syntax, empty_call=form)
    except ValueError:
        return syntax
    # A form that is only the beginning of a call would make calls of mere mentions.
    return (
        completed if reads(completed, text, EMPTY) and reads(completed, write_calls(syntax, CALLS), CALLS) else syntax
    )
