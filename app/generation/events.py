"""What the pipeline tells a client format."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ...parsers import Kind, Piece
from ..jsonio import Json

#: The keys that say which reply a chunk belongs to.
IDENTITY = ("id", "object", "created", "model", "system_fingerprint")
#: Values that say nothing, and are left out of a delta. `false` and 0 are not among them.
EMPTY: tuple[object, ...] = (None, "", [], {})


class Ending(Enum):
    FINISHED = auto()  # by the upstream
    STOPPED = auto()  # by the proxy, for good
    PAUSED = auto()  # by the proxy, to go on into the answer with another request
    BROKEN = auto()  # the upstream's reply ended without a finish reason


@dataclass(slots=True)
class Update:
    """News of one choice. The dictionaries hold whatever the upstream sent that the proxy does not own."""

    envelope: Json
    choice: Json
    message: Json
    pieces: list[Piece]
    finish: str | None = None
    stop_string: str | None = None

    # The rest is for the stages.
    ending: Ending | None = None
    #: The answer had begun before this delta.
    was_answering: bool = False
    #: A thought is open after this delta.
    thinking: bool = False
    #: The server's parser reported a tool call in this delta.
    server_called: bool = False
    #: What the choice has used so far, where running usage tells.
    tokens: int = 0
    thought_tokens: int = 0


@dataclass(slots=True)
class Aside:
    """A chunk about no choice. The last one has the usage, if that is wanted and known."""

    envelope: Json


Event = Update | Aside


class CallPart(NamedTuple):
    """What a call's piece carries: a tool call or a fragment of one, and which call of the choice that is."""

    number: int
    fields: Json


class Encoder:
    """Writes events as the client's bytes."""

    def encode(self, events: list[Event]) -> bytes:
        raise NotImplementedError

    def encode_plain(self, envelope: Json, choice: Json, kind: Kind, text: str) -> bytes:
        """The shortcut's last step: more text for a choice that is under way. A format may have a quicker way."""
        return self.encode([Update(envelope, choice, {}, [Piece(kind, text)])])
