"""Keep what the turn needs to know of a choice afterwards."""

import time

from ....parsers.splitter import REASONING, RETRACTION
from ....parsers.transcript import Transcript
from ..events import Update
from .base import Stage


class Record(Stage):
    """The thought is kept only on request: to continue it, or to count its tokens."""

    needs_every_token = False  # the shortcut adds to `thought` itself

    def __init__(self, *, keeps_thought: bool) -> None:
        self.keeps_thought = keeps_thought
        self.thought = Transcript()
        #: When the first of each came, or 0.
        self.thought_at = self.answer_at = 0.0

    def feed(self, update: Update) -> None:
        for kind, text, _ in update.pieces:
            if kind is REASONING:
                self.thought_at = self.thought_at or time.monotonic()
                if self.keeps_thought:
                    self.thought.add(text)
            elif kind is RETRACTION:
                self.thought, self.repair = Transcript(str(self.thought).removesuffix(text)), "unclosed_thought"
            else:
                self.answer_at = self.answer_at or time.monotonic()
