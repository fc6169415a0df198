"""Check JSON as it arrives and pass it on. Bare keys and strings in other quotes come out as JSON too."""

import json
import re
from collections.abc import Callable
from functools import lru_cache

from ..markers import Markers
from .cursor import MAX_DEPTH, Cursor, NoCall, Step, Write
from .patterns import Pattern, either, literal, run
from .python_body import read_string
from .syntax import CallSyntax

_BLANK = re.compile(r"[ \t\r\n]+")
_CHARACTERS = re.compile(r'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})++')
_ESCAPE = Pattern(literal("\\") + either([run(r'["\\/bfnrt]'), literal("u") + run("[0-9a-fA-F]") * 4]))
_WORD = Pattern(run(r"[\w.+-]{1,400}"))
_SCALAR = re.compile(r"true|false|null|True|False|None|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}  # some templates teach them
_BARE_KEY = Pattern(run(r"[^:,{}\[\]\n]{1,256}"))


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return json.encoder.encode_basestring(text)[1:-1]


def ignore(text: str) -> None:
    pass


@lru_cache(maxsize=64)
def _special_quote(quote: str) -> tuple[Pattern, Markers]:
    return Pattern(literal(quote)), Markers([quote])


class JsonReader:
    def __init__(self, cursor: Cursor, syntax: CallSyntax) -> None:
        self._cursor, quote = cursor, syntax.string_quote
        self._has_single_quotes = syntax.strings == "python"
        self._bare_keys = bool(quote)
        self._quote = _special_quote(quote) if quote not in ("", '"') else None

    def blank(self, write: Write = ignore) -> Step[str]:
        """Pass whitespace, and give the next character."""
        return self._cursor.copy_run(_BLANK, write)

    def value(self, write: Write, depth: int = 0) -> Step[None]:
        if depth > MAX_DEPTH:
            raise NoCall
        first = yield from self.blank(write)
        if (yield from self._string(write)):
            return
        if first == "{":
            yield from self.items("}", lambda: self._member(write, depth), write)
        elif first == "[":
            yield from self.items("]", lambda: self.value(write, depth + 1), write)
        elif (word := (yield from self._cursor.peek(_WORD))) and _SCALAR.fullmatch(word[0]):
            self._cursor.skip(len(word[0]))
            write(_PYTHON_WORDS.get(word[0], word[0]))
        else:
            raise NoCall

    def items(self, closer: str, item: Callable[[], Step[None]], write: Write = ignore) -> Step[None]:
        """From an opening bracket to `closer`, with `item` reading each entry."""
        write(self._cursor.skip())
        if (yield from self.blank(write)) != closer:
            yield from item()
            while (following := (yield from self.blank(write))) == ",":
                write(self._cursor.skip())
                yield from item()
            if following != closer:
                raise NoCall
        write(self._cursor.skip())

    def key(self, write: Write = ignore) -> Step[str]:
        """A key and its colon."""
        yield from self.blank(write)
        parts: list[str] = []
        if not (yield from self._string(parts.append)):
            if not self._bare_keys:
                raise NoCall
            parts = ['"', escaped((yield from self._cursor.expect(_BARE_KEY))[0].strip()), '"']
        write(key := "".join(parts))
        if (yield from self.blank(write)) != ":":
            raise NoCall
        write(self._cursor.skip())
        return str(json.loads(key))

    def text(self) -> Step[str]:
        """A string's value."""
        yield from self.blank()
        parts: list[str] = []
        if not (yield from self._string(parts.append)):
            raise NoCall
        return str(json.loads("".join(parts)))

    def _member(self, write: Write, depth: int) -> Step[None]:
        yield from self.key(write)
        yield from self.value(write, depth + 1)

    def _string(self, write: Write) -> Step[bool]:
        """Whether there was one."""
        cursor = self._cursor
        if self._quote and (yield from cursor.take(self._quote[0])):
            write('"')
            quote = yield from cursor.copy_until(self._quote[1], lambda text: write(escaped(text)))
            cursor.skip(len(quote))
            write('"')
            return True
        first = yield from cursor.next_character()
        if first == "'" and self._has_single_quotes:
            write((yield from read_string(cursor)))
            return True
        if first != '"':
            return False
        write(cursor.skip())
        while (following := (yield from cursor.copy_run(_CHARACTERS, write))) != '"':
            if following == "\\":  # cut in two by the deltas, or invalid
                write((yield from cursor.expect(_ESCAPE))[0])
            else:  # a raw line break can mean only one thing
                write(escaped(cursor.skip()))
        write(cursor.skip())
        return True
