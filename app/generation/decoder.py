"""One choice's deltas in one upstream reply, turned into pieces by the splitter."""

from ...parsers import Dialect, Piece, PromptState, Splitter
from ...parsers.evidence import lone_end_marker
from ...parsers.rejoin import Rejoiner
from ...parsers.splitter import CALL, REASONING
from ...parsers.tool_calls import CallSplitter
from ..models.prompt import Prompt
from ..planning.plan import Plan
from .sources import Delta, Reading, SpecialToken


class Decoder:
    def __init__(self, plan: Plan, reading: Reading, prompt: Prompt) -> None:
        self._plan, self._reading, self._prompt = plan, reading, prompt
        self.rejoiner = self._new_rejoiner(prompt.dialect, prompt.state)
        #: Whether the server has split this reply itself.
        self.server_split = False
        #: The reply has shown that the prompt had opened a thought of this dialect.
        self.opened_in: Dialect | None = None
        self._special = ""  # tokens that are part of an argument if more follows, and else the end of the turn
        prefill = reading.prefill
        self._opening = prefill.answer if prefill and prefill.opens_call else ""
        #: What the model has written after that opening, until the two have proved to be a call.
        self._after_opening: list[Delta] | None = [] if self._opening else None

    @property
    def splitter(self) -> Splitter:
        return self.rejoiner.splitter

    @property
    def in_call(self) -> CallSplitter | None:
        """The splitter, while it is reading what may be a call."""
        splitter = self.rejoiner.splitter
        return splitter if isinstance(splitter, CallSplitter) and splitter.is_in_call else None

    @property
    def holds_text(self) -> bool:
        return bool(self._special) or self._after_opening is not None

    def feed(self, delta: Delta) -> list[Piece]:
        pieces = self._split(delta)
        if self._after_opening is not None:
            self._after_opening.append(delta)
            if self._opening_failed(pieces):
                return self._read_without_opening()
        return pieces

    def flush(self, *, complete: bool) -> list[Piece]:
        """`complete`: the model itself ended the turn."""
        pieces = self.rejoiner.finish(complete=complete)
        if self._after_opening is not None and self._opening_failed(pieces):
            return self._read_without_opening() + self.rejoiner.finish(complete=complete)
        return pieces

    def held_thought(self) -> str:
        """Flush a thought that is being cut off. A call that it holds is left a draft."""
        return "".join(piece.text for piece in self.flush(complete=False) if piece.kind is REASONING)

    def _opening_failed(self, pieces: list[Piece]) -> bool:
        if pieces and pieces[0].kind is CALL:
            self._after_opening = None
            return False
        return bool(pieces)

    def _read_without_opening(self) -> list[Piece]:
        """The client must not get what the proxy wrote as the model's answer."""
        deltas, self._after_opening, self._special = self._after_opening or [], None, ""
        self.rejoiner = self._new_rejoiner(self._prompt.dialect, self._prompt.state)
        return [piece for delta in deltas for piece in self._split(delta)]

    def _split(self, delta: Delta) -> list[Piece]:
        self.server_split |= delta.was_split
        if dialect := delta.opened_in or self._lone_end_marker(delta):
            self.rejoiner, self.opened_in = self._new_rejoiner(dialect, PromptState.OPEN), dialect
        pieces, self._opening = self.splitter.feed(self._opening) if self._opening else [], ""
        feed, reasoning = self.rejoiner.feed_whole if delta.is_whole else self.rejoiner.feed, delta.reasoning
        for text in delta.text:
            if not isinstance(text, SpecialToken):
                pieces += feed(reasoning, self._special + text)
                reasoning = self._special = ""
            elif self.in_call:  # a model that edits a chat template writes special tokens into a call
                self._special += text
        if reasoning:
            pieces += feed(reasoning, "")
        for call in delta.calls:
            pieces += self.rejoiner.call(call)
        return pieces

    def _lone_end_marker(self, delta: Delta) -> Dialect | None:
        """Where nobody has seen the prompt, a whole reply is the better witness."""
        is_as_written = delta.is_whole and not (delta.was_split or self._reading.grammar)
        if is_as_written and self._prompt.may_be_open:
            return lone_end_marker("".join(delta.text), self._prompt.dialect)
        return None

    def _new_rejoiner(self, dialect: Dialect | None, state: PromptState) -> Rejoiner:
        plan, reading, prefill = self._plan, self._reading, self._reading.prefill
        constraint = None if reading.grammar_waits else reading.grammar
        promote = plan.promotes and not plan.defers_answer
        splitter: Splitter
        if calls := plan.calls:
            splitter = CallSplitter(
                dialect,
                state,
                syntaxes=calls.syntaxes,
                tools=calls.tools,
                constraint=constraint,
                promote=promote,
                streams=plan.streams,
                bound=reading.bound,
            )
        else:
            splitter = Splitter(dialect, state, constraint=constraint, promote=promote)
        is_bound_throughout = reading.grammar and not calls
        if reading.has_format or is_bound_throughout:
            splitter.constrain()
        if prefill and prefill.is_midway:
            splitter.resume(prefill.reasoning, prefill.answer)
        return Rejoiner(splitter, state, reading.split, json_expected=reading.grammar == "json")
