"""One client's view of the memory. What is stored or sealed through it, no other key can find or open."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from ...templates.chat import object_at
from ..errors import Headers
from ..jsonio import Json, dumps
from ..offload import offloaded
from ..transport.base import KEY_HEADERS, key_in
from .sealing import Sealer
from .store import Holder, Shelf, Store

_KEY_PREFIX = "thinkproxy:1:"


class Locker:
    """One request's. `get`, `put` and `delete` raise StoreDown. With `--store off` they find and keep nothing."""

    def __init__(self, store: Store | None, sealer: Sealer, headers: Headers, end_user: bytes = b"") -> None:
        self._store, self._sealer, self._headers = store, sealer, headers
        self.has_store = store is not None
        #: Empty if the request names none, as one that fetches or deletes a response cannot.
        self.end_user = end_user
        #: The names under which this request has stored thoughts.
        self.kept_thoughts: list[str] = []

    def seal_thought(self, thought: str) -> str:
        sealed = self._sealer.seal(thought.encode(errors="surrogatepass"), self._owner + self.end_user)
        return base64.b64encode(sealed).decode()

    def open_thought(self, token: object) -> str | None:
        """None for anything that was not sealed for this client, such as another provider's signature."""
        try:
            sealed = base64.b64decode(token, validate=True) if isinstance(token, str) else b""
        except ValueError:
            return None
        for context in {self._owner + self.end_user, self._owner}:  # one that was sealed for nobody is the key's
            if (thought := self._sealer.open(sealed, context)) is not None:
                return thought.decode(errors="surrogatepass")
        return None

    async def get(self, shelf: Shelf, names: Sequence[str]) -> list[bytes | None]:
        if not (self._store and names):
            return [None] * len(names)
        keys = await offloaded(lambda: self._keys(shelf, names), items=len(names))
        found = zip(keys, await self._store.get(keys), strict=True)
        opened = (value and self._sealer.open(value, key.encode()) for key, value in found)
        return await offloaded(lambda: list(opened), items=len(keys))

    async def put(self, shelf: Shelf, entries: Mapping[str, bytes]) -> bool:
        """Whether they are stored."""
        if not self._store:
            return False
        given = zip(self._keys(shelf, entries), entries.values(), strict=True)
        sealed = {key: self._sealer.seal(value, key.encode()) for key, value in given}
        return await self._store.put(sealed, Holder(self._owner.hex(), self.pseudonym, f"{self.pseudonym} {shelf}"))

    async def delete(self, shelf: Shelf, names: Sequence[str]) -> None:
        if self._store and names:
            await self._store.delete(self._keys(shelf, names))

    def _keys(self, shelf: Shelf, names: Iterable[str]) -> list[str]:
        digests = (self._sealer.digest(self._owner + name.encode(errors="surrogatepass")) for name in names)
        return [f"{_KEY_PREFIX}{shelf}:{digest.hex()}" for digest in digests]

    @cached_property
    def pseudonym(self) -> str:
        """A name for this end user of these keys."""
        return self._sealer.digest(b"end user" + self._owner + self.end_user).hex()

    @cached_property
    def _owner(self) -> bytes:
        """Every key that the client sent, in whichever header."""
        keys = {key_in(value) for name, value in self._headers if name in KEY_HEADERS}
        return self._sealer.digest(b"\n".join(sorted(keys - {b""})))


def end_user_of(body: Json) -> bytes:
    """The end user that a request names, the same in whichever API's field. Empty if it names none."""
    named = body.get("user"), body.get("safety_identifier"), object_at(body, "metadata").get("user_id")
    return b"\n".join(sorted({dumps(name) for name in named if name not in (None, "")}))
