"""The questions that every adapter answers. An adapter holds no state: learning something gives a new one."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self, Unpack

from ...parsers import PromptState
from ...parsers.noise import Noise
from ...parsers.rejoin import ServerSplit
from ...parsers.tool_calls.grammars import Grammar
from ...templates import probes
from ...templates.chat import Message
from ...templates.messages import sketch
from ...templates.prefill import Fit, Prefill
from ...templates.profile import Profile
from ...templates.renderer import Renderer
from ...templates.request import ChatRequest, kwargs_of, only
from ...templates.sources import Checkpoint
from ...templates.switches import Setting
from ...templates.vocabulary import Vocabulary
from ..jsonio import dig
from ..transport.lookups import Lookups, Unavailable
from . import fields, special_tokens
from .facts import Ability, Facts, Findings, Traits
from .spelling import Spelling

#: Asks a server one question. It raises Unavailable if there is no answer.
Probe = Callable[["Adapter", Lookups], Awaitable[Findings]]

_TRUSTED = ServerSplit()


@dataclass(frozen=True)
class Adapter:
    """Speaks to one kind of server about one model, whose local files and cached token texts it carries along."""

    traits: ClassVar[Traits]
    #: Run in order, before the model's first request.
    first_probes: ClassVar[tuple[Probe, ...]] = ()
    #: For the abilities that only some requests need. Each is run when the first of those comes.
    later_probes: ClassVar[Mapping[Ability, Probe]] = {}
    #: What every server of the kind can do. It lacks any other ability that no probe is for.
    assumed: ClassVar[frozenset[Ability]] = frozenset({Ability.TAKES_KWARGS, Ability.PARSES_CALLS})

    facts: Facts
    template: Renderer | None = None
    vocabulary: Vocabulary | None = None
    spelling: Spelling = field(default_factory=Spelling)

    @property
    def profile(self) -> Profile:
        return self.facts.profile

    @property
    def renders(self) -> bool:
        return self.facts.can(Ability.RENDERS)

    @property
    def counts_tokens(self) -> bool:
        return self.facts.can(Ability.TOKENIZES) or self.vocabulary is not None

    @property
    def takes_kwargs(self) -> bool:
        return self.facts.abilities.get(Ability.TAKES_KWARGS, Ability.TAKES_KWARGS in self.assumed)

    @property
    def has_own_switch(self) -> bool:
        """The server turns thinking on and off, and takes an effort, whatever a local template shows."""
        return False

    @property
    def delays_own_grammar(self) -> bool:
        """Whether the proxy's grammar binds only after the thought."""
        return self.traits.parser_delays_grammars and bool(self.facts.parses)

    @cached_property
    def noise(self) -> Mapping[bool, Noise]:
        """The special tokens that are no markers, by whether calls are read."""
        return {calls: special_tokens.noise_of(self.facts, with_calls=calls) for calls in (False, True)}

    def knowing(self, findings: Findings) -> Self:
        return replace(self, facts=self.facts.updated(findings))

    def probe(self, setting: Setting | None = None, **more: Unpack[ChatRequest]) -> ChatRequest:
        """A request for this model with one short question."""
        question = f"What is 17 times 23? {probes.QUESTION}" + (f" {setting.text}" if setting and setting.text else "")
        request: ChatRequest = {"model": self.facts.card.id, "messages": [probes.user(question)]}
        return request | kwargs_for(setting) | more

    # Which routes it has. Each gives None where the server lacks it.

    async def identity(self, lookups: Lookups) -> object:
        """Something that changes when the server comes back with another template."""
        prompt = await self.render(lookups, self.probe()) or ""
        return prompt.rpartition(probes.QUESTION)[2]

    async def own_template(self, lookups: Lookups) -> Checkpoint | None:
        return None

    async def tokenizer_place(self, lookups: Lookups) -> str | None:
        """The folder or hub id of the model's tokenizer, where the server names one beside its model list."""
        return None

    async def render(self, lookups: Lookups, request: ChatRequest) -> str | None:
        """The prompt as the server renders it. None also if the template refuses the request."""
        # Some servers report a template's refusal as a fault. It is one if the server is well, and says so again.
        for is_first_try in True, False:
            try:
                return await self._render(lookups, request)
            except Unavailable as error:
                if error.status != 500:
                    raise
            if is_first_try:
                await self.tokenize(lookups, probes.QUESTION)
        return None

    async def _render(self, lookups: Lookups, request: ChatRequest) -> str | None:
        return None

    async def tokenize(self, lookups: Lookups, text: str) -> list[int] | None:
        """The text's tokens, from the server's tokenizer."""
        return None

    async def decode(self, lookups: Lookups, runs: list[list[int]]) -> list[str] | None:
        """The text of each run of tokens, special ones included."""
        return None

    async def encode(self, lookups: Lookups, text: str) -> list[int] | None:
        """The text's tokens, from the server's tokenizer or else the local one."""
        if self.facts.can(Ability.TOKENIZES):
            return await self.tokenize(lookups, text)
        return await asyncio.to_thread(self.vocabulary.encode, text) if self.vocabulary else None

    async def prompt_tokens(self, lookups: Lookups, request: ChatRequest) -> list[int] | None:
        """The whole prompt of a request without media."""
        if not self.counts_tokens:
            return None
        prompt = await self.render(lookups, request) or (self.template and await self.template.render(request))
        return await self.encode(lookups, prompt) if prompt else None

    # How the model's text can be had. Each takes a chat request, and leaves it unchanged.

    async def raw_request(self, lookups: Lookups, body: ChatRequest, *, reads_all_calls: bool) -> ChatRequest | None:
        """The request with no parser in its way, or None. Without `reads_all_calls`, a tool parser must stay."""
        return None

    def split_of(self, body: ChatRequest, prefill: Prefill | None = None) -> ServerSplit:
        """What the server's reasoning parser will do with the reply."""
        if not self.facts.parser_samples:
            return _TRUSTED
        switch = self.profile.switch
        is_switched = bool(switch and switch.names & kwargs_of(body).keys())
        # The sample of a request like this one comes last, and so wins.
        samples = sorted(self.facts.parser_samples, key=lambda sample: sample.with_kwargs == is_switched)
        as_reasoning = {sample.state: sample.as_reasoning for sample in samples}
        misfiles = as_reasoning.get(PromptState.CLOSED, False)
        return ServerSplit(splits_open=misfiles or as_reasoning.get(PromptState.OPEN, False), misfiles_closed=misfiles)

    def as_completion(self, body: ChatRequest) -> ChatRequest | None:
        """The request for /v1/completions, but for its prompt. None if that route cannot carry all of it."""
        return None

    async def whole_prompt(self, lookups: Lookups, body: ChatRequest) -> str | None:
        """For /v1/completions: the very prompt that the chat route would give the model."""
        return await self.render(lookups, body)

    def with_grammar(self, body: ChatRequest, grammar: Grammar) -> ChatRequest | None:
        """`body` may also be for /v1/completions. None if the server would not apply the grammar to it."""
        return body | {"response_format": {"type": "structural_tag", "format": grammar.format}}

    def can_continue(self, body: ChatRequest) -> bool:
        """Whether anything in this request rules out continuing its turn."""
        return True

    async def continued(self, lookups: Lookups, body: ChatRequest, prefill: Prefill) -> ChatRequest | None:
        """A chat request that makes the model go on from `prefill`, as its turn in `body`. None if there is no way."""
        return await self.continued_as_message(lookups, body, prefill)

    async def continued_as_message(self, lookups: Lookups, body: ChatRequest, prefill: Prefill) -> ChatRequest | None:
        """Templates treat a final assistant message in many ways, so try each, and look at the prompt."""
        extra, profile = self.fields_to_continue(prefill), self.profile
        drawn = sketch(body, shorten=profile.shortens)
        if extra is None or (prompt := await self.render(lookups, drawn)) is None:
            return None
        text = prefill.text(prompt, profile)
        best, request = Fit.NONE, None
        for message in self.prefill_messages(prefill, text):
            last: list[Message] = [{"role": "assistant", **message}]
            rendered = await self.render(lookups, drawn | extra | {"messages": drawn["messages"] + last}) or ""
            fit = Fit.EXACT if rendered == prompt + text else prefill.fit(rendered, profile)
            if fit > best:
                best, request = fit, body | extra | {"messages": body["messages"] + last}
        return request

    def fields_to_continue(self, prefill: Prefill) -> ChatRequest | None:
        """What goes with a final message that the proxy wrote. A client's own gets `continuation_fields`."""
        return self.traits.continuation_fields

    def prefill_messages(self, prefill: Prefill, text: str) -> list[Message]:
        """The ways to write a final assistant message that might render as `prefill`, whose text is `text`."""
        return [{"content": text}, {"reasoning_content": prefill.reasoning, "content": prefill.answer}]

    def can_stream(self, body: ChatRequest) -> bool:
        """Whether a stream would be taken too, and add up to the same reply."""
        return all(value is False for value in only(body, fields.ONLY_WHOLE).values())

    def loses_order(self, body: ChatRequest) -> bool:
        """Whether only a stream would show that a call was made inside the thought."""
        return False

    # How it spells a wish. Those with no result change `body`.

    def history_form(self) -> str | None:
        return self.traits.history_forms.get(self.profile.history, self.profile.history)

    def delays_grammar(self, body: ChatRequest) -> bool:
        """Whether the client's constraint binds only after the thought."""
        return bool(self.facts.parses)

    def enforce_tool_choice(self, body: ChatRequest) -> None:
        """Spell a named tool choice so that the server obeys it."""

    def leave_calls_in_text(self, body: ChatRequest) -> None:
        """Keep the tools in the prompt, but ask nothing of a tool parser."""
        body.pop("tool_choice", None)

    def note_thinking(self, body: ChatRequest, *, thinks: bool, is_in_prompt: bool) -> None:
        """Tell the server in its own way whether the model is to think. `is_in_prompt`: the switch has been set."""

    def budget_fields(self, body: ChatRequest, tokens: int) -> ChatRequest:
        """What sets the server's own thinking budget, if it has one that works."""
        return {"thinking_token_budget": tokens} if self.facts.can(Ability.HAS_BUDGET) else {}


def kwargs_for(setting: Setting | None) -> ChatRequest:
    return {"chat_template_kwargs": dict(setting.kwargs)} if setting and setting.kwargs else {}


def token_list(reply: object) -> list[int] | None:
    tokens = dig(reply, "tokens")
    return tokens if isinstance(tokens, list) else None
