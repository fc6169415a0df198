"""What is sent for a client's request, and what the proxy itself must do about the reply."""

from enum import Flag, auto
from typing import Any, NamedTuple

from msgspec import Struct

from ...parsers import Dialect, PromptState
from ...parsers.tool_calls import CallSyntax
from ...parsers.tool_calls.grammars import Binding
from ...templates.prefill import Prefill
from ...templates.request import ChatRequest, extended, only, without
from ..adapters import fields
from ..models.prompt import Prompt


class Means(Flag):
    """What a plan may rely on until the server shows otherwise. The request is then planned again without it."""

    NONE = 0
    PREFILL = auto()
    GRAMMAR = auto()


class Expectation(NamedTuple):
    """What a switch should have made of the prompt, and the client's field that asked for that."""

    thinks: bool
    field: str


class CallPlan(Struct, frozen=True, kw_only=True):
    """How tool calls are read from the model's text."""

    #: The model's own if `is_learned`, else the well-known ones.
    syntaxes: tuple[CallSyntax, ...]
    is_learned: bool
    tools: list[Any]
    #: The syntax is learned, and a call to any of the tools can be read in it.
    covers_tools: bool = False
    #: The server's parser knows more than the proxy: the syntax, or what its own grammar has the model write.
    needs_server: bool = False
    #: The client requires a call, and perhaps of the tool `only`.
    is_forced: bool = False
    only: str = ""
    just_one: bool = False
    #: A call's closer is among the client's stop strings, so the first call ends the choice.
    stops_at_call: bool = False
    #: The client's stop string that is a call's opener.
    stop_before_call: str = ""
    #: How many calls the conversation has had, where ids count them.
    earlier: int = 0


class Plan(Struct, frozen=True):
    #: The request for the turn from its beginning.
    body: ChatRequest
    #: The model's markers, where they are known.
    dialect: Dialect | None = None
    streams: bool = False
    wants_usage: bool = False
    #: Usage is wanted, and there is a tokenizer to count the thought with.
    counts_thought: bool = False
    hidden: bool = False
    #: A thought that the model never closes may become the answer.
    promotes: bool = True
    #: The reply is to hold only new text, whoever continues the turn.
    resumes: bool = False
    #: Where the model is to go on from.
    prefill: Prefill | None = None
    #: The prompt, where planning needed it. Usually it is found beside the generation instead.
    prompt: Prompt | None = None
    expected: Expectation | None = None
    #: The stop strings that the proxy matches itself.
    stops: tuple[str, ...] = ()
    keeps_stop_string: bool = False
    min_tokens: int = 0
    max_tokens: int | None = None
    #: The tokens after which the proxy ends the thought.
    budget: int | None = None
    breaks_loops: bool = False
    #: What the proxy adds to a thought that it ends.
    last_words: str = ""
    #: None leaves tool calls to the server.
    calls: CallPlan | None = None
    #: What the proxy's own grammar binds. The source fits it to the prompt's state.
    binding: Binding | None = None
    #: If the model answers in place of the required call, the proxy closes the thought and has it go on.
    awaits_call: bool = False
    #: What the proxy writes after the thought, unless the model makes the required call by itself.
    call_opening: str = ""
    #: A constraint that is held back until the thought is over.
    answer_constraint: ChatRequest = ChatRequest()
    #: The client's fields that have no effect.
    ignored: tuple[str, ...] = ()

    @property
    def keeps_thought(self) -> bool:
        """To count its tokens, to seal it, to continue it, or to have it in the next prompt."""
        may_be_sealed = self.hidden and self.wants_usage  # every format that seals reports usage
        return self.counts_thought or may_be_sealed or self.intervenes or bool(self.body.get("tools"))

    @property
    def intervenes(self) -> bool:
        """Whether the proxy may cut the generation short."""
        return bool(self.stops or self.budget is not None or self.breaks_loops or self.defers_answer)

    @property
    def defers_answer(self) -> bool:
        """The first request is for the thought alone."""
        return bool(self.answer_constraint) or self.enforces_call

    @property
    def enforces_call(self) -> bool:
        """A second request brings the required call, unless the first does."""
        return self.awaits_call or bool(self.call_opening)

    def prefill_after(self, thought: str) -> Prefill:
        """Where a choice goes on from, once the proxy has paused it after `thought`."""
        earlier = self.prefill.reasoning if self.prefill else ""
        return Prefill(earlier + thought, self.call_opening, closed=True, opens_call=bool(self.call_opening))

    def rest_after(self, tokens: int) -> ChatRequest:
        """The request for one choice's answer, once its thought has used `tokens`."""
        body = without(self.body, ("n", *fields.ABOUT_THE_PROMPT, *fields.ABOUT_THE_THOUGHT))
        limits = only(body, (*fields.LIMITS, "min_tokens")).items()
        left = {name: max(0, limit - tokens) for name, limit in limits if type(limit) is int and limit > 0}
        return extended(body, left) | self.answer_constraint

    def ignored_after(self, prompt: Prompt | None) -> tuple[str, ...]:
        """`ignored`, and the switch too if message text or a tool result has defeated it in `prompt`."""
        if not (self.expected and self.expected.field):
            return self.ignored
        if not (prompt and prompt.source in ("upstream", "local")):
            return self.ignored
        is_closed = prompt.state is PromptState.CLOSED
        return (*self.ignored, self.expected.field) if is_closed == self.expected.thinks else self.ignored
