"""End a thought that has used its tokens."""

from collections.abc import Callable

from ....parsers import Piece
from ....parsers.splitter import REASONING
from ..events import Ending, Update
from .base import Stage


class Budget(Stage):
    """`held_thought` ends the decoder's work, and gives the reasoning that it was still holding back."""

    ends_with_thought = True

    def __init__(self, tokens: int, held_thought: Callable[[], str]) -> None:
        self._tokens, self._held_thought = tokens, held_thought

    def feed(self, update: Update) -> None:
        if update.ending or not update.thinking or update.thought_tokens < self._tokens:
            return
        if text := self._held_thought().rstrip():
            update.pieces.append(Piece(REASONING, text))
        update.ending, self.repair = Ending.PAUSED, "budget"
