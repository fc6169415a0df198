"""What outlives a request: thoughts that must come back, and stored responses. docs/memory.md has the rules."""

import secrets
from collections.abc import Iterable

from ..errors import Headers
from ..settings import Settings
from .locker import Locker
from .sealing import Sealer
from .store import MemoryStore, Store


class Memory:
    """One worker's. Creating it raises SetupError."""

    def __init__(self, settings: Settings) -> None:
        self._sealer = Sealer(settings.secret or new_secret())
        self._store = _open_store(settings, self._sealer)

    def locker_for(self, headers: Headers) -> Locker:
        """The part that belongs to whoever sent `headers`."""
        return Locker(self._store, self._sealer, headers)

    def pseudonym(self, keys: Iterable[bytes]) -> str:
        """A name for the holder of `keys`, from which nobody can guess them without the secret."""
        return self._sealer.digest(b"\0".join([b"caller", *sorted(keys)])).hex()

    async def close(self) -> None:
        if self._store:
            await self._store.close()


def new_secret() -> str:
    return secrets.token_urlsafe()


def setup_warnings(settings: Settings) -> list[str]:
    """Where these settings remember less than an operator would expect."""
    if settings.store == "memory" and settings.workers > 1:
        return [
            f"each of the {settings.workers} workers has a store of its own, so thoughts and stored responses are "
            "often not found. Share one with --store redis://HOST"
        ]
    if settings.store not in ("memory", "off") and settings.secret is None:
        return ["without --secret, what is in the store cannot be read by other replicas or after a restart"]
    return []


def _open_store(settings: Settings, sealer: Sealer) -> Store | None:
    if settings.store == "off":
        return None
    if settings.store == "memory":
        return MemoryStore(settings.store_size, settings.store_ttl)
    from .redis_store import RedisStore

    return RedisStore(settings.store, settings.store_ttl, sealer)
