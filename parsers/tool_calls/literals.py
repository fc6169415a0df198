"""Read a value in JSON, in Python or in a mixture of the two, and pass it on as JSON while it arrives.

Right JSON comes out as it was written. Numbers are never converted, so they stay exact, and nothing is evaluated.
Quotes, commas and colons are forgiven where one reading is left. JSON is never completed.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from .cursor import Cursor, NoCall, Step, Write
from .delimiters import Delimiters
from .patterns import SPACE, Pattern, ahead, capture, literal, run
from .schema import ANYTHING, Schema
from .strings import Strings, quoted, unquoted

MAX_DEPTH = 1000  # about where clients' own JSON parsers give up

_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_BLANK = re.compile(r"[ \t\r\n]+")
_GAP = re.compile(r"[ \t\r\n,]+")
_COLONS = re.compile(r"[ \t\r\n:=]+")
_BARE_KEY = re.compile(r"""[^:=,{}\[\]()<>"'`\\\n]+""")
_BARE_VALUE = re.compile(r"""[^,{}\[\]()<>"`\\\n]+""")
_WORD = re.compile(r"[\w.+-]+")
_STRAY_BRACE = Pattern(SPACE + literal("{"))
_STRAY_QUOTE = Pattern(run("[\"']"))
_QUOTES = run('"{0,2}+')
_WORD_AS_KEY = Pattern(
    _QUOTES + capture("key", run(r"[\w$-]{1,128}+")) + _QUOTES + ahead(literal(":") + run(r'[ "{\[]'))
)
_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?[0-9])([0-9]*+)(?:\.([0-9]*+))?([eE][+-]?[0-9]++)?")
_WORDS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_USUAL_WORDS = ("true", "false", "null", "True", "False", "None")
# Not words that merely lack their quotes: a placeholder, a constant, or two members that lack their comma.
_NO_STRING = re.compile(r"\A(?:\W*|NaN|-?Infinity|undefined)\Z|=|'\Z|\A['“”\u2018\u2019]")


def ignore(text: str) -> None:
    pass


@dataclass
class _Container:
    closer: str
    schema: Schema
    is_object: bool
    size: int = 0
    ends_bare: bool = False  # its last value is a string without quotes, which may go on past a comma


