"""What outlives a request: thoughts that must come back, and stored responses. See docs/reference/memory.md."""

import os
import secrets
from collections.abc import Iterable

from ..errors import Headers
from ..jsonio import Json
from ..settings import Settings
from .local_store import SHARED_FILE, LocalStore
from .locker import Locker, end_user_of
from .sealing import Sealer
from .store import Store


class Memory:
    """One worker's. Creating it raises SetupError."""

    def __init__(self, settings: Settings) -> None:
        self._sealer = Sealer(settings.secret or new_secret())
        self._store = _open_store(settings)

    def locker_for(self, headers: Headers, body: Json | None = None) -> Locker:
        """The part that belongs to whoever sent these."""
        return Locker(self._store, self._sealer, headers, end_user_of(body or {}))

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
    if settings.store not in ("memory", "off") and settings.secret is None:
        return ["without --secret, what is in the store cannot be read by other replicas or after a restart"]
    return []


def _open_store(settings: Settings) -> Store | None:
    if settings.store == "off":
        return None
    if settings.store == "memory":
        return LocalStore(settings.store_size, settings.store_ttl, os.environ.get(SHARED_FILE))
    from .redis_store import RedisStore

    return RedisStore(settings.store, settings.store_ttl)
