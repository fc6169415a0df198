"""Decide which generations are captured, and write them away from the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..logs import log
from ..settings import Settings
from .capture import Generation, encode
from .folder import Folder

_MAX_WAITING = 256


class Keeper:
    """Creating one raises SetupError. Nothing that goes wrong later reaches a request."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._folder = Folder(path, settings.capture_size, settings.workers)
        self._when, self._limit = settings.capture_when, settings.largest_capture
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="capture")
        self._waiting: set[asyncio.Future[None]] = set()
        self._last_problem = ""

    def offer(self, generation: Generation, owner: str) -> None:
        wanted = {"all": True, "repaired": generation.summary["repairs"], "failed": generation.error}
        if not wanted[self._when]:
            return
        if len(self._waiting) >= _MAX_WAITING:
            self._complain("the disk is not keeping up")
            return
        writing = asyncio.get_running_loop().run_in_executor(self._thread, self._write, generation, owner)
        self._waiting.add(writing)
        writing.add_done_callback(self._waiting.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._waiting)
        self._thread.shutdown(wait=False)

    def _write(self, generation: Generation, owner: str) -> None:
        summary = generation.summary
        other_ids = filter(None, map(summary.get, ("upstream_request_id", "reply_id")))
        try:
            self._folder.add(summary["id"], encode(generation, self._limit), owner, *other_ids)
        except OSError as error:
            self._complain(error.strerror or str(error))
        except (ValueError, RecursionError) as error:
            self._complain(str(error))
        else:
            if len(self._waiting) <= 1:
                self._last_problem = ""

    def _complain(self, problem: str) -> None:
        """Once for each spell of trouble."""
        if problem != self._last_problem:
            self._last_problem = problem
            log.warning("a capture was not kept: %s", problem)
