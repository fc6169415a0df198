"""Keep a hidden thought from the client, also in logprobs. The reader has dropped the fields that give it away."""

from collections.abc import Sequence

from ....parsers import Dialect
from ....parsers.splitter import ANSWER, CALL, REASONING
from ....templates.chat import items_of, object_at
from ...adapters import fields
from ...jsonio import Json
from ..events import Update
from .base import Stage

_MAX_WAITING = 256


class Hiding(Stage):
    """Lets through only the answer, the calls, and their logprobs. Where tokens and text do not line up, none."""

    def __init__(self, dialects: Sequence[Dialect]) -> None:
        self._starts = [marker.encode() for dialect in dialects for marker in dialect.starts]
        self._ends = [marker.encode() for dialect in dialects for marker in dialect.ends]
        self._saw_thought = self._saw_call = False
        self._waiting: list[object] = []  # logprobs whose text may be held back as the beginning of the answer

    def feed(self, update: Update) -> None:
        kinds = [piece.kind for piece in update.pieces]
        self._saw_thought |= REASONING in kinds
        self._saw_call |= CALL in kinds
        update.pieces = [piece for piece in update.pieces if piece.kind in (ANSWER, CALL)]
        is_in_call = self._saw_call and not update.ending
        # Until text comes, the logprobs may be of a thought that the server's parser is holding back.
        has_no_thought = update.pieces and not (self._saw_thought or self._waiting)
        is_past_thought = update.was_answering or is_in_call or has_no_thought
        may_reveal = update.thinking or REASONING in kinds or not is_past_thought
        if may_reveal and update.choice.get("logprobs"):
            self._keep_answers_logprobs(update.choice, "".join(piece.text for piece in update.pieces))

    def flush(self, update: Update) -> None:
        self._waiting = []  # a later request begins after the thought

    def _keep_answers_logprobs(self, choice: Json, answer: str) -> None:
        entries, self._waiting = self._waiting + items_of(object_at(choice, "logprobs").get("content")), []
        if not answer:
            self._waiting = entries[-_MAX_WAITING:]
        kept = self._of_answer(entries, answer.encode(errors="replace")) if answer else []
        choice["logprobs"] = {"content": kept} if kept else None

    def _of_answer(self, entries: list[object], answer: bytes) -> list[object]:
        tokens = [fields.bytes_of(entry) for entry in entries]
        written = b"".join(tokens)
        start = written.rfind(answer)
        if start < 0 or self._may_think_on(written[:start], written[start + len(answer) :]):
            return []
        position = 0
        for count, token in enumerate(tokens):
            if position + len(token) - len(token.lstrip()) >= start and position + len(token) > start:
                return entries[count:]
            position += len(token)
        return []

    def _may_think_on(self, before: bytes, after: bytes) -> bool:
        """Whether a thought follows the answer's text, or only quotes it."""
        is_inside = max(map(before.rfind, self._starts)) > max(map(before.rfind, self._ends))
        return is_inside or any(marker in after for marker in self._starts + self._ends)
