"""vLLM. Its reasoning parser cannot be switched off per request, but token ids show what that parser did."""

import contextlib
from typing import Self

from ...parsers.dialects import WELL_KNOWN
from ...templates import probes
from ...templates.history import PART
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ...templates.sources import Checkpoint
from ..jsonio import Json, dig
from ..transport.lookups import Lookups, Unavailable
from . import continuation, fields, parser_probe, tool_probe
from .base import Adapter, text_at, token_list
from .facts import Ability, Advice, Traits
from .reading import Reading, TextSource
from .spelling import SEPARATOR

# Some tokenizers tidy the spaces before punctuation when they decode, which a stream's text must not.
_SAMPLE = "Isn 't it , they ask ?\n\n  Yes ."


class Vllm(Adapter):
    traits = Traits(
        name="vllm",
        owner="vllm",
        continuation_fields={"continue_final_message": True, "add_generation_prompt": False},
        stop_key="stop_reason",
        thought_part=PART,
        advice=Advice(
            parser_off="start vLLM without --reasoning-parser",
            parser_on="start vLLM with the --reasoning-parser for this model",
            tools_on="start vLLM with --enable-auto-tool-choice and the --tool-call-parser for this model",
        ),
    )

    async def own_template(self, ask: Lookups) -> Checkpoint | None:
        with contextlib.suppress(Unavailable):  # it only spares look-ups, and some tokenizers make the route fail
            if source := text_at(await ask.get("/tokenizer_info"), "chat_template"):
                return Checkpoint("the upstream", source)
        return None

    async def _render(self, ask: Lookups, request: Json) -> str | None:
        tokens = await self._tokens(ask, request)
        return await self.detokenize(ask, tokens) if tokens else None

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        return token_list(await ask.post("/tokenize", self._text_request(text)))

    async def prompt_tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        return await self._tokens(ask, sketch(request, shorten=False))

    async def detokenize(self, ask: Lookups, tokens: list[int]) -> str | None:
        return text_at(await ask.post("/detokenize", {"model": self.facts.card.id, "tokens": tokens}), "prompt")

    async def study_routes(self, ask: Lookups) -> Self:
        """One token shows what comes back on request, and whether a parser counts reasoning."""
        reply = await ask.generate(self.probe(max_tokens=1, return_prompt_text=True, return_token_ids=True))
        parses = None if reply is None else dig(reply, "usage", "completion_tokens_details") is not None
        adapter = await super().study_routes(ask)
        adapter = adapter.with_facts(parses=parses, fingerprint=text_at(reply, "system_fingerprint"))
        adapter = adapter.with_ability(Ability.RETURNS_PROMPT, text_at(reply, "prompt_text"))
        # Versions from before the prompt's text leave out the ids of tokens that a parser holds back.
        gives_ids = "prompt_text" in (reply or ()) and dig(reply, "choices", 0, "token_ids")
        if gives_ids and (self.profile.dialect or not parses or await self._has_well_known_markers(ask)):
            return await adapter._study_spelling(ask)
        return adapter

    async def study_parser(self, ask: Lookups) -> Self:
        """Older versions count no reasoning. Not every set-up that has a parser takes a budget."""
        if self.facts.parses is False and self.facts.can(Ability.RETURNS_PROMPT):
            return self
        adapter = await super().study_parser(ask)
        has_budget = adapter.facts.parses and await ask.generate(self.probe(max_tokens=1, thinking_token_budget=1))
        return adapter.with_ability(Ability.HAS_BUDGET, has_budget)

    async def study_tools(self, ask: Lookups) -> Self:
        """Without a tool parser, it takes tools only under tool_choice none."""
        if await ask.generate(tool_probe.with_tools(self)) is not None:
            return self.with_tool_parser(True)
        request = tool_probe.with_tools(self, tool_choice="none", return_prompt_text=True)
        prompt = text_at(await ask.generate(request), "prompt_text") or probes.TOOL
        hides = probes.TOOL not in prompt and probes.TOOL in (await self.render(ask, tool_probe.with_tools(self)) or "")
        return self.with_tool_parser(False).with_ability(Ability.HIDES_UNCALLABLE_TOOLS, hides)

    async def study_ability(self, ask: Lookups, ability: Ability) -> Self:
        if ability is Ability.PARSES_CALLS:
            return await self.study_tools(ask)
        if ability is not Ability.TAKES_TOKEN_IDS:
            return await super().study_ability(ask, ability)
        tokens = await self.tokenize(ask, probes.QUESTION) or []  # older versions ignore them without a word
        reply = await ask.generate(self.probe(max_tokens=1, kv_transfer_params={"prompt_token_ids": tokens}))
        return self.with_ability(ability, dig(reply, "usage", "prompt_tokens") == len(tokens))

    def prepare(self, body: Json, prefill: Prefill | None, *, reads_calls: bool) -> Reading:
        facts, all_noise = self.facts, self.noise(body, with_calls=reads_calls)
        noise = self.keep_markers(body, with_calls=reads_calls)
        if body.get("skip_special_tokens") is False:
            body.setdefault("spaces_between_special_tokens", False)
        has_own_prompt = prefill or dig(body, "kv_transfer_params", "prompt_token_ids")
        prompt_key = "prompt_text" if facts.can(Ability.RETURNS_PROMPT) and not has_own_prompt else None
        private = fields.turn_on(body, "return_prompt_text", "prompt_text") if prompt_key else ()
        changes_text = facts.parses or facts.can(Ability.PARSES_CALLS) or noise
        if not (changes_text and self._ids_will_do(body, reads_calls)):
            habits = parser_probe.habits(facts, body)
            return Reading(habits=habits, prompt_key=prompt_key, private=private, noise=noise)
        private += fields.turn_on(body, "return_token_ids", "token_ids", "prompt_token_ids")
        return Reading(source=TextSource.TOKEN_IDS, prompt_key=prompt_key, private=private, noise=all_noise)

    def _ids_will_do(self, body: Json, reads_calls: bool) -> bool:
        facts, dialect, calls_are_parsed = self.facts, self.profile.dialect, fields.offers_tools(body)
        if not facts.can(Ability.GIVES_EXACT_TEXT) or body.get("echo") or (body.get("stop") and body.get("min_tokens")):
            return False
        if dialect and dialect.channels and facts.parses:  # its parser also knows the recipients that are no tools
            return reads_calls and not calls_are_parsed
        return reads_calls or not calls_are_parsed

    def leave_calls_in_text(self, body: Json) -> None:
        body["tool_choice"] = "none"
        if self.facts.can(Ability.HIDES_UNCALLABLE_TOOLS):
            body["chat_template_kwargs"] = {"tools": body["tools"]} | (body.get("chat_template_kwargs") or {})

    def can_stream(self, body: Json) -> bool:
        return super().can_stream(body) and not body.get("echo")  # that brings the prompt's logprobs

    def take_running_usage(self, chunk: Json, unexpected: tuple[str, ...], *, is_last: bool) -> Json | None:
        if self.facts.fingerprint:  # the chunk that has it may never reach the client
            chunk["system_fingerprint"] = self.facts.fingerprint
        return super().take_running_usage(chunk, unexpected, is_last=is_last)

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.facts.parses)

    def set_budget(self, body: Json, tokens: int) -> bool:
        if has_budget := self.facts.can(Ability.HAS_BUDGET):
            body["thinking_token_budget"] = tokens
        return has_budget

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """Templates close a final message's thought, so the exact way is to hand over the prompt's token ids."""
        rerenders = has_media(body["messages"]) or any(
            map(body.get, ("echo", "return_prompt_text", "kv_transfer_params"))
        )
        takes_ids = self.facts.can(Ability.TAKES_TOKEN_IDS) and not rerenders
        if takes_ids and (tokens := await self._extended(ask, body, prefill)):
            return body | {"kv_transfer_params": {"prompt_token_ids": tokens}}
        return await continuation.as_message(self, ask, body, prefill)

    async def _extended(self, ask: Lookups, body: Json, prefill: Prefill) -> list[int] | None:
        tokens = await self.prompt_tokens(ask, body)
        if not tokens or (prompt := await self.detokenize(ask, tokens)) is None:
            return None
        extended = await self.tokenize(ask, prompt + prefill.text(prompt, self.profile))
        # The last tokens may merge with the new text. If earlier ones differ, text cannot spell this prompt.
        return extended if extended and extended[: len(tokens[:-3])] == tokens[:-3] else None

    async def _has_well_known_markers(self, ask: Lookups) -> bool:
        """Where neither the template nor the vocabulary shows markers, only the server's parser knows them."""
        text = "\n".join(dialect.end for dialect in WELL_KNOWN if not dialect.channels)
        reply = await ask.post("/tokenize", self._text_request(text) | {"return_token_strs": True})
        return not set(text.split("\n")).isdisjoint(dig(reply, "token_strs") or ())

    async def _study_spelling(self, ask: Lookups) -> Self:
        """Local files serve only if they are of the server's tokenizer."""
        sample = _SAMPLE + (self.profile.closing)
        separator, tokens = await self.tokenize(ask, SEPARATOR), await self.tokenize(ask, sample)
        if not (separator and tokens):
            return self
        for locally in (True, False) if self.vocabulary else (False,):
            adapter = self.with_facts(separator=tuple(separator), decodes_locally=locally)
            *singly, together = await adapter.decode(ask, [*([token] for token in tokens), tokens]) or [""]
            if "".join(singly).lstrip().startswith(_SAMPLE) and "".join(together.split()) == "".join(sample.split()):
                return adapter.with_ability(Ability.GIVES_EXACT_TEXT, True)
        return self

    async def _tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        # Unlike chat, /tokenize knows past reasoning only as `reasoning`.
        messages = [
            {"reasoning": message["reasoning_content"]} | message if message.get("reasoning_content") else message
            for message in request["messages"]
        ]
        return token_list(await ask.post("/tokenize", request | {"model": self.facts.card.id, "messages": messages}))

    def _text_request(self, text: str) -> Json:
        return {"model": self.facts.card.id, "prompt": text, "add_special_tokens": False}
