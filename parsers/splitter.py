"""The one state machine that splits a model's output.

    between --text, with a block open--> thought --an end marker that is not quoted--> between
    between --any other text----------> answer  --a start marker, if the dialect reopens--> between

The output begins *between* blocks, where markers are dropped and only say what comes next. In the answer
they are text. A state decides nothing until the text that it depends on has arrived, so the cut of the
deltas never matters, and what it holds back meanwhile is bounded, so time is linear.
"""

from functools import lru_cache
from typing import Any, Literal, NamedTuple

from .dialects import Dialect, candidates
from .markdown import NOTABLE, Markdown
from .markers import BLANK, MAX_BLANK, Markers, at_end, back_over_blank, skip_blank
from .pieces import ANSWER, CALL, REASONING, RETRACTION, Kind, Piece
from .prompt import PromptState
from .provisional import Drafts, Provisional

__all__ = ["ANSWER", "CALL", "REASONING", "RETRACTION", "Constraint", "Kind", "Piece", "Splitter"]

MAX_RETRACTED = 1 << 20  # a longer thought is never taken back
MARKER_REACH = 2048  # how far after an end marker the code around it may close

_ENDS_BLANK = f"|{at_end(BLANK)}"

Constraint = Literal["json", "other"]


class _Watched(NamedTuple):
    between: Markers
    thought: Markers
    closers: Markers
    bare_starts: Markers


