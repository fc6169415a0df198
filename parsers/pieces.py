"""What a splitter gives out."""

from enum import Enum
from typing import Any, NamedTuple


class Kind(Enum):
    REASONING = "reasoning"
    ANSWER = "answer"
    CALL = "call"
    #: The end of the reasoning so far, which turned out to be the answer. It follows again as that.
    RETRACTION = "retraction"


REASONING, ANSWER, CALL, RETRACTION = Kind  # plain names are quicker to reach than enum members


class Piece(NamedTuple):
    kind: Kind
    text: str
    call: Any = None


class ReadCall(NamedTuple):
    """A tool call that was read from the text, or a fragment of a long one."""

    number: int  # counts a choice's read calls from 0
    name: str  # in a call's first piece only
    arguments: str  # a fragment of JSON
    id: str  # the model's own, where the syntax has one
    ended: bool  # in the last piece of a call that closed properly
    repairs: tuple[str, ...] = ()  # in that piece too: the kinds of flaw that were forgiven