class LiteralReader:
    def __init__(self, cursor: Cursor, delimiters: Delimiters | None = None) -> None:
        self._cursor, self._delimiters = cursor, delimiters
        syntax = delimiters.syntax if delimiters else None
        self._is_python = syntax is None or syntax.shape == "pythonic" or syntax.strings == "python"
        self._has_bare_keys = bool(syntax and (syntax.string_quote or syntax.shape == "pythonic"))
        self._strings = Strings(cursor, delimiters, is_python=self._is_python)
        #: An object has a key that may be its parent's. So a missing brace could belong in two places.
        self.has_foreign_key = False

    def blank(self, write: Write = ignore) -> Step[str]:
        """Pass whitespace, and give the next character."""
        return self._cursor.copy_run(_BLANK, write)

    def arguments(self, schema: Schema, write: Write) -> Step[None]:
        """An object, or Python's keyword arguments, from the opening bracket on."""
        closer = _CLOSERS[self._cursor.skip()]
        yield from self.stray_brace()
        yield from self.members(schema, write, closer)

    def members(self, schema: Schema, write: Write, closer: str = "}") -> Step[None]:
        """The rest of an object that is already open, as one of its own."""
        write("{")
        yield from self._fill([_Container(closer, schema, is_object=True)], write)

    def value(self, schema: Schema, write: Write) -> Step[None]:
        stack: list[_Container] = []
        yield from self.blank()
        yield from self._item(stack, schema, write)
        yield from self._fill(stack, write)

    def stray_brace(self) -> Step[object]:
        return self._cursor.forgive(_STRAY_BRACE, "stray punctuation")

    def text(self) -> Step[str]:
        """A string's value, or a word that lacks its quotes."""
        yield from self.blank()
        parts: list[str] = []
        if (yield from self._strings.read(parts.append)):
            return unquoted("".join(parts))
        if _NO_STRING.search(word := (yield from self._run(_BARE_VALUE)).strip()):
            raise NoCall
        self._cursor.repairs.add("quotes")
        yield from self._strings.lone_closer()
        return word

    def key(self, schema: Schema = ANYTHING, write: Write = ignore) -> Step[str]:
        """A key and its colon."""
        cursor, parts = self._cursor, list[str]()
        if is_quoted := bool(key := (yield from self._misquoted_key(schema))):
            parts = [quoted(key)]
        elif is_quoted := (yield from self._strings.read(parts.append)):
            key = unquoted("".join(parts))
        elif key := (yield from self._run(_BARE_KEY)).strip():
            parts = [quoted(key)]
            if not self._has_bare_keys:
                cursor.repairs.add("quotes")
                yield from cursor.take(_STRAY_QUOTE)
        else:
            raise NoCall
        colon = yield from self._run(_COLONS)
        if colon.strip() not in (":", "=" if self._is_python else ":"):
            is_clearly_key = (is_quoted and colon) if schema is ANYTHING else schema.declares(key)
            if not (colon.strip() or is_clearly_key):
                raise NoCall
            cursor.repairs.add("colon")
        write("".join(parts) + (colon if colon.strip() == ":" else ": "))
        return key

    def _misquoted_key(self, schema: Schema) -> Step[str]:
        """Take a declared key that has a quote too few or too many."""
        word = yield from self._cursor.peek(_WORD_AS_KEY)
        if not word or word[0] in (word["key"], quoted(word["key"])):
            return ""
        if not schema.declares(word["key"]) or any(key.startswith(word["key"] + ":") for key in schema.keys):
            return ""
        yield from self._cursor.forgive(_WORD_AS_KEY, "quotes")
        return word["key"]

    def _fill(self, stack: list[_Container], write: Write) -> Step[None]:
        """Read until all containers have closed. It is a loop, so that depth costs no recursion."""
        cursor = self._cursor
        while stack:
            container = stack[-1]
            gap = yield from self._run(_GAP)
            is_closed = cursor.text[cursor.position] == container.closer
            is_open_at_top = container.is_object and len(stack) == 1 and not is_closed
            if is_open_at_top and (yield from self._lacks_last_bracket()):
                cursor.repairs.add("missing closer")
                write("}")
                return
            commas = int(container.size > 0 and not is_closed)
            if gap.count(",") != commas:
                cursor.repairs.add("comma")
            write(gap if gap.count(",") == commas else ", " * commas)
            if is_closed:
                cursor.skip()
                write("}" if stack.pop().is_object else "]")
                continue
            schema = yield from self._next_schema(stack, gap, write)
            container.size += 1
            container.ends_bare = False
            yield from self._item(stack, schema, write)

    def _lacks_last_bracket(self) -> Step[bool]:
        """Where keys are bare, the arguments are no JSON, and their brackets are delimiters of the call."""
        call_end = self._delimiters.call_end if self._delimiters and self._has_bare_keys else None
        return bool(call_end and not self.has_foreign_key and (yield from self._cursor.peek(call_end)))

    def _next_schema(self, stack: list[_Container], gap: str, write: Write) -> Step[Schema]:
        """Read up to the next value of the innermost container, and give what that should be."""
        container = stack[-1]
        lacks_comma = container.size > 0 and "," not in gap
        if not container.is_object:
            if lacks_comma and container.ends_bare:
                raise NoCall
            if lacks_comma and not (yield from self._strings.begins_with_token()):
                raise NoCall
            return container.schema.item()
        needs_quote = lacks_comma and not self._has_bare_keys
        if needs_quote and (yield from self._cursor.next_character()) != '"':
            raise NoCall  # the last string lacks its second quote, and has taken this key's first
        key = yield from self.key(container.schema, write)
        if container.size and not container.schema.declares(key):
            comma_may_be_text = container.ends_bare and container.schema.keys
            if lacks_comma or comma_may_be_text:  # the string before it may go on
                raise NoCall
            self.has_foreign_key |= len(stack) > 1 or bool(container.schema.keys)
        return container.schema.member(key)

    def _item(self, stack: list[_Container], schema: Schema, write: Write) -> Step[None]:
        """A whole scalar, or the opening of a container."""
        cursor, types = self._cursor, schema.types
        first = yield from cursor.next_character()
        brackets = "{[(" if self._is_python else "{["
        if first in brackets:
            if len(stack) == MAX_DEPTH:
                raise NoCall
            stack.append(_Container(_CLOSERS[cursor.skip()], schema, is_object=first == "{"))
            write("{" if first == "{" else "[")
            return
        may_be_last = len(stack) == 1
        if not types or "string" in types:
            if (yield from self._strings.read(write, may_be_last=may_be_last)):
                return
        else:
            parts: list[str] = []
            if (yield from self._strings.read(parts.append, may_be_last=may_be_last)):
                spelled = _scalar(unquoted(string := "".join(parts)).strip(), types)
                if spelled:
                    cursor.repairs.add("type")
                write(spelled or string)
                return
        word = yield from self._run(_BARE_VALUE if stack else _WORD)
        write(self._bare(word.rstrip(), schema, stack))
        if stack and stack[-1].ends_bare:
            yield from self._strings.lone_closer()

    def _bare(self, word: str, schema: Schema, stack: list[_Container]) -> str:
        """A value without quotes, as JSON."""
        repairs, types = self._cursor.repairs, schema.types
        usual = _usual_scalar(word)
        must_be_string = usual != "null" and types - {"null"} == {"string"}
        if usual and not must_be_string:
            return usual
        if spelled := _scalar(word, types):
            repairs.add("type")
            return spelled
        may_be_string = "string" in types or (not types and self._has_bare_keys and not self._is_python)
        if not (may_be_string and stack):
            raise NoCall
        if _NO_STRING.search(word) or any(f"{key}:" in word for key in stack[-1].schema.keys):
            raise NoCall
        repairs.add("quotes")
        stack[-1].ends_bare = True
        return quoted(word)

    def _run(self, characters: re.Pattern[str]) -> Step[str]:
        parts: list[str] = []
        yield from self._cursor.copy_run(characters, parts.append)
        return "".join(parts)


