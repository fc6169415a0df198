"""The store in Redis or Valkey, for several workers or replicas. That server sees no text and no key."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import SetupError
from ..logs import log
from .sealing import Sealer
from .store import Shelf, StoreDown

try:
    from redis import OutOfMemoryError, RedisError
    from redis.asyncio import BlockingConnectionPool, Redis
except ImportError:
    raise SetupError("this --store needs redis-py: pip install 'thinkproxy[redis]'") from None

_TIMEOUT_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_CONNECTIONS = 16
_PREFIX = b"thinkproxy:1:"
# One command each: the client's own work for a thousand commands would hold up the event loop.
_GET = "local r = {} for i, key in ipairs(KEYS) do r[i] = redis.call('GETEX', key, 'EX', ARGV[1]) end return r"
_PUT = "for i, key in ipairs(KEYS) do redis.call('SET', key, ARGV[i + 1], 'EX', ARGV[1]) end"
_FAILURES = (RedisError, OSError)  # TimeoutError is an OSError


class RedisStore:
    """After a failure no request waits for it, until a probe in the background has succeeded."""

    def __init__(self, url: str, ttl: int, sealer: Sealer) -> None:
        self._ttl, self._sealer = ttl, sealer
        self._probing: asyncio.Task[None] | None = None
        self._said_full = False
        try:
            pool = BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS)
            pool.connection_class(**pool.connection_kwargs)  # connects nothing, but refuses an unknown option
        except (ValueError, TypeError, RedisError):  # their messages may quote the password
            raise SetupError("--store: redis-py refuses this URL's port or options") from None
        self._redis = Redis.from_pool(pool)

    async def get(self, shelf: Shelf, keys: Sequence[bytes]) -> list[bytes | None]:
        names = _names(shelf, keys)
        found = await self._ask("EVAL", _GET, len(names), *names, self._ttl)
        return [self._sealer.open(value, name) if value else None for name, value in zip(names, found, strict=True)]

    async def put(self, shelf: Shelf, entries: Mapping[bytes, bytes]) -> None:
        names = _names(shelf, list(entries))
        sealed = map(self._sealer.seal, entries.values(), names)
        await self._ask("EVAL", _PUT, len(names), *names, self._ttl, *sealed)

    async def delete(self, shelf: Shelf, keys: Sequence[bytes]) -> None:
        await self._ask("DEL", *_names(shelf, keys))

    async def close(self) -> None:
        if self._probing:
            self._probing.cancel()
        with contextlib.suppress(*_FAILURES):
            await asyncio.wait_for(self._redis.aclose(), _TIMEOUT_SECONDS)

    async def _ask(self, *command: Any) -> Any:
        if self._probing:
            raise StoreDown
        try:
            return await self._execute(*command)
        except OutOfMemoryError:  # it is up, and what it holds can still be read and deleted
            if not self._said_full:
                log.warning("the store is full, so nothing new is kept. Set its maxmemory-policy to allkeys-lru")
            self._said_full = True
            raise StoreDown from None
        except _FAILURES as error:
            if not self._probing:
                # The class alone, since a server's error may quote a command's arguments, such as the password.
                log.warning("the store cannot be used (%s); going on without it", type(error).__name__)
                self._probing = asyncio.create_task(self._probe())
            raise StoreDown from None

    async def _execute(self, *command: Any) -> Any:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await self._redis.execute_command(*command)  # type: ignore[no-untyped-call]

    async def _probe(self) -> None:
        """It asks as `get` does, because a server that is read-only or forbids scripts still answers a ping."""
        while True:
            with contextlib.suppress(*_FAILURES):
                await self._execute("EVAL", _GET, 1, _PREFIX + b"probe", 1)
                break
            await asyncio.sleep(_RETRY_SECONDS)
        self._probing = None
        log.info("the store is back")


def _names(shelf: Shelf, keys: Sequence[bytes]) -> list[bytes]:
    return [_PREFIX + f"{shelf}:{key.hex()}".encode() for key in keys]
