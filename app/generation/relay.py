"""Run the pipeline from the socket's read callback, so that a token wakes no task."""

from collections.abc import Callable

from ..transport.reply import Reply
from .pipeline import Pipeline


class Relay:
    # Between two of a stream's tokens its objects leave the processor's cache, so each one less to visit counts.
    __slots__ = ("_fast_path", "_pipeline", "_send_now", "_unsent")

    def __init__(self, pipeline: Pipeline, send_now: Callable[[bytes], bool]) -> None:
        self._pipeline, self._send_now, self._fast_path = pipeline, send_now, pipeline.fast_path
        self._unsent: bytes | None = None

    async def run(self, reply: Reply) -> bytes | None:
        """Until the pipeline needs its driver, or the client must be waited for: then it gives what is left to send.

        It gives None if it is the reply that needs attention.
        """
        await reply.hand_over(self._consume)
        return self._unsent

    def _consume(self, parts: list[bytes]) -> bool:
        """Servers write each event as an HTTP chunk of its own, so a single part is nearly always one event."""
        out = self._fast_path.take(parts[0]) if self._fast_path and len(parts) == 1 else None
        if out is None:
            out, self._fast_path = self._pipeline.feed(b"".join(parts)), self._pipeline.fast_path
            if not self._pipeline.is_routine:
                self._unsent = out
                return False
        if not out or self._send_now(out):
            return True
        self._unsent = out
        return False
