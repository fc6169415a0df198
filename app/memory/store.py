"""The store's interface, and the store in the worker's own memory."""

import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Protocol

from ..logs import log

_ENTRY_OVERHEAD = 320  # Python's bytes for a key, its place in the dictionary, and the tuple with the deadline


class Shelf(StrEnum):
    THOUGHTS = "thoughts"
    RESPONSES = "responses"


class StoreDown(Exception):
    """The store cannot be used just now."""


class Store(Protocol):
    """A cache: any entry may be gone. Each call is one round trip, and may raise StoreDown."""

    async def get(self, shelf: Shelf, keys: Sequence[bytes]) -> list[bytes | None]:
        """Reading an entry renews its time to live."""

    async def put(self, shelf: Shelf, entries: Mapping[bytes, bytes]) -> None: ...

    async def delete(self, shelf: Shelf, keys: Sequence[bytes]) -> None: ...

    async def close(self) -> None: ...


class MemoryStore:
    """Each shelf has an equal part of `size`, so that a few large responses cannot push out everyone's thoughts."""

    def __init__(self, size: int, ttl: float) -> None:
        self._caches = {shelf: _Cache(size // len(Shelf), ttl) for shelf in Shelf}

    async def get(self, shelf: Shelf, keys: Sequence[bytes]) -> list[bytes | None]:
        self._expire()
        return [self._caches[shelf].use(key) for key in keys]

    async def put(self, shelf: Shelf, entries: Mapping[bytes, bytes]) -> None:
        self._expire()
        for key, value in entries.items():
            self._caches[shelf].put(key, value)

    async def delete(self, shelf: Shelf, keys: Sequence[bytes]) -> None:
        for key in keys:
            self._caches[shelf].remove(key)

    async def close(self) -> None:
        pass

    def _expire(self) -> None:
        for cache in self._caches.values():
            cache.expire()


class _Cache:
    """Entries in the order of their last use, which is also the order in which they expire."""

    def __init__(self, size: int, ttl: float) -> None:
        self._size, self._ttl, self._used = size, ttl, 0
        self._entries: OrderedDict[bytes, tuple[bytes, float]] = OrderedDict()

    def use(self, key: bytes) -> bytes | None:
        if key not in self._entries:
            return None
        value, _ = self._entries.pop(key)
        self._entries[key] = value, time.monotonic() + self._ttl
        return value

    def put(self, key: bytes, value: bytes) -> None:
        self.remove(key)
        if _cost(value) > self._size:
            log.warning("an entry of %d bytes is not stored, since it is more than half of --store-size", len(value))
            return
        # A copy, because orjson's bytes sit in a buffer that may be several times their length.
        self._entries[key] = bytes(memoryview(value)), time.monotonic() + self._ttl
        self._used += _cost(value)
        while self._used > self._size:
            self.remove(next(iter(self._entries)))

    def remove(self, key: bytes) -> None:
        if entry := self._entries.pop(key, None):
            self._used -= _cost(entry[0])

    def expire(self) -> None:
        now = time.monotonic()
        while self._entries:
            key, (_, deadline) = next(iter(self._entries.items()))
            if deadline > now:
                return
            self.remove(key)


def _cost(value: bytes) -> int:
    return len(value) + _ENTRY_OVERHEAD
