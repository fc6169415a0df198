"""End a thought that has used its tokens, or that goes round in a loop."""

from collections.abc import Callable

from ....parsers import Kind, Piece
from ....parsers.loops import LoopWatch
from ....parsers.splitter import REASONING
from ..events import Ending, Update
from .base import FULL_ALLOWANCE, Stage


class _ThoughtLimit(Stage):
    """`held_thought` ends the decoder's work, and gives the reasoning that it was still holding back."""

    ends_with_thought = True

    def __init__(self, held_thought: Callable[[], str], last_words: str) -> None:
        self._held_thought, self._last_words = held_thought, last_words

    def _close(self, update: Update, repair: str) -> None:
        if update.ending or not update.thinking:
            return
        if text := self._held_thought().rstrip() + (f"\n\n{self._last_words}" if self._last_words else ""):
            update.pieces.append(Piece(REASONING, text))
        update.ending, self.repair = Ending.PAUSED, repair


class Budget(_ThoughtLimit):
    def __init__(self, tokens: int, held_thought: Callable[[], str], last_words: str = "") -> None:
        super().__init__(held_thought, last_words)
        self._tokens = self._left = tokens

    def feed(self, update: Update) -> None:
        self._left = self._tokens - update.thought_tokens
        if self._left <= 0:
            self._close(update, "budget")

    def allowance(self, kind: Kind) -> int:
        return max(0, self._left - 1) if kind is REASONING else FULL_ALLOWANCE  # a token has at least one byte


class LoopBreaker(_ThoughtLimit):
    def __init__(self, held_thought: Callable[[], str], last_words: str = "") -> None:
        super().__init__(held_thought, last_words)
        self._watch = LoopWatch()

    def feed(self, update: Update) -> None:
        if self._watch.feed("".join(piece.text for piece in update.pieces if piece.kind is REASONING)):
            self._close(update, "loop")

    def allowance(self, kind: Kind) -> int:
        return self._watch.until_next_look - 1 if kind is REASONING else FULL_ALLOWANCE

    def passed(self, kind: Kind, text: str) -> None:
        if kind is REASONING:
            self._watch.feed(text)
