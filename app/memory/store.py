"""What a store does. It is given only digests and sealed values."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol


class Shelf(StrEnum):
    THOUGHTS = "thoughts"
    RESPONSES = "responses"


class Holder(NamedTuple):
    """Whose entries they are, from the widest group to the narrowest. Each name is unique among all of them."""

    owner: str
    end_user: str
    shelf: str


class StoreDown(Exception):
    """The store cannot be used just now."""


class Store(Protocol):
    """A cache: any entry may be gone. Each call is one round trip, and may raise StoreDown."""

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """Reading an entry renews its time to live."""

    async def put(self, entries: Mapping[str, bytes], holder: Holder) -> bool:
        """False if there is no room for them all."""

    async def delete(self, keys: Sequence[str]) -> None: ...

    async def close(self) -> None: ...
