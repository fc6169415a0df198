"""Signs in a reply that its prompt does not end as the proxy took it to."""

from ....parsers import Dialect, Kind, PromptState
from ....parsers.evidence import lone_end_marker
from ....parsers.splitter import ANSWER, CALL, REASONING, RETRACTION
from ....parsers.transcript import Transcript
from ...models.prompt import Prompt
from ..events import Update
from .base import Stage

SIGNS = {
    "end_marker_in_answer": "an answer holds an end marker although the prompt seemed to leave no thought open",
    "never_closed": "a thought that the prompt seemed to open was never closed",
}
_MAX_SEARCHED = 1 << 18  # characters of an answer


class Misreads(Stage):
    def __init__(self, prompt: Prompt) -> None:
        self.sign: str | None = None
        #: The dialect of the end marker that is in the answer.
        self.closed_in: Dialect | None = None
        self._prompt = prompt
        # After a thought, an end marker in the answer is mere text.
        self._answer = None if prompt.state is PromptState.OPEN else Transcript()
        self._is_closed = False

    def feed(self, update: Update) -> None:
        for kind, text, _ in update.pieces:
            if kind is RETRACTION and not self._begins_with_end_marker(text):
                self.sign = "never_closed"
            self._is_closed |= kind in (ANSWER, CALL)
            self.passed(kind, text)

    def flush(self, update: Update) -> None:
        if self._answer and (dialect := lone_end_marker(str(self._answer), self._prompt.dialect)):
            self.sign, self.closed_in = "end_marker_in_answer", dialect
        elif self._prompt.state is PromptState.OPEN and self._ended_in_thought(update):
            self.sign = "never_closed"

    def passed(self, kind: Kind, text: str) -> None:
        if self._answer is None:
            return
        if kind is REASONING:
            self._answer = None
        elif kind is ANSWER and self._answer.size < _MAX_SEARCHED:
            self._answer.add(text)

    def _ended_in_thought(self, update: Update) -> bool:
        """As it does where the thought may not become the answer."""
        was_ended_by_model = update.finish == "stop" and update.stop_string is None
        return was_ended_by_model and update.thinking and not self._is_closed

    def _begins_with_end_marker(self, text: str) -> bool:
        return bool(self._prompt.dialect and text.lstrip().startswith(self._prompt.dialect.end))
