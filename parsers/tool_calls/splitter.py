"""A splitter that also reads tool calls.

    text --an opener that is not quoted--> markup --whole, with one reading--> calls
                                           markup --anything else------------> text

It stands in front of `Splitter`, which gets all that is no call, unchanged, and never sees a call's markup. So
markers inside arguments mean nothing. A call is held until it closes. Past `MAX_HELD` characters it streams,
unless it was made in a thought, where it may yet turn out to be a draft.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from ..dialects import Dialect
from ..markdown import NOTABLE, Markdown
from ..markers import Markers, back_over_blank
from ..pieces import CALL, Piece, ReadCall
from ..prompt import PromptState
from ..splitter import MARKER_REACH, Constraint, Splitter
from .cursor import Cursor, NoCall
from .delimiters import delimiters_of
from .known import with_relatives
from .parsed_draft import ParsedDraft, text_in
from .reader import CallReader, Starts
from .schema import Tools
from .syntax import CallSyntax

MAX_HELD = 2048
CALL_REACH = 1 << 16  # how far after an opener the code around it may close
MAX_UNREAD = 128  # characters from the middle of a value, which are read together

_ADDRESS = re.compile(r"\w+=")


class _Openers:
    """Where to look for markup."""

    def __init__(self, syntaxes: tuple[CallSyntax, ...], has_headers: bool, names: tuple[str, ...]) -> None:
        def is_header(opener: str) -> bool:
            return has_headers and bool(_ADDRESS.match(opener))

        readable = map(delimiters_of, with_relatives(syntaxes))
        self.starts: Starts = [(delimiters, start) for delimiters in readable for start in delimiters.starts]
        self.marked: Starts = [(delimiters, start) for delimiters, start in self.starts if not start.is_bare]
        #: Those that count inside a block too. A header such as "to=" does not, nor most that have no marker.
        self.in_text: Starts = [
            (delimiters, start)
            for delimiters, start in self.starts
            if (delimiters.syntax.follows_text if start.is_bare else not is_header(start.opener))
        ]
        self.begin_with_name = any(not start.opener for _, start in self.starts)
        self.all = Markers(_openers(self.starts, names))
        signs = {re.escape(text[0]) + rf"(?:{re.escape(text[1:2])}|\Z)" for text in _openers(self.in_text, names)}
        self.notable = "|".join([*sorted(signs), NOTABLE])


def _openers(starts: Starts, names: tuple[str, ...]) -> list[str]:
    return [text for _, start in starts for text in ([start.opener] if start.opener else names)]


_openers_of = lru_cache(maxsize=256)(_Openers)


class CallSplitter(Splitter):
    """`tools` is the request's list, as the client sent it.

    Without `streams`, a call is held however long. With `bound`, a grammar vouches for a call, so it streams from
    its name on.
    """

    def __init__(
        self,
        dialect: Dialect | None = None,
        state: PromptState = PromptState.UNDECIDED,
        *,
        syntaxes: Sequence[CallSyntax],
        tools: Any,
        constraint: Constraint | None = None,
        promote: bool = True,
        streams: bool = True,
        bound: bool = False,
    ) -> None:
        super().__init__(dialect, state, constraint=constraint, promote=promote)
        self._syntaxes, self._tools, self._streams = tuple(syntaxes), Tools(tools), streams
        has_headers = dialect is None or dialect.channels
        self._openers = _openers_of(self._syntaxes, has_headers, ())
        if self._openers.begin_with_name:
            self._openers = _openers_of(self._syntaxes, has_headers, tuple(self._tools.parameters))
        self._bound = bound
        #: How many calls began with a marker and were lost, because they could not be read.
        self.unreadable_calls = 0
        self._reader: CallReader | None = None
        self._ahead = "", False  # text that `Splitter` may look at and has not been given, and whether it is the last
        self._unread = ""
        self._parsed_draft: ParsedDraft | None = None
        self._complete = True
        self._count = 0

        self._unsure = ""  # the beginning of an opener, perhaps
        self._blank = ""  # whitespace that a call may follow
        self._gap: str | None = None  # the whitespace before the last calls, kept in case text follows them

    @property
    def is_in_call(self) -> bool:
        """Whether text fed now would be part of what may be a call."""
        return self._reader is not None

    @property
    def notable(self) -> str | None:
        holds_text = self._reader or self._unsure or self._blank or self._gap is not None
        if holds_text or not self._markdown.at_rest:
            return None
        pattern = super().notable
        return pattern and f"{pattern}|{self._openers.notable}"

    def defer(self, text: str) -> bool:
        """Take `text` if it only makes a value longer, to read it with what follows. On False nothing has changed."""
        if not (text and self._reader):
            return False
        cursor = self._reader.cursor
        if not cursor.goes_on:
            return False
        unread = self._unread + text
        if len(unread) > MAX_UNREAD or not cursor.goes_on(cursor.text[cursor.position :] + unread):
            return False
        self._unread = unread
        return True

    def resume(self, reasoning: str, answer: str) -> None:
        super().resume(reasoning, answer)
        self._markdown.feed(answer)

    def call(self, call: Any) -> list[Piece]:
        """A call that the server has taken out of a thought is written back there, if it proves to be a draft."""
        self._read("", final=True)
        if self.thinking and (name := text_in(call, "name")):
            self._parsed_draft, self._held = ParsedDraft(self._syntaxes[0], self._held, name), ""
            self._drafts.add([], self._parsed_draft)
        if self.thinking and self._parsed_draft:
            self._parsed_draft.fragments.append(text_in(call, "arguments"))
        return super().call(call)

    def finish(self, *, complete: bool = True, markers_visible: bool = True) -> list[Piece]:
        self._complete = complete
        return super().finish(complete=complete, markers_visible=markers_visible)

    def successor(self, dialect: Dialect) -> "CallSplitter":
        other = CallSplitter(dialect, syntaxes=self._syntaxes, tools=None, streams=self._streams, bound=self._bound)
        other.unreadable_calls = self.unreadable_calls
        other._tools, other._openers, other._count = self._tools, self._openers, self._count
        return other

    def _read(self, text: str, final: bool) -> None:
        if self._reader:
            if not final and self.defer(text):
                return
            self._reader.cursor.extend(self._unread + text)
            self._unread = ""
            text, position = self._markup(self._reader, final)
        else:
            text, position, self._unsure = self._unsure + text, 0, ""
        while position < len(text):
            text, position = self._text(text, position, final)
        if final:
            blank, self._blank = self._blank, ""
            super()._read(blank if self._gap is None else "", final=True)

    # Each of the two states reads on, and returns the text and the place at which the other goes on.

    def _text(self, text: str, position: int, final: bool) -> tuple[str, int]:
        found, opener = self._openers.all.search(text, position, final)
        self._pass(text[position:found])
        if opener is None:
            return text, found
        if opener and self._is_undecided:
            self._decide_end_marker(text, found, final)
        if self._is_undecided:
            return self._wait(text, found)
        starts = [
            (delimiters, start)
            for delimiters, start in self._starts_here()
            if start.opener.startswith(text[found : found + len(start.opener)])
        ]
        if not starts:
            return self._pass_one(text, found)
        is_quoted = self._markdown.encloses(self._blank, text, found, final, CALL_REACH) if opener else None
        if is_quoted is None:
            return self._wait(text, found)
        if is_quoted:
            return self._pass_one(text, found)
        marks = self._markdown.closing_marks(self._blank)
        cursor = Cursor(text, found)
        self._reader = CallReader(cursor, starts, self._tools, self._accept, closing_marks=marks, is_bound=self._bound)
        return self._markup(self._reader, final)

    def _wait(self, text: str, position: int) -> tuple[str, int]:
        self._unsure = text[position:]
        return text, len(text)

    def _pass_one(self, text: str, position: int) -> tuple[str, int]:
        self._pass(text[position])
        return text, position + 1

    def _decide_end_marker(self, text: str, position: int, final: bool) -> None:
        """What an opener means depends on whether the thought has ended. The text ahead may tell."""
        ahead = text[position : position + MARKER_REACH]
        self._ahead = self._blank + ahead, final and position + len(ahead) == len(text)
        super()._read("", final=False)
        self._ahead = "", False

    def _markup(self, reader: CallReader, final: bool) -> tuple[str, int]:
        cursor = reader.cursor
        cursor.final, cursor.complete = final, final and self._complete
        try:
            next(reader.steps)
        except StopIteration:
            self._reader = None
            return cursor.text, cursor.position
        except NoCall:
            self._reader = None
            return self._reject(reader)
        self._stream(reader)
        return "", 0

    @property
    def _may_be_between(self) -> bool:
        """No block is under way."""
        return self._place == "between" and not self._held.strip()

    def _starts_here(self) -> Starts:
        if self._may_be_between:
            # Under a grammar, what looks like a call is the document that the client asked for. And a model that
            # wraps its answer is none of the well-known ones that call without a marker.
            is_answer = self._constrained or (self._wrapped and len(self._syntaxes) > 1)
            return self._openers.marked if is_answer else self._openers.starts
        return self._openers.in_text if self.thinking or not self._constrained else []

    def _pass(self, text: str) -> None:
        """Hand on text that is no call, but for the whitespace at its end."""
        text = self._blank + text
        stop = back_over_blank(text, 0, len(text))
        self._blank = text[stop:]
        if stop:
            gap, self._gap = self._gap or "", None
            super()._read(gap + text[:stop], final=False)

    def _accept(self) -> None:
        """What the reader has passed is markup, and its calls are whole."""
        assert self._reader
        markup = self._reader.cursor.cut()
        if not markup and not self._reader.calls:
            return
        super()._read("", final=True)
        calls, self._reader.calls = [Piece(CALL, "", call.news(ended=True)) for call in self._reader.calls], []
        if not self.thinking:
            self._set_blank_aside()
            self._deliver(calls)
            return
        if self._place == "between":
            self._begin_thought(None)
        else:
            markup = self._held + self._blank + markup
        self._held = self._blank = ""
        self._settle()
        self._drafts.add(calls, markup)

    def _stream(self, reader: CallReader) -> bool:
        """Deliver what there is of a long call. Whether it streams."""
        may_stream = self._streams and not reader.closing_marks
        if not (may_stream and reader.calls):
            return False
        call = reader.calls[0]
        if not call.announced:
            is_due = self._bound or (call.size or reader.cursor.size) > MAX_HELD
            if not is_due:
                return False
            if not call.name or call.wrapper:
                return False
            if self._may_be_between or not self.thinking:
                super()._read("", final=True)
            if self.thinking:
                return False
            self._set_blank_aside()
        if call.has_news:
            self._deliver([Piece(CALL, "", call.news(ended=False))])
        return True

    def _reject(self, reader: CallReader) -> tuple[str, int]:
        """The markup has broken, so it is text. No call is looked for inside it."""
        cursor = reader.cursor
        self.unreadable_calls += reader.is_marked and not (cursor.is_cut_off or self.thinking)
        if self._stream(reader):
            return cursor.text, cursor.position
        is_droppable = reader.is_remnant and not (self.thinking or reader.closing_marks)
        if cursor.is_cut_off and is_droppable:
            self._set_blank_aside()
            return "", 0
        passed = cursor.cut() or cursor.skip()
        if self.thinking:  # a draft that was never finished may have run over the thought's end
            found, end = self._watched.thought.search(passed, 1, final=True)
            if end:
                self._pass(passed[:found])
                return passed[found:] + cursor.text[cursor.position :], 0
        self._pass(passed)
        return cursor.text, cursor.position

    def _set_blank_aside(self) -> None:
        if self._gap is None:
            self._gap = self._blank
        self._blank, self._after_marker, self._untouched = "", True, False

    # What `Splitter` does, with additions.

    def _is_quoted(self, blank: str, marker: str, text: str, found: int, final: bool) -> bool | None:
        ahead, is_last = self._ahead
        return super()._is_quoted(blank, marker, text + ahead if ahead else text, found, final or is_last)

    def _begin_answer(self) -> None:
        self._markdown = Markdown()
        super()._begin_answer()

    def _say(self, text: str) -> None:
        self._markdown.feed(text)
        super()._say(text)

    def _drain(self) -> list[Piece]:
        """Number the calls, and join the text that looking for openers has cut up."""
        pieces = super()._drain()
        for place, piece in enumerate(pieces):
            if isinstance(call := piece.call, ReadCall):
                self._count += bool(call.name)
                pieces[place] = Piece(CALL, "", ReadCall(self._count - 1, *call[1:]))
        return _joined(pieces) if len(pieces) > 1 else pieces


def _joined(pieces: list[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for kind, alike in groupby(pieces, key=lambda piece: piece.kind):
        if kind is CALL:
            joined += alike
        else:
            joined.append(Piece(kind, "".join(piece.text for piece in alike)))
    return joined
