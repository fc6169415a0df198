"""Learn a syntax from the example in a template's tool instructions, where it never renders a call.

The example's stand-ins, such as <function-name>, are replaced by the samples, so that it reads like a rendering.
"""

import json
import re
from collections.abc import Iterator

from ...parsers.tool_calls import CallSyntax
from .. import tags
from .inference import infer
from .samples import ARGUMENTS, CALLS, KEYS, NAMES, VALUES, reads

_MAX_EXAMPLE = 600


def _stand_in(words: str) -> re.Pattern[str]:
    """Text that stands for something, alone or in brackets of its own. In a closed pair of tags it is a tag's name."""
    text = rf"(?:(?:the|your|example)[-_ ])?(?:{words})(?:[-_ ]?(?:\d|here))?"
    return re.compile(rf"<({text})>(?!.*</\1>)|\{{{text}\}}|(?<![\w</-])\$?{text}(?![\w-])", re.I | re.S)


_NAME = _stand_in(r"(?:function|tool|func)[-_ ]?name")
_KEY = _stand_in(r"(?:param|parameter|arg|argument)[-_ ](?:name|key|(?=\d))|key(?=[-_]?\d)")
_VALUE = _stand_in(r"(?:param|parameter|arg|argument)[-_ ]value|value")
_OBJECT = re.compile(
    r"""\{+\s*["'](?P<name>\w*(?:name|tool|function)\w*)["']\s*:[^,{}]+,"""
    r"""\s*["'](?P<arguments>\w*(?:arg|param|input)\w*)["']\s*:.*\}(?:\s*,\s*\.\.\.)?""",
    re.I | re.S,
)


def described_syntax(instructions: str) -> CallSyntax | None:
    for example in _examples(instructions):
        text = _with_samples(example)
        if text and (syntax := infer(text, 1)) and reads(syntax, text, CALLS[:1]):
            return syntax
    return None


def _examples(instructions: str) -> Iterator[str]:
    """Each short text in a pair of tags, with the tags. The list of tools is none."""
    for opener in dict.fromkeys(tags.tags_in(instructions)):
        for closer in tags.closers_of(opener):
            inside = rf"(?:(?!{re.escape(opener)}).){{1,{_MAX_EXAMPLE}}}?"
            found = re.findall(re.escape(opener) + inside + re.escape(closer), instructions, re.S)
            yield from (example for example in found if NAMES[0] not in example)


def _with_samples(example: str) -> str | None:
    if found := _OBJECT.search(example):
        call = json.dumps({found["name"]: NAMES[0], found["arguments"]: ARGUMENTS})
        return example[: found.start()] + call + example[found.end() :]
    if not (name := _NAME.search(example)):
        return None
    head, rest = example[: name.start()] + NAMES[0], example[name.end() :]
    key = _KEY.search(rest)
    if key and (value := _VALUE.search(rest, key.end())):
        return head + _two_arguments(rest, key, value)
    if found := re.search(r"\{.*\}", rest, re.S):
        return head + rest[: found.start()] + json.dumps(ARGUMENTS) + rest[found.end() :]
    return None


def _two_arguments(text: str, key: re.Match[str], value: re.Match[str]) -> str:
    """Repeat the first argument, from the tag at its key to the tag after its value, in place of all of them."""
    start, closer = text.rfind("<", 0, key.start()), re.compile(r"\s*<[^<>]+>").match(text, value.end())
    if start < 0 or closer is None:
        return ""
    start = len(text[:start].rstrip())
    parts = text[start : key.start()], text[key.end() : value.start()], closer[0]
    arguments = "".join(parts[0] + k + parts[1] + v + parts[2] for k, v in zip(KEYS, VALUES, strict=True))
    rest = text.rpartition(closer[0].strip())[2]
    return text[:start] + arguments + re.sub(r"\s*(\.\.\.|…)", "", rest)
