"""Keep what the turn needs to know of a choice afterwards."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from ....parsers import Kind
from ....parsers.splitter import CALL, REASONING, RETRACTION
from ....parsers.transcript import Transcript
from ....templates.chat import function_of
from ...jsonio import dumps
from ..events import CallPart, Ending, Update
from .base import FULL_ALLOWANCE, Stage


@dataclass
class MadeCall:
    """A turn's thought is stored under its calls."""

    id: object = None
    name: object = None
    arguments: list[str] = field(default_factory=list)
    repairs: tuple[str, ...] = ()

    def add(self, part: CallPart) -> int:
        """Gives the length of what it adds to the arguments."""
        name, arguments, _ = function_of(part.fields)
        self.id, self.name, self.repairs = self.id or part.fields.get("id"), self.name or name, part.repairs
        if not arguments:
            return 0
        self.arguments.append(arguments if isinstance(arguments, str) else dumps(arguments, any_depth=True).decode())
        return len(self.arguments[-1])


class Record(Stage):
    """The thought's text is kept only where the plan has a use for it."""

    def __init__(self, *, keeps_thought: bool) -> None:
        self.keeps_thought = keeps_thought
        self.thought = Transcript()
        self.calls: defaultdict[int, MadeCall] = defaultdict(MadeCall)
        #: When the first of each came, or 0.
        self.thought_at = self.answer_at = 0.0
        #: In characters. The answer's includes the calls' arguments, and nothing that has gone the fast way.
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
                self.answer_length += self.calls[call.number].add(call) if kind is CALL else len(text)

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
