"""What is sent for a client's request, and what the proxy itself must do about it."""

from dataclasses import dataclass, field

from ...parsers import PromptState
from ...templates.prefill import Prefill
from ..jsonio import Json
from ..models.model import Model, Prompt
from ..transport.lookups import Lookups

_LIMITS = ("n_predict", "max_completion_tokens", "max_tokens")
_OF_THE_FIRST_LEG = ("n", "echo", "return_prompt_text", "prompt_logprobs")


@dataclass
class Plan:
    model: Model
    ask: Lookups
    #: The request for the turn from its beginning.
    body: Json
    streams: bool
    wants_usage: bool
    hidden: bool
    promotes: bool
    #: The reply is to hold only new text, whoever continues the turn.
    resumes: bool = False
    #: Where the model is to go on from, and the request that makes it.
    prefill: Prefill | None = None
    continuation: Json | None = None
    #: Set once it is known. Usually it is found beside the generation instead.
    prompt: Prompt | None = None
    #: What the switch should have made of the prompt, and the field that asked for that.
    expected: tuple[bool, str] | None = None
    stops: tuple[str, ...] = ()
    #: The tokens after which the proxy ends the thought.
    budget: int | None = None
    #: A constraint that is held back until the thought is over.
    answer_constraint: Json = field(default_factory=dict)
    #: The client's fields that have no effect.
    ignored: list[str] = field(default_factory=list)

    @property
    def max_tokens(self) -> int | None:
        return next((limit for name in _LIMITS if type(limit := self.body.get(name)) is int and limit > 0), None)

    @property
    def min_tokens(self) -> int:
        return least if type(least := self.body.get("min_tokens")) is int else 0

    @property
    def intervenes(self) -> bool:
        """Whether the proxy may cut the generation short."""
        return bool(self.stops or self.budget is not None or self.answer_constraint)

    def rest_after(self, tokens: int) -> Json:
        """The request for one choice's answer, once its thought has used `tokens`."""
        body = {key: value for key, value in self.body.items() if key not in _OF_THE_FIRST_LEG}
        for name in *_LIMITS, "min_tokens":
            if type(body.get(name)) is int and body[name] > 0:
                body[name] = max(0, body[name] - tokens)
        return body | self.answer_constraint

    async def find_prompt(self) -> Prompt:
        if self.prompt is None:
            self.prompt = await self.model.prompt(self.ask, self.body)
        return self.prompt

    def ignore(self, name: str) -> None:
        if name and name not in self.ignored:
            self.ignored.append(name)

    def verify_switch(self, prompt: Prompt) -> None:
        """Message text or a tool result can defeat a switch."""
        if (
            self.expected
            and prompt.source in ("upstream", "local")
            and (prompt.state is PromptState.CLOSED) == self.expected[0]
        ):
            self.ignore(self.expected[1])
