"""Let the model think free of its constraint. The answer is then generated again, under it."""

from ....parsers.splitter import ANSWER, CALL
from ..events import Ending, Update
from .base import Stage


class DeferredSchema(Stage):
    ends_with_thought = True

    def __init__(self) -> None:
        self._made_call = False  # a call is no answer, and needs no schema

    def feed(self, update: Update) -> None:
        kinds = [piece.kind for piece in update.pieces]
        self._made_call |= CALL in kinds
        if self._made_call or update.ending is Ending.BROKEN:
            return
        if ANSWER in kinds:
            del update.pieces[kinds.index(ANSWER) :]
            update.choice = {"index": update.choice["index"]}  # its logprobs are of text that is dropped
        elif update.finish != "stop":
            return
        update.finish, update.ending, self.repair = None, Ending.PAUSED, "thought_before_schema"
