"""Undo a server's own split, so that the splitter reads what the model wrote."""

import json
from dataclasses import dataclass
from typing import Any

from .dialects import Dialect
from .prompt import PromptState
from .splitter import Piece, Splitter

# Stands in for markers that cannot be written back. No model writes these noncharacters.
_UNSPELLED = Dialect(starts=("\ufdd0",), ends=("\ufdd1",), reopens=True)


@dataclass(frozen=True)
class ServerSplit:
    """What a server's parser does with a model's output. False also stands for "in doubt"."""

    #: After an open prompt it files the thought as reasoning, so content that comes first is the answer.
    splits_open: bool = False
    #: After a closed prompt it files the answer as reasoning.
    misfiles_closed: bool = False


class Rejoiner:
    """Feeds a splitter from the server's two fields, putting a marker back wherever the field changes."""

    def __init__(
        self, splitter: Splitter, state: PromptState, split: ServerSplit, *, json_expected: bool = False
    ) -> None:
        self.splitter = splitter
        self.overruled = False  # the server's fields were found wrong
        self._json_expected = json_expected
        self._misfiled = state is PromptState.CLOSED and split.misfiles_closed
        self._inside = state is PromptState.OPEN and split.splits_open  # where the server's parser is
        self._began, self._resumed = False, splitter.answering

    def passes(self, *, as_reasoning: bool) -> bool:
        """Whether text in this field would go to the splitter just as it is."""
        if not as_reasoning:
            return not self._inside
        dialect = self.splitter.dialect
        return self._inside and self._began and dialect is not None and not dialect.channels

    def feed(self, reasoning: str, content: str) -> list[Piece]:
        if not reasoning and not self._inside:
            return self.splitter.feed(content)
        pieces = self._reasoning(reasoning) if reasoning else []
        return pieces + self._leave() + self.splitter.feed(content) if content else pieces

    def feed_whole(self, reasoning: str, content: str) -> list[Piece]:
        """Like `feed`, for a whole response, whose fields have no order."""
        if self._json_expected and (joined := self._rejoined_json(reasoning, content)):
            self.overruled, self._inside = True, False
            return self.splitter.feed(joined)
        return self.feed(reasoning, content)

    def call(self, call: Any) -> list[Piece]:
        self._inside &= not self.splitter.answering  # the server took the answer for a thought, and a call ends both
        return self._leave() + self.splitter.call(call)

    def finish(self, *, complete: bool) -> list[Piece]:
        # A parser that is inside the thought swallows a final end marker without a trace.
        return self.splitter.finish(complete=complete, markers_visible=not self._inside)

    def _rejoined_json(self, reasoning: str, content: str) -> str:
        """The document, if the server has cut it in two at a start marker that it holds."""
        dialect, is_split = self.splitter.dialect, reasoning and content
        if dialect is None or not is_split:
            return ""
        joined = content + dialect.start + reasoning
        return joined if not _parses(content) and _parses(joined) else ""

    def _reasoning(self, text: str) -> list[Piece]:
        pieces, dialect = [], self.splitter.dialect
        is_channel_thought = dialect and dialect.channels and not self._misfiled
        if dialect is None or is_channel_thought:
            pieces = self.splitter.finish(complete=False)
            self.splitter, dialect, self._inside = self.splitter.successor(_UNSPELLED), _UNSPELLED, False
        comes_first = not self._began and (self._resumed or not self.splitter.answering)
        continues_field = self._inside and self._began
        if self._misfiled and comes_first:
            self.overruled = True
        elif not (self.splitter.thinking or continues_field):
            self.overruled |= self.splitter.answering and not dialect.reopens
            text = dialect.start + text
        self._inside = self._began = True
        return pieces + self.splitter.feed(text)

    def _leave(self) -> list[Piece]:
        was_inside, self._inside = self._inside, False
        dialect = self.splitter.dialect
        return self.splitter.feed(dialect.end) if was_inside and dialect else []


def _parses(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
