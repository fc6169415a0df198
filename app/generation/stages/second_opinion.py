"""Weigh the server's own tool calls, where the proxy reads the exact text beside them.

A call that both have read keeps the server's id. A call that only the server has read is in a syntax that the proxy
does not know, or one that the server's grammar forced. Its markup must then not reach the client as text, so answer
text waits while the server shows none.
"""

from dataclasses import dataclass, field
from itertools import takewhile

from ....parsers import Piece
from ....parsers.splitter import ANSWER, CALL
from ....parsers.tool_calls import ReadCall, call_opening
from ...jsonio import Json, dig, loads
from ...planning.plan import CallPlan
from ..events import Update
from .base import Stage


@dataclass
class _ServerCall:
    id: object
    name: str
    fragments: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> object:
        return _parsed("".join(self.fragments) or "{}")


class SecondOpinion(Stage):
    ends_with_thought = True  # each upstream request gets its own
    notable = frozenset("`")

    def __init__(self, plan: CallPlan) -> None:
        self._plan = plan
        self._unmatched: list[_ServerCall] = []
        self._growing: dict[object, _ServerCall] = {}  # by the server's index
        self._held: list[str] = []
        self._backticks = 0
        self._read_one = self.needs_every_token = False

    def feed(self, update: Update) -> None:
        if (server := update.server) is None:
            return
        for call in server.calls:
            self._note(call)
        pieces = [] if server.is_silent else self._release()
        for piece in update.pieces:
            if piece.kind is ANSWER and server.is_silent and not self._read_one:
                self._held.append(piece.text)
                continue
            pieces += [*self._release(), piece]
            if isinstance(piece.call, ReadCall) and piece.call.name:
                self._read_one = True
                self._lend_id(piece.call, update)
        update.pieces, self.needs_every_token = pieces, bool(self._held)
        self._backticks += sum(piece.text.count("`") for piece in pieces if piece.kind is ANSWER)

    def flush(self, update: Update) -> None:
        held, is_complete = "".join(self._held), update.finish in ("stop", "tool_calls")
        calls = [call for call in self._unmatched if is_complete and not self._read_one and self._stands(call, held)]
        if calls:  # of the text, only what the server has left is no markup
            pairs = zip(held, update.server.answer if update.server else "", strict=False)
            self._held = [ours for ours, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        update.pieces += self._release()
        for call in calls:
            function = {"name": call.name, "arguments": "".join(call.fragments) or "{}"}
            update.pieces.append(Piece(CALL, "", {"id": call.id, "type": "function", "function": function}))

    def _release(self) -> list[Piece]:
        text, self._held = "".join(self._held), []
        return [Piece(ANSWER, text)] if text else []

    def _note(self, call: Json) -> None:
        index, name, arguments = (
            str(call.get("index")),
            dig(call, "function", "name"),
            dig(call, "function", "arguments"),
        )
        if name and isinstance(name, str):
            self._growing[index] = _ServerCall(call.get("id"), name)
            self._unmatched.append(self._growing[index])
        if isinstance(arguments, str) and index in self._growing:
            self._growing[index].fragments.append(arguments)

    def _lend_id(self, read: ReadCall, update: Update) -> None:
        """Of several with its name, some may be drafts."""
        named = [call for call in self._unmatched if call.name == read.name and isinstance(call.id, str)]
        if len(named) > 1:
            arguments = _parsed(read.arguments)
            named = [call for call in named if call.arguments in (arguments, None)] or named
        if named:
            self._unmatched = [call for call in self._unmatched if call.id != named[0].id]
            update.call_ids[read.number] = str(named[0].id)

    def _stands(self, call: _ServerCall, text: str) -> bool:
        """Whether `text` bears the call out, and is not markup that the proxy knows and has found wanting."""
        plan = self._plan
        is_offered = any(dig(tool, "function", "name") == call.name for tool in plan.tools)
        if not (text and is_offered and isinstance(call.arguments, dict)):
            return False
        if plan.is_forced:
            return True
        before, name, _ = text.partition(call.name)
        is_quoted = (self._backticks + before.count("`")) % 2
        is_known = plan.is_learned and "".join(call_opening(plan.syntaxes[0]).split()) in "".join(text.split())
        return bool(name) and not (is_quoted or is_known)


def _parsed(arguments: str) -> object:
    try:
        return loads(arguments)
    except ValueError:
        return None
