"""Read tagged keys and values as a JSON object.

Most such syntaxes have no escaping, so a value may hold any delimiter. It ends at the first of these:

- its closer, followed by another key or by the call's end;
- where the model forgot the closer: a key that the schema declares and the call lacks, or the call's end followed
  by another call or by nothing.

None of them counts inside a whole call that the value quotes.
"""

import html
import re
from functools import lru_cache

from ..markers import Markers
from .cursor import MAX_DEPTH, Cursor, NoCall, Step, Write
from .grammar import Grammar
from .json_body import JsonReader, escaped
from .patterns import SPACE, Pattern, ahead, either, form, lead, literal, optional
from .schema import Schema, typed
from .syntax import JSON_TYPES, indent_of

CDATA_START, CDATA_END = "<![CDATA[", "]]>"
_CDATA_START, _CDATA_END = Pattern(literal(CDATA_START)), Markers([CDATA_END])
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")
_LONGER_THAN_NULL = 16


class _Patterns:
    def __init__(self, grammar: Grammar) -> None:
        syntax = grammar.syntax
        start, end, types = syntax.argument_start, syntax.argument_end, dict(syntax.type_names).values()
        # Where only whitespace closes a value, it is the closer and no padding.
        padding = indent_of(end) if end.strip() else ""
        closer = optional(literal(padding)) + (form(end, captures=True, types=types) or literal(end))
        opener = form(start, captures=True, types=types)
        joint = SPACE + optional(form(syntax.argument_separator)) + SPACE
        any_opener = joint + form(start, types=types)
        call_end = SPACE + form(syntax.call_end) if grammar.call_end else grammar.sequel

        self.call_end = Pattern(call_end)
        self.opener = Pattern(joint + opener + optional(literal(start[len(start.rstrip()) :])))
        self.child = Pattern(SPACE + opener)
        self.closer = Pattern(closer)
        self.parent_closer = Pattern(SPACE + closer)
        outer = [SPACE + form(end, types=types)] if syntax.item_key else []
        last_end = call_end + grammar.sequel if grammar.call_end and grammar.section_end else call_end
        self.real_closer = Pattern(closer + ahead(either([any_opener, last_end, *outer])))
        self.cdata_end = Pattern(literal(CDATA_END) + ahead(closer))

        self.early_opener = Pattern(literal(padding) + opener)
        self.early_end = Pattern(optional(literal(padding)) + form(syntax.call_end) + grammar.certain_sequel)
        self.quoted_start = Pattern(form(syntax.call_start) + any_opener)
        self.quoted_end = Pattern(closer + call_end)

        self.quotes_calls = bool(lead(syntax.call_start) and grammar.call_end and not syntax.item_key)
        self.mends = bool(end.strip() and lead(start) and grammar.call_end and not syntax.item_key)
        leads = [lead(end) or end, *([lead(start), lead(syntax.call_end)] if self.mends else [])]
        leads += [padding + text for text in leads] + ([lead(syntax.call_start)] if self.quotes_calls else [])
        if not end:
            followers = syntax.argument_separator + start, syntax.call_end
            leads += [blank + lead(text) for text in followers for blank in ("", indent_of(text))]
        self.stops = Markers(filter(None, leads))


_patterns_of = lru_cache(maxsize=256)(_Patterns)


