"""Small incremental filters that stand before and after the splitter. Each has `feed` and `flush`."""

import re
from collections.abc import Sequence


class EchoFilter:
    """Drops the prompt's end where a server repeats it at the output's start: the longest of `echoes` that is there."""

    def __init__(self, echoes: Sequence[str]) -> None:
        self._echoes, self._held = echoes, ""

    def __bool__(self) -> bool:
        """False once the output's start has passed."""
        return bool(self._echoes)

    def feed(self, text: str) -> str:
        held = self._held = self._held + text
        may_go_on = any(len(held) < len(echo) and echo.startswith(held) for echo in self._echoes)
        return "" if may_go_on else self.flush()

    def flush(self) -> str:
        echo = max(filter(self._held.startswith, self._echoes), key=len, default="")
        text, self._held, self._echoes = self._held.removeprefix(echo), "", ()
        return text


class StopFilter:
    """Ends the text at the stop string that is complete first, as a server generating it would."""

    def __init__(self, stops: Sequence[str], *, keep_stop: bool = False) -> None:
        self.hit: str | None = None
        self._stops, self._keep_stop, self._held = stops, keep_stop, ""
        beginnings = {re.escape(stop[0]) + rf"(?:{re.escape(stop[1:2])}|\Z)" for stop in stops}
        self._beginnings = "|".join(sorted(beginnings))

    @property
    def notable(self) -> str | None:
        """A pattern for the text that `feed` might not pass on unchanged. None while that is any text."""
        return None if self._held or self.hit is not None else self._beginnings

    def feed(self, text: str) -> str:
        if self.hit is not None:
            return ""
        text, self._held = self._held + text, ""
        hits = [(found + len(stop), found, stop) for stop in self._stops if (found := text.find(stop)) >= 0]
        if hits:
            end, start, self.hit = min(hits)
            return text[: end if self._keep_stop else start]
        safe = min(_overlap(text, stop) for stop in self._stops)
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        text, self._held = self._held, ""
        return text


def _overlap(text: str, stop: str) -> int:
    """Where the longest end of `text` that begins `stop` starts."""
    position = max(0, len(text) - len(stop) + 1)
    while (position := text.find(stop[0], position)) >= 0:
        if stop.startswith(text[position:]):
            return position
        position += 1
    return len(text)