@lru_cache(maxsize=256)
def _watched(dialect: Dialect | None) -> _Watched:
    dialects = candidates(dialect)
    first = dialects[0]
    return _Watched(
        between=Markers(m for d in dialects for m in d.starts + d.ends + d.answer_starts + d.headers),
        thought=Markers(first.ends + (first.headers[:1] + first.answer_starts if first.channels else ())),
        closers=Markers(first.answer_ends),
        bare_starts=Markers(first.bare_starts),
    )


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
        self._watched = _watched(dialect)
        self._place: Literal["between", "thought", "answer"] = "between"
        self._held = ""
        self._out: list[Piece] = []

        self._open = state is PromptState.OPEN and constraint != "other"
        self._after_marker = state is not PromptState.UNDECIDED
        self._constraint = constraint  # until a marker or a thought shows that it does not bind
        self._constrained = constraint is not None
        self._wrapped = state is PromptState.CLOSED and bool(dialect and _prefills_wrapper(dialect))
        self._in_answer = _markers(())
        self._thought_joint = self._answer_joint = ""  # what stands between a block and the next of its kind

        self._untouched = True  # no marker has come yet
        self._markdown = Markdown()
        self._is_undecided = False  # what is held begins with an end marker that may be quoted
        self._drafts = Drafts()
        self._promotable = promote and self._open and not self._dialects[0].channels
        self._provisional: Provisional | None = None

    @property
    def thinking(self) -> bool:
        """Whether text fed now would be reasoning, whatever it is."""
        return self._open and self._constraint is None

    @property
    def answering(self) -> bool:
        return self._place == "answer"

    @property
    def dialect(self) -> Dialect | None:
        """The dialect given, or the one that the output has shown."""
        return self._dialects[0] if len(self._dialects) == 1 else None

    @property
    def notable(self) -> str | None:
        """A pattern for the text that `feed` would not just pass on. None while that holds for any text."""
        if self._held:
            return None
        if self._place == "answer":
            return self._in_answer.initials + (_ENDS_BLANK if self._watched.closers else "")
        if self._place != "thought" or not self._markdown.at_rest:
            return None
        waiting = self._drafts.waiting or (self._provisional and self._provisional.deferring)
        return None if waiting else f"{self._watched.thought.initials}|{NOTABLE}"

    def feed(self, text: str) -> list[Piece]:
        self._read(text, final=False)
        return self._drain()

    def passed(self, text: str) -> None:
        """Take text in which nothing is `notable`, and which the caller has delivered by itself."""
        if self._open and self._provisional is not None:
            self._add_provisional(self._provisional, text)

    def call(self, call: Any) -> list[Piece]:
        """Take a tool call, or a fragment of one. Inside a thought it waits: it may be only a draft."""
        self._read("", final=True)
        if self.thinking:
            self._drafts.add([Piece(CALL, "", call)])
        else:
            self._deliver([Piece(CALL, "", call)])
        return self._drain()

    def constrain(self) -> None:
        """The answer is under a grammar, so no marker in it opens another thought."""
        self._constrained = True

    def resume(self, reasoning: str, answer: str) -> None:
        """Begin after text that was delivered before: in the answer if there is any, else in the thought."""
        self._promotable, self._constraint, self._wrapped = False, None, True
        self._open, self._untouched = not answer, False
        if answer:
            self._begin_answer()
        elif reasoning:
            self._place, self._thought_joint = "thought", "\n"
            self._markdown.feed(reasoning)

    def finish(self, *, complete: bool = True, markers_visible: bool = True) -> list[Piece]:
        """Flush everything.

        `complete`: the model itself ended the turn, not a limit or a fault. `markers_visible`: an end marker,
        had the model written one, would have been fed.
        """
        self._read("", final=True)
        blank, self._held = self._held, ""
        provisional = self._provisional if markers_visible else None  # or else an end marker may have come unseen
        called = bool(self._drafts.calls)
        if provisional and provisional.is_answer(complete=complete, called=called):
            self._retract(provisional, blank)
        else:
            self._settle()
            self._out += self._drafts.finish(complete=complete)
            is_cut_off_in_thought = not complete and self._place == "thought"
            if blank and is_cut_off_in_thought:
                self._out.append(Piece(REASONING, blank))  # whoever continues the thought needs it
        return self._drain()

    def successor(self, dialect: Dialect) -> "Splitter":
        """A splitter that takes over from this finished one, in another dialect."""
        return Splitter(dialect)

    def _read(self, text: str, final: bool) -> None:
        if self._held:
            text, self._held = self._held + text, ""
        position, size = 0, len(text)
        while position < size:
            if self._place == "between":
                position = self._between(text, position, final)
            elif self._place == "thought":
                position = self._thought(text, position, final)
            else:
                position = self._answer(text, position, final)

    def _drain(self) -> list[Piece]:
        pieces, self._out = self._out, []
        return pieces

    def _hold(self, text: str, position: int) -> int:
        self._held = text[position:]
        return len(text)

    # Each state reads on from `position` and returns how far it got.

    def _between(self, text: str, position: int, final: bool) -> int:
        body = skip_blank(text, position)
        marker = self._watched.between.at(text, body, final)
        if marker == "":
            return self._hold(text, position)
        if marker:
            self._take(marker)
            return body + len(marker)
        may_start_bare = self._untouched and not (self._open or self._constrained)
        if may_start_bare and self.dialect:
            bare = self._watched.bare_starts.at(text, body, final)
            if bare == "":
                return self._hold(text, position)
            if bare:
                after = skip_blank(text, body + len(bare))
                if after == len(text) and not final:
                    return self._hold(text, position)
                self._open = True
                self._begin_thought(Provisional(Provisional.UNOPENED, lead=text[position:after]))
                return after
        if self._after_marker:
            if body == len(text):
                return body
            if self._open and text[body] in BLANK:  # more whitespace than is skipped at once
                return body
            position = max(position, text.rfind("\n", position, body) + 1)
        begins_document = self._constraint and text.startswith(("{", "["), body)
        if self._open and not begins_document:
            self._begin_thought(
                Provisional(Provisional.UNCLOSED, lead=text[position:body]) if self._promotable else None
            )
            return body
        self._begin_answer()
        return position

    def _thought(self, text: str, position: int, final: bool) -> int:
        found, marker = self._watched.thought.search(text, position, final)
        stop = back_over_blank(text, position, found)
        if stop > position:
            self._think(text[position:stop])
        if not marker:
            return self._hold(text, stop)
        after = found + len(marker)
        quoted = self._is_quoted(text[stop:found], marker, text, found, final)
        self._is_undecided = quoted is None
        if quoted is None:
            return self._hold(text, stop)
        self._settle()
        if quoted:
            self._provisional = Provisional(Provisional.QUOTED, drafts=len(self._drafts.calls))
            self._think(text[stop:after])
            return after
        self._place, self._open, self._markdown = "between", False, Markdown()
        return found

    def _is_quoted(self, blank: str, marker: str, text: str, found: int, final: bool) -> bool | None:
        """Whether the end marker at `found` is. None if more text must tell."""
        if marks := self._markdown.closing_marks(blank):
            after = found + len(marker)
            if after == len(text) and not final:
                return None
            if text.startswith(tuple(marks), after):
                return True
        return self._markdown.encloses(blank, text, found, final, MARKER_REACH)

    def _answer(self, text: str, position: int, final: bool) -> int:
        if not self._in_answer:
            self._say(text[position:])
            return len(text)
        dialect = self._dialects[0]
        found, marker = self._in_answer.search(text, position, final)
        is_closer = marker in dialect.answer_ends
        may_close = is_closer or (self._watched.closers and not marker and not final)
        stop = back_over_blank(text, position, found) if may_close else found
        if stop > position:
            self._say(text[position:stop])
        if not marker:
            return self._hold(text, stop)
        after = found + len(marker)
        message_may_follow = dialect.channels and not self._constrained
        if not is_closer or message_may_follow:
            self._place, self._answer_joint = "between", "\n" if dialect.channels else ""
            return after if is_closer else found
        if self._only_closers(text, found, final):
            return len(text) if final else self._hold(text, stop)
        self._say(text[stop:after])
        return after

    def _take(self, marker: str) -> None:
        """Act on a marker between blocks. The first one fixes the dialect."""
        if len(self._dialects) > 1:
            self._dialects = (next(dialect for dialect in self._dialects if marker in dialect.markers),)
            self._watched = _watched(self._dialects[0])
        [dialect] = self._dialects
        self._after_marker, self._untouched, self._constraint = True, False, None
        if marker in dialect.starts:
            self._open = True
        elif marker not in dialect.headers or not self._open:
            self._open = self._promotable = False
            self._wrapped |= marker in dialect.answer_starts
            self._out += self._drafts.close()

    def _begin_thought(self, provisional: Provisional | None) -> None:
        self._out += self._drafts.reject_closed()
        self._place, self._constraint, self._untouched = "thought", None, False
        self._markdown, self._provisional = Markdown(), provisional
        if self._thought_joint:
            self._reason(self._thought_joint)
        self._thought_joint = "\n"

    def _begin_answer(self) -> None:
        self._place, self._open, self._after_marker, self._untouched = "answer", False, True, False
        if dialect := self.dialect:
            closes = self._wrapped or dialect.channels or not dialect.answer_starts
            reopens = dialect.reopens and not self._constrained
            self._in_answer = _markers((dialect.answer_ends if closes else ()) + (dialect.starts if reopens else ()))
        if self._answer_joint:
            self._say(self._answer_joint)

    def _only_closers(self, text: str, found: int, final: bool) -> bool:
        """Whether nothing but closing wrappers follows: only then do they close the answer."""
        position = found
        while len(text) - found <= MAX_BLANK:
            position = skip_blank(text, position)
            closer = self._watched.closers.at(text, position, final)
            if not closer:
                return closer == "" or position == len(text)
            position += len(closer)
        return False

    def _say(self, text: str) -> None:
        if self._drafts.calls:
            self._out += self._drafts.reject_closed()
        self._out.append(Piece(ANSWER, text))

    def _deliver(self, calls: list[Piece]) -> None:
        self._out += self._drafts.reject_closed() + calls

    def _think(self, text: str) -> None:
        self._markdown.feed(text)
        self._reason(text if self._provisional is None else self._add_provisional(self._provisional, text))

    def _add_provisional(self, provisional: Provisional, text: str) -> str:
        """Gives what can be delivered."""
        provisional.add(text)
        if provisional.size > MAX_RETRACTED:
            self._provisional = None
        return provisional.release(text)

    def _reason(self, text: str) -> None:
        if self._drafts.waiting:
            text = self._drafts.follow(text)
        if text:
            self._out.append(Piece(REASONING, text))

    def _settle(self) -> None:
        """What was in doubt is reasoning after all."""
        if self._provisional and self._provisional.deferring:
            self._reason(str(self._provisional))
        self._provisional = None

    def _retract(self, provisional: Provisional, blank: str) -> None:
        """Read what was in doubt again, with the thought closed."""
        text, calls = str(provisional), self._drafts.calls[provisional.drafts :]
        self._out += self._drafts.reject()
        if not provisional.deferring:
            self._out.append(Piece(RETRACTION, text))
        self._place, self._provisional, self._open, self._promotable = "between", None, False, False
        self._read(provisional.lead + text + blank, final=True)
        self._settle()
        self._out += self._drafts.finish(complete=True) + calls
        self._held = ""


def _prefills_wrapper(dialect: Dialect) -> bool:
    """Whether a closed prompt may have opened the answer's wrapper. A plain tag could be the answer's own."""
    return any("|" in closer for closer in dialect.answer_ends)
