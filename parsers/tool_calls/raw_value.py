"""A tagged value that has no quotes, and the checks that keep a flawed call's markup out of it."""

import html
import re

from ..transcript import Transcript
from .cursor import NoCall, Write
from .literals import typed
from .patterns import lead
from .schema import Schema
from .strings import ends_like, escaped, resembles
from .syntax import CallSyntax, fill, indent_of

_HELD = 64  # characters at the end of a value that flows, among which a misspelt closer may be
_WINDOW = 128  # characters after a closer in which markup is looked for
_TAG = re.compile(r"<[^<>]+>")
_WORD = re.compile(r"[^\W_]+")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")
_CLOSING_TAG = re.compile(r"</([^<>\s]+)>\Z")
_QUOTES = ('"', "'", "`")
_CALL_WORD = re.compile("param|arg|value|func|tool|call|invoke")


class RawValue:
    """Its text is passed on as it comes, if it can only be a string."""

    def __init__(self, syntax: CallSyntax, key: str, schema: Schema, types: set[str], write: Write) -> None:
        self.key, self.schema = key, schema
        self._syntax, self._types, self._write = syntax, types, write
        self._opener = lead(syntax.argument_start)
        self._closer = fill(syntax.argument_end, key=key).strip()
        self._may_flow = types - {"null"} == {"string"} and syntax.strings != "xml"
        self._earlier, self._last = Transcript(), ""
        self._tag = _CLOSING_TAG.fullmatch(self._closer)
        self._uncounted: list[str] = []
        self._open_tags = 0  # that the closer would close
        self._has_own_tags = False

    def __str__(self) -> str:
        return str(self._earlier) + self._last

    def add(self, text: str) -> None:
        self._uncounted.append(text)
        text = self._last + text
        earlier, self._last = text[:-_HELD], text[-_HELD:]
        if earlier and self._may_flow:
            self._write(escaped(earlier) if self._earlier else '"' + escaped(earlier))
        self._earlier.add(earlier)

    def drop(self, ending: str) -> None:
        self._last = self._last.removesuffix(ending)

    def end(self) -> None:
        if self._earlier and self._may_flow:
            self._write(escaped(self._last) + '"')
            return
        text = without_entities(str(self)) if self._syntax.strings == "xml" else str(self)
        expects_container = "string" not in self._types and self._types & {"array", "object"}
        if expects_container and not text.strip():
            self._write("[]" if "array" in self._types else "{}")
            return
        spelled = typed(text, self.schema, self._types)
        is_mistyped = spelled.startswith('"') and self._types and "string" not in self._types
        if is_mistyped and any(tag and tag in text for tag in (self._opener, lead(self._syntax.argument_end))):
            raise NoCall
        self._write(spelled)

    def has_open_tag(self) -> bool:
        """Whether the text itself has opened a tag that the value's closer would close."""
        text, self._uncounted = "".join(self._uncounted), []
        self._open_tags += self._count_openers(text) - text.count(self._closer)
        return self._open_tags > 0

    def _count_openers(self, text: str) -> int:
        return len(re.findall(rf"<{re.escape(self._tag[1])}\b(?![^<>]*/>)", text)) if self._tag else 0

    def ends_with_false_closer(self) -> bool:
        """Asked before what may be a misspelt key. Once it is not so, such tags are the text's own."""
        self._has_own_tags = self._has_own_tags or not self._false_closer_size(self._last.rstrip())
        return not self._has_own_tags

    def drop_false_closer(self) -> bool:
        """The value ends without its closer. Take off what stands for that, and say whether there was any."""
        syntax, last = self._syntax, self._last.rstrip()
        size = self._false_closer_size(last)
        last, false_closer = last[: len(last) - size], last[len(last) - size :]
        forms = syntax.argument_end, syntax.section_start, syntax.call_start
        earlier = str(self._earlier) + last
        for markup in false_closer, *map(lead, forms), *_TAG.findall(syntax.argument_start):
            if len(markup) > 1 and markup in earlier:
                raise NoCall  # the value may have ended there, or the markup here may be its own
        if size:
            self._last = last.removesuffix(indent_of(syntax.argument_end))
        elif indent_of(syntax.argument_end) and "\n" not in str(self).strip():
            self.drop(indent_of(syntax.argument_end))  # the closer's line is left empty
        has_second_closer = size and _CLOSING_TAG.search(last) and not self._opened(last)
        if has_second_closer or ends_like(last.rstrip(), self._closer):
            raise NoCall
        return size > 0

    def _false_closer_size(self, last: str) -> int:
        if tag := _CLOSING_TAG.search(last):
            if self._opened(last):
                return 0
            names_part_of_call = tag[1] == self.key or _CALL_WORD.search(tag[1])
            if not (names_part_of_call or resembles(tag[0], self._closer)):
                raise NoCall  # the value's own, or a made-up closer
            return len(tag[0])
        if last[-1:].isalnum() and last[:-1].endswith(self._closer):
            return 0  # that is the next value
        for size in len(self._closer) - 1, len(self._closer), len(self._closer) + 1:
            begins_line = bool(indent_of(self._syntax.argument_end)) and last[-size - 1 : -size] == "\n"
            begins_like_closer = begins_line or last[-size:].startswith(self._closer[:2])
            if begins_like_closer and resembles(last[-size:], self._closer):
                return min(size, len(last))
        return 0

    def _opened(self, last: str) -> bool:
        """Whether the closing tag at the end of `last` has its opener in the value."""
        tag = _CLOSING_TAG.search(last)
        return bool(tag and re.search(f"<{re.escape(tag[1])}[ >\n]", str(self)))

    def may_hold_markup(self, opener: re.Pattern[str], arguments: Schema, given: set[str]) -> bool:
        """Whether a part of the text may as well be the call's own markup, with a flaw in it."""
        text = str(self)
        if not self._closer:
            return False
        if opener.search(text.rpartition(self._closer)[2]):  # the closer may have been that key's
            return True
        before, closer, after = text.partition(self._closer)
        if not closer:
            return self._repeats_delimiter(text)
        has_opener = self._opener and self._opener in before
        if has_opener or self._count_openers(before):
            return False  # the text has such tags of its own
        return self._is_broken_markup(after) or self._is_lacking_argument(before, after, arguments, given)

    def _repeats_delimiter(self, text: str) -> bool:
        opener = fill(self._syntax.argument_start, key=self.key)
        first, last = _TAG.findall(self._closer)[:1], _TAG.findall(opener)[-1:]
        if last and text.startswith(last[0]):
            return f"</{last[0][1:]}" not in text
        # A token may be longer than its tag, as ]<]minimax[>[ is.
        return bool(first) and first[0] != self._closer and first[0] in text[-len(first[0]) - 1 :]

    def _is_broken_markup(self, after: str) -> bool:
        """`after` follows a closer in the text."""
        syntax, following = self._syntax, after.lstrip()[:_WINDOW]
        if following.startswith(lead(syntax.call_end) or self._closer) and self._opener in after:
            return True  # the next call's head
        opener = syntax.argument_start.strip().partition("{key}")[0]
        if len(opener) > 2 and resembles(following[: len(opener)], opener):
            return True
        words, own_words = _WORD.findall(following), _WORD.findall(" ".join(syntax.markers))
        return bool(words) and all(any(resembles(word, own) for own in own_words) for word in words)

    def _is_lacking_argument(self, before: str, after: str, arguments: Schema, given: set[str]) -> bool:
        is_quoted = before.endswith(_QUOTES) and after.startswith(before[-1])
        is_spaced_like_markup = before.endswith(indent_of(self._syntax.argument_end)) and not after.startswith(" ")
        if is_quoted or not is_spaced_like_markup:
            return False  # the closer stands in a sentence
        keys, first_line = arguments.keys, after.lstrip()[:_WINDOW].partition("\n")[0]
        if any(re.search(rf"{re.escape(key)}\b[\w ]*[\"'<>\]]", first_line) for key in keys if key not in given):
            return True
        later = keys[keys.index(self.key) :] if self.key in keys else []
        return any(_fits(after, arguments.member(key)) for key in later if key not in given)


def _fits(text: str, schema: Schema) -> bool:
    return "string" in schema.types or not typed(text, schema, schema.types).startswith('"')


def without_entities(text: str) -> str:
    return _ENTITY.sub(lambda found: html.unescape(found[0]), text)
