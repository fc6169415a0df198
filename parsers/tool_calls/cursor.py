"""A place in text that is still arriving.

The readers in this package are generators. They are written as if all the text were there, and yield wherever
it is not. None decides anything on text that could still change, so the cut of the deltas never matters.
"""

import re
from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

from ..markers import Markers
from ..transcript import Transcript
from .patterns import Pattern

T = TypeVar("T")
Step: TypeAlias = Generator[None, None, T]
Write: TypeAlias = Callable[[str], object]


class NoCall(Exception):
    """The text at the cursor cannot be part of a call."""


class Cursor:
    __slots__ = ("_earlier", "_start", "complete", "final", "goes_on", "position", "repairs", "text")

    def __init__(self, text: str, position: int) -> None:
        self.text, self.position = text, position
        self.final = False  # no more text will come
        self.complete = False  # because the model itself ended the turn
        #: While a reader waits in the middle of a value: whether this text from the cursor on is all part of it.
        self.goes_on: Callable[[str], object] | None = None
        #: The kinds of flaw that the readers have forgiven in the present call.
        self.repairs: set[str] = set()
        self._earlier, self._start = Transcript(), position

    @property
    def size(self) -> int:
        """How much has been passed since the last `cut`."""
        return self._earlier.size + self.position - self._start

    @property
    def is_cut_off(self) -> bool:
        """A limit or a fault has ended the text."""
        return self.final and not self.complete

    def extend(self, text: str) -> None:
        self._earlier.add(self.text[self._start : self.position])
        self.text, self.position, self._start = self.text[self.position :] + text, 0, 0
        self.goes_on = None

    def cut(self) -> str:
        """The text passed since the last cut."""
        text = self.text[self._start : self.position]
        if self._earlier.size:
            text, self._earlier = str(self._earlier) + text, Transcript()
        self._start = self.position
        return text

    def peek(self, pattern: Pattern) -> Step[re.Match[str] | None]:
        while not self.final and pattern.unfinished.match(self.text, self.position):
            yield
        return pattern.whole.match(self.text, self.position)

    def take(self, pattern: Pattern) -> Step[re.Match[str] | None]:
        if match := (yield from self.peek(pattern)):
            self.position = match.end()
        return match

    def forgive(self, pattern: Pattern, repair: str) -> Step[re.Match[str] | None]:
        """Take what a flawless call would not have."""
        if match := (yield from self.take(pattern)):
            self.repairs.add(repair)
        return match

    def at_turns_end(self, output_end: Pattern) -> Step[bool]:
        return bool((yield from self.peek(output_end))) and self.complete

    def expect(self, pattern: Pattern) -> Step[re.Match[str]]:
        if match := (yield from self.take(pattern)):
            return match
        raise NoCall

    def next_character(self) -> Step[str]:
        """The character at the cursor, which stays there."""
        while self.position == len(self.text):
            if self.final:
                raise NoCall
            yield
        return self.text[self.position]

    def copy_run(self, run: re.Pattern[str], write: Write) -> Step[str]:
        """Pass all that `run` matches, however long. Gives the next character."""
        while True:
            if match := run.match(self.text, self.position):
                write(match[0])
                self.position = match.end()
            if self.position < len(self.text):
                return self.text[self.position]
            if self.final:
                raise NoCall
            self.goes_on = run.fullmatch
            yield

    def copy_until(self, markers: Markers, write: Write) -> Step[str]:
        """Pass all before the next marker, however long. Gives the marker."""
        while True:
            found, marker = markers.search(self.text, self.position, self.final)
            if found > self.position:
                write(self.text[self.position : found])
                self.position = found
            if marker:
                return marker
            if self.final:
                raise NoCall
            self.goes_on = markers.none_in
            yield

    def skip(self, count: int = 1) -> str:
        self.position += count
        return self.text[self.position - count : self.position]
