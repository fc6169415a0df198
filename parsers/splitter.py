"""The one state machine that splits a model's output.

    between --text, with a block open--> thought --an end marker that is not quoted--> between
    between --any other text----------> answer  --a start marker, if the dialect reopens--> between

The output begins *between* blocks, where markers are dropped and only say what comes next. In the answer
they are text. A state decides nothing until the text that it depends on has arrived, so the cut of the
deltas never matters, and what it holds back meanwhile is bounded, so time is linear.
"""

import re
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from .dialects import Dialect, candidates
from .markers import BLANK, Markers
from .prompt import PromptState
from .quoting import Backticks, quote_closes
from .transcript import Transcript

MAX_BLANK = 1024  # a longer run of whitespace beside a marker is text
MAX_DEFERRED = 512  # how much waits behind a quoted end marker, in case that was the real one
MAX_RETRACTED = 1 << 20  # a longer thought is never taken back

_BLANK_RUN = re.compile(f"[{BLANK}]{{0,{MAX_BLANK}}}")

Constraint = Literal["json", "other"]


class Kind(Enum):
    REASONING = "reasoning"
    ANSWER = "answer"
    CALL = "call"
    #: The end of the reasoning so far, which turned out to be the answer. It follows again as that.
    RETRACTION = "retraction"


REASONING, ANSWER, CALL, RETRACTION = Kind  # plain names are quicker to reach than enum members


class Piece(NamedTuple):
    kind: Kind
    text: str
    call: Any = None


class _Watched(NamedTuple):
    between: Markers
    thought: Markers
    closers: Markers


@lru_cache(maxsize=256)
def _watched(dialects: tuple[Dialect, ...]) -> _Watched:
    first = dialects[0]
    return _Watched(
        between=Markers(m for d in dialects for m in d.starts + d.ends + d.answer_starts + d.headers),
        thought=Markers(first.ends + (first.headers[:1] + first.answer_starts if first.channels else ())),
        closers=Markers(first.answer_ends),
    )


@lru_cache(maxsize=256)
def _notable(characters: str, holds_blank: bool) -> Callable[[str], object]:
    return re.compile(characters + rf"|[{BLANK}]\Z" * holds_blank).search


_markers = lru_cache(maxsize=256)(Markers)


