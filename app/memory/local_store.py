"""The store in SQLite: in memory for one worker, and in a temporary file for several. A thread does the work."""

import asyncio
import json
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

from ..logs import log
from .store import Holder, StoreDown

T = TypeVar("T")

#: The variable in which `serve` names the file for its workers.
SHARED_FILE = "_THINKPROXY_STORE_FILE"

_ENTRY_OVERHEAD = 600  # bytes for a key, a holder and their indexes
_LOCK_SECONDS = 5
# A write of up to this part of the store is always taken. Else a store full of small holders would refuse newcomers.
_SMALL_WRITE = 1 / 16
# This part of the store is freed at a time. Then it is seen again who holds most.
_EVICTION_STEP = 1 / 256

# `shares` is a tree of sums: the whole store, its owners, their end users, and each end user's shelves.
# Values have a table of their own, because renewing an entry writes its whole row.
_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = TRUNCATE;
PRAGMA temp_store = MEMORY;
PRAGMA secure_delete = ON;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, key UNIQUE, owner, end_user, shelf, size, used);
CREATE INDEX IF NOT EXISTS by_age ON entries (used);
CREATE INDEX IF NOT EXISTS by_shelf ON entries (shelf, used);
CREATE TABLE IF NOT EXISTS contents (id INTEGER PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS shares (name PRIMARY KEY, parent, size) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_size ON shares (parent, size);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries BEGIN
    INSERT INTO shares
    VALUES ('all', NULL, new.size), (new.owner, 'all', new.size),
           (new.end_user, new.owner, new.size), (new.shelf, new.end_user, new.size)
    ON CONFLICT (name) DO UPDATE SET size = size + excluded.size;
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries BEGIN
    DELETE FROM contents WHERE id = old.id;
    UPDATE shares SET size = size - old.size WHERE name IN ('all', old.owner, old.end_user, old.shelf);
    DELETE FROM shares WHERE size = 0 AND name IN (old.owner, old.end_user, old.shelf);
END;
COMMIT;
"""
_NAMED = "key IN (SELECT value FROM json_each(:keys))"
_EVICT = """
WITH owner AS (SELECT name FROM shares WHERE parent = 'all' ORDER BY size DESC LIMIT 1),
     end_user AS (SELECT name FROM shares WHERE parent = (SELECT name FROM owner) ORDER BY size DESC LIMIT 1),
     shelf AS (SELECT name FROM shares WHERE parent = (SELECT name FROM end_user) ORDER BY size DESC LIMIT 1),
     oldest AS (SELECT * FROM entries WHERE shelf = (SELECT name FROM shelf) AND used < :now ORDER BY used LIMIT 64),
     summed AS (SELECT id, sum(size) OVER (ORDER BY used, id) - size AS freed_before FROM oldest)
SELECT id FROM summed WHERE freed_before < :wanted
"""


class LocalStore:
    """When it is full, whoever holds most loses what it has used least recently."""

    def __init__(self, size: int, ttl: float, file: str | None = None) -> None:
        self._size, self._ttl, self._file = size, ttl, file
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._is_failing = False

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        found = await self._transact(lambda now: self._read(keys, now))
        return [found.get(key) for key in keys]

    async def put(self, entries: Mapping[str, bytes], holder: Holder) -> bool:
        size = sum(map(_cost, entries.values()))
        is_stored = size <= self._size and await self._transact(lambda now: self._write(entries, holder, size, now))
        if not is_stored:
            log.warning("%d bytes are not stored, since that is more than their caller's share of --store-size", size)
        return is_stored

    async def delete(self, keys: Sequence[str]) -> None:
        await self._transact(lambda _: self._remove(keys))

    async def close(self) -> None:
        if "_db" in vars(self):
            await asyncio.wrap_future(self._thread.submit(self._db.close))
        self._thread.shutdown(wait=False)

    async def _transact(self, work: Callable[[float], T]) -> T:
        def transaction() -> T:
            with self._db as db:
                db.execute("BEGIN IMMEDIATE")
                now = time.monotonic()  # the same clock in every process
                db.execute("DELETE FROM entries WHERE used <= ?", [now - self._ttl])
                return work(now)

        try:
            result = await asyncio.wrap_future(self._thread.submit(transaction))
        except sqlite3.Error as error:  # such as a full disk
            if not self._is_failing:
                log.warning("the store cannot be used (%s); going on without it", error)
            self._is_failing = True
            raise StoreDown from None
        self._is_failing = False
        return result

    # The rest runs in the thread.

    @cached_property
    def _db(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._file or ":memory:", timeout=_LOCK_SECONDS, isolation_level=None)
        db.executescript(_SCHEMA)
        return db

    def _read(self, keys: Sequence[str], now: float) -> dict[str, bytes]:
        given = {"keys": json.dumps(keys), "now": now}
        self._db.execute(f"UPDATE entries SET used = :now WHERE {_NAMED}", given)
        return dict(self._db.execute(f"SELECT key, value FROM entries JOIN contents USING (id) WHERE {_NAMED}", given))

    def _remove(self, keys: Sequence[str]) -> None:
        self._db.execute(f"DELETE FROM entries WHERE {_NAMED}", {"keys": json.dumps(keys)})

    def _write(self, entries: Mapping[str, bytes], holder: Holder, size: int, now: float) -> bool:
        self._remove(list(entries))
        if size <= self._size * _SMALL_WRITE:
            self._shrink_to(self._size - size, now)
        insert, rows = "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)", []
        for key, value in entries.items():
            rows.append((self._db.execute(insert, [key, *holder, _cost(value), now]).lastrowid, value))
        if not self._shrink_to(self._size, now):
            self._db.rollback()
            return False
        self._db.executemany("INSERT INTO contents VALUES (?, ?)", rows)
        return True

    def _shrink_to(self, limit: int, now: float) -> bool:
        """False if it would have to drop what is being written."""
        while self._held() > limit:
            if not (ids := self._db.execute(_EVICT, {"wanted": self._size * _EVICTION_STEP, "now": now}).fetchall()):
                return False
            self._db.executemany("DELETE FROM entries WHERE id = ?", ids)
        return True

    def _held(self) -> int:
        return sum(size for (size,) in self._db.execute("SELECT size FROM shares WHERE name = 'all'"))


def _cost(value: bytes) -> int:
    return len(value) + _ENTRY_OVERHEAD
