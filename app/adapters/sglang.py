"""SGLang."""

import re
from dataclasses import replace
from typing import Any, Self

from ...parsers import PromptState
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from . import constraints, continuation, fields, parser_probe
from .base import Adapter, text_at, token_list
from .facts import Ability, Advice, Traits
from .reading import Reading, TextSource

# These parsers work on token ids. Unseparated, they merge thought and answer with no marker between.
_LOSES_MARKERS = re.compile("deepseek.?v4|inkling|ergo", re.I)
_RUNS_WITHOUT_TOOLS = ("minimax-m3",)  # tool parsers
# With these, the tokens hold text that the server cuts off in ways that we cannot follow.
_OTHER_STOPS = ("stop_token_ids", "stop_regex")


class SGLang(Adapter):
    traits = Traits(
        name="sglang",
        owner="sglang",
        continuation_fields={"continue_final_message": True},
        stop_key="matched_stop",
        reads_effort=True,
        advice=Advice(
            parser_off="start SGLang without --reasoning-parser",
            parser_on="start SGLang with the --reasoning-parser for this model",
            tools_on="start SGLang with the --tool-call-parser for this model",
        ),
    )

    async def _render(self, ask: Lookups, request: Json) -> str | None:
        tokens = await self._tokens(ask, request)
        return await self.detokenize(ask, tokens) if tokens else None

    async def detokenize(self, ask: Lookups, tokens: list[int]) -> str | None:
        body = {"model": self.facts.card.id, "tokens": tokens, "skip_special_tokens": False}
        return text_at(await ask.post("/detokenize", body), "text")

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        body = {"model": self.facts.card.id, "prompt": text, "add_special_tokens": False}
        return token_list(await ask.post("/tokenize", body))

    async def prompt_tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        return await self._tokens(ask, sketch(request, shorten=False))

    async def tokenizer_place(self, ask: Lookups) -> str | None:
        return text_at(await self._info(ask), "tokenizer_path")

    async def study_routes(self, ask: Lookups) -> Self:
        info, adapter = await self._info(ask), await super().study_routes(ask)
        if not isinstance(info, dict):
            return adapter
        if "reasoning_parser" not in info:
            info |= await ask.get("/get_server_info") or {}
        parser, tool_parser = info.get("reasoning_parser"), info.get("tool_call_parser")
        must_separate = bool(_LOSES_MARKERS.search(f"{parser} {info.get('architectures')}"))
        adapter = adapter.with_ability(Ability.GIVES_RAW_TEXT, not must_separate)
        adapter = adapter.with_ability(Ability.PARSES_CALLS_ALWAYS, tool_parser in _RUNS_WITHOUT_TOOLS)
        adapter = adapter.with_tool_parser(tool_parser or must_separate or "tool_call_parser" not in info)
        return adapter.with_facts(parses=bool(parser) or must_separate)

    async def study_tools(self, ask: Lookups) -> Self:
        """Past its tool parser, the text shows only in logprobs. Not every set-up has them, or spells them right."""
        if not (self.facts.can(Ability.PARSES_CALLS) and self.facts.can(Ability.GIVES_RAW_TEXT)):
            return self
        raw = {"separate_reasoning": False, "skip_special_tokens": False}
        choice = dig(await ask.generate(self.probe(max_tokens=8, logprobs=True) | raw), "choices", 0)
        spelled = b"".join(map(fields.bytes_of, dig(choice, "logprobs", "content") or ())).decode(errors="replace")
        text = (dig(choice, "message", "content") or "").strip()
        return self.with_ability(Ability.GIVES_EXACT_TEXT, spelled and text in spelled)

    def prepare(self, body: Json, prefill: Prefill | None, *, reads_calls: bool) -> Reading:
        facts, offers_tools = self.facts, fields.offers_tools(body)
        parses_calls = facts.abilities.get(Ability.PARSES_CALLS, True) and offers_tools
        parses_calls |= facts.can(Ability.PARSES_CALLS_ALWAYS)
        all_noise = self.noise(body, with_calls=reads_calls)
        noise = self.keep_markers(body, with_calls=reads_calls)
        if facts.abilities.get(Ability.GIVES_RAW_TEXT, True) and not parses_calls:
            body["separate_reasoning"] = False
            return Reading(noise=noise)
        if not (self._logprobs_will_do(body) and (reads_calls or not offers_tools)):
            body["separate_reasoning"] = True  # or the tool parser would take a call that is drafted in the thought
            return Reading(habits=parser_probe.habits(facts, body), noise=noise)
        body["separate_reasoning"] = fields.forces_call(body)  # it cannot parse a forced call after a thought
        ends = all_noise.tokens.union(end for end in self.profile.turn_ends if end not in "\0".join(all_noise.markers))
        private = fields.turn_on(body, "logprobs", "logprobs")
        return Reading(source=TextSource.LOGPROBS, private=private, noise=replace(all_noise, tokens=ends))

    def _logprobs_will_do(self, body: Json) -> bool:
        stops_otherwise = any(map(body.get, _OTHER_STOPS)) or (body.get("stop") and body.get("min_tokens"))
        return self.facts.can(Ability.GIVES_EXACT_TEXT) and not (stops_otherwise or body.get("echo"))

    def note_thinking(self, body: Json, *, thinks: bool, is_in_prompt: bool) -> None:
        """It makes a grammar wait for an end marker unless these say that no thought will come."""
        if self.facts.parses and is_in_prompt and not thinks:
            kwargs = body.get("chat_template_kwargs") or {}
            body["chat_template_kwargs"] = {"thinking": False, "enable_thinking": False} | kwargs

    def can_stream(self, body: Json) -> bool:
        return super().can_stream(body) and not body.get("return_token_ids")

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """After a closed thought a grammar must bind at once. Only a prompt in token ids lets us say so."""
        request = await continuation.as_message(self, ask, body, prefill)
        has_grammar = constraints.constraint_of(body) or fields.forces_call(body)
        if not (request and has_grammar and prefill.closed and self.facts.parses) or has_media(body["messages"]):
            return request
        if not (tokens := await self.prompt_tokens(ask, request)):
            return request
        off = self.profile.setting_for(PromptState.CLOSED)
        kwargs = {"thinking": False, "enable_thinking": False, **(off.kwargs if off else {})}
        return body | {"input_ids": tokens, "chat_template_kwargs": kwargs, "reasoning_effort": "none"}

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.facts.parses)

    def prefill_messages(self, prefill: Prefill, text: str) -> list[Json]:
        return [{"content": text}]  # it appends the text to the generation prompt

    async def study_parser(self, ask: Lookups) -> Self:
        return self if self.facts.parses is False else await super().study_parser(ask)

    async def _info(self, ask: Lookups) -> Any:
        return await ask.get("/model_info") or await ask.get("/get_model_info")

    async def _tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        # Chat ignores add_generation_prompt, so /tokenize must not see it.
        body = {key: value for key, value in request.items() if key != "add_generation_prompt"}
        return token_list(await ask.post("/tokenize", body | {"model": self.facts.card.id}))
