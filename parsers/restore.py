"""Put back what a server deleted from the text, given token ids that show where it stood."""

import re
from collections import deque
from dataclasses import dataclass

from .dialects import Dialect

_MEMORY = 128  # how far text may trail its token ids
_TAG = re.compile(r"<[^<>\s]{1,40}>|\[[A-Z_]{1,40}\]")


@dataclass
class Mark:
    """A marker that the model wrote."""

    marker: str
    #: The text just before it. None: it follows all the text of the delta that reported it.
    after: str | None
    waited: int = 0


class Restorer:
    """Turns one choice's two streamed fields into the text that the model wrote."""

    def __init__(self, start: str, end: str) -> None:
        self._start, self._end = start, end
        self._marks: deque[Mark] = deque()
        self._recent = ""  # the end of the text passed on since the last marker
        self._held = ""
        self._inside: bool | None = None  # the field of the last text; None after a marker or a call

    def feed(self, reasoning: str, content: str, marks: list[Mark], *, flush: bool = False) -> str:
        """`flush` gives up waiting for the text before a marker: a tool call or the end comes next."""
        self._marks += marks
        text = ""
        for inside, part in (True, reasoning), (False, content):
            if part:
                if self._inside is not None and self._inside != inside:
                    text += self._cross(self._start if inside else self._end, part)
                self._inside = inside
                text += self._place(part)
        while self._marks and (flush or self._marks[0].after is None):
            text += self._insert(kept=self._recent.endswith(self._marks[0].marker))
        if flush:
            self._inside = None
        return text

    def _cross(self, marker: str, part: str) -> str:
        """The field changed, so the server saw a marker, even if it was spelled out in ordinary tokens."""
        if self._marks:
            return self._insert(kept=part.startswith(self._marks[0].marker))
        return marker

    def _place(self, text: str) -> str:
        placed, text, self._held = "", self._held + text, ""
        while self._marks and (after := (mark := self._marks[0]).after) is not None:
            found = (self._recent + text).find(after, max(0, len(self._recent) - len(after)))
            if found < 0 and mark.waited < _MEMORY:
                mark.waited += len(text)
                break
            cut = found + len(after) - len(self._recent) if found >= 0 else 0
            placed, text, self._recent, mark.after = placed + text[:cut], text[cut:], "", ""
            if text.startswith(mark.marker):
                text = text[len(mark.marker) :]
            elif mark.marker.startswith(text):  # the server may have kept it
                self._held = text
                return placed
            placed += self._insert(kept=False)
            self._inside = self._inside if not text else None
        self._recent = (self._recent + text)[-_MEMORY:]
        return placed + text

    def _insert(self, *, kept: bool) -> str:
        marker, held = self._marks.popleft().marker, self._held
        self._recent, self._held, self._inside = held, "", None
        return held if kept else marker + held


def without_calls(written: str, kept: str, dialect: Dialect, *, prompt_open: bool) -> tuple[str, int] | None:
    """Cut the tool calls off a whole output, sparing those that were only drafted in the thought.

    `kept` is what the server left of `written`. Returns the text and the number of drafts, or None when the
    calls cannot be located.
    """
    position, unmatched = _follow(written, kept, dialect)
    opener = _TAG.match(written, position)
    if opener is None:
        return None
    before = written[:position]
    thinking = (prompt_open or before.lstrip().startswith(dialect.starts)) and dialect.end not in before
    end = written.find(dialect.end, position)
    if thinking and end >= 0:
        drafts = written.count(opener[0], position, end)
        closer = opener[0].replace("<", "</", 1)
        if closer not in written or written.count(closer, position, end) >= drafts:  # else a call quotes the marker
            return written[:end] + written[end:].partition(opener[0])[0].rstrip(), drafts
    return before + unmatched if unmatched else before.rstrip() + kept[len(kept.rstrip()) :], 0


def _follow(written: str, kept: str, dialect: Dialect) -> tuple[int, str]:
    """Walk both texts while they agree, markers and whitespace aside. Returns the place and what is left over."""
    skipped = re.compile(rf"(?:\s|{'|'.join(map(re.escape, sorted(dialect.markers, key=len, reverse=True)))})*")

    def skip(text: str, position: int) -> int:
        match = skipped.match(text, position)
        return match.end() if match else position

    here, there = skip(written, 0), skip(kept, 0)
    while here < len(written) and there < len(kept) and written[here] == kept[there]:
        here, there = skip(written, here + 1), skip(kept, there + 1)
    return here, kept[there:]
