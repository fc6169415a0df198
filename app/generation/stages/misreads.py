"""Signs in a reply that a locally rendered prompt is not the one that the server used."""

from ....parsers import Piece, PromptState
from ....parsers.splitter import ANSWER, REASONING, RETRACTION
from ...models.model import Prompt
from ..events import Update
from .base import Stage

SIGNS = {
    "end_marker_in_answer": "an answer holds an end marker although the local template left no thought open",
    "never_closed": "a thought that the local template opened was never closed",
}


class Misreads(Stage):
    def __init__(self, prompt: Prompt) -> None:
        assert prompt.dialect
        self.sign: str | None = None
        self._end = prompt.dialect.end
        self._had_thought = prompt.state is PromptState.OPEN  # after one, an end marker in the answer is mere text
        self._answer_end = ""
        self.needs_every_token, self.notable = False, frozenset(self._end[0])

    def feed(self, update: Update) -> None:
        for piece in update.pieces:
            self._see(piece)
        self.needs_every_token = bool(self._answer_end) and not self._had_thought

    def _see(self, piece: Piece) -> None:
        if piece.kind is REASONING:
            self._had_thought = True
        elif piece.kind is RETRACTION and not piece.text.lstrip().startswith(self._end):
            self.sign = "never_closed"
        elif piece.kind is ANSWER and not self._had_thought:
            text = self._answer_end + piece.text
            tail = text[-len(self._end) :]
            self._answer_end = tail if self._end[0] in tail else ""
            if self._end in text:
                self.sign = "end_marker_in_answer"
