"""The parts of a thought whose meaning only later text shows."""

from typing import Protocol

from .pieces import REASONING, Piece, ReadCall
from .transcript import Transcript

MAX_DEFERRED = 512  # how much reasoning waits for that


class Provisional(Transcript):
    """Reasoning that becomes the answer if no end marker follows."""

    UNCLOSED = "the prompt opened the thought, and the model may not have noticed"
    UNOPENED = "the thought began with ordinary words in place of a start marker"
    QUOTED = "the thought had an end marker, which seemed to be quoted"

    __slots__ = ("cause", "deferring", "drafts", "lead")

    def __init__(self, cause: str, *, lead: str = "", drafts: int = 0) -> None:
        super().__init__()
        self.cause = cause
        self.lead = lead  # what was dropped before it, which an answer would keep
        self.drafts = drafts  # how many of the thought's calls came before it
        self.deferring = cause != self.UNCLOSED

    def __bool__(self) -> bool:
        return bool(self.size or self.lead)

    def release(self, text: str) -> str:
        """What can be delivered now that `text` has been added."""
        if not self.deferring:
            return text
        self.deferring = self.size <= MAX_DEFERRED
        return "" if self.deferring else str(self)

    def is_answer(self, *, complete: bool, called: bool) -> bool:
        """The verdict when the output ends."""
        if self.cause == self.QUOTED:
            return complete
        return not called and (complete or self.deferring)


class LateMarkup(Protocol):
    """The markup of a call that a server has parsed. It can be written only once all its fragments have come."""

    def write(self) -> str: ...


class Drafts:
    """Tool calls made in a thought.

    They are delivered if the thought is never closed, or if they are its last word and nothing follows the end
    marker. Otherwise they were drafts, and their markup is reasoning. To keep that markup in its place, the
    reasoning after it waits too, up to `MAX_DEFERRED` characters.
    """

    __slots__ = ("_closed", "_deferred", "_followed", "_texts", "calls", "waiting")

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.calls: list[Piece] = []
        self.waiting = False  # whether `follow` has to see the reasoning
        self._followed = 0  # how many of the calls have reasoning after them
        self._texts: list[tuple[str | LateMarkup, bool]] = []  # each with whether it is markup
        self._deferred = 0
        self._closed = False

    def add(self, calls: list[Piece], markup: str | LateMarkup = "") -> None:
        self.calls += calls
        self.waiting = True
        if markup:
            self._texts.append((markup, True))

    def follow(self, text: str) -> str:
        """Take reasoning, and give what can be delivered."""
        if text.strip():
            self._followed = len(self.calls)
        if self._texts:
            self._texts.append((text, False))
            self._deferred += len(text)
            text = self._release(len(self._texts)) if self._deferred > MAX_DEFERRED else ""
        self.waiting = bool(self._texts) or self._followed < len(self.calls)
        return text

    def close(self) -> list[Piece]:
        """The end marker has come, so only the last word may still be meant."""
        if not (self.calls or self._texts):
            return []
        del self.calls[: self._followed]
        self._followed, self._closed = 0, bool(self.calls)
        last = max((i + 1 for i, (_, is_markup) in enumerate(self._texts) if not is_markup), default=0)
        return _reasoning(self._release(last if self.calls else len(self._texts)))

    def reject_closed(self) -> list[Piece]:
        """Something follows the end marker."""
        return self.reject() if self._closed else []

    def reject(self) -> list[Piece]:
        text = self._release(len(self._texts))
        self._clear()
        return _reasoning(text)

    def finish(self, *, complete: bool) -> list[Piece]:
        """A model that was cut off might have gone on to withdraw its calls, so only a server's stand then."""
        if not (self.calls or self._texts):
            return []
        if not complete:
            calls = [piece for piece in self.calls if not isinstance(piece.call, ReadCall)]
            self._texts = [(text, is_markup) for text, is_markup in self._texts if isinstance(text, str)]
            return self.reject() + calls
        self._texts = [(text, is_markup) for text, is_markup in self._texts if not is_markup]
        pieces = _reasoning(self._release(len(self._texts))) + self.calls
        self._clear()
        return pieces

    def _release(self, count: int) -> str:
        text = "".join(text if isinstance(text, str) else text.write() for text, _ in self._texts[:count])
        self._texts, self._deferred = self._texts[count:], 0
        return text


def _reasoning(text: str) -> list[Piece]:
    return [Piece(REASONING, text)] if text else []
