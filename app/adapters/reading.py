"""What an adapter tells the pipeline about a reply, and what the pipeline may ask in return."""

from collections.abc import Generator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeVar

from ...parsers.noise import Noise
from ...parsers.rejoin import Habits

T = TypeVar("T")

CHAT = "/v1/chat/completions"


class TextSource(StrEnum):
    """Where in a reply the model's text is found."""

    FIELDS = "fields"  # content and reasoning, as the server has split them, if it has
    COMPLETION = "completion"  # the text of a plain completion
    TOKEN_IDS = "token ids"  # these two stand beside the server's own parse
    LOGPROBS = "logprobs"


@dataclass(frozen=True)
class Reading:
    """How to read the reply to a request that an adapter has prepared."""

    route: str = CHAT
    source: TextSource = TextSource.FIELDS
    habits: Habits = field(default_factory=Habits)
    #: The reply may begin by repeating the prompt's prefill.
    echoes: bool = False
    #: The key under which the reply's first chunk has the rendered prompt.
    prompt_key: str | None = None
    #: Keys of the reply, or of a choice, that the proxy requested for itself.
    private: tuple[str, ...] = ()
    noise: Noise = field(default_factory=Noise)


@dataclass(frozen=True)
class FindPrompt:
    """Answered with the request's `Prompt`."""


@dataclass(frozen=True)
class Spell:
    """Answered with whether the adapter's `spelling` has these tokens now."""

    tokens: list[int]


@dataclass(frozen=True)
class Decode:
    """Answered with the text of each run of tokens, or None."""

    runs: list[list[int]]


@dataclass(frozen=True)
class Count:
    """Answered with the number of tokens in this text, or None."""

    text: str


Question = FindPrompt | Spell | Decode | Count
#: Work without I/O that may have to wait for a look-up: it yields the question, and is sent the answer.
Asking = Generator[Question, Any, T]
