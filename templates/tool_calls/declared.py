"""Take the syntax from a checkpoint's `response_template`, where its patterns are simple enough to be forms.

They are translated, never run: a checkpoint's regular expression could take any time.
"""

import re
from typing import Any

from ...parsers.tool_calls import CallSyntax, write_calls
from .samples import CALLS, reads

_PART = re.compile(
    r"\(\?P<(?P<group>name|id|key|value)>(?:\\.|\[(?:\\.|[^\]\\])*\]|[^()\\\[])*\)"
    r"|(?P<blank>\\[sn][*+?]?)|\\(?P<escaped>\W)|(?P<plain>[^\\.^$*+?{}\[\]|()])|(?P<other>.)",
    re.S,
)


def declared_syntax(response_template: Any) -> CallSyntax | None:
    try:
        syntax = _translate(response_template["fields"]["tool_calls"])
        return syntax if reads(syntax, write_calls(syntax, CALLS), CALLS) else None
    except (LookupError, TypeError, AttributeError, ValueError):  # absent, malformed, or more than a form can say
        return None


def _translate(field: dict[str, Any]) -> CallSyntax:
    start, end, options = _anchor(field, "open"), _anchor(field, "close"), field.get("content_args") or {}
    if not start:
        raise ValueError("nothing opens a call")
    match field["content"]:
        case "json" if "{name}" in start:
            quote = options["string_delims"][0][0] if options.get("string_delims") else ""
            quote = quote or ('"' if options.get("unquoted_keys") else "")
            return CallSyntax(shape="name-json", call_start=start, call_end=end, string_quote=quote)
        case "json" if field.get("transform_each"):
            return CallSyntax(shape="json", section_start=start + "[", separator=", ", section_end="]" + end)
        case "json":
            return CallSyntax(shape="json", call_start=start, call_end=end)
        case "python-call-list":
            return CallSyntax(
                shape="pythonic", section_start=start + "[", call_start="{name}", separator=", ", section_end="]" + end
            )
        case "xml-inline":
            before, after = _form(options["tag_pattern"]).split("{value}")
            return CallSyntax(shape="tagged", call_start=start, call_end=end, argument_start=before, argument_end=after)
    raise ValueError("an unknown body parser")


def _anchor(field: dict[str, Any], side: str) -> str:
    if f"{side}_pattern" in field:
        return _form(field[f"{side}_pattern"]).strip()
    anchor = field.get(side) or ""
    return str((anchor[0] if isinstance(anchor, list) else anchor).strip())


def _form(pattern: str) -> str:
    form = ""
    for part in _PART.finditer(pattern):
        if part["other"]:
            raise ValueError("not a plain sequence")
        form += f"{{{part['group']}}}" if part["group"] else "\n" if part["blank"] else part["escaped"] or part["plain"]
    return form
