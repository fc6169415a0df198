"""Stored responses.

    response ID   the response as its client saw it
    item ID       one item of a response's output
    link ID       a response's input and output, the names of its thoughts, and some of the responses before it

An item that has an entry of its own stands elsewhere as its id. So each text is held once, and goes with its response.
An entry that was written for an end user says so in `end_user`, and is hidden from requests that name another.
These entries are a stored format: see tests/stored/.
"""

import contextlib
from dataclasses import dataclass, field
from typing import Any, TypedDict

from ..jsonio import Json, TooDeep, dumps, loads
from ..offload import offloaded
from .locker import Locker
from .store import Shelf, StoreDown

_MOST_AFTER = 1024


class _Link(TypedDict):
    after: list[str]
    input: list[Json | str]
    output: list[str]
    thoughts: list[str]


@dataclass(frozen=True)
class Chain:
    """The responses that a new one continues, oldest first, and their input and output."""

    ids: list[str] = field(default_factory=list)
    items: list[Json] = field(default_factory=list)


class StoredResponses:
    """One client's. All but `save` raise StoreDown."""

    def __init__(self, locker: Locker) -> None:
        self._locker = locker

    async def save(self, response: Json, given: list[Json | str], after: list[str]) -> bool:
        """Whether it is stored. It never fails: the reply is worth more than its copy."""
        output = [item["id"] for item in response["output"]]
        entries: Json = {f"item {item['id']}": item for item in response["output"]}
        entries[f"response {response['id']}"] = {"response": response | {"output": output}}
        link = _Link(after=_nearest(after, len(after)), input=given, output=output, thoughts=self._locker.kept_thoughts)
        with contextlib.suppress(StoreDown, TooDeep):
            return await self._write(entries | {f"link {response['id']}": link})
        return False

    async def fetch(self, response_id: str) -> Json | None:
        # Reading the link renews it, so that what can be fetched can be continued.
        record, _ = await self._read([f"response {response_id}", f"link {response_id}"])
        if record is None or (output := await self._filled(record["response"]["output"])) is None:
            return None
        response: Json = record["response"]
        return response | {"output": output}

    async def delete(self, response_id: str) -> bool:
        """False if nothing of it was left. Its link may have outlived the rest, through a chain that is in use."""
        names = [f"{kind} {response_id}" for kind in ("response", "link", "turn")]
        record, link, _ = found = await self._read(names)
        if link:
            await self._locker.delete(Shelf.THOUGHTS, link["thoughts"])
        output = record["response"]["output"] if record else link["output"] if link else []
        names += [f"item {item if isinstance(item, str) else item['id']}" for item in output]
        if any(found):
            await self._locker.delete(Shelf.RESPONSES, names)
        return any(found)

    async def chain(self, response_id: str) -> Chain | None:
        """The conversation up to a response's end. None if any of it is gone: a gap would mislead the model."""
        links = await self._links_to(response_id) or await self._links_from_format_1(response_id)
        if not links:
            return None
        items = await self._filled([item for link in links.values() for item in (*link["input"], *link["output"])])
        return None if items is None else Chain(list(links), items)

    async def items(self, ids: list[str]) -> dict[str, Json]:
        """Those that are known."""
        found = await self._read([f"item {item_id}" for item_id in ids])
        return {item_id: item for item_id, item in zip(ids, found, strict=True) if item}

    async def _filled(self, items: list[Json | str]) -> list[Json] | None:
        """With each id replaced by its item. None if one is gone."""
        ids = {item for item in items if isinstance(item, str)}
        known = await self.items(list(ids))
        return [known[item] if isinstance(item, str) else item for item in items] if len(known) == len(ids) else None

    async def _links_to(self, response_id: str) -> dict[str, _Link] | None:
        """Oldest first."""
        newest_first: dict[str, _Link] = {}
        wanted = [response_id]
        while wanted:
            if not all(found := await self._read([f"link {name}" for name in wanted])):
                return None
            newest_first |= zip(reversed(wanted), reversed(found), strict=True)
            wanted = found[0]["after"]
        return dict(reversed(newest_first.items()))

    async def _links_from_format_1(self, response_id: str) -> dict[str, _Link] | None:
        """There, a response listed all those before it, and each of them had its items in `turn ID`."""
        [record] = await self._read([f"response {response_id}"])
        if not (record and "after" in record):
            return None
        turns = await self._read([f"turn {before}" for before in record["after"]])
        if None in turns:
            return None
        ids = [*record["after"], response_id]
        turns.append(record["input"] + record["response"]["output"])
        links = {
            name: _Link(after=_nearest(ids, depth), input=turns[depth], output=[], thoughts=[])
            for depth, name in enumerate(ids)
        }
        await self._write({f"link {name}": link for name, link in links.items()})  # for its successors to find
        return links

    async def _read(self, names: list[str]) -> list[Any]:
        found = await self._locker.get(Shelf.RESPONSES, names)
        return await offloaded(lambda: [data and self._if_ours(loads(data)) for data in found], items=len(found))

    def _if_ours(self, entry: Any) -> Any:
        end_user = entry.pop("end_user", None) if isinstance(entry, dict) else None
        is_anothers = end_user and self._locker.end_user and end_user != self._locker.pseudonym
        return None if is_anothers else entry

    async def _write(self, entries: Json) -> bool:
        mark = {"end_user": self._locker.pseudonym} if self._locker.end_user else {}
        return await self._locker.put(Shelf.RESPONSES, {name: dumps(entry | mark) for name, entry in entries.items()})


def _nearest(ids: list[str], depth: int) -> list[str]:
    """The ids to list in the link of a response that has `depth` before it. The oldest of them leads further back.

    Their count is the depth's lowest bit, as in a Fenwick tree: six on average, and a few reads reach a chain's start.
    """
    return ids[depth - min(depth & -depth, _MOST_AFTER) : depth]
