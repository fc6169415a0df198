"""What every adapter does. An adapter holds no state: learning something gives a new one."""

import asyncio
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from ...parsers import Dialect, PromptState
from ...parsers.dialects import candidates
from ...parsers.filters import TokenFilter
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
from ..transport.lookups import Lookups
from . import continuation, parser_probe
from .facts import Ability, Card, Facts, Traits
from .reading import Reading, Rewriter


@dataclass(frozen=True)
class Adapter:
    """Speaks to one kind of server about one model. `template` and `vocabulary` are that model's local files."""

    traits: ClassVar[Traits]

    facts: Facts
    template: Renderer | None = None
    vocabulary: Vocabulary | None = None

    @property
    def profile(self) -> Profile:
        return self.facts.profile

    @property
    def renders(self) -> bool:
        return self.facts.can(Ability.RENDERS)

    @property
    def counts_tokens(self) -> bool:
        return self.facts.can(Ability.TOKENIZES) or self.vocabulary is not None

    def knowing(self, **facts: Any) -> Self:
        return replace(self, facts=replace(self.facts, **facts))

    def able(self, ability: Ability, can: object) -> Self:
        return self.knowing(abilities={**self.facts.abilities, ability: bool(can)})

    @classmethod
    def route_to(cls, card: Card) -> str:
        """The path under which a switchboard offers the routes of the model's own server."""
        return ""

    # Looking things up

    async def identity(self, ask: Lookups) -> object:
        """Something that changes when the server comes back with another template."""
        prompt = await self.render(ask, self.probe()) or ""
        return prompt.rpartition(probes.QUESTION)[2]

    async def own_template(self, ask: Lookups) -> Checkpoint | None:
        return None

    async def render(self, ask: Lookups, request: Json) -> str | None:
        """The prompt as the server renders it."""
        return None

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        """The text's tokens, from the server's tokenizer."""
        return None

    async def detokenize(self, ask: Lookups, tokens: list[int]) -> str | None:
        """The tokens' text, from the server's tokenizer, special tokens included."""
        return None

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

    def probe(self, setting: Setting | None = None, **fields: Any) -> Json:
        """A request for this model with one short question."""
        question = f"What is 17 times 23? {probes.QUESTION}" + (f" {setting.text}" if setting and setting.text else "")
        kwargs = {"chat_template_kwargs": dict(setting.kwargs)} if setting and setting.kwargs else {}
        return {"model": self.facts.card.id, "messages": [probes.user(question)], **kwargs, **fields}

    async def study_routes(self, ask: Lookups) -> Self:
        """Learn what the server offers for this model. The profile and the local files are known by now."""
        tokens = await self.tokenize(ask, probes.QUESTION)
        return self.able(Ability.TOKENIZES, tokens is not None).able(Ability.TAKES_KWARGS, True)

    async def study_parser(self, ask: Lookups) -> Self:
        """Learn what the server's reasoning parser does with the output of a model that has markers."""
        filings = await parser_probe.filings(self, ask)
        parses = any(filing.as_reasoning for filing in filings) or self.facts.parses
        return self.knowing(filings=filings, parses=parses)

    async def study_ability(self, ask: Lookups, ability: Ability) -> Self:
        """Probe an ability that only some requests need, when the first of them comes."""
        if ability is Ability.TAKES_KWARGS:
            return self.able(ability, True)
        trial, prefill = self.probe(self.profile.setting_for(PromptState.OPEN)), Prefill(probes.THOUGHT, closed=True)
        if ability is Ability.CONTINUES_WITH_MEDIA:  # media can travel only in messages
            return self.able(ability, await continuation.as_message(self, ask, trial, prefill))
        return self.able(ability, ability is Ability.CONTINUES and await self.continue_turn(ask, trial, prefill))

    async def vanishing_markers(self, ask: Lookups) -> bool:
        """Whether the server deletes the model's end marker whatever it is asked."""
        return False

    # Sending a request

    def history_form(self) -> str | None:
        return self.traits.thought_part if self.profile.history == PART else self.profile.history

    def prepare(self, body: Json, *, continued: bool) -> Reading:
        """Change `body` to ask for raw text, where that does no harm."""
        return Reading(habits=parser_probe.habits(self.facts, body))

    def enforce_tool_choice(self, body: Json) -> None:
        """Spell a named tool choice so that the server obeys it."""

    def can_stream(self, body: Json) -> bool:
        """Whether the server would also take this request as a stream."""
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

    def keep_markers(self, body: Json) -> frozenset[str]:
        """Keep special tokens if the markers are, or may be, among them. Returns those that this exposes."""
        special = self.facts.special_tokens
        are_ordinary = special is not None and len(self.noise) == len(special)
        if are_ordinary or body.get("skip_special_tokens") is False:
            return frozenset()
        body["skip_special_tokens"] = False
        return self._noise_texts

    @cached_property
    def noise(self) -> dict[int, str]:
        """The special tokens that are part of no marker, by id."""
        markers = "\0".join(marker for dialect in candidates(self.profile.dialect) for marker in dialect.markers)
        return {token: text for token, text in (self.facts.special_tokens or {}).items() if text not in markers}

    @cached_property
    def _noise_texts(self) -> frozenset[str]:
        return frozenset(self.noise.values())

    # Reading a reply. Nothing here may do I/O.

    def rewriter(
        self, body: Json, reading: Reading, dialect: Dialect | None, state: PromptState, noise: TokenFilter
    ) -> Rewriter | None:
        """For one choice, where the text is not in the usual fields."""
        return None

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
