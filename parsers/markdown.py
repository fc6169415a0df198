"""The one notion of "quoted": tell a marker or a call that the model shows from one that it means.

Markup is quoted inside a code span, a fence, an indented block or a block quote that ends before the output does,
or directly between a pair of quotation marks. This is CommonMark, but for what models write and mean otherwise:

- A fence may open at the end of a sentence, and close at the end of a line of code.
- A fence that names a language opens another inside the first, however long its run.
- A backtick that begins a word opens a span, even if a stray one came before it.
"""

import copy
import re
from bisect import bisect_right
from typing import Literal, NamedTuple

from .markers import at_end

#: Each opening quotation mark, with those that close it.
_PAIRS = {'"': '"', "'": "'", "“": "”", "\u2018": "\u2019", "„": "“”", "«": "»", "「": "」", "『": "』"}
#: Matches text that `Markdown` must be fed even when it is at rest.
NOTABLE = "`|~|\n|" + at_end([" ", "\t", "\r", *_PAIRS])

_Kind = Literal["span", "fence", "indented", "block quote"]

_MAX_NESTED_FENCES = 4
_CODE_INDENT = 4
_BULLET = r"(?:[-+*]|\d{1,9}[.)])[ \t]"
_MARGIN = re.compile(rf"(?P<quote>(?: {{0,3}}> ?){{0,8}})(?P<indent>[ \t\r]{{0,256}})(?P<bullet>{_BULLET} {{0,3}})?")
_MARGIN_SO_FAR = re.compile(r"[ \t\r>]{0,300}+(?:[-+*#]{1,6}|\d{1,9}[.)]?)?[ \t]{0,4}\Z")
_HEADING = re.compile("#{1,6}[ \t]")
_RUN_OR_BREAK = re.compile("``{0,63}|~~{0,63}|\n")
_LANGUAGE = re.compile(r"[\w+#-]{0,32}+[ \t\r]{0,32}+")


class _Quotation(NamedTuple):
    kind: _Kind
    line: int  # where it opened
    serial: int  # tells it from all others
    run: str = ""  # the backticks or tildes that opened it
    indent: int = 0
    is_loose: bool = False  # whitespace follows the run, as it does a stray one