class TaggedReader:
    def __init__(self, cursor: Cursor, grammar: Grammar, schema: Schema, write: Write) -> None:
        self._cursor, self._syntax, self._schema, self._write = cursor, grammar.syntax, schema, write
        self._patterns = _patterns_of(grammar)
        self._keys: set[str] = set()

    def arguments(self) -> Step[None]:
        """Up to the call's end, which stays unread."""
        self._write("{")
        while not (yield from self._cursor.peek(self._patterns.call_end)):
            opener = yield from self._cursor.expect(self._patterns.opener)
            key = opener["key"] if self._schema.declares(opener["key"]) else _without_entities(opener["key"])
            self._write(f'{", " if self._keys else ""}"{escaped(key)}": ')
            self._keys.add(key)
            yield from self._value(opener, self._schema.member(key), depth=1)
        self._write("}")

    def _value(self, opener: re.Match[str], schema: Schema, depth: int) -> Step[None]:
        cursor, patterns, types = self._cursor, self._patterns, self._types(opener, schema)
        if self._syntax.item_key and types != {"string"} and (yield from cursor.peek(patterns.child)):
            yield from self._children(schema, depth)
        elif self._syntax.quotes_strings:
            yield from JsonReader(cursor, self._syntax).value(self._write, depth)
            yield from cursor.expect(patterns.parent_closer if self._syntax.argument_end.strip() else patterns.closer)
        else:
            text = _Text(types, self._write, has_entities=self._syntax.strings == "xml")
            if self._syntax.strings == "cdata" and (yield from cursor.take(_CDATA_START)):
                yield from self._cdata(text)
            else:
                yield from self._raw(opener["key"], text)
            text.end()

    def _types(self, opener: re.Match[str], schema: Schema) -> set[str]:
        """The schema's types, narrowed by the model's own word where the two agree."""
        types = schema.types
        if not self._syntax.type_names:
            return types
        if opener["type"] == dict(self._syntax.type_names)["string"]:
            return {"string"} if "string" in types or not types else types
        return types if types == {"string"} else (types or set(JSON_TYPES)) - {"string"}

    def _children(self, schema: Schema, depth: int) -> Step[None]:
        if depth > MAX_DEPTH:
            raise NoCall
        child: re.Match[str] | None = yield from self._cursor.expect(self._patterns.opener)
        assert child
        is_array = child["key"] == self._syntax.item_key and not schema.declares(child["key"])
        joint = "[" if is_array else "{"
        while child:
            self._write(joint if is_array else f'{joint}"{escaped(child["key"])}": ')
            yield from self._value(child, schema.item() if is_array else schema.member(child["key"]), depth + 1)
            joint, child = ", ", (yield from self._cursor.take(self._patterns.opener))
        yield from self._cursor.expect(self._patterns.parent_closer)
        self._write("]" if is_array else "}")

    def _cdata(self, text: "_Text") -> Step[None]:
        while True:
            yield from self._cursor.copy_until(_CDATA_END, text.add)
            if (yield from self._cursor.take(self._patterns.cdata_end)):
                yield from self._cursor.expect(self._patterns.closer)
                return
            text.add(self._cursor.skip())

    def _raw(self, key: str, text: "_Text") -> Step[None]:
        cursor, patterns, quoted = self._cursor, self._patterns, 0
        while quoted <= MAX_DEPTH:
            yield from cursor.copy_until(patterns.stops, text.add)
            if patterns.quotes_calls and (start := (yield from cursor.take(patterns.quoted_start))):
                quoted += 1
                text.add(start[0])
            elif quoted and (end := (yield from cursor.take(patterns.quoted_end))):
                quoted -= 1
                text.add(end[0])
            elif not quoted and (yield from self._ends(key)):
                return
            else:
                text.add(cursor.skip())
        raise NoCall

    def _ends(self, key: str) -> Step[bool]:
        """Whether the value ends here. Takes its closer."""
        cursor, patterns = self._cursor, self._patterns
        if (closer := (yield from cursor.peek(patterns.real_closer))) and closer.groupdict().get("key", key) == key:
            cursor.skip(len(closer[0]))
            return True
        if not patterns.mends:
            return False
        if opener := (yield from cursor.peek(patterns.early_opener)):
            return opener["key"] not in self._keys and self._schema.declares(opener["key"])
        return bool((yield from cursor.peek(patterns.early_end))) and (cursor.complete or not cursor.final)


class _Text:
    """A value's text. It is passed on as it comes once it can only be a string."""

    def __init__(self, types: set[str], write: Write, *, has_entities: bool) -> None:
        self._types, self._write, self._has_entities = types, write, has_entities
        self._may_flow = types - {"null"} == {"string"} and not has_entities
        self._flowing = False
        self._parts: list[str] = []

    def add(self, text: str) -> None:
        if self._flowing:
            self._write(escaped(text))
            return
        self._parts.append(text)
        if self._may_flow and len(text := "".join(self._parts)) > _LONGER_THAN_NULL:
            self._flowing = True
            self._write('"' + escaped(text))

    def end(self) -> None:
        text = "".join(self._parts)
        if self._has_entities:
            text = _without_entities(text)
        if self._flowing:
            self._write('"')
        elif not text.strip() and "string" not in self._types and self._types & {"array", "object"}:
            self._write("[]" if "array" in self._types else "{}")
        else:
            self._write(typed(text, self._types))


def _without_entities(text: str) -> str:
    return _ENTITY.sub(lambda found: html.unescape(found[0]), text)
