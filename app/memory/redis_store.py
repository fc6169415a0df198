"""The store in Redis or Valkey, for several replicas. That server sees no text and no key."""

import asyncio
import contextlib
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import SetupError
from ..logs import log
from .store import Holder, StoreDown

try:
    from redis import OutOfMemoryError, RedisError
    from redis.asyncio import BlockingConnectionPool, Redis
except ImportError:
    raise SetupError("this --store needs redis-py: pip install 'thinkproxy[redis]'") from None

_TIMEOUT_SECONDS = 0.5
_TICK_SECONDS = 0.05
_BYTES_PER_SECOND = 10_000_000  # a large write gets longer
_RETRY_SECONDS = 1.0
_CONNECTIONS = 16
# Whatever the URL says: values are not text, and redis-py's own timeouts would count this worker's delays.
_CONNECTION_OPTIONS = {"decode_responses": False, "socket_timeout": None, "socket_connect_timeout": None}
_PROBED_KEY = "thinkproxy:1:probe"
# Each operation is one script: the client's own work for a thousand commands would hold up the event loop.
_SCRIPT = Path(__file__).with_suffix(".lua").read_text()
_FAILURES = (RedisError, OSError)  # TimeoutError is an OSError


class _Full(StoreDown):
    pass


class RedisStore:
    """After a failure no request waits for it, until a probe in the background has succeeded."""

    def __init__(self, url: str, ttl: int) -> None:
        self._ttl = ttl
        self._probing: asyncio.Task[None] | None = None
        self._said_full = False
        try:
            pool = BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS)
            pool.connection_kwargs |= _CONNECTION_OPTIONS
            pool.connection_class(**pool.connection_kwargs)  # connects nothing, but refuses an unknown option
        except (ValueError, TypeError, RedisError):  # their messages may quote the password
            raise SetupError("--store: redis-py refuses this URL's port or options") from None
        self._redis = Redis.from_pool(pool)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(await self._ask("get", keys))

    async def put(self, entries: Mapping[str, bytes], holder: Holder) -> bool:
        try:
            is_stored = bool(await self._ask("put", entries, *holder, *entries.values()))
        except _Full:
            return False
        if not is_stored:
            log.warning(
                "%d bytes are not stored, since the store's maxmemory leaves no room", sum(map(len, entries.values()))
            )
        return is_stored

    async def delete(self, keys: Sequence[str]) -> None:
        await self._ask("delete", keys)

    async def close(self) -> None:
        if self._probing:
            self._probing.cancel()
        with contextlib.suppress(*_FAILURES):
            await asyncio.wait_for(self._redis.aclose(), _TIMEOUT_SECONDS)

    async def _ask(self, operation: str, keys: Collection[str], *arguments: str | bytes) -> Any:
        if self._probing:
            raise StoreDown
        try:
            return await self._execute(operation, keys, *arguments)
        except OutOfMemoryError:  # it is up, and what it holds can still be read and deleted
            if not self._said_full:
                log.warning("the store is full, so nothing new is kept. Set its maxmemory-policy to allkeys-lru")
            self._said_full = True
            raise _Full from None
        except _FAILURES as error:
            if not self._probing:
                # The class alone, since a server's error may quote a command's arguments, such as the password.
                log.warning("the store cannot be used (%s); going on without it", type(error).__name__)
                self._probing = asyncio.create_task(self._probe())
            raise StoreDown from None

    async def _execute(self, operation: str, keys: Collection[str], *arguments: str | bytes) -> Any:
        command = "EVAL", _SCRIPT, len(keys), *keys, operation, self._ttl, *arguments
        reply = asyncio.ensure_future(self._redis.execute_command(*command))  # type: ignore[no-untyped-call]
        try:
            await _wait_idly(reply, _TIMEOUT_SECONDS + sum(map(len, arguments)) / _BYTES_PER_SECOND)
            return reply.result()
        finally:
            reply.cancel()

    async def _probe(self) -> None:
        """It asks as `get` does, because a server that is read-only or forbids scripts still answers a ping."""
        while True:
            with contextlib.suppress(*_FAILURES):
                await self._execute("get", [_PROBED_KEY])
                break
            await asyncio.sleep(_RETRY_SECONDS)
        self._probing = None
        log.info("the store is back")


async def _wait_idly(reply: asyncio.Future[Any], seconds: float) -> None:
    """Raises TimeoutError. Time in which this worker was busy or held up hardly counts: that is not the store's."""
    while seconds > 0:
        began = time.thread_time()
        await asyncio.wait([reply], timeout=_TICK_SECONDS)
        if reply.done():
            return
        busy = time.thread_time() - began
        seconds -= max(_TICK_SECONDS - busy, _TICK_SECONDS / 10)
    raise TimeoutError