class Markdown:
    """Follows a thought or an answer, to say whether markup at its end is quoted."""

    # Every thought and answer makes one, so the immutable defaults stand here, where they cost nothing to set.
    _open: tuple[_Quotation, ...] = ()  # the innermost last
    _serial = _line = 0
    _unsure = ""  # text whose meaning depends on what follows
    _last = "\n"  # the character before that
    _in_margin = _line_is_blank = True
    _in_paragraph = _in_heading = False
    _indent = 0  # of this line
    _list_indents: tuple[int, ...] = ()  # where the text of each open list item begins

    _scout: "Markdown | None" = None  # a copy that reads ahead, to find out whether a quotation ends
    _watched: _Quotation | None = None  # by a scout
    _verdict: bool | None = None
    _scouted = 0

    def __init__(self) -> None:
        #: By depth, a quotation's serial and whether it ends. So none is looked through twice.
        self._verdicts: dict[int, tuple[int, bool]] = {}

    @property
    def at_rest(self) -> bool:
        """Text that is not `NOTABLE` would change nothing."""
        return not (self._unsure or self._line_is_blank or self._last.isspace() or self._last in _PAIRS)

    def is_open(self, blank: str) -> bool:
        """Whether markup that follows `blank` is in code, which may yet prove never to end."""
        return bool(self._after(blank)._open)

    def closing_marks(self, blank: str) -> str:
        """The quotation marks, any of which would enclose markup that follows `blank`."""
        last = (self._last + self._unsure + blank)[-1]
        if last == "`" and self.is_open(blank):  # what is open may never close, and hides the spans in it
            return last
        return _PAIRS.get(last, "")

    def encloses(self, blank: str, text: str, position: int, final: bool, reach: int) -> bool | None:
        """Whether the markup at `position`, after `blank`, is in code that ends within `reach` characters.

        None if more text must tell. Then ask again about the same markup.
        """
        if (scout := self._scout) is None:
            may_open_code = self._unsure or blank.strip("\n")
            if not (self._open or may_open_code):  # as for nearly every end marker
                return False
            scout = self._after(blank)
            if not scout._open:
                return False
            scout._watched, scout._scouted = scout._open[-1], 1
            serial, verdict = self._verdicts.get(len(scout._open), (None, False))
            if serial == scout._watched.serial:
                return verdict
            self._verdicts[len(scout._open)] = scout._watched.serial, False
        is_quoted = scout._read_ahead(text, position, final, reach)
        self._scout = scout if is_quoted is None else None
        if is_quoted and scout._watched:
            serial = scout._watched.serial
            self._verdicts = {depth: (s, ends or s == serial) for depth, (s, ends) in self._verdicts.items()}
        return is_quoted

    def _after(self, blank: str) -> "Markdown":
        """A copy that has read on, over the first character of markup."""
        ahead = copy.copy(self)
        ahead.feed(blank + "<")
        return ahead

    def _read_ahead(self, text: str, position: int, final: bool, reach: int) -> bool | None:
        available = min(len(text) - position, reach)
        while self._verdict is None and self._scouted < available:
            stop = min(self._scouted + 256, available)
            self.feed(text[position + self._scouted : position + stop])
            self._scouted = stop
        if self._verdict is not None:
            return self._verdict
        if available == reach:
            return False
        if not final:
            return None
        self.feed("\n")
        return bool(self._verdict)

    def feed(self, text: str) -> None:
        text, position = self._unsure + text, 0
        while position < len(text):
            reached = self._read_margin(text, position) if self._in_margin else self._read_line(text, position)
            if reached is None:
                break
            if reached > position:
                self._last = text[reached - 1]
            position = reached
        self._unsure = text[position:]

    # Both return how far they got, or None if the text ends too early to go on.

    def _read_margin(self, text: str, position: int) -> int | None:
        if _MARGIN_SO_FAR.match(text, position):
            return None
        margin = _MARGIN.match(text, position)
        assert margin  # all its parts are optional
        self._in_margin, first = False, text[margin.end()]
        self._indent = len(margin["indent"].expandtabs(_CODE_INDENT))
        if self._is_in("fence"):
            return margin.end("indent")
        if first == "\n":
            self._end_paragraph()
            return margin.end()
        self._in_heading = bool(_HEADING.match(text, margin.end()))
        self._begin_line(bool(margin["quote"]), len(margin["bullet"] or ""), first)
        return margin.end()

    def _read_line(self, text: str, position: int) -> int | None:
        found = _RUN_OR_BREAK.search(text, position)
        if found is None or found.start() > position:
            self._line_is_blank = False
            return found.start() if found else len(text)
        if found[0] == "\n":
            if self._in_heading:
                self._end_paragraph()
            self._line += 1
            self._in_margin = self._line_is_blank = True
            return found.end()
        language = _LANGUAGE.match(text, found.end())
        assert language
        is_long = len(found[0]) >= 3
        if (language.end() if is_long else found.end()) == len(text):
            return None
        self._take_run(found[0], text[found.end()], ends_line=is_long and text[language.end()] == "\n")
        self._line_is_blank = False
        return found.end()

    def _begin_line(self, is_quote: bool, bullet: int, first: str) -> None:
        """A line that is neither blank nor in a fence."""
        lists = self._open_lists
        is_indented = self._indent >= (lists[-1] if lists else 0) + _CODE_INDENT
        was_quote = self._open and self._open[0].kind == "block quote"
        if was_quote and not is_quote:
            self._end_paragraph()
            self._close(ends=True)
        if self._is_in("indented") and not is_indented:
            # Markup that goes on at the margin only began with stray spaces.
            self._close(ends=first not in "<{" or self._line > self._open[-1].line + 1)
        if is_indented and not self._in_paragraph:
            if not self._is_in("indented"):
                self._begin("indented")
            return
        if is_quote and not was_quote:
            self._end_paragraph()
            self._begin("block quote")
        interrupts_paragraph = bullet or self._in_heading
        if interrupts_paragraph and not is_indented:
            self._end_paragraph()
        if not self._in_paragraph:
            self._indent += bullet
            self._list_indents = (*lists, self._indent) if bullet else lists
        self._in_paragraph = True

    def _take_run(self, run: str, following: str, *, ends_line: bool) -> None:
        """`ends_line`: the run is long enough for a fence, and at most a language follows it."""
        if self._is_in("indented"):
            return
        if self._is_in("fence"):
            self._take_run_in_fence(run, following, ends_line=ends_line and following.isspace())
            return
        in_span = self._is_in("span")
        may_open_code = run[0] == "`" and not in_span
        opens_fence = len(run) >= 3 if self._line_is_blank else (ends_line and may_open_code)
        if opens_fence:
            self._end_paragraph()
            self._list_indents = self._open_lists
            self._begin("fence", run)
        elif in_span and run == self._open[-1].run:
            begins_word = self._begins_word(following)
            self._close(ends=not begins_word)
            if begins_word:
                self._begin("span", run)
        elif may_open_code and self._last != "\\":
            self._begin("span", run, is_loose=following.isspace())

    def _take_run_in_fence(self, run: str, following: str, *, ends_line: bool) -> None:
        fence = self._open[-1]
        if not run.startswith(fence.run):
            return
        if not self._line_is_blank:
            if ends_line or fence.line == self._line:
                self._close(ends=True)
        elif following.isalnum():
            if len(self._open) < _MAX_NESTED_FENCES:
                self._begin("fence", run)
        elif self._indent < fence.indent + _CODE_INDENT:
            self._close(ends=True)

    def _begins_word(self, following: str) -> bool:
        if following.isspace() or following in ".,;:!?)":
            return False
        return self._last.isspace() or (self._open[-1].is_loose and following.isalnum())

    @property
    def _open_lists(self) -> tuple[int, ...]:
        """The list items that this line is indented enough to be in."""
        return self._list_indents[: bisect_right(self._list_indents, self._indent)]

    def _is_in(self, kind: _Kind) -> bool:
        return bool(self._open) and self._open[-1].kind == kind

    def _begin(self, kind: _Kind, run: str = "", *, is_loose: bool = False) -> None:
        self._serial += 1
        self._open += (_Quotation(kind, self._line, self._serial, run, self._indent, is_loose),)

    def _close(self, *, ends: bool) -> None:
        """`ends` is false for what proves never to have been a quotation."""
        if self._open[-1] is self._watched:
            self._verdict = ends
        self._open = self._open[:-1]

    def _end_paragraph(self) -> None:
        self._in_paragraph = False
        if self._is_in("span"):
            self._close(ends=False)
