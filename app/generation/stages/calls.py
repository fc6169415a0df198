"""Give a choice's tool calls their numbers and ids, and the choice the finish reason that goes with them."""

import re

from ....parsers import Piece
from ....parsers.splitter import CALL
from ....parsers.tool_calls import ReadCall, new_call_id
from ....templates.chat import function_of
from ...jsonio import Json, object_in
from ...planning.plan import CallPlan
from ..calls import CallPart
from ..events import Ending, Update
from .base import Stage

# The model reads the tool's name from the first kind, and a gateway keeps its own data in the second.
_MEANINGFUL_ID = re.compile(r"functions\.\S+:\d+|\S{65,}")


class Calls(Stage):
    """Calls come from the server's parser or, with a `plan`, from the text. Dropped ones must leave no gap."""

    def __init__(self, plan: CallPlan | None = None) -> None:
        self._plan = plan
        self._stops_at_call = plan and plan.stops_at_call
        self._delivered = 0
        self._has_ended: bool | None = None  # of the latest call that was read, if there is one
        #: By the server's index: our number or None if it is dropped, and the id.
        self._parsed: dict[int, tuple[int | None, object]] = {}
        self._reading: int | None = None
        #: The first pieces of the calls that were read, until the server reports them too.
        self._unreported: list[ReadCall] = []

    def feed(self, update: Update) -> None:
        if CALL in [piece.kind for piece in update.pieces]:
            pieces = (self._numbered(piece.call) if piece.kind is CALL else piece for piece in update.pieces)
            update.pieces = [piece for piece in pieces if piece]
            if self._stops_at_call and self._has_ended:
                self._stop_after_call(update)

    def flush(self, update: Update) -> None:
        if update.finish == "tool_calls" and not self._delivered:
            update.finish, self.repair = "stop", "draft_call"
        elif update.finish == "tool_calls" and self._has_ended is False:
            update.finish = "stop"
        elif update.finish == "stop" and self._has_ended:
            update.finish = "tool_calls"

    @staticmethod
    def _stop_after_call(update: Update) -> None:
        while update.pieces and update.pieces[-1].kind is not CALL:
            update.pieces.pop()
        if update.ending is not Ending.FINISHED:
            update.ending = Ending.STOPPED
        update.finish = "stop"

    def _numbered(self, call: ReadCall | Json) -> Piece | None:
        number, fields = self._from_text(call) if isinstance(call, ReadCall) else self._from_server(call)
        repairs = call.repairs if isinstance(call, ReadCall) else ()
        return None if number is None else Piece(CALL, "", CallPart(number, fields, repairs))

    def _from_text(self, call: ReadCall) -> tuple[int | None, Json]:
        assert self._plan
        if call.name:
            self._reading = self._next_number(call.name)
            self._unreported.append(call)
        if (number := self._reading) is None:
            return None, {}
        self._has_ended = call.ended
        if not call.name:
            return number, {"function": {"arguments": call.arguments}}
        call_id, self.repair = self._new_id(call.name, number), "read_call"
        return number, {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}

    def _from_server(self, call: Json) -> tuple[int | None, Json]:
        """Some servers give no index, or the same one to every call."""
        index, call_id, name = call.get("index"), call.get("id"), function_of(call).name
        key = index if type(index) is int else -1
        known = self._parsed.get(key)
        has_new_id = known and call_id not in (None, "", known[1])
        begins_another = name and (key < 0 or has_new_id)
        if known is None or begins_another:
            number = None if self._was_read(call) else self._next_number(None)
            self._parsed[key] = number, call_id
            if number is None or _MEANINGFUL_ID.fullmatch(str(call_id)):
                return number, call
            return number, call | {"id": self._new_id(str(name), number)}  # some servers say call_0 each time
        return known[0], {key: value for key, value in call.items() if key != "id"}

    def _new_id(self, name: str, number: int) -> str:
        if self._plan and self._plan.is_learned:
            return new_call_id(self._plan.syntaxes[0], name, self._plan.earlier + number)
        return new_call_id(None, name, number)

    def _was_read(self, call: Json) -> bool:
        """Some servers report a call, and leave its markup in the text too. It must not be run twice."""
        name, arguments = function_of(call).name, object_in(function_of(call).arguments)
        for read in self._unreported:
            ours = object_in(read.arguments)
            may_be_equal = ours == arguments or None in (ours, arguments)
            if read.name == name and may_be_equal:
                self._unreported.remove(read)
                return True
        return False

    def _next_number(self, name: str | None) -> int | None:
        """None for a call that the client has ruled out."""
        if plan := self._plan:
            is_one_too_many = plan.just_one and self._delivered
            is_of_another_tool = name and plan.only not in ("", name)
            if is_one_too_many or is_of_another_tool:
                return None
        self._delivered += 1
        return self._delivered - 1
