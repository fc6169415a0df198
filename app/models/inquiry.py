"""Ask a server something until it has answered, without holding requests up for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from ..logs import log, request_id
from ..transport.lookups import Lookups, Unavailable

PATIENCE = 10.0
_LONGEST_PAUSE = 60.0
_TRIES_BEFORE_READY = 3


class Backoff:
    """When to try again after a failure: in 1 s, then 2, then 4."""

    def __init__(self) -> None:
        self._failures, self._due_at = 0, 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    @property
    def is_lasting(self) -> bool:
        """It has failed often enough that serving without the answer beats not serving."""
        return self._failures >= _TRIES_BEFORE_READY

    def failed(self) -> None:
        self._due_at = time.monotonic() + min(2.0 ** min(self._failures, 16), _LONGEST_PAUSE)
        self._failures += 1


class Inquiry:
    """Requests wait for its first try, until `PATIENCE` after that began. Later tries run in the background."""

    def __init__(self, work: Callable[[Lookups], Awaitable[None]]) -> None:
        self._work = work
        #: Why there is no answer yet, or None once there is.
        self.problem: Unavailable | None = _unanswered()
        self.backoff = Backoff()
        self._task: asyncio.Task[None] | None = None
        self._party: object = None
        self._deadline: float | None = None

    async def wait(self, lookups: Lookups, *, goes_first: bool = False) -> None:
        """Returns with or without the answer. With `goes_first`, no try is begun to run beside this request."""
        if self.problem is None:
            return
        if self._task is None and self.backoff.is_due:
            self._task, self._party = asyncio.create_task(self._run(lookups)), lookups.key
            if self._deadline is None or goes_first:
                self._deadline = time.monotonic() + PATIENCE
        if self._task and (left := (self._deadline or 0) - time.monotonic()) > 0:
            was_anothers = self._party != lookups.key
            await asyncio.wait([self._task], timeout=left)
            lacked_key = self.problem and self.problem.needs_key
            if was_anothers and lacked_key:
                await self.wait(lookups, goes_first=goes_first)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self, lookups: Lookups) -> None:
        request_id.set(None)
        try:
            await self._work(lookups)
            self.problem = None
        except Unavailable as problem:
            self.problem = problem
            if problem.needs_key:  # the next client may have a better one
                self._deadline = None
            else:
                self._deadline = 0.0
                self.backoff.failed()
        except Exception:  # servers answer in more shapes than we know; their requests are still served
            log.exception("a probe of the upstream could not be read")
            self.problem = None
        finally:
            self._task = None


def _unanswered() -> Unavailable:
    return Unavailable("The upstream has not answered a probe yet.", slow=True)
