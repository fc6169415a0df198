"""Number a choice's tool calls."""

from ....parsers import Piece
from ....parsers.splitter import CALL
from ...jsonio import Json, dig
from ..events import CallPart, Ending, Update
from .base import Stage


class Calls(Stage):
    """Dropped drafts must leave no gap. Some servers give no index, or the same one to every call."""

    needs_every_token = False

    def __init__(self) -> None:
        self._delivered = 0
        self._server_called = False
        self._open: dict[int, tuple[int, object]] = {}  # the upstream's index -> our number, and the id

    def feed(self, update: Update) -> None:
        self._server_called |= update.server_called
        if self._server_called:
            update.pieces = [self._numbered(p.call) if p.kind is CALL else p for p in update.pieces]

    def flush(self, update: Update) -> None:
        if self._server_called and not self._delivered and update.ending is not Ending.PAUSED:
            self.repair = "draft_call"
            if update.finish == "tool_calls":
                update.finish = "stop"
        self._server_called = False

    def _numbered(self, call: Json) -> Piece:
        index, call_id, name = call.get("index"), call.get("id"), dig(call, "function", "name")
        key = index if type(index) is int else -1
        known = self._open.get(key)
        if known is None or (name and (key < 0 or call_id not in (None, "", known[1]))):
            known = self._open[key] = (self._delivered, call_id)
            self._delivered += 1
        return Piece(CALL, "", CallPart(known[0], call))
