"""Signs in a reply that a locally rendered prompt is not the one that the server used."""

from ....parsers import Piece, PromptState
from ....parsers.splitter import ANSWER, REASONING, RETRACTION
from ...models.model import Prompt

SIGNS = {
    "end_marker_in_answer": "an answer holds an end marker although the local template left no thought open",
    "never_closed": "a thought that the local template opened was never closed",
}


class MisreadWatch:
    def __init__(self, prompt: Prompt) -> None:
        assert prompt.dialect
        self.sign: str | None = None
        self._end = prompt.dialect.end
        self._explained = prompt.state is PromptState.OPEN  # an end marker in the answer is then mere text
        self._answer_end = ""

    def see(self, piece: Piece) -> None:
        if piece.kind is REASONING:
            self._explained = True
        elif piece.kind is RETRACTION and not piece.text.lstrip().startswith(self._end):
            self.sign = "never_closed"
        elif piece.kind is ANSWER and not self._explained:
            text = self._answer_end + piece.text
            self._answer_end = text[-len(self._end) :]
            if self._end in text:
                self.sign = "end_marker_in_answer"
