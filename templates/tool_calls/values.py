"""Learn how a tagged syntax spells values, from the text of a call with the `TYPED` arguments."""

import re
from dataclasses import replace

from ...parsers.tool_calls import CallSyntax
from ...parsers.tool_calls.syntax import JSON_TYPES, fill
from ...parsers.tool_calls.tagged import CDATA_END, CDATA_START
from .delimiters import shared_end, shared_start
from .samples import KEY_OF, KEYS, MARKUP, NUMBER, TYPED, VALUES, parse


def with_value_spelling(syntax: CallSyntax, text: str) -> CallSyntax | None:
    """None if the syntax would misread the call's numbers: what fits two strings may be the wrong idea altogether."""
    if str(NUMBER) not in text:  # some templates can print only strings
        return syntax
    try:
        syntax = _with_nesting(_with_escaping(_with_numbers(syntax, text), text), text)
    except ValueError:
        return None
    read = next((part[1] for part in parse(syntax, text) if not isinstance(part, str)), {})
    return syntax if all(read.get(key) == TYPED[key] for key in (KEY_OF["integer"], KEY_OF["number"])) else None


def _with_numbers(syntax: CallSyntax, text: str) -> CallSyntax:
    """So far the delimiters are those of a string. What a number lacks of them is a string's quote, or its type."""
    start, end = syntax.argument_start, syntax.argument_end
    after_string = VALUES[0] + fill(end, key=KEYS[0]) + syntax.argument_separator
    found = re.search(rf"{re.escape(after_string)}(.*?){NUMBER}(.*)", text, re.S)
    if found is None:
        return syntax
    number_start, after_number = (part.replace(KEY_OF["integer"], "{key}") for part in found.groups())
    if start == number_start:
        return syntax
    unquoted = replace(syntax, argument_start=number_start)
    if start == number_start + '"':
        return replace(unquoted, argument_end=end.removeprefix('"'), strings="json")
    if start == number_start + "'":
        return replace(unquoted, argument_end=end.removeprefix("'"), strings="python")
    if start == number_start + CDATA_START:
        return replace(unquoted, argument_end=end.removeprefix(CDATA_END), strings="cdata")

    start, names = _with_type(start, number_start)
    for name in ("number", "boolean", "array", "object"):
        spelled = re.search(re.escape(fill(start, key=KEY_OF[name], type="TYPE")).replace("TYPE", r"(\w+)"), text)
        if spelled and names["integer"].isalnum():
            names[name] = spelled[1]
    if names["string"] and not after_number.startswith(end):
        end = end.replace(names["string"], "{type}")
    type_names = tuple((name, names.get(name, names["integer"])) for name in JSON_TYPES)
    return replace(syntax, argument_start=start, argument_end=end, type_names=type_names)


def _with_type(string_start: str, number_start: str) -> tuple[str, dict[str, str]]:
    """One form for both, and how it spells the two types."""
    # Without their brackets, tags can be compared word by word.
    first, second = (re.sub(r"[<\[]", "\0", text) for text in (string_start, number_start))
    before = len(shared_start(first, second))
    after = len(shared_end(first[before:], second[before:]))
    string, number = (text[before : len(text) - after] for text in (string_start, number_start))
    form = string_start[:before] + "{type}" + string_start[before + len(string) :]
    return form, {"string": string, "integer": number}


def _with_escaping(syntax: CallSyntax, text: str) -> CallSyntax:
    if CDATA_START + MARKUP + CDATA_END in text:
        return replace(syntax, strings="cdata")
    return replace(syntax, strings="xml") if MARKUP.partition("<")[0] + "&lt;" in text else syntax


def _with_nesting(syntax: CallSyntax, text: str) -> CallSyntax:
    """Where an array's item is an argument in its turn."""
    start = syntax.argument_start
    array = re.escape(fill(start, key=KEY_OF["array"]))
    item = re.escape(fill(start.strip(), key="KEY")).replace("KEY", r"(\w+)")
    nested = re.search(rf"{array}\s*{item}\s*{VALUES[1]}", text)
    return replace(syntax, item_key=nested[1]) if nested and "{key}" in syntax.argument_end else syntax
