"""Let the model think freely. Its answer is then generated again: under a schema, or from a call's opening."""

from ....parsers import Kind
from ....parsers.splitter import ANSWER, CALL
from ....parsers.tool_calls import ReadCall
from ....templates.chat import function_of
from ..events import Ending, Update
from .base import FULL_ALLOWANCE, Stage


class DeferredAnswer(Stage):
    """A call that the model makes by itself needs no second request, unless it is not of the tool `only`."""

    ends_with_thought = True

    def __init__(self, counted_as: str, only: str = "") -> None:
        self._counted_as, self._only = counted_as, only
        self._made_call = False

    def feed(self, update: Update) -> None:
        if self._made_call or update.ending is Ending.BROKEN:
            return
        if any(self._is_wanted(call) for kind, _, call in update.pieces if kind is CALL):
            self._made_call = True
            return
        kinds = [piece.kind for piece in update.pieces]
        if unwanted := [place for place, kind in enumerate(kinds) if kind in (ANSWER, CALL)]:
            del update.pieces[unwanted[0] :]
            update.choice = {"index": update.choice["index"]}  # its logprobs are of text that is dropped
        elif update.finish not in ("stop", "tool_calls"):  # the server may have taken a draft for a call
            return
        update.finish, update.ending, self.repair = None, Ending.PAUSED, self._counted_as

    def allowance(self, kind: Kind) -> int:
        return 0 if kind is ANSWER and not self._made_call else FULL_ALLOWANCE

    def _is_wanted(self, call: object) -> bool:
        """`call` was read from the text, or parsed by the server."""
        return self._only in ("", call.name if isinstance(call, ReadCall) else function_of(call).name)
