"""Read tagged keys and values as a JSON object.

Most such syntaxes have no escaping, so a value may hold any delimiter. It ends at the first of these:

- its closer, followed by another key or by the call's end, with any stray closers between;
- its closer and the call's, followed by prose up to the turn's end;
- where the closer is missing or misspelt: a key that the schema declares and the call lacks, or the call's end
  followed by another call or by nothing.

None of them counts inside a whole call that the value quotes.
"""

import re
from functools import lru_cache

from ..markers import Markers
from .cursor import Cursor, NoCall, Step, Write
from .delimiters import ANY_TAG, MAX_CLOSERS, Delimiters, loose_closer
from .literals import LiteralReader
from .patterns import (
    END,
    NEVER,
    SPACE,
    Pattern,
    ahead,
    either,
    form,
    lead,
    literal,
    loose_form,
    optional,
    repeated,
    run,
)
from .raw_value import RawValue, without_entities
from .schema import Schema
from .strings import quoted, resembles
from .syntax import JSON_TYPES, indent_of

CDATA_START, CDATA_END = "<![CDATA[", "]]>"
_CDATA_START, _CDATA_END = Pattern(literal(CDATA_START)), Markers([CDATA_END])
_MAX_QUOTED_CALLS = 64  # inside one another
_MAX_NESTED_TAGS = 320  # each is a frame of Python's stack
_MAX_PROSE = 2048  # after a call that lacks its last closer
_ATTRIBUTE = SPACE + run(r"\w{1,32}+") + literal("=") + run(r"""[\w"']{1,32}+""")
_NO_MENTION = run(r"""(?<![ \t`"'])""")  # what follows is neither indented, nor quoted, nor in a sentence
_LAST_TAG = re.compile(r"<[^<>{}]+>\Z")


