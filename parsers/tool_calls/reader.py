"""Read one stretch of markup: the calls that follow one another from an opener on."""

import contextlib
import re
from collections.abc import Callable, Sequence

from ..markers import Markers
from .call import Call
from .cursor import Cursor, NoCall, Step
from .delimiters import Delimiters, Start
from .envelope import read_envelope
from .literals import LiteralReader, ignore
from .patterns import SPACE, Pattern, literal, run
from .schema import Tools
from .syntax import fill
from .tagged import TaggedReader

Starts = Sequence[tuple[Delimiters, Start]]

_ANOTHER_MEMBER = Pattern(SPACE + literal(",") + SPACE + run(r"""["'\w.$-]{1,128}""") + SPACE + run("[:=]"))
_ROLES = ("assistant", "user", "self", "all")  # a message to one of these is no call


class CallReader:
    """Run `steps`. It calls `accept` whenever the text so far has proved to be markup, and `calls` are whole.

    It raises `NoCall` where the text since then has proved not to be. `closing_marks` are the quotation marks that
    would prove so by following it. With `is_bound`, a grammar vouches for calls that have no marker.
    """

    def __init__(
        self,
        cursor: Cursor,
        starts: Starts,
        tools: Tools,
        accept: Callable[[], None],
        *,
        closing_marks: str,
        is_bound: bool,
    ) -> None:
        self.cursor, self.closing_marks = cursor, closing_marks
        self.calls: list[Call] = []
        #: What a limit cuts off here is dropped: it is only a call's opening, or it follows a whole call.
        self.is_remnant = False
        #: A marker has come, and then the beginning of a call or a line break.
        self.is_marked = False
        self._tools, self._accept, self._is_bound = tools, accept, is_bound
        self.steps = self._markup(starts)

    def _markup(self, starts: Starts) -> Step[None]:
        cursor = self.cursor
        for delimiters, start in starts:
            if (yield from self._message_to_builtin(delimiters, start)):
                return self._accept()
            if head := (yield from cursor.take(start.pattern)):
                return (yield from self._calls(delimiters, start, head))
        for delimiters, start in starts:
            if start.is_distinct and start.header:
                if delimiters.empty_section and (yield from cursor.take(delimiters.empty_section)):
                    return self._accept()
                self.is_remnant |= bool(cursor.final and start.pattern.unfinished.match(cursor.text, cursor.position))
        for delimiters, start in starts:
            for pattern in start.loose:
                if not (head := (yield from cursor.peek(pattern))):
                    continue
                if "name" not in head.groupdict() or self._tools.meant_by(head["name"]):
                    yield from cursor.forgive(pattern, "misspelt delimiter")
                    return (yield from self._calls(delimiters, start, head))
        lone_markers = tuple(f"{start.opener}\n" for _, start in starts if start.loose)  # a mention goes on in its line
        self.is_marked = cursor.text.startswith(lone_markers, cursor.position)
        raise NoCall

    def _message_to_builtin(self, delimiters: Delimiters, start: Start) -> Step[bool]:
        """Pass a message to a tool that the model was trained with and the request lacks. It has no reader."""
        cursor, syntax = self.cursor, delimiters.syntax
        header = (yield from cursor.peek(start.header)) if syntax.builtin_tools and start.header else None
        if not header or header["name"] in self._tools.parameters:
            return False
        if header["name"].partition(".")[0] not in syntax.builtin_tools:
            return False
        with contextlib.suppress(NoCall):  # the output's end ends it too
            cursor.skip(len((yield from cursor.copy_until(Markers(syntax.turn_ends), ignore))))
        return True

    def _calls(self, delimiters: Delimiters, start: Start, head: re.Match[str] | None) -> Step[None]:
        cursor = self.cursor
        # Without a marker, or after a quotation mark, only what follows them all tells calls from an example.
        is_vouched_for = self._is_bound or not start.is_bare
        accepts_each = is_vouched_for and not self.closing_marks
        self.is_marked = start.is_marked
        while head:
            yield from self._call(delimiters, start, head)
            if accepts_each:
                self._accept()
            self.is_remnant = is_vouched_for
            while not (head := (yield from self._next_head(delimiters))) and (yield from self._closer(delimiters)):
                if accepts_each:
                    self._accept()
        if start.is_bare and not (yield from cursor.at_turns_end(delimiters.output_end)):
            raise NoCall
        if self.closing_marks and (yield from cursor.peek(Pattern(run("[.,]?") + run(f"[{self.closing_marks}]")))):
            self.is_marked = False
            raise NoCall
        if not start.is_bare:
            yield from cursor.take(delimiters.leftovers)
        while (yield from cursor.take(delimiters.turn_end)):
            pass
        self._accept()

    def _next_head(self, delimiters: Delimiters) -> Step[re.Match[str] | None]:
        for pattern in delimiters.next_calls:
            if head := (yield from self.cursor.take(pattern)):
                return head
        head = yield from self.cursor.forgive(delimiters.loose_next_call, "misspelt delimiter")
        return head or (yield from self.cursor.forgive(delimiters.next_object, "missing opener"))

    def _closer(self, delimiters: Delimiters) -> Step[re.Match[str] | None]:
        """One after a whole call."""
        if delimiters.section_end and (closer := (yield from self.cursor.take(delimiters.section_end))):
            return closer
        return (yield from self.cursor.take(delimiters.stray_closer))

    def _call(self, delimiters: Delimiters, start: Start, head: re.Match[str]) -> Step[None]:
        cursor, syntax, found = self.cursor, delimiters.syntax, head.groupdict()
        is_plain = start.is_marked and not (cursor.repairs or found.get("name") in _ROLES)
        call = Call(self._tools, cursor.repairs, must_be_offered=not is_plain, id=found.get("id") or "")
        if syntax.id_form and found.keys() & {"index", "number"}:
            call.id = fill(syntax.id_form, **found)
        self.calls.append(call)
        if start.is_slip and not self.is_remnant:
            cursor.repairs.add("missing opener")
        if "name" in found:
            call.set_name(found["name"])
        if "whole" in found:
            call.write("{}")
        else:
            yield from self._body(delimiters, start, call)
            yield from self._call_end(delimiters, is_bare=start.is_bare)
        call.end(cursor.size)
        cursor.repairs = set()
        yield from self._rule_out_mention(delimiters, start, call)

    def _body(self, delimiters: Delimiters, start: Start, call: Call) -> Step[None]:
        cursor, shape = self.cursor, delimiters.syntax.shape
        is_offered = call.name in self._tools.parameters
        has_other_body = is_offered and (yield from cursor.forgive(delimiters.other_body, "wrapped arguments"))
        if shape == "tagged" and not has_other_body:
            tagged = TaggedReader(cursor, delimiters, call.schema, call.write)
            return (yield from tagged.arguments(call.name, is_bound=self._is_bound))
        if shape != "json":
            reader = LiteralReader(cursor, delimiters)
            yield from reader.arguments(call.schema, call.write)
            may_have_taken_brace = reader.has_foreign_key and "}" in delimiters.syntax.call_end
            braces = delimiters.call_end if may_have_taken_brace else None
            if braces and not (yield from cursor.peek(braces)):
                raise NoCall  # the brace that is missing may be one of the arguments'
        else:
            yield from read_envelope(cursor, delimiters, call, is_bare=start.is_bare)
        if (yield from cursor.peek(_ANOTHER_MEMBER)):
            raise NoCall  # a bracket too many has closed the arguments early

    def _call_end(self, delimiters: Delimiters, *, is_bare: bool) -> Step[None]:
        cursor, syntax = self.cursor, delimiters.syntax
        needs_sequel = delimiters.section_end or syntax.shape == "tagged"
        if delimiters.call_end:
            if (yield from cursor.take(delimiters.call_end)):
                return
        elif not needs_sequel or (yield from cursor.peek(delimiters.after_call)):
            return
        if is_bare and not delimiters.call_end:
            raise NoCall
        if not (is_bare or (yield from cursor.peek(delimiters.after_call))):
            yield from cursor.forgive(delimiters.odd_ending, "misspelt delimiter")
        is_closed = yield from cursor.forgive(delimiters.stray_closer, "misspelt delimiter")
        if not is_closed:
            cursor.repairs.add("missing closer")
            yield from cursor.take(delimiters.leftovers)
        if (yield from cursor.peek(delimiters.output_end)):
            is_over = cursor.complete  # or else a limit has cut the call off
        else:
            is_over = bool(is_closed or (yield from cursor.peek(delimiters.after_call)))
        if not (is_over or (yield from cursor.peek(delimiters.next_object))):
            raise NoCall

    def _rule_out_mention(self, delimiters: Delimiters, start: Start, call: Call) -> Step[None]:
        """Prose about calls names their parts, and has more prose after them."""
        is_empty, is_offered = call.is_empty, call.name in self._tools.parameters
        is_doubtful = start.is_slip or (is_empty and not is_offered)
        if is_doubtful and not (yield from self.cursor.peek(delimiters.after_call)):
            raise NoCall
        if is_empty and (yield from self.cursor.peek(delimiters.argument)):  # it was closed too early
            raise NoCall
        is_flawed = start.is_slip or "missing closer" in call.repairs
        is_unusable = is_empty and (not is_offered or self._tools.needs_arguments(call.name))
        if is_flawed and is_unusable:
            raise NoCall
