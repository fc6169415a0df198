"""The Responses API's state: what a request refers to by id, and fetching or deleting a response."""

import contextlib
from collections.abc import Iterator

from ...errors import ApiError
from ...generation.ids import is_own_id
from ...jsonio import Json
from ...memory.responses import Chain, StoredResponses
from ...memory.store import StoreDown
from ..client_request import ClientRequest
from ..translation import LostId, Untranslatable, need
from .request import input_items

_UNKNOWN = "is not stored for this key and end user, or has expired"


async def resolve_input(body: Json, stored: StoredResponses) -> tuple[list[Json], Chain]:
    """The request's items, with references replaced by what they name, and the responses that it continues."""
    items = input_items(body)
    if ids := [need(item.get("id"), str, "input.id") for item in items if _is_reference(item)]:
        known: dict[str, Json] = {}
        with _store_down_as_503(ids[0]):
            known = await stored.items(ids)
        if unknown := next((item_id for item_id in ids if item_id not in known), None):
            raise _not_found(unknown)("input", f"refers to the item {unknown[:64]!r}, which {_UNKNOWN}")
        items = [known[item["id"]] if _is_reference(item) else item for item in items]
    if not (previous := body.get("previous_response_id")):
        return items, Chain()
    with _store_down_as_503(need(previous, str, "previous_response_id")):
        if chain := await stored.chain(previous):
            return items, chain
    problem = f"names a response that {_UNKNOWN}, or that continues one that is gone"
    raise _not_found(previous)("previous_response_id", problem, "previous_response_not_found")


def input_to_store(body: Json) -> list[Json | str]:
    """A reference stays an id. A copy of its item would outlive the response that it is from."""
    return [item["id"] if _is_reference(item) else item for item in input_items(body)]


async def serve_stored(client: ClientRequest, response_id: str, stored: StoredResponses) -> bool:
    """Answer a GET or a DELETE. False if the id is unknown."""
    reply = None
    with _store_down_as_503(response_id):
        if client.method == "GET":
            reply = await stored.fetch(response_id)
        elif await stored.delete(response_id):
            reply = {"id": response_id, "object": "response", "deleted": True}
    if reply and b"stream=true" in client.query.lower().split(b"&"):  # an SDK would find no events, and no error
        raise ApiError(400, "A stored response cannot be streamed again. Fetch it without `stream`.", param="stream")
    if reply:
        await client.respond(200, reply, [])
    return reply is not None


def _not_found(wanted: str) -> type[Untranslatable]:
    return LostId if is_own_id(wanted) else Untranslatable


def _is_reference(item: Json) -> bool:
    if kind := item.get("type"):
        return bool(kind == "item_reference")
    return "id" in item and "role" not in item


@contextlib.contextmanager
def _store_down_as_503(wanted: str) -> Iterator[None]:
    """While the store is down, an id of the proxy's own is worth another try. Any other is merely unknown."""
    try:
        yield
    except StoreDown:
        if is_own_id(wanted):
            message = "The proxy's store cannot be reached. Try again, or send the whole conversation."
            raise ApiError(503, message, "store_down", headers=[(b"retry-after", b"1")]) from None
