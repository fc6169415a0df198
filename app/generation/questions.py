"""What the pipeline, which does no I/O, may ask of its driver."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")


class FindPrompt(Struct, frozen=True):
    """Answered with the request's `Prompt`."""


class Spell(Struct, frozen=True):
    """Answered with whether the pipeline's spelling has these tokens now."""

    tokens: list[int]


class Decode(Struct, frozen=True):
    """Answered with the text of each run of tokens, or None."""

    runs: list[list[int]]


class Count(Struct, frozen=True):
    """Answered with the number of tokens in this text, or None."""

    text: str


class Compute(Struct, frozen=True):
    """Answered with the result of `work`, which would hold up other streams if it were done on the event loop."""

    work: Callable[[], Any]


Question = FindPrompt | Spell | Decode | Count | Compute
#: Work that may have to wait for a look-up: it yields the question, and is sent the answer.
Asking = Generator[Question, Any, T]
