"""Read a string in any of its quotes, and pass it on as a JSON string while it arrives."""

import json
import re
import unicodedata
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from ..markers import Markers
from .cursor import Cursor, NoCall, Step, Write
from .delimiters import Delimiters
from .patterns import SPACE, Pattern, ahead, either, form, literal, optional, run

_HEX = run("[0-9a-fA-F]")
_JSON_CHARACTERS = re.compile(r'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})++')
_PLAIN_CHARACTERS = re.compile(r"""[^"'\\\x00-\x1f]+""")
_JSON_ESCAPE = Pattern(literal("\\") + either([run(r'["\\/bfnrt]'), literal("u") + _HEX * 4]))
_CODE_POINTS = [literal("x") + _HEX * 2, literal("U000") + _HEX * 5, run("[0-7]{1,3}")]
_NAMED_CHARACTER = literal("N{") + run("[A-Z0-9 -]{1,100}") + literal("}")
_PYTHON_ESCAPE = Pattern(literal("\\") + either([*_CODE_POINTS, _NAMED_CHARACTER, run("['av\n]")]))
_SIMPLE_ESCAPES = {"'": "'", "a": "\a", "v": "\v", "\n": ""}
_QUOTES = {quote: Pattern(literal(quote)) for quote in ('"""', "'''", '"', "'")}
_PYTHON_QUOTE = Pattern(optional(run("[rR]")) + either(map(literal, _QUOTES)))
_JSON_QUOTE = Pattern(run("[\"']"))
_VALUE_ENDS = ahead(run(r"[,}\])]"))
_LONE_CLOSER = Pattern(literal('"') + _VALUE_ENDS)
_MEMBER = re.compile(r",\s*[\w.$-]{1,128}+\s*:")
_ALIKE = 0.75


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return quoted(text)[1:-1]


def quoted(text: str) -> str:
    return json.encoder.encode_basestring(text)


def unquoted(string: str) -> str:
    return str(json.loads(string))


def resembles(text: str, delimiter: str) -> bool:
    return SequenceMatcher(None, text, delimiter, autojunk=False).ratio() >= _ALIKE


def ends_like(text: str, delimiter: str) -> bool:
    """Whether the text ends with what may be the delimiter, misspelt."""
    return any(resembles(text[-size:], delimiter) for size in range(len(delimiter) // 2 + 1, len(delimiter) + 2))


class _Token(NamedTuple):
    """A special token that stands on both sides of a string, and has no escapes between."""

    text: str
    pattern: Pattern
    stops: Markers
    doubled_opener: Pattern  # what follows shows that the string is not empty
    doubled_closer: Pattern
    call_end: Pattern  # which shows that the last string lacks its second token


@lru_cache(maxsize=64)
def _token_of(delimiters: Delimiters) -> _Token | None:
    quote, call_end = delimiters.syntax.string_quote, delimiters.syntax.call_end
    if quote in ("", '"'):
        return None
    ending = literal("}") + SPACE + form(call_end) + ahead(delimiters.sequel)
    return _Token(
        text=quote,
        pattern=Pattern(literal(quote)),
        stops=Markers([quote, "}"] if call_end else [quote]),
        doubled_opener=Pattern(literal(quote) + ahead(run(r"\w"))),
        doubled_closer=Pattern(literal(quote) + _VALUE_ENDS),
        call_end=Pattern(ending),
    )


class Strings:
    def __init__(self, cursor: Cursor, delimiters: Delimiters | None, *, is_python: bool) -> None:
        self._cursor, self._is_python = cursor, is_python
        self._token = _token_of(delimiters) if delimiters else None

    def read(self, write: Write, *, may_be_last: bool = False) -> Step[bool]:
        """Whether there was a string. `may_be_last`: a single brace after it would end the arguments."""
        cursor = self._cursor
        if self._token and (yield from cursor.take(self._token.pattern)):
            write('"')
            yield from self._up_to_token(self._token, write, may_be_last=may_be_last)
        elif opening := (yield from cursor.take(_PYTHON_QUOTE if self._is_python else _JSON_QUOTE)):
            if opening[0] != '"' and not self._is_python:
                cursor.repairs.add("quotes")
            write('"')
            yield from self._up_to_quote(opening[0].lstrip("rR"), write, is_raw=opening[0][0] in "rR")
        else:
            return False
        write('"')
        return True

    def begins_with_token(self) -> Step[bool]:
        return bool(self._token and (yield from self._cursor.peek(self._token.pattern)))

    def lone_closer(self) -> Step[object]:
        """Pass the second quote of a string that had no first."""
        return self._cursor.take(self._token.doubled_closer if self._token else _LONE_CLOSER)

    def _up_to_token(self, token: _Token, write: Write, *, may_be_last: bool) -> Step[None]:
        cursor, parts = self._cursor, list[str]()

        def add(text: str) -> None:
            parts.append(text)
            write(escaped(text))

        yield from cursor.forgive(token.doubled_opener, "quotes")
        while (yield from cursor.copy_until(token.stops, add)) != token.text:
            if (yield from cursor.peek(token.call_end)) and not cursor.is_cut_off:
                text = "".join(parts)
                has_other_closer = ends_like(text, token.text) or (text.endswith('"') and text.count('"') % 2)
                may_have_ended_earlier = has_other_closer or _MEMBER.search(text)
                if may_have_ended_earlier or not may_be_last:
                    raise NoCall
                cursor.repairs.add("quotes")
                return
            add(cursor.skip())
        cursor.skip(len(token.text))
        if not "".join(parts).rstrip().endswith(":"):  # or else it lacked its closer, and an empty string follows
            yield from cursor.forgive(token.doubled_closer, "quotes")

    def _up_to_quote(self, quote: str, write: Write, *, is_raw: bool) -> Step[None]:
        cursor = self._cursor
        characters = _JSON_CHARACTERS if quote[0] == '"' and not is_raw else _PLAIN_CHARACTERS
        while True:
            following = yield from cursor.copy_run(characters, write)
            if (yield from cursor.take(_QUOTES[quote])):
                return
            if following != "\\":  # another quote or a raw line break, which can mean only one thing
                write(escaped(cursor.skip()))
            elif is_raw:
                write(escaped(cursor.skip()))
                yield from cursor.next_character()
                write(escaped(cursor.skip()))
            else:
                write((yield from self._escape(quote)))

    def _escape(self, quote: str) -> Step[str]:
        cursor = self._cursor
        if escape := (yield from cursor.take(_JSON_ESCAPE)):
            return escape[0]
        is_python_string = self._is_python or quote == "'"
        if is_python_string and (escape := (yield from cursor.take(_PYTHON_ESCAPE))):
            return escaped(_python_character(escape[0][1:]))
        cursor.skip()
        if not self._is_python:
            cursor.repairs.add("escape")
        # An unknown escape keeps its backslash, as a regular expression or a path needs it.
        return "" if (yield from cursor.next_character()) == "'" else escaped("\\")


def _python_character(escape: str) -> str:
    if escape in _SIMPLE_ESCAPES:
        return _SIMPLE_ESCAPES[escape]
    if escape[0] != "N":
        return chr(int(escape, 8) if escape.isdigit() else int(escape[1:], 16))
    with suppress(KeyError):
        return unicodedata.lookup(escape[2:-1])
    raise NoCall
