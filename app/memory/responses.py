"""Stored responses.

    response ID   the response as its client saw it, its input, and the ids of the responses that led to it
    item ID       one item of a response's output
    turn ID       the input and output of a response that another has continued

A chain of responses thus holds each turn once, and goes on when an earlier response is deleted.
These entries are a stored format: see tests/stored/.
"""

import contextlib
from dataclasses import dataclass, field

from ..jsonio import Json, TooDeep, dumps, loads
from .locker import Locker
from .store import Shelf, StoreDown


@dataclass(frozen=True)
class Chain:
    """The responses that a new one continues, oldest first, and their input and output."""

    ids: list[str] = field(default_factory=list)
    earlier_items: list[Json] = field(default_factory=list)
    last_turn: list[Json] = field(default_factory=list)


class StoredResponses:
    """One client's. All but `save` raise StoreDown."""

    def __init__(self, locker: Locker) -> None:
        self._locker = locker

    async def save(self, response: Json, given: list[Json], chain: Chain) -> None:
        """Never fails: the reply is worth more than its copy."""
        entries: Json = {f"item {item['id']}": item for item in response["output"]}
        if chain.ids:
            entries[f"turn {chain.ids[-1]}"] = chain.last_turn
        entries[f"response {response['id']}"] = {"response": response, "input": given, "after": chain.ids}
        with contextlib.suppress(StoreDown, TooDeep):
            await self._locker.put(Shelf.RESPONSES, {name: dumps(entry) for name, entry in entries.items()})

    async def fetch(self, response_id: str) -> Json | None:
        record = await self._record(response_id)
        return record["response"] if record else None

    async def delete(self, response_id: str) -> bool:
        """False if there was none."""
        if response := await self.fetch(response_id):
            items = [f"item {item['id']}" for item in response["output"]]
            await self._locker.delete(Shelf.RESPONSES, [f"response {response_id}", *items])
        return response is not None

    async def chain(self, response_id: str) -> Chain | None:
        """The conversation up to a response's end. None if any of it is gone: a gap would mislead the model."""
        if (record := await self._record(response_id)) is None:
            return None
        earlier: list[Json] = []
        for turn in await self._locker.get(Shelf.RESPONSES, [f"turn {before}" for before in record["after"]]):
            if turn is None:
                return None
            earlier += loads(turn)
        return Chain([*record["after"], response_id], earlier, record["input"] + record["response"]["output"])

    async def items(self, ids: list[str]) -> dict[str, Json]:
        """Those that are known."""
        found = await self._locker.get(Shelf.RESPONSES, [f"item {item_id}" for item_id in ids])
        return {item_id: loads(item) for item_id, item in zip(ids, found, strict=True) if item}

    async def _record(self, response_id: str) -> Json | None:
        [data] = await self._locker.get(Shelf.RESPONSES, [f"response {response_id}"])
        return loads(data) if data else None
