"""Keep what the turn needs to know of a choice afterwards."""

import time
from collections import defaultdict

from ....parsers import Kind
from ....parsers.splitter import CALL, REASONING, RETRACTION
from ....parsers.transcript import Transcript
from ..calls import MadeCall
from ..events import Ending, Update
from .base import FULL_ALLOWANCE, Stage


class Record(Stage):
    """The thought's text is kept only where the plan has a use for it."""

    def __init__(self, *, keeps_thought: bool) -> None:
        self.keeps_thought = keeps_thought
        self.thought = Transcript()
        self.calls: defaultdict[int, MadeCall] = defaultdict(MadeCall)
        #: When the first of each came, or 0.
        self.thought_at = self.answer_at = 0.0
        #: In characters. The answer's has nothing that has gone the fast way.
        self.thought_length = self.answer_length = 0
        self._ended_thinking = False

    @property
    def is_in_thought(self) -> bool:
        """It has ended, or been paused, while it was thinking, and has given no answer."""
        return self._ended_thinking and not self.answer_at

    def feed(self, update: Update) -> None:
        for kind, text, call in update.pieces:
            if kind is REASONING:
                self.thought_at = self.thought_at or time.monotonic()
                self.passed(kind, text)
            elif kind is RETRACTION:
                self.thought, self.repair = Transcript(str(self.thought).removesuffix(text)), "unclosed_thought"
                self.thought_length -= len(text)
            else:
                self.answer_at = self.answer_at or time.monotonic()
                self.answer_length += len(text)
                if kind is CALL:
                    self.calls[call.number].add(call)

    def flush(self, update: Update) -> None:
        self._ended_thinking |= update.thinking or update.ending is Ending.PAUSED

    def allowance(self, kind: Kind) -> int:
        has_begun = self.thought_at if kind is REASONING else self.answer_at or kind is CALL
        return FULL_ALLOWANCE if has_begun else 0

    def passed(self, kind: Kind, text: str) -> None:
        if kind is REASONING:
            self.thought_length += len(text)
            if self.keeps_thought:
                self.thought.add(text)
