"""Read one stretch of markup: the calls that follow one another from an opener on."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..markers import Markers
from .cursor import Cursor, NoCall, Step
from .grammar import Grammar, Start
from .json_body import JsonReader, ignore
from .patterns import Pattern, either, literal
from .python_body import read_keywords
from .schema import Tools
from .syntax import CallSyntax, fill
from .tagged_body import TaggedReader

_ARGUMENTS_KEYS = ("arguments", "parameters")  # models mix the two up
_HARMLESS_KEYS = ("id", "type")
_NO_ARGUMENTS = Pattern(either([literal("null"), literal('""')]))


@dataclass
class Call:
    name: str = ""
    id: str = ""
    fragments: list[str] = field(default_factory=list)  # of its arguments, not yet delivered
    announced: bool = False
    size: int = 0  # of the markup up to its end, once that is known


class Reader:
    """Run `steps`. It calls `accept` whenever the text so far has proved to be markup, and `calls` are whole.

    It raises `NoCall` where the text since then has proved not to be.
    """

    def __init__(
        self, cursor: Cursor, starts: Sequence[tuple[Grammar, Start]], tools: Tools, accept: Callable[[], None]
    ) -> None:
        self.cursor = cursor
        self.calls: list[Call] = []
        #: What a limit cuts off here is dropped: it is only a call's opening, or it follows a whole call.
        self.is_remnant = False
        self._tools, self._accept = tools, accept
        self.steps = self._markup(starts)

    def _markup(self, starts: Sequence[tuple[Grammar, Start]]) -> Step[None]:
        cursor = self.cursor
        for grammar, start in starts:
            if (yield from self._message_to_builtin(grammar, start)):
                return self._accept()
            if head := (yield from cursor.take(start.pattern)):
                return (yield from self._calls(grammar, start, head))
        for grammar, start in starts:
            if start.is_distinct and start.header:
                if grammar.empty_section and (yield from cursor.take(grammar.empty_section)):
                    return self._accept()
                self.is_remnant |= bool(cursor.final and start.pattern.unfinished.match(cursor.text, cursor.position))
        raise NoCall

    def _message_to_builtin(self, grammar: Grammar, start: Start) -> Step[bool]:
        """Pass a message to a tool that the model was trained with and the request lacks. It has no reader."""
        cursor, syntax = self.cursor, grammar.syntax
        header = (yield from cursor.peek(start.header)) if syntax.builtin_tools and start.header else None
        if not header or header["name"] in self._tools.parameters:
            return False
        if header["name"].partition(".")[0] not in syntax.builtin_tools:
            return False
        with contextlib.suppress(NoCall):  # the output's end ends it too
            cursor.skip(len((yield from cursor.copy_until(Markers(syntax.turn_ends), ignore))))
        return True

    def _calls(self, grammar: Grammar, start: Start, head: re.Match[str] | None) -> Step[None]:
        cursor = self.cursor
        while head:
            yield from self._call(grammar, start, head)
            if not start.is_bare:
                self._accept()
                self.is_remnant = True
            head = yield from self._next_head(grammar)
            if not head and grammar.section_end and (yield from cursor.take(grammar.section_end)):
                if not start.is_bare:
                    self._accept()
                head = yield from self._next_head(grammar)
        # Without a marker, only their place tells calls from an example: they end the turn.
        if start.is_bare and not (yield from self._at_turns_end(grammar)):
            raise NoCall
        while (yield from cursor.take(grammar.turn_end)):
            pass
        self._accept()

    def _next_head(self, grammar: Grammar) -> Step[re.Match[str] | None]:
        for pattern in grammar.next_calls:
            if head := (yield from self.cursor.take(pattern)):
                return head
        return None

    def _call(self, grammar: Grammar, start: Start, head: re.Match[str]) -> Step[None]:
        cursor, syntax, found = self.cursor, grammar.syntax, head.groupdict()
        call = Call(found.get("name", ""), found.get("id", ""))
        if syntax.id_form and found.keys() & {"index", "number"}:
            call.id = fill(syntax.id_form, **found)
        self.calls.append(call)
        # A call of an unknown tool is read to its end all the same, so that no call is found inside it.
        if call.name and not (call.name in self._tools.parameters or start.is_distinct):
            raise NoCall
        if "whole" in found:
            call.fragments.append("{}")
        else:
            yield from self._body(grammar, start, call)
            yield from self._call_end(grammar)
        if call.name not in self._tools.parameters:
            raise NoCall
        if start.is_slip and not (yield from cursor.peek(grammar.after_call)):
            raise NoCall  # with prose on both sides, it is a part of a call that is being talked about
        if start.is_slip and "".join(call.fragments) == "{}" and self._tools.needs_arguments(call.name):
            raise NoCall
        call.size = cursor.size

    def _body(self, grammar: Grammar, start: Start, call: Call) -> Step[None]:
        cursor, syntax, write = self.cursor, grammar.syntax, call.fragments.append
        match syntax.shape:
            case "json":
                yield from self._object(syntax, call, is_bare=start.is_bare)
            case "name-json":
                yield from JsonReader(cursor, syntax).value(write)
            case "tagged":
                yield from TaggedReader(cursor, grammar, self._tools.schema(call.name), write).arguments()
            case "pythonic":
                write((yield from read_keywords(cursor)))

    def _call_end(self, grammar: Grammar) -> Step[None]:
        if grammar.call_end:
            ends = (yield from self.cursor.take(grammar.call_end)) or (yield from self._at_turns_end(grammar))
        elif grammar.section_end or grammar.syntax.shape == "tagged":
            ends = bool((yield from self.cursor.peek(grammar.after_call)))
        else:
            ends = True
        if not ends:
            raise NoCall

    def _at_turns_end(self, grammar: Grammar) -> Step[bool]:
        return bool((yield from self.cursor.peek(grammar.output_end))) and self.cursor.complete

    def _object(self, syntax: CallSyntax, call: Call, *, is_bare: bool) -> Step[None]:
        """The shape json: an object that holds the name and the arguments, in either order."""
        reader, seen = JsonReader(self.cursor, syntax), set()

        def member() -> Step[None]:
            key = yield from reader.key()
            role = _role(syntax, key)
            if (role in seen and role not in ("other", "unknown")) or (role == "unknown" and is_bare):
                raise NoCall
            seen.add(role)
            if role == "arguments":
                call.name = call.name if syntax.name_key else key
                yield from self._arguments(syntax, reader, call)
            elif role == "name":
                call.name = yield from reader.text()
                if is_bare and call.name not in self._tools.parameters:
                    raise NoCall
            elif role == "id":
                call.id = yield from reader.text()
            else:
                yield from reader.value(ignore)

        yield from reader.items("}", member)
        if "arguments" not in seen:
            if is_bare or "unknown" in seen:  # the arguments may be among the unknown keys
                raise NoCall
            call.fragments.append("{}")

    def _arguments(self, syntax: CallSyntax, reader: JsonReader, call: Call) -> Step[None]:
        if (yield from reader.blank()) == "{":
            yield from reader.value(call.fragments.append)
            return
        if (yield from self.cursor.take(_NO_ARGUMENTS)):
            call.fragments.append("{}")
            return
        # Some models write the object inside a string, as the API does.
        inner = Cursor((yield from reader.text()).strip(), 0)
        inner.final = True
        if not inner.text.startswith("{"):
            raise NoCall
        yield from JsonReader(inner, syntax).value(call.fragments.append)
        if inner.position < len(inner.text):
            raise NoCall


def _role(syntax: CallSyntax, key: str) -> str:
    """What a key of a call's object holds."""
    extra = dict(syntax.extra_keys)
    if key in extra:
        return "id" if extra[key] == "{id}" else "other"
    if not syntax.name_key:
        return "arguments"
    if key == syntax.name_key:
        return "name"
    if key in (syntax.arguments_key, *_ARGUMENTS_KEYS):
        return "arguments"
    if key == "description":
        raise NoCall  # a tool's definition
    return "other" if key in _HARMLESS_KEYS else "unknown"