class _Patterns:
    def __init__(self, delimiters: Delimiters) -> None:
        syntax = delimiters.syntax
        start, end, types = syntax.argument_start, syntax.argument_end, dict(syntax.type_names).values()
        # Where only whitespace closes a value, it is the closer and no padding.
        padding, opener_padding = indent_of(end) if end.strip() else "", start[len(start.rstrip()) :]
        closer = optional(literal(padding)) + (form(end, captures=True, types=types) or literal(end))
        opener = form(start, captures=True, types=types)
        joint = SPACE + optional(form(syntax.argument_separator)) + SPACE
        any_opener = joint + form(start, types=types)
        call_end = SPACE + form(syntax.call_end) if delimiters.call_end else delimiters.likely_sequel

        #: Values have closers, and the markup around them is no ordinary text. So a flaw in it can be told.
        self.is_marked = bool(end.strip() and len(lead(start)) > 1 and delimiters.call_end)
        self.is_flat = self.is_marked and "{key}" not in end

        last_tag = _LAST_TAG.search(start.strip())
        doubled = last_tag[0] if last_tag else start.strip()[-1:] if opener_padding else ""
        self.doubled_ending = Pattern(literal(doubled + opener_padding) if doubled and self.is_flat else NEVER)
        before_last_tag = _LAST_TAG.sub("", start)
        self.last_tag_text = last_tag[0] if last_tag else ""
        self.as_long_as_last_tag = Pattern(run(f".{{1,{len(self.last_tag_text)}}}") if last_tag else NEVER)
        self.call_end = Pattern(call_end)
        line_break = optional(literal("\r")) if opener_padding == "\n" else []
        after_opener = optional(line_break + literal(opener_padding))
        self.opener = Pattern(joint + opener + after_opener)
        self.child = Pattern(SPACE + opener)
        self.closer = Pattern(closer)
        self.parent_closer = Pattern(SPACE + closer)
        self.cdata_end = Pattern(literal(CDATA_END) + ahead(either([closer, any_opener, call_end])))
        self.head = Pattern(SPACE + form(syntax.call_start, captures=True))

        loose_opener, other_attributes, stray_closer = NEVER, NEVER, NEVER
        if self.is_flat:
            loose_opener = loose_form(start, captures=True)
            loose_opener += optional(literal(before_last_tag[len(before_last_tag.rstrip()) :]))
            if opener_padding:  # the line's end shows where an opener ends that never closes
                ending = either([literal(opener_padding), SPACE + literal(start.strip()[-1]) + optional(literal("\n"))])
                loose_opener = loose_form(start.strip()[:-1], captures=True) + ending
            if "=" in (before_key := start.partition("{key}")[0]):
                other_attributes = loose_form(before_key + "{key}", captures=True) + repeated(_ATTRIBUTE, 3)
                other_attributes += SPACE + literal(self.last_tag_text or start.strip()[-1]) + after_opener
            stray_closer = optional(SPACE + literal(",")) + loose_closer([end], "param arg value")
        self.loose_openers = Pattern(optional(SPACE + literal(",")) + loose_opener), Pattern(other_attributes)
        self.stray_closer = Pattern(stray_closer)

        last_end = call_end + delimiters.likely_sequel if delimiters.call_end and delimiters.section_end else call_end
        markup = either([any_opener, last_end, *([SPACE + form(end, types=types)] if syntax.item_key else [])])
        self.real_closer = Pattern(closer + ahead(markup))
        self.next_key = Pattern(closer + joint + opener if self.is_flat else NEVER)
        closers = repeated(either([stray_closer, delimiters.closer]), MAX_CLOSERS)
        next_key = either([SPACE + literal(lead(start)), loose_form(start)]) if self.is_flat else any_opener
        last_closer = SPACE + form(syntax.section_end.strip() or syntax.call_end)
        sequel = either([optional(SPACE + literal(",")) + next_key, last_closer, delimiters.sequel])
        call_closers = repeated(delimiters.closer, MAX_CLOSERS)
        odd_ending = call_closers + ANY_TAG + call_closers + delimiters.sequel
        self.closer_before_flaw = Pattern(closer + ahead(either([closers + sequel, odd_ending])))
        prose = run(f"[^{re.escape(lead(end)[:1])}]{{0,{_MAX_PROSE}}}+") if self.is_marked else NEVER
        self.closer_before_prose = Pattern(closer + ahead(call_end + prose + END))

        self.early_opener = Pattern(literal(padding) + optional(literal(indent_of(start))) + opener)
        self.early_loose_opener = Pattern(literal(padding) + optional(literal(indent_of(start))) + loose_opener)
        self.bare_opener = Pattern(_NO_MENTION + form(before_last_tag, types=types) if self.is_flat else NEVER)
        self.late_opener = Pattern(call_end + joint + opener if self.is_flat else NEVER)
        self.early_end = Pattern(delimiters.closer + repeated(delimiters.closer, MAX_CLOSERS) + delimiters.sequel)
        self.quoted_start = Pattern(form(syntax.call_start) + any_opener)
        self.quoted_end = Pattern(closer + call_end)
        self.quotes_calls = bool(lead(syntax.call_start) and delimiters.call_end and not syntax.item_key)

        leads = [lead(end) or end, padding + (lead(end) or end)]
        followers = [syntax.argument_separator + start, syntax.call_end] if not end else []
        half_start = indent_of(start) + lead(start)[: max(len(lead(start)) // 2, 2)]  # the rest may be misspelt
        followers += [half_start, syntax.call_end, syntax.section_end] if self.is_marked else []
        leads += [blank + lead(text) for text in followers if lead(text) for blank in ("", padding, indent_of(text))]
        leads += [lead(syntax.call_start)] if self.quotes_calls else []
        self.stops = Markers(filter(None, leads))


_patterns_of = lru_cache(maxsize=256)(_Patterns)


class TaggedReader:
    def __init__(self, cursor: Cursor, delimiters: Delimiters, schema: Schema, write: Write) -> None:
        self._cursor, self._delimiters, self._schema, self._write = cursor, delimiters, schema, write
        self._syntax, self._patterns = delimiters.syntax, _patterns_of(delimiters)
        self._keys: set[str] = set()
        self._values: list[RawValue] = []

    def arguments(self, name: str, *, is_bound: bool) -> Step[None]:
        """Up to the call's end, which stays unread. Under a grammar, what looks like flawed markup is a value."""
        cursor, patterns = self._cursor, self._patterns
        second_head = (yield from cursor.peek(patterns.head)) if patterns.quotes_calls else None
        if second_head and second_head["name"] == name:
            yield from cursor.forgive(patterns.head, "stray opener")
        self._write("{")
        began_with_closer = yield from cursor.forgive(patterns.stray_closer, "stray closer")
        while not (yield from cursor.peek(patterns.call_end)) and (opener := (yield from self._opener())):
            key = opener["key"] if self._schema.declares(opener["key"]) else without_entities(opener["key"].strip())
            self._write(f"{', ' if self._keys else ''}{quoted(key)}: ")
            self._keys.add(key)
            again = (yield from cursor.peek(patterns.opener)) if patterns.is_marked else None
            is_doubled = again and again["key"] == key
            if is_doubled and not self._syntax.item_key:  # where tags nest, that is a child
                yield from cursor.forgive(patterns.opener, "stray opener")
            if patterns.last_tag_text or not opener[0][-1].isspace():
                yield from cursor.forgive(patterns.doubled_ending, "stray opener")
            yield from self._value(opener, self._schema.member(key))
            while (yield from cursor.forgive(patterns.stray_closer, "stray closer")):
                pass
        if began_with_closer and any(map(self._lacks, self._schema.keys[:1])):
            raise NoCall  # it may have closed that key's empty value
        doubtful = [] if is_bound else self._values
        if any(value.may_hold_markup(patterns.bare_opener.whole, self._schema, self._keys) for value in doubtful):
            raise NoCall
        if (opener := (yield from cursor.peek(patterns.late_opener))) and self._lacks(opener["key"]):
            raise NoCall  # this call's end has come too early, or the next one has no head
        self._write("}")

    def _lacks(self, key: str) -> bool:
        return key not in self._keys and self._schema.declares(key)

    def _may_have_children(self, types: set[str]) -> bool:
        return bool(self._syntax.item_key) and types != {"string"}

    def _opener(self) -> Step[re.Match[str] | None]:
        cursor, patterns = self._cursor, self._patterns
        if opener := (yield from cursor.take(patterns.opener)):
            return opener
        for pattern in patterns.loose_openers:
            if opener := (yield from cursor.forgive(pattern, "misspelt delimiter")):
                break
        else:
            return None
        following = yield from cursor.peek(patterns.as_long_as_last_tag)
        lacks_last_tag = not opener[0].endswith(patterns.last_tag_text)
        tags = patterns.last_tag_text, lead(self._syntax.argument_start), lead(self._syntax.call_start)
        has_rest_in_value = lacks_last_tag and following and any(resembles(following[0], tag) for tag in tags)
        is_closed = opener[0].rstrip(" \t").endswith((self._syntax.argument_start.strip()[-1], "\n"))
        is_whole = is_closed and not has_rest_in_value
        if not (is_whole and self._schema.expects(opener["key"])):
            raise NoCall
        return opener

    def _value(self, opener: re.Match[str], schema: Schema, depth: int = 0) -> Step[None]:
        cursor, patterns, types = self._cursor, self._patterns, self._types(opener, schema)
        if self._may_have_children(types) and (child := (yield from cursor.take(patterns.child))):
            if depth == _MAX_NESTED_TAGS:
                raise NoCall
            is_array = child["key"] == self._syntax.item_key and not schema.declares(child["key"])
            joint = "[" if is_array else "{"
            while child:
                self._write(joint if is_array else f"{joint}{quoted(child['key'])}: ")
                yield from self._value(child, schema.item() if is_array else schema.member(child["key"]), depth + 1)
                joint, child = ", ", (yield from cursor.take(patterns.opener))
            if (yield from cursor.expect(patterns.parent_closer))["key"] != opener["key"]:
                raise NoCall
            self._write("]" if is_array else "}")
        elif self._syntax.quotes_strings:
            yield from LiteralReader(cursor, self._delimiters).value(schema, self._write)
            closer = patterns.parent_closer if self._syntax.argument_end.strip() else patterns.closer
            if not (yield from cursor.take(closer)):
                cursor.repairs.add("missing closer")
        else:
            value = RawValue(self._syntax, opener["key"], schema, types, self._write)
            if self._syntax.strings == "cdata" and (yield from cursor.take(_CDATA_START)):
                yield from self._cdata(value)
                is_doubtful = CDATA_END in str(value)  # the section may have ended there
            else:
                yield from self._raw(value)
                is_doubtful = True
                if opener[0].endswith("\r\n"):  # then the markup's other line breaks are alike
                    value.drop("\r")
                if self._syntax.strings == "cdata" and str(value).endswith(CDATA_END):
                    raise NoCall  # the section's start is misspelt
            if not self._is_plain(opener) and not str(value).strip():
                raise NoCall  # the value may stand inside the opener
            self._values += [value] if is_doubtful else []
            value.end()

    def _is_plain(self, opener: re.Match[str]) -> bool:
        """It holds nothing but the key, and a type that the syntax knows."""
        if "type" in opener.groupdict():
            return opener["type"] in dict(self._syntax.type_names).values()
        return opener[0].count("=") <= self._syntax.argument_start.count("=")

    def _types(self, opener: re.Match[str], schema: Schema) -> set[str]:
        """The schema's types, narrowed by the model's own word where the two agree."""
        types = schema.types
        if opener.groupdict().get("type") not in dict(self._syntax.type_names).values():
            return types
        if opener["type"] == dict(self._syntax.type_names)["string"]:
            return {"string"} if "string" in types or not types else types
        return types if types == {"string"} else (types or set(JSON_TYPES)) - {"string"}

    def _cdata(self, value: RawValue) -> Step[None]:
        while True:
            yield from self._cursor.copy_until(_CDATA_END, value.add)
            if (yield from self._cursor.take(self._patterns.cdata_end)):
                if not (yield from self._cursor.take(self._patterns.closer)):
                    self._cursor.repairs.add("missing closer")
                return
            value.add(self._cursor.skip())

    def _raw(self, value: RawValue) -> Step[None]:
        cursor, patterns, quoted_calls = self._cursor, self._patterns, 0
        while quoted_calls <= _MAX_QUOTED_CALLS:
            yield from cursor.copy_until(patterns.stops, value.add)
            if patterns.quotes_calls and (start := (yield from cursor.take(patterns.quoted_start))):
                quoted_calls += 1
                value.add(start[0])
            elif quoted_calls and (end := (yield from cursor.take(patterns.quoted_end))):
                quoted_calls -= 1
                value.add(end[0])
            elif quoted_calls:  # nothing ends the value inside a call that it quotes
                value.add(cursor.skip())
            elif (yield from self._closes(value)) or (yield from self._breaks_off(value)):
                return
            else:
                value.add(cursor.skip())
        raise NoCall

    def _closes(self, value: RawValue) -> Step[bool]:
        """Whether the value's closer stands here. Takes it."""
        cursor, patterns = self._cursor, self._patterns
        if closer := (yield from cursor.peek(patterns.real_closer)):
            may_close_own_tag = patterns.is_flat and value.has_open_tag()
            key = (yield from cursor.peek(patterns.next_key)) if may_close_own_tag else None
            if key and not self._schema.expects(key["key"]):  # the next element of an XML document
                return False
        elif patterns.is_marked:
            closer = yield from cursor.peek(patterns.closer_before_flaw)
            if not closer:
                last = yield from cursor.peek(patterns.closer_before_prose)
                closer = last if cursor.complete else None
            if closer and value.has_open_tag():  # as in an XML document that has such tags of its own
                return False
        if not closer or closer.groupdict().get("key", value.key) != value.key:
            return False
        cursor.skip(len(closer[0]))
        return True

    def _breaks_off(self, value: RawValue) -> Step[bool]:
        """Whether the markup goes on here, although the value has had no closer."""
        cursor, patterns = self._cursor, self._patterns
        if not patterns.is_marked:
            return False
        if opener := (yield from cursor.peek(patterns.early_opener)):
            if not self._lacks(opener["key"]) or self._may_have_children(value.schema.types):
                return False
        elif opener := (yield from cursor.peek(patterns.early_loose_opener)):
            if not (self._lacks(opener["key"]) and value.ends_with_false_closer()):
                return False
        elif not (yield from cursor.peek(patterns.early_end)) or cursor.is_cut_off:
            return False
        cursor.repairs.add("misspelt delimiter" if value.drop_false_closer() else "missing closer")
        return True
