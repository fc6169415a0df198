"""What every adapter does. An adapter holds no state: learning something gives a new one."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from ...parsers import PromptState
from ...parsers.noise import Noise
from ...templates import probes
from ...templates.history import PART
from ...templates.messages import sketch
from ...templates.prefill import Prefill
from ...templates.profile import Profile
from ...templates.renderer import Renderer
from ...templates.sources import Checkpoint
from ...templates.switches import Setting
from ...templates.vocabulary import Vocabulary
from ..jsonio import Json, dig
from ..transport.lookups import Lookups, Unavailable
from . import continuation, fields, parser_probe, special_tokens, tool_probe
from .facts import Ability, Card, Facts, Traits
from .reading import Reading
from .spelling import Spelling, separated, split_runs


@dataclass(frozen=True)
class Adapter:
    """Speaks to one kind of server about one model, whose local files and cached token texts it carries along."""

    traits: ClassVar[Traits]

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
        return self.facts.abilities.get(Ability.TAKES_KWARGS, not self.traits.gets_unknown_controls)

    @property
    def has_own_switch(self) -> bool:
        """The server turns thinking on and off, and takes an effort, whatever a local template shows."""
        return False

    def with_facts(self, **facts: Any) -> Self:
        return replace(self, facts=replace(self.facts, **facts))

    def with_ability(self, ability: Ability, can: object) -> Self:
        return self.with_facts(abilities={**self.facts.abilities, ability: bool(can)})

    @classmethod
    def route_to(cls, card: Card) -> str:
        """The path under which a router such as llama-swap offers the routes of the model's own server."""
        return ""

    # Looking things up

    async def identity(self, ask: Lookups) -> object:
        """Something that changes when the server comes back with another template."""
        prompt = await self.render(ask, self.probe()) or ""
        return prompt.rpartition(probes.QUESTION)[2]

    async def own_template(self, ask: Lookups) -> Checkpoint | None:
        return None

    async def tokenizer_place(self, ask: Lookups) -> str | None:
        """The folder or hub id of the model's tokenizer, where the server names one beside its model list."""
        return None

    async def render(self, ask: Lookups, request: Json) -> str | None:
        """The prompt as the server renders it. None if it does not, or if the template refuses the request."""
        try:
            return await self._render(ask, request)
        except Unavailable as error:
            if error.status != 500:
                raise
        # Some servers report a template's refusal as a fault. It is one if the server is well, and says so again.
        await self.tokenize(ask, probes.QUESTION)
        try:
            return await self._render(ask, request)
        except Unavailable as error:
            if error.status != 500:
                raise
            return None

    async def _render(self, ask: Lookups, request: Json) -> str | None:
        return None

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        """The text's tokens, from the server's tokenizer."""
        return None

    async def detokenize(self, ask: Lookups, tokens: list[int]) -> str | None:
        """The tokens' text, from the server's tokenizer, special tokens included."""
        return None

    async def decode(self, ask: Lookups, runs: list[list[int]]) -> list[str] | None:
        """The text of each run of tokens, in one look-up."""
        tokens = separated(runs, list(self.facts.separator))
        if self.vocabulary and self.facts.decodes_locally:
            text = dig(await asyncio.to_thread(self.vocabulary.decode_each, [tokens]), 0)
        else:
            text = await self.detokenize(ask, tokens)
        return split_runs(text, len(runs)) if text else None

    async def encode(self, ask: Lookups, text: str) -> list[int] | None:
        """The text's tokens, from the server's tokenizer or else the local one."""
        if self.facts.can(Ability.TOKENIZES):
            return await self.tokenize(ask, text)
        return await asyncio.to_thread(self.vocabulary.encode, text) if self.vocabulary else None

    async def prompt_tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        """The whole prompt, media aside."""
        if not self.counts_tokens:
            return None
        drawn = sketch(request, shorten=False)
        prompt = await self.render(ask, drawn) or (self.template and await self.template.render(drawn))
        return await self.encode(ask, prompt) if prompt else None

    # Learning

    def probe(self, setting: Setting | None = None, **more: Any) -> Json:
        """A request for this model with one short question."""
        question = f"What is 17 times 23? {probes.QUESTION}" + (f" {setting.text}" if setting and setting.text else "")
        kwargs = {"chat_template_kwargs": dict(setting.kwargs)} if setting and setting.kwargs else {}
        return {"model": self.facts.card.id, "messages": [probes.user(question)], **kwargs, **more}

    async def study_routes(self, ask: Lookups) -> Self:
        """Learn what the server offers for this model. The profile and the local files are known by now."""
        tokens = await self.tokenize(ask, probes.QUESTION)
        return self.with_ability(Ability.TOKENIZES, tokens is not None)

    async def study_parser(self, ask: Lookups) -> Self:
        """Learn what the server's reasoning parser does with the output of a model that has markers."""
        filings = await parser_probe.filings(self, ask)
        parses = any(filing.as_reasoning for filing in filings) or self.facts.parses
        return self.with_facts(filings=filings, parses=parses)

    async def study_tools(self, ask: Lookups) -> Self:
        """Learn what must be known of the tool parser even for requests without tools."""
        return self

    async def study_ability(self, ask: Lookups, ability: Ability) -> Self:
        """Probe an ability that only some requests need, when the first of them comes."""
        trial, prefill = self.probe(self.profile.setting_for(PromptState.OPEN)), Prefill(probes.THOUGHT, closed=True)
        match ability:
            case Ability.CONTINUES:
                return self.with_ability(ability, await self.continue_turn(ask, trial, prefill))
            case Ability.CONTINUES_WITH_MEDIA:  # media can travel only in messages
                return self.with_ability(ability, await continuation.as_message(self, ask, trial, prefill))
            case Ability.FORCES_A_CALL | Ability.FORCES_NAMED_CALL:
                found = await tool_probe.forced_choice(self, ask, named=ability is Ability.FORCES_NAMED_CALL)
                return self.with_facts(abilities={**self.facts.abilities, **found})
        return self.with_ability(ability, ability in (Ability.TAKES_KWARGS, Ability.PARSES_CALLS))

    def with_tool_parser(self, has_one: object) -> Self:
        """On most servers, it is the tool parser that enforces a tool choice."""
        abilities = (Ability.PARSES_CALLS, Ability.FORCES_A_CALL, Ability.FORCES_NAMED_CALL)
        return self.with_facts(abilities={**self.facts.abilities, **dict.fromkeys(abilities, bool(has_one))})

    async def vanishing_markers(self, ask: Lookups) -> bool:
        """Whether the server deletes the model's end marker whatever it is asked."""
        return False

    # Sending a request

    def history_form(self) -> str | None:
        return self.traits.thought_part if self.profile.history == PART else self.profile.history

    def prepare(self, body: Json, prefill: Prefill | None, *, reads_calls: bool) -> Reading:
        """Change `body` to ask for raw or exact text, where that does no harm."""
        return self.as_it_is(body)

    def as_it_is(self, body: Json) -> Reading:
        """How to read the reply to a request that has not been prepared."""
        return Reading(habits=parser_probe.habits(self.facts, body))

    def enforce_tool_choice(self, body: Json) -> None:
        """Spell a named tool choice so that the server obeys it."""

    def leave_calls_in_text(self, body: Json) -> None:
        """Keep the tools in the prompt, but ask nothing of a tool parser."""
        body.pop("tool_choice", None)

    def note_thinking(self, body: Json, *, thinks: bool, is_in_prompt: bool) -> None:
        """Tell the server in its own way whether the model is to think. `is_in_prompt`: the switch has been set."""

    def can_stream(self, body: Json) -> bool:
        """Whether a stream would be taken too, and add up to the same reply."""
        return all(body.get(name) is None or body[name] is False for name in fields.ONLY_WHOLE)

    def loses_order(self, body: Json) -> bool:
        """Whether only a stream would show that a call was made inside the thought."""
        return False

    def can_continue(self, body: Json) -> bool:
        """Whether anything in this request rules out continuing its turn."""
        return True

    def delays_grammar(self, body: Json) -> bool:
        """Whether a constraint binds only after the thought."""
        return parser_probe.habits(self.facts, body).splits_open

    def set_budget(self, body: Json, tokens: int) -> bool:
        """Use the server's own thinking budget, if it has one that works."""
        return False

    def request_running_usage(self, body: Json) -> tuple[str, ...]:
        """Ask for usage on every chunk of a stream. Returns the keys that the client will not have expected."""
        options = body.get("stream_options") or {}
        body["stream_options"] = options | {"include_usage": True, "continuous_usage_stats": True}
        return () if options.get("continuous_usage_stats") else ("usage",)

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """A request that makes the model go on from `prefill`, as its turn in `body`. None if there is no way."""
        return await continuation.as_message(self, ask, body, prefill)

    def prefill_messages(self, prefill: Prefill, text: str) -> list[Json]:
        """The ways to write a final assistant message that might render as `prefill`, whose text is `text`."""
        return [{"content": text}, {"reasoning_content": prefill.reasoning, "content": prefill.answer}]

    def keep_markers(self, body: Json, *, with_calls: bool) -> Noise:
        """Ask for special tokens if the markers are, or may be, among them. Returns the others that this exposes."""
        noise = self.noise(body, with_calls=with_calls)
        if special_tokens.markers_are_ordinary(self.facts, noise):
            return Noise()
        body["skip_special_tokens"] = False
        return noise

    def noise(self, body: Json, *, with_calls: bool) -> Noise:
        """The special tokens that are no markers, unless the client wants to see them."""
        return Noise() if body.get("skip_special_tokens") is False else self._noise[with_calls]

    @cached_property
    def _noise(self) -> dict[bool, Noise]:
        return {calls: special_tokens.noise_of(self.facts, with_calls=calls) for calls in (False, True)}

    # Reading a reply. Nothing here may do I/O.

    def tokens_made(self, chunk: Json) -> int | None:
        """What a sole choice has used, its end-of-turn token included, if its last chunk says so exactly."""
        return None

    def counts_after_the_end(self, body: Json, chunk: Json) -> bool:
        """Whether `tokens_made` is not in `chunk`, which ends a choice, but in the one after it."""
        return False

    def ended_by_request(self, body: Json, choice: Json) -> bool:
        """Whether it was one of the request's stop strings or stop tokens that ended a choice."""
        stop = choice.get(self.traits.stop_key or "")
        return isinstance(stop, str) or (isinstance(tokens := body.get("stop_token_ids"), list) and stop in tokens)

    def take_running_usage(self, chunk: Json, unexpected: tuple[str, ...], *, is_last: bool) -> Json | None:
        """The usage so far. The keys that the client does not expect are taken out of the chunk."""
        usage = chunk.pop("usage", None) if unexpected else chunk.get("usage")
        return usage if isinstance(dig(usage, "completion_tokens"), int) else None

    def stop_string(self, choice: Json) -> str | None:
        """The stop string at which the server ended a choice."""
        return text_at(choice, self.traits.stop_key) if self.traits.stop_key else None


def token_list(reply: Any) -> list[int] | None:
    tokens = dig(reply, "tokens")
    return tokens if isinstance(tokens, list) else None


def text_at(reply: Any, key: str) -> str | None:
    text = dig(reply, key)
    return text if isinstance(text, str) else None
