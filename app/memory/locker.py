"""One client's view of the memory. What is stored or sealed through it, no other key can find or open."""

import base64
from collections.abc import Mapping, Sequence
from functools import cached_property

from ..errors import Headers
from ..transport.base import KEY_HEADERS
from .sealing import Sealer
from .store import Shelf, Store


class Locker:
    """`get`, `put` and `delete` raise StoreDown. With `--store off` they find and keep nothing."""

    def __init__(self, store: Store | None, sealer: Sealer, headers: Headers) -> None:
        self._store, self._sealer, self._headers = store, sealer, headers
        self.has_store = store is not None

    def seal_thought(self, thought: str) -> str:
        return base64.b64encode(self._sealer.seal(thought.encode(errors="surrogatepass"), self._owner)).decode()

    def open_thought(self, token: object) -> str:
        """Empty for anything that was not sealed for this client, such as another provider's signature."""
        try:
            sealed = base64.b64decode(token, validate=True) if isinstance(token, str) else b""
        except ValueError:
            return ""
        thought = self._sealer.open(sealed, self._owner) if sealed else None
        return thought.decode(errors="surrogatepass") if thought else ""

    async def get(self, shelf: Shelf, names: Sequence[str]) -> list[bytes | None]:
        if not (self._store and names):
            return [None] * len(names)
        return await self._store.get(shelf, [self._key(name) for name in names])

    async def put(self, shelf: Shelf, entries: Mapping[str, bytes]) -> None:
        if self._store and entries:
            await self._store.put(shelf, {self._key(name): value for name, value in entries.items()})

    async def delete(self, shelf: Shelf, names: Sequence[str]) -> None:
        if self._store and names:
            await self._store.delete(shelf, [self._key(name) for name in names])

    def _key(self, name: str) -> bytes:
        return self._sealer.digest(self._owner + name.encode(errors="surrogatepass"))

    @cached_property
    def _owner(self) -> bytes:
        """Every key that the client sent, in whichever header."""
        keys = {key_in(value) for name, value in self._headers if name in KEY_HEADERS}
        return self._sealer.digest(b"\n".join(sorted(keys - {b""})))


def key_in(value: bytes) -> bytes:
    """The key in a header's value."""
    return value[7:].strip() if value[:7].lower() == b"bearer " else value
