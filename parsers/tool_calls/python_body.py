"""Python's spelling of values. It is parsed with `ast`, and never evaluated."""

import ast
import json
import re
from typing import Any

from .cursor import MAX_DEPTH, Cursor, NoCall, Step
from .patterns import Pattern, either, literal

_CODE = re.compile(r"""[^()\[\]{}"'<`]+""")
_KEY = re.compile(r"(\A|,)\s*+([\w$.-]++)\s*+=")
_IN_STRING = re.compile(r"""[^"'\\\n]+""")
_QUOTE = Pattern(either(map(literal, ('"""', "'''", '"', "'"))))
_CLOSERS = {quote: Pattern(literal(quote)) for quote in ('"""', "'''", '"', "'")}
_JSON_WORDS = {"true": True, "false": False, "null": None}
_ESCAPE = re.compile(r"\\(.)", re.S)
_KNOWN_ESCAPES = "\n\\'\"abfnrtvxNuU01234567"


def read_keywords(cursor: Cursor) -> Step[str]:
    """From `(` to its `)`, as a JSON object."""
    source, keys, depth = [cursor.skip()], list[str](), 1

    def stand_in(found: re.Match[str]) -> str:
        """A key need not be a name that Python allows: "from" is a common one."""
        keys.append(found[2])
        return f"{found[1]}_{len(keys)}="

    while depth:
        parts: list[str] = []
        following = yield from cursor.copy_run(_CODE, parts.append)
        code = "".join(parts)
        source.append(_KEY.sub(stand_in, code) if depth == 1 else code)
        if following in "\"'":
            source.append((yield from _string_source(cursor, is_raw=code.endswith(("r", "R")))))
            continue
        depth += 1 if following in "([{" else -1
        if following in "<`" or depth > MAX_DEPTH:  # markup, so the call has broken off
            raise NoCall
        source.append(cursor.skip())
    try:
        call = _parse("f" + "".join(source))
        if not isinstance(call, ast.Call) or call.args or not all(keyword.arg for keyword in call.keywords):
            raise NoCall
        return _dumps({key: _value(keyword.value) for key, keyword in zip(keys, call.keywords, strict=True)})
    except ValueError:
        raise NoCall from None


def read_string(cursor: Cursor) -> Step[str]:
    """From a quotation mark to its match, as a JSON string."""
    source = yield from _string_source(cursor, is_raw=False)
    try:
        return as_json(source)
    except ValueError:
        raise NoCall from None


def as_json(source: str) -> str:
    """A Python literal as JSON. Raises ValueError if it is none."""
    return _dumps(_value(_parse(_keep_backslashes(source))))


def _string_source(cursor: Cursor, *, is_raw: bool) -> Step[str]:
    """A string's source, mended where Python would refuse it or warn."""
    quote = (yield from cursor.expect(_QUOTE))[0]
    parts: list[str] = []
    while True:
        following = yield from cursor.copy_run(_IN_STRING, parts.append)
        if (yield from cursor.take(_CLOSERS[quote])):
            text = "".join(parts)
            return quote + (text if is_raw else _keep_backslashes(text)) + quote
        cursor.skip()
        parts.append("\\n" if following == "\n" and not is_raw else following)
        if following == "\\":
            yield from cursor.next_character()
            parts.append(cursor.skip())


def _keep_backslashes(source: str) -> str:
    """An unknown escape keeps its backslash, as in Python today, but without the warning."""
    return _ESCAPE.sub(lambda found: found[0] if found[1] in _KNOWN_ESCAPES else "\\" + found[0], source)


def _parse(source: str) -> ast.expr:
    try:
        return ast.parse(source, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError("not a Python expression") from error


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.Name(id=word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Constant) for key in keys):
            return {_value(key): _value(item) for key, item in zip(keys, values, strict=True)}
    raise ValueError("not a literal")


def _dumps(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    # Models spell an emoji as in JSON, with two escapes, which Python does not join.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
