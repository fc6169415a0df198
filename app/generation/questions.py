"""What the pipeline, which does no I/O, may ask of the turn."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class FindPrompt:
    """Answered with the request's `Prompt`."""


@dataclass(frozen=True)
class Spell:
    """Answered with whether the pipeline's spelling has these tokens now."""

    tokens: list[int]


@dataclass(frozen=True)
class Decode:
    """Answered with the text of each run of tokens, or None."""

    runs: list[list[int]]


@dataclass(frozen=True)
class Count:
    """Answered with the number of tokens in this text, or None."""

    text: str


@dataclass(frozen=True)
class Compute:
    """Answered with the result of `work`, which would hold up other streams if it were done on the event loop."""

    work: Callable[[], Any]


Question = FindPrompt | Spell | Decode | Count | Compute
#: Work that may have to wait for a look-up: it yields the question, and is sent the answer.
Asking = Generator[Question, Any, T]
