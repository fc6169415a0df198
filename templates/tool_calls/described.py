"""Learn a syntax from the example in a template's tool instructions, where it never renders a call.

The example's stand-ins, such as <function-name>, are replaced by the samples, so that it reads like a rendering.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ...parsers.tool_calls import CallSyntax
from .. import tags
from .delimiters import TAG
from .inference import infer
from .samples import ARGUMENTS, CALLS, KEYS, NAMES, VALUES, reads

_MAX_EXAMPLE = 600
_LABEL = re.compile(r"\W+(?:examples?|format|usage)\W+", re.I)  # such a tag is around the example, not a part of it
_ATTRIBUTES = re.compile(r"[ =][^>\]]*")
_ELLIPSIS = re.compile(r",?\s*(\.\.\.|…)")


def _stand_in(words: str) -> re.Pattern[str]:
    """Text that stands for something, alone or in brackets of its own. In a closed pair of tags it is a tag's name."""
    text = rf"(?:(?:the|your|example)[-_ ])?(?:{words})(?:[-_ ]?(?:\d|here))?"
    return re.compile(rf"<({text})>(?!.*</\1>)|\{{{text}\}}|(?<![\w</-])\$?{text}(?![\w-])", re.I | re.S)


_NAME = _stand_in(r"(?:function|tool|func)[-_ ]?name")
_KEY = _stand_in(r"(?:param|parameter|arg|argument)[-_ ](?:name|key|(?=\d))|key(?=[-_]?\d)")
_VALUE = _stand_in(r"(?:param|parameter|arg|argument)[-_ ]value|value")
_ARGUMENTS = re.compile(r"\{.*\}|<[\w -]*(?:json|dict)[\w -]*>(?!\s*\{)", re.I | re.S)
# An object's two members are told by their keys, or by what stands in for their values.
_NAME_MEMBER = r"""(?=[^,{}]*(?:name|tool|function))["'](?P<name>\w+)["']\s*:[^,{}]+"""
_ARGUMENTS_KEY = r"""(?=[^,{}]*(?:arg|param|input))(?![^,{}]*schema)["'](?P<arguments>\w+)["']\s*:"""
_OBJECTS = [
    re.compile(rf"\{{+\s*{members}(?:\s*,\s*\.\.\.)?", re.I | re.S)
    for members in (rf"{_NAME_MEMBER},\s*{_ARGUMENTS_KEY}.*\}}", rf"{_ARGUMENTS_KEY}.*?,\s*{_NAME_MEMBER}\}}+")
]
# A tag, or a line that is one word and begins with a symbol. A fence for JSON only sets the example off.
_MARKER = rf"(?:{TAG.pattern}|^(?!```json)[^\w\s{{}}\[\]]\S*$)"
_MARKED_LINE = re.compile(rf"{_MARKER}\s*\[?\{{.*\}}(?:, ?\.\.\.)?\]?(?:\n?{_MARKER})?", re.M)
_PROSE = re.compile(r"\w+ \w+ \w+")


def described_syntax(instructions: str) -> CallSyntax | None:
    for example in (*_in_pairs_of_tags(instructions), *_MARKED_LINE.findall(instructions)):
        text = "" if NAMES[0] in example else _with_samples(example)  # the list of tools is no example
        if not text or _PROSE.search(text):
            continue
        if (syntax := infer(text, 1)) and reads(syntax, text, CALLS[:1]):
            return replace(syntax, separator=syntax.separator or "\n")
    return None


def _in_pairs_of_tags(instructions: str) -> Iterator[str]:
    """Each short text in a pair of tags, with the tags. Outer pairs come first."""
    for opener in dict.fromkeys(tags.tags_in(instructions)):
        if _LABEL.fullmatch(opener):
            continue
        for closer in tags.closers_of(_ATTRIBUTES.sub("", opener)):
            inside = rf"(?:(?!{re.escape(opener)}).){{1,{_MAX_EXAMPLE}}}?"
            yield from re.findall(re.escape(opener) + inside + re.escape(closer), instructions, re.S)


def _with_samples(example: str) -> str:
    """Empty if it is no example of a call."""
    if found := next(filter(None, (pattern.search(example) for pattern in _OBJECTS)), None):
        call = json.dumps({found["name"]: NAMES[0], found["arguments"]: ARGUMENTS})
        return example[: found.start()] + call + example[found.end() :]
    name = _NAME.search(example)
    if name is None or "{" in example[: name.start()]:  # an object without arguments, such as a tool's result
        return ""
    head, rest = example[: name.start()] + NAMES[0], example[name.end() :]
    if rest.startswith("("):
        keywords = ", ".join(f'{key}="{value}"' for key, value in ARGUMENTS.items())
        return f"{head}({keywords}){_ELLIPSIS.sub('', rest.rpartition(')')[2])}"
    key = _KEY.search(rest)
    if key and (arguments := _two_arguments(rest, key)):
        return head + arguments
    if found := _ARGUMENTS.search(rest):
        return head + rest[: found.start()] + json.dumps(ARGUMENTS) + rest[found.end() :]
    return ""


def _two_arguments(text: str, key: re.Match[str]) -> str:
    """Repeat the first argument, from the tag at its key to the tag after its value, in place of all of them."""
    if not (value := _VALUE.search(text, key.end())):
        return ""
    start = max(text.rfind(bracket, 0, key.start()) for bracket in "<[")
    closer = re.compile(rf"\s*(?:{TAG.pattern})").match(text, value.end())
    if start < 0 or closer is None:
        return ""
    start = len(text[:start].rstrip())
    parts = text[start : key.start()], text[key.end() : value.start()], closer[0]
    arguments = "".join(parts[0] + k + parts[1] + v + parts[2] for k, v in zip(KEYS, VALUES, strict=True))
    rest = text.rpartition(closer[0].strip())[2]
    return text[:start] + arguments + _ELLIPSIS.sub("", rest)