class Splitter:
    """Splits one choice: `feed` it each delta, then `finish`.

    `dialect` None accepts any well-known marker at the output's start. `constraint` names a grammar that binds
    from the first token. `promote` lets a thought that the prompt opened and the model never closed become
    the answer.
    """

    def __init__(
        self,
        dialect: Dialect | None = None,
        state: PromptState = PromptState.UNDECIDED,
        *,
        constraint: Constraint | None = None,
        promote: bool = True,
    ) -> None:
        if state is PromptState.OPEN and dialect is None:
            raise ValueError("an open prompt needs the dialect that opened it")
        self._dialects = candidates(dialect)
        self._watched = _watched(self._dialects)
        self._step = self._between
        self._held = ""
        self._notable: Callable[[str], object] | None = None
        self._out: list[Piece] = []

        self._open = state is PromptState.OPEN and constraint != "other"
        self._after_marker = state is not PromptState.UNDECIDED
        self._constraint = constraint  # until a marker or a thought shows that it does not bind
        self._constrained = constraint is not None
        self._wrapped = state is PromptState.CLOSED and bool(dialect and _prefills_wrapper(dialect))
        self._in_answer = _markers(())
        self._joints = {REASONING: "", ANSWER: ""}

        self._backticks = Backticks()
        self._calls: list[Piece] = []
        self._promotable = promote and self._open and not self._dialects[0].channels
        self._doubt: _Doubt | None = None

    @property
    def thinking(self) -> bool:
        """Whether text fed now would be reasoning, whatever it is."""
        return self._open and self._constraint is None

    @property
    def answering(self) -> bool:
        return self._step == self._answer

    @property
    def dialect(self) -> Dialect | None:
        """The dialect given, or the one that the output has shown."""
        return self._dialects[0] if len(self._dialects) == 1 else None

    def feed(self, text: str) -> list[Piece]:
        return self._run(text, final=False)

    def pass_plain(self, text: str) -> Kind | None:
        """Take `text` if `feed` would only pass it on, and say as what. On None nothing has changed: `feed` it.

        This runs for each token, so it calls no other function of ours.
        """
        notable = self._notable
        if notable is None or not text or notable(text):
            return None
        if not self._open:
            return ANSWER
        if (doubt := self._doubt) is not None:
            if doubt.size + len(text) > MAX_RETRACTED:
                return None
            doubt._data += text.encode("utf-8", "surrogatepass")
            doubt.size += len(text)
        return REASONING

    def call(self, call: Any) -> list[Piece]:
        """Take a tool call, or a fragment of one. Inside a thought it waits: it may be only a draft."""
        pieces = self._run("", final=True)
        (self._calls if self.thinking else pieces).append(Piece(CALL, "", call))
        return pieces

    def constrain(self) -> None:
        """The answer is under a grammar, so no marker in it opens another thought."""
        self._constrained = True

    def resume(self, reasoning: str, answer: str) -> None:
        """Begin after text that was delivered before: in the answer if there is any, else in the thought."""
        self._promotable, self._constraint, self._wrapped, self._notable = False, None, True, None
        self._open = not answer
        if answer:
            self._begin_answer()
        elif reasoning:
            self._step, self._joints[REASONING] = self._thought, "\n"
            self._backticks.feed(reasoning)

    def finish(self, *, complete: bool = True, markers_visible: bool = True) -> list[Piece]:
        """Flush everything.

        `complete`: the model itself ended the turn, not a limit or a fault. `markers_visible`: an end marker,
        had the model written one, would have been fed.
        """
        pieces = self._run("", final=True)
        doubt, blank, self._held = self._doubt, self._held, ""
        if complete and markers_visible and doubt and (doubt.quoted or not self._calls):
            pieces += self._retract(doubt, blank)
        elif self._open:
            self._settle()
            if blank and not complete and self._step == self._thought:
                self._out.append(Piece(REASONING, blank))  # whoever continues the thought needs it
            pieces += self._drain()
        calls, self._calls = self._calls, []
        return pieces + calls

    def _run(self, text: str, final: bool) -> list[Piece]:
        if self._held:
            text, self._held = self._held + text, ""
        position, size = 0, len(text)
        while position < size:
            position = self._step(text, position, final)
        self._notable = None if self._held or final else self._find_notable()
        return self._drain()

    def _find_notable(self) -> Callable[[str], object] | None:
        """A search for whatever the present state would have to look at closely."""
        if self._step == self._answer:
            return _notable(self._in_answer.initials, bool(self._watched.closers))
        at_rest = self._backticks.at_rest and not (self._doubt and self._doubt.deferring)
        return (
            _notable(self._watched.thought.initials + "|`", True) if at_rest and self._step == self._thought else None
        )

    def _drain(self) -> list[Piece]:
        pieces, self._out = self._out, []
        return pieces

    def _hold(self, text: str, position: int) -> int:
        self._held = text[position:]
        return len(text)

    # Each state reads on from `position` and returns how far it got.

    def _between(self, text: str, position: int, final: bool) -> int:
        body = _skip_blank(text, position)
        marker = self._watched.between.at(text, body, final)
        if marker == "":
            return self._hold(text, position)
        if marker:
            self._take(marker)
            return body + len(marker)
        if self._after_marker:
            if body == len(text) or (self._open and text[body] in BLANK):
                return body
            position = max(position, text.rfind("\n", position, body) + 1)
        if self._open and not (self._constraint and text[body] in "{["):
            self._begin_thought(indent=text[position:body])
            return body
        self._begin_answer()
        return position

    def _thought(self, text: str, position: int, final: bool) -> int:
        found, marker = self._watched.thought.search(text, position, final)
        stop = _back_over_blank(text, position, found)
        if stop > position:
            self._think(text[position:stop])
        if not marker:
            return self._hold(text, stop)
        after, quoted = found + len(marker), None
        if "\n" in text[stop:found] or not self._backticks.unbalanced:
            quoted = False
        elif (quoted := quote_closes(text, after, final)) is None:
            return self._hold(text, stop)
        self._settle()
        if quoted:
            self._doubt = _Doubt(quoted=True, drafts=len(self._calls))
            self._think(text[stop:after])
            return after
        self._step, self._open = self._between, False
        return found

    def _answer(self, text: str, position: int, final: bool) -> int:
        if not self._in_answer:
            self._out.append(Piece(ANSWER, text[position:]))
            return len(text)
        dialect = self._dialects[0]
        found, marker = self._in_answer.search(text, position, final)
        is_closer = marker in dialect.answer_ends
        may_close = is_closer or (self._watched.closers and not marker and not final)
        stop = _back_over_blank(text, position, found) if may_close else found
        if stop > position:
            self._out.append(Piece(ANSWER, text[position:stop]))
        if not marker:
            return self._hold(text, stop)
        after = found + len(marker)
        if not is_closer or (dialect.channels and not self._constrained):
            self._step, self._joints[ANSWER] = self._between, "\n" * dialect.channels
            return after if is_closer else found
        if self._only_closers(text, found, final):
            return len(text) if final else self._hold(text, stop)
        self._out.append(Piece(ANSWER, text[stop:after]))
        return after

    def _take(self, marker: str) -> None:
        """Act on a marker between blocks. The first one fixes the dialect."""
        dialect = next(dialect for dialect in self._dialects if marker in dialect.markers)
        if len(self._dialects) > 1:
            self._dialects = (dialect,)
            self._watched = _watched(self._dialects)
        self._after_marker, self._constraint = True, None
        if marker in dialect.starts:
            self._open = True
        elif marker not in dialect.headers or not self._open:
            self._open = self._promotable = False
            self._wrapped |= marker in dialect.answer_starts
            self._calls.clear()

    def _begin_thought(self, indent: str) -> None:
        self._step, self._constraint, self._backticks = self._thought, None, Backticks()
        if self._promotable:
            self._doubt = _Doubt(indent=indent)
        self._join(REASONING)
        self._joints[REASONING] = "\n"

    def _begin_answer(self) -> None:
        self._step, self._open, self._after_marker = self._answer, False, True
        if dialect := self.dialect:
            closes = self._wrapped or dialect.channels or not dialect.answer_starts
            reopens = dialect.reopens and not self._constrained
            self._in_answer = _markers(dialect.answer_ends * closes + dialect.starts * reopens)
        self._join(ANSWER)

    def _join(self, kind: Kind) -> None:
        if self._joints[kind]:
            self._out.append(Piece(kind, self._joints[kind]))

    def _only_closers(self, text: str, found: int, final: bool) -> bool:
        """Whether nothing but closing wrappers follows: only then do they close the answer."""
        position = found
        while len(text) - found <= MAX_BLANK:
            position = _skip_blank(text, position)
            closer = self._watched.closers.at(text, position, final)
            if not closer:
                return closer == "" or position == len(text)
            position += len(closer)
        return False

    def _think(self, text: str) -> None:
        self._backticks.feed(text)
        if (doubt := self._doubt) is not None:
            doubt.add(text)
            text = doubt.release(text)
            if doubt.size > MAX_RETRACTED:
                self._doubt = None
        if text:
            self._out.append(Piece(REASONING, text))

    def _settle(self) -> None:
        """What was in doubt is reasoning after all."""
        if self._doubt and self._doubt.deferring:
            self._out.append(Piece(REASONING, str(self._doubt)))
        self._doubt = None

    def _retract(self, doubt: "_Doubt", blank: str) -> list[Piece]:
        """Read what was in doubt again, with the thought closed."""
        text = str(doubt)
        pieces = [] if doubt.deferring else [Piece(RETRACTION, text)]
        calls, self._calls = self._calls[doubt.drafts :], []
        self._step, self._doubt, self._open, self._promotable = self._between, None, False, False
        return pieces + self.feed(doubt.indent + text + blank) + self.finish(markers_visible=False) + calls


class _Doubt(Transcript):
    """Reasoning that becomes the answer if no end marker follows: all of it, or all since a quoted one."""

    __slots__ = ("deferring", "drafts", "indent", "quoted")

    def __init__(self, *, quoted: bool = False, drafts: int = 0, indent: str = "") -> None:
        super().__init__()
        self.quoted = self.deferring = quoted
        self.drafts, self.indent = drafts, indent

    def release(self, text: str) -> str:
        """What can be delivered now that `text` has been added."""
        if not self.deferring:
            return text
        self.deferring = self.size <= MAX_DEFERRED
        return "" if self.deferring else str(self)


def _prefills_wrapper(dialect: Dialect) -> bool:
    """Whether a closed prompt may have opened the answer's wrapper. A plain tag could be the answer's own."""
    return any("|" in closer for closer in dialect.answer_ends)


def _skip_blank(text: str, position: int) -> int:
    match = _BLANK_RUN.match(text, position)
    assert match  # the empty run matches too
    return match.end()


def _back_over_blank(text: str, floor: int, position: int) -> int:
    if position == floor or text[position - 1] not in BLANK:
        return position
    floor = max(floor, position - MAX_BLANK)
    return floor + len(text[floor:position].rstrip(BLANK))
