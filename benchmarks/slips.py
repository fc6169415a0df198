"""Calls with one flaw each: a syntax's own rendering, with one delimiter deleted, doubled or misspelt."""

import json
import random
import re
from collections.abc import Iterator
from typing import Any, Literal

from thinkproxy.parsers.tool_calls import CallSyntax, write_calls

Call = tuple[str, dict[str, Any]]
Verdict = Literal["right", "lost", "wrong"]


def _tool(name: str, **properties: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


_TEXT, _COUNT = {"type": "string"}, {"type": "integer"}
_PLACE = {"type": "object", "properties": {"street": _TEXT, "floor": _COUNT}}
TOOLS = [
    _tool("weather", city=_TEXT, days=_COUNT),
    _tool("save", path=_TEXT, body=_TEXT),
    _tool("book", place=_PLACE, guests={"type": "array", "items": _TEXT}, paid={"type": "boolean"}),
]
#: No value holds a delimiter, so each flaw is one of the markup.
TURNS: list[list[Call]] = [
    [("weather", {"city": "Oslo"})],
    [("weather", {"city": "New York", "days": 3})],
    [("save", {"path": "notes.txt", "body": "Buy milk.\nThen go home."})],
    [("book", {"place": {"street": "Pier 4", "floor": 2}, "guests": ["Ada", "Bo"], "paid": True})],
    [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome", "days": 2})],
]

_DELIMITER = re.compile(r"""<[^<>\n]+>|\[[A-Z_]+\]|```|[{}\[\](),:="]""")
_PAYLOAD = re.compile("weather|save|book|city|days|path|body|place|street|floor|guests|paid")


def slips(syntax: CallSyntax, calls: list[Call], rng: random.Random) -> Iterator[str]:
    """Every deletion and doubling of a delimiter. A tag also loses each bracket, and is misspelt in two ways."""
    text = markup = write_calls(syntax, calls)
    if syntax.shape == "tagged":  # there, a value's brackets and quotes are its own text
        for value in (value for _, arguments in calls for value in arguments.values()):
            if isinstance(value, dict | list):
                markup = markup.replace(json.dumps(value), " " * len(json.dumps(value)))
    for found in _DELIMITER.finditer(markup):
        before, delimiter, after = text[: found.start()], found[0], text[found.end() :]
        is_whole_line = before.endswith("\n") and after.startswith("\n")
        yield before + after[is_whole_line:]
        yield before + delimiter + ("\n" if is_whole_line else "") + delimiter + after
        if len(delimiter) > 3:
            for flawed in delimiter[1:], delimiter[:-1], *_misspellings(delimiter, rng):
                yield before + flawed + after


def _misspellings(tag: str, rng: random.Random) -> list[str]:
    without_payload = _PAYLOAD.sub(lambda found: " " * len(found[0]), tag)
    letters = [place for place, character in enumerate(without_payload) if character.isalpha()]
    if not letters:
        return []
    dropped, replaced = rng.choice(letters), rng.choice(letters)
    return [tag[:dropped] + tag[dropped + 1 :], tag[:replaced] + "z" + tag[replaced + 1 :]]


def verdict(delivered: list[Call], meant: list[Call]) -> Verdict:
    """Wrong: the client is told to run something that the model did not mean. Lost: a call is missing."""
    given, wanted = [repr(call) for call in delivered], [repr(call) for call in meant]  # so True differs from 1
    if given == wanted:
        return "right"
    return "lost" if all(given.count(call) <= wanted.count(call) for call in given) else "wrong"
