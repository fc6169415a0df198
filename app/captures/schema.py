"""What a capture holds of the proxy's decisions. docs/reference/captures.md describes the whole file.

These names are promised, whatever becomes of the values that they are read from. A new field needs a default, and any
other change a new `VERSION` with a step in migration.py.
"""

from typing import Any, Self, TypeVar

import msgspec
from pydantic import BaseModel, ConfigDict

from ...parsers import Dialect
from ...parsers.tool_calls import CallSyntax
from ..jsonio import Json
from ..planning.plan import CallPlan, Plan

VERSION = 2

T = TypeVar("T")


class _Record(BaseModel):
    model_config = ConfigDict(from_attributes=True, defer_build=True)

    @classmethod
    def of(cls, value: object) -> Self:
        """From a capture's JSON, or from the live value. Raises ValueError."""
        return cls.model_validate(value)

    def as_json(self) -> Json:
        return self.model_dump(mode="json")

    def revived(self, kind: type[T]) -> T:
        """As the live value. Raises ValueError."""
        return msgspec.convert(self.model_dump(), kind)


class Calls(_Record):
    """How tool calls are read."""

    syntaxes: list[CallSyntax]
    is_learned: bool = False
    tools: list[Any] = []
    only: str = ""
    just_one: bool = False
    stops_at_call: bool = False
    stop_before_call: str = ""
    earlier: int = 0


class Handling(_Record):
    """What the proxy set out to do with the reply."""

    dialect: Dialect | None = None
    streams: bool = False
    wants_usage: bool = False
    counts_thought: bool = True
    hidden: bool = False
    promotes: bool = True
    stops: list[str] = []
    keeps_stop_string: bool = False
    min_tokens: int = 0
    max_tokens: int | None = None
    budget: int | None = None
    breaks_loops: bool = False
    last_words: str = ""
    calls: Calls | None = None
    awaits_call: bool = False
    call_opening: str = ""
    answer_constraint: Json = {}

    def as_plan(self, body: Json) -> Plan:
        """Not by `revived`, since that would drop the request's fields that only pass through."""
        values = dict(self)
        values.update(body=dict(body), stops=tuple(self.stops), calls=self.calls and self.calls.revived(CallPlan))
        return Plan(**values)


class PromptEnd(_Record):
    state: str
    dialect: Dialect | None = None
    source: str = "none"
    ending: str = ""
    setting: str = ""
    written: str = ""


class Written(_Record):
    """The start of the model's turn, where the proxy wrote that."""

    reasoning: str = ""
    answer: str = ""
    closed: bool = False
    opens_call: bool = False


class Split(_Record):
    """What the server's reasoning parser was expected to do."""

    splits_open: bool = False
    misfiles_closed: bool = False


class SpecialTokens(_Record):
    tokens: list[str] = []
    turn_ends: list[str] = []
    is_incomplete: bool = False
    markers: list[str] = []


class ReplyForm(_Record):
    """How one upstream reply was to be read."""

    source: str = "fields"
    streams: bool = False
    choices: int = 1
    max_tokens: int | None = None
    prefill: Written | None = None
    grammar: str | None = None
    grammar_waits: bool = False
    has_format: bool = False
    bound: bool = False
    split: Split = Split()
    echoes: bool = False
    noise: SpecialTokens = SpecialTokens()
    stop_strings: list[str] = []
    stop_tokens: list[Any] = []
    stop_key: str | None = None
    private: list[str] = []
    prompt_key: str | None = None
    counts_key: str | None = None
    shows_counts: bool = False
    usage_per_choice: bool = False
    fingerprint: str | None = None
