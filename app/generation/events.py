"""What the pipeline tells a client format."""

from collections.abc import Callable
from copy import deepcopy
from enum import Enum, auto

from msgspec import Struct

from ...parsers import Kind, Piece
from ..jsonio import Json

#: The keys that say which reply a chunk belongs to.
IDENTITY = ("id", "object", "created", "model", "system_fingerprint")
USUAL_KEYS = frozenset((*IDENTITY, "service_tier", "choices"))
#: Values that say nothing, and are left out of a delta. `false` and 0 are not among them.
EMPTY: tuple[object, ...] = (None, "", [], {})
#: Stands for text while the bytes around it are worked out. No model writes these noncharacters.
HOLE = "\ufdd3\ufdd4"

PlainWriter = Callable[[str], bytes]


class Ending(Enum):
    FINISHED = auto()  # by the upstream
    STOPPED = auto()  # by the proxy, for good
    PAUSED = auto()  # by the proxy, to go on into the answer with another request
    BROKEN = auto()  # without a finish reason, whether or not there was an error


class Update(Struct):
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
    #: What the choice has used so far, where running usage tells.
    tokens: int = 0
    thought_tokens: int = 0


class Aside(Struct):
    """A chunk about no choice. The last one has the usage, if that is wanted and known."""

    envelope: Json


Event = Update | Aside


def has_news(envelope: Json, choice: Json) -> bool:
    """Whether a chunk without text is worth sending for its other fields, such as logprobs."""
    return any(map(choice.get, choice.keys() - {"index"})) or any(map(envelope.get, envelope.keys() - USUAL_KEYS))


class Encoder:
    """Writes events as the client's bytes."""

    def encode(self, events: list[Event]) -> bytes:
        raise NotImplementedError

    def plain_writer(self, envelope: Json, choice: Json, kind: Kind) -> PlainWriter:
        """The fast path's last step: it writes more text of `kind`, until `encode` is called again.

        `envelope` and `choice` must not be changed. A format may have a quicker way than this.
        """
        return lambda text: self.encode([Update(deepcopy(envelope), deepcopy(choice), {}, [Piece(kind, text)])])