def typed(text: str, schema: Schema, types: set[str]) -> str:
    """Untyped text as JSON. It is a string unless it spells a value of another type that is allowed."""
    word = text.strip()
    if types == {"string"}:
        return quoted(text)
    if "string" not in types and (spelled := _scalar(word.strip("\"'"), types) or _usual_scalar(word)):
        return spelled
    if _usual_scalar(word) and (spelled := _scalar(word, types)):
        return spelled
    kind = {"{": "object", "[": "array"}.get(word[:1])
    may_be_container = kind and (kind in types or "string" not in types)
    if may_be_container and (spelled := as_json(word, schema)):
        return spelled
    return quoted(text)


def as_json(text: str, schema: Schema) -> str | None:
    """The one value that all of the text spells."""
    cursor, parts = Cursor(text + "\n", 0), list[str]()
    cursor.final = True
    with suppress(NoCall):
        next(LiteralReader(cursor).value(schema, parts.append), None)
        if not cursor.text[cursor.position :].strip():
            return "".join(parts)
    return None


def _usual_scalar(word: str) -> str | None:
    """As JSON, what JSON or Python would take for a number, a boolean or null."""
    if word in _USUAL_WORDS:
        return _WORDS[word.lower()]
    return word if _scalar(word, {"number"}) == word else None


def _scalar(word: str, types: set[str]) -> str | None:
    """As JSON, the word's one plain meaning in these types: 07, +5, .5 and TRUE have one."""
    if spelled := _WORDS.get(word.lower()):
        return spelled if ("null" if spelled == "null" else "boolean") in types else None
    if not (number := _NUMBER.fullmatch(word)):
        return None
    sign, whole, fraction, exponent = number.groups("")
    if "number" not in types:
        if "integer" not in types or fraction.strip("0"):
            return None
        fraction = ""
    return sign + (whole.lstrip("0") or "0") + (fraction and f".{fraction}") + exponent
