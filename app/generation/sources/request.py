"""One request to the upstream: what a source is asked for, and what it makes of that."""

from enum import StrEnum
from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from ....parsers import PromptState
from ....parsers.noise import Noise
from ....parsers.rejoin import ServerSplit
from ....parsers.splitter import Constraint
from ....parsers.tool_calls.grammars import Binding
from ....templates.chat import items_of
from ....templates.prefill import Prefill
from ....templates.request import ChatRequest
from ...adapters import Ability, Adapter, fields
from ...adapters.constraints import constraint_of
from ...adapters.special_tokens import markers_are_ordinary
from ...models.prompt import Prompt
from ...planning.plan import Plan
from ...transport.lookups import CHAT, Lookups

_NO_NOISE = Noise()


class Source(StrEnum):
    """Where the model's text comes from. All but the last give exactly what it wrote."""

    RAW = "raw"
    TOKENS = "tokens"
    COMPLETION = "completion"
    FIELDS = "fields"


class Job(Struct, frozen=True):
    """Have the model write its turn in the chat request `body`: from the start, or on from `prefill`."""

    plan: Plan
    adapter: Adapter
    lookups: Lookups
    body: ChatRequest
    prefill: Prefill | None = None

    @property
    def reads_all_calls(self) -> bool:
        """Whether the reply can do without the server's tool parser."""
        calls = self.plan.calls
        return not fields.offers_tools(self.body) or (calls is not None and not calls.needs_server)

    def without_tool_parser(self) -> Self:
        """The same, with only the calls that the proxy can read by itself."""
        calls = self.plan.calls and replace(self.plan.calls, needs_server=False)
        return replace(self, plan=replace(self.plan, calls=calls))

    @property
    def prompt(self) -> Prompt | None:
        """How the prompt ends, where that is known without rendering it."""
        planned = self.plan.prompt
        if self.prefill is None:
            return planned
        return Prompt.after(self.prefill, self.adapter.profile, planned.ending if planned else "")

    @property
    def avoids_budget(self) -> bool:
        """The chat route's budget has no thought to limit here, and could force its ending into the answer."""
        prompt = self.prompt if self.adapter.facts.can(Ability.BUDGETS_EVERY_CHAT) else None
        return prompt is not None and prompt.state is PromptState.CLOSED

    @property
    def noise(self) -> Noise:
        """The special tokens that are no markers, unless the client wants to see them."""
        if self.body.get("skip_special_tokens") is False or not self.adapter.traits.skips_special_tokens:
            return _NO_NOISE
        return self.adapter.noise[self.plan.calls is not None]

    @property
    def noise_to_drop(self) -> Noise | None:
        """None where the markers survive `skip_special_tokens`. Else special tokens are asked for, even if no noise."""
        noise, adapter = self.noise, self.adapter
        return noise if adapter.traits.skips_special_tokens and not markers_are_ordinary(adapter.facts, noise) else None


class Reading(Struct, frozen=True):
    """All that is needed to read the reply. Nothing that reads it knows the server or the request."""

    source: Source = Source.FIELDS
    streams: bool = False
    choices: int = 1
    max_tokens: int | None = None
    #: Where in its turn the model begins, if not at the start.
    prefill: Prefill | None = None

    #: The grammar that the model writes under, and whether that leaves a thought before it free.
    grammar: Constraint | None = None
    grammar_waits: bool = False
    #: The grammar is for the answer, and not for a call.
    has_format: bool = False
    #: The grammar is the proxy's own, so any call is well-formed.
    bound: bool = False

    split: ServerSplit = ServerSplit()
    #: The text may begin by repeating the prompt's prefill.
    echoes: bool = False
    noise: Noise = _NO_NOISE
    #: The server was given these to stop at.
    stop_strings: tuple[str, ...] = ()
    stop_tokens: tuple[Any, ...] = ()
    #: Where a choice names what it stopped at.
    stop_key: str | None = None

    #: Keys of a chunk, or of a choice, that the proxy requested for itself.
    private: tuple[str, ...] = ()
    #: The key under which the first chunk has the rendered prompt.
    prompt_key: str | None = None
    #: The key under which each chunk counts the tokens so far, and whether the client has asked for that too.
    counts_key: Literal["usage", "timings"] | None = None
    shows_counts: bool = False
    usage_per_choice: bool = False
    #: For each chunk, since the one that has it may never reach the client.
    fingerprint: str | None = None


class UpstreamRequest(Struct, frozen=True):
    body: ChatRequest
    reading: Reading
    route: str = CHAT
    #: How its prompt ends, where building it has shown that.
    prompt: Prompt | None = None


def reading_for(job: Job, sent: ChatRequest, source: Source, **more: Any) -> Reading:
    """`sent` is the request as it goes upstream, and `more` what only its source knows."""
    adapter, binding, stop_tokens = job.adapter, job.plan.binding, items_of(sent.get("stop_token_ids"))
    constraint = _format_of(binding) if binding else constraint_of(job.body)
    grammar: Constraint | None = constraint or ("json" if fields.forces_call(sent) else None)
    if binding:  # only JSON may stand in the thought's place, since its first character shows that
        waits = adapter.delays_own_grammar or constraint != "json"
    else:
        waits = bool(grammar) and source is not Source.COMPLETION and adapter.delays_grammar(job.body)
    return Reading(
        source=source,
        streams=bool(sent.get("stream")),
        choices=n if type(n := sent.get("n")) is int else 1,
        max_tokens=fields.max_tokens_of(sent),
        prefill=job.prefill,
        grammar=grammar,
        grammar_waits=waits,
        has_format=constraint is not None,
        bound=binding is not None,
        stop_strings=tuple(filter(None, fields.stop_strings(sent))),
        stop_tokens=tuple(stop_tokens),
        stop_key=adapter.traits.stop_key,
        usage_per_choice=adapter.traits.usage_per_choice,
        **more,
    )


def _format_of(binding: Binding) -> Constraint | None:
    if binding.schema is not None:
        return "json"
    return "other" if binding.has_format else None
