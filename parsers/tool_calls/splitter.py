"""A splitter that also reads tool calls.

    text --an opener, outside code--> markup --whole, and names an offered tool--> calls
                                      markup --anything else--------------------> text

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
from ..doubts import Doubt
from ..markers import BLANK, Markers, back_over_blank
from ..pieces import CALL, Piece, ReadCall
from ..prompt import PromptState
from ..quoting import OPENS_QUOTATION, Code
from ..splitter import Constraint, Splitter
from .cursor import Cursor, NoCall
from .grammar import Grammar, Start, grammar_of
from .parsed_draft import ParsedDraft, text_in
from .reader import Call, Reader
from .schema import Tools
from .syntax import CallSyntax

MAX_HELD = 2048
MAX_UNREAD = 128  # characters from the middle of a value, which are read together

_ADDRESS = re.compile(r"\w+=")
_Starts = list[tuple[Grammar, Start]]


class _Openers:
    """Where to look for markup."""

    def __init__(self, syntaxes: tuple[CallSyntax, ...], has_headers: bool, names: tuple[str, ...]) -> None:
        self.starts: _Starts = [(grammar, start) for grammar in map(grammar_of, syntaxes) for start in grammar.starts]
        #: Those that count inside a block too. A header such as "to=" does not, nor most that have no marker.
        self.in_text: _Starts = [
            (grammar, start)
            for grammar, start in self.starts
            if (grammar.syntax.follows_text if start.is_bare else not (has_headers and _ADDRESS.match(start.opener)))
        ]
        self.begin_with_name = any(not start.opener for _, start in self.starts)
        self.all = Markers(_openers(self.starts, names))
        signs = {re.escape(text[0]) + rf"(?:{re.escape(text[1:2])}|\Z)" for text in _openers(self.in_text, names)}
        self.notable = "|".join([*sorted(signs), rf'[`~\n"]|[{BLANK}]\Z', OPENS_QUOTATION.pattern])


def _openers(starts: _Starts, names: tuple[str, ...]) -> list[str]:
    return [text for _, start in starts for text in ([start.opener] if start.opener else names)]


_openers_of = lru_cache(maxsize=256)(_Openers)


class CallSplitter(Splitter):
    """`tools` is the request's list, as the client sent it. Without `streams`, a call is held however long."""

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
    ) -> None:
        super().__init__(dialect, state, constraint=constraint, promote=promote)
        self._syntaxes, self._tools, self._streams = tuple(syntaxes), Tools(tools), streams
        has_headers = dialect is None or dialect.channels
        self._openers = _openers_of(self._syntaxes, has_headers, ())
        if self._openers.begin_with_name:
            self._openers = _openers_of(self._syntaxes, has_headers, tuple(self._tools.parameters))
        self._code = Code()
        self._reader: Reader | None = None
        self._is_quoted = False  # the reader's markup is read only to find where it ends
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
    def is_in_value(self) -> bool:
        return self._reader is not None and self._reader.cursor.goes_on is not None

    def put_off(self, text: str) -> bool:
        """Take `text` if it only makes a value longer, to read it with what follows. On False nothing has changed."""
        if not (text and self._reader and (cursor := self._reader.cursor).goes_on):
            return False
        unread = self._unread + text
        if len(unread) > MAX_UNREAD or not cursor.goes_on(cursor.text[cursor.position :] + unread):
            return False
        self._unread = unread
        return True

    def resume(self, reasoning: str, answer: str) -> None:
        super().resume(reasoning, answer)
        self._code.feed(answer or reasoning)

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
        other = CallSplitter(dialect, syntaxes=self._syntaxes, tools=None, streams=self._streams)
        other._tools, other._openers, other._count = self._tools, self._openers, self._count
        return other

    def _read(self, text: str, final: bool) -> None:
        if self._reader:
            if not final and self.put_off(text):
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
        starts = [
            (grammar, start)
            for grammar, start in self._starts_here()
            if start.opener.startswith(text[found : found + len(start.opener)])
        ]
        if starts and not opener:
            self._unsure = text[found:]
            return text, len(text)
        if not starts or (not self._may_be_between and self._code.covers(self._blank)):
            self._pass(text[found])
            return text, found + 1
        self._is_quoted = not self._may_be_between and self._code.quotes(self._blank)
        accept = self._keep_as_text if self._is_quoted else self._accept
        self._reader = Reader(Cursor(text, found), starts, self._tools, accept)
        return self._markup(self._reader, final)

    def _markup(self, reader: Reader, final: bool) -> tuple[str, int]:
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
        """No block is under way, or an end marker waits to be told from a quoted one."""
        if self._step == self._thought:
            return self._held.lstrip().startswith(self._dialects[0].ends)
        return self._step == self._between and not self._held.strip()

    def _starts_here(self) -> _Starts:
        if not self._constrained:
            return self._openers.starts if self._may_be_between else self._openers.in_text
        # Under a grammar, what looks like a call is part of the document that the client asked for.
        if self._may_be_between:
            return [(grammar, start) for grammar, start in self._openers.starts if not start.is_bare]
        return self._openers.in_text if self.thinking else []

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
        calls, self._reader.calls = [_piece(call, ended=True) for call in self._reader.calls], []
        if not self.thinking:
            self._set_blank_aside()
            self._deliver(calls)
            return
        if self._step == self._between:
            self._begin_thought(None)
        else:
            markup = self._held + self._blank + markup
        self._held = self._blank = ""
        self._settle()
        self._drafts.add(calls, markup)

    def _keep_as_text(self) -> None:
        assert self._reader
        self._pass(self._reader.cursor.cut())

    def _stream(self, reader: Reader) -> bool:
        """Deliver what there is of a long call. Whether it streams."""
        if self._is_quoted or not (self._streams and reader.calls):
            return False
        call = reader.calls[0]
        if not call.announced:
            if (call.size or reader.cursor.size) <= MAX_HELD or call.name not in self._tools.parameters:
                return False
            if self._may_be_between or not self.thinking:
                super()._read("", final=True)
            if self.thinking:
                return False
            self._set_blank_aside()
        if call.fragments or not call.announced:
            self._deliver([_piece(call, ended=False)])
        return True

    def _reject(self, reader: Reader) -> tuple[str, int]:
        """The markup has broken, so it is text. No call is looked for inside it."""
        cursor = reader.cursor
        if self._stream(reader):
            return cursor.text, cursor.position
        if reader.is_remnant and cursor.final and not (cursor.complete or self.thinking or self._is_quoted):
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

    def _begin_thought(self, doubt: Doubt | None) -> None:
        self._code = Code()
        super()._begin_thought(doubt)

    def _begin_answer(self) -> None:
        self._code = Code()
        super()._begin_answer()

    def _think(self, text: str) -> None:
        self._code.feed(text)
        super()._think(text)

    def _say(self, text: str) -> None:
        self._code.feed(text)
        super()._say(text)

    def _notable_now(self) -> str | None:
        if self._reader or self._unsure or self._blank or self._gap is not None or not self._code.at_rest:
            return None
        pattern = super()._notable_now()
        return pattern and f"{pattern}|{self._openers.notable}"

    def _drain(self) -> list[Piece]:
        """Number the calls, and join the text that looking for openers has cut up."""
        pieces = super()._drain()
        for place, piece in enumerate(pieces):
            if isinstance(call := piece.call, ReadCall):
                self._count += bool(call.name)
                pieces[place] = Piece(CALL, "", ReadCall(self._count - 1, *call[1:]))
        return _joined(pieces) if len(pieces) > 1 else pieces


def _piece(call: Call, *, ended: bool) -> Piece:
    """What is new of a call. It gets its number when it leaves, since a draft must not use one up."""
    name, id = ("", "") if call.announced else (call.name, call.id)
    arguments, call.announced = "".join(call.fragments), True
    call.fragments.clear()
    return Piece(CALL, "", ReadCall(0, name, arguments, id, ended))


def _joined(pieces: list[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for kind, alike in groupby(pieces, key=lambda piece: piece.kind):
        if kind is CALL:
            joined += alike
        else:
            joined.append(Piece(kind, "".join(piece.text for piece in alike)))
    return joined
