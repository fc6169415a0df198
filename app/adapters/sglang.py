"""SGLang."""

import re
from typing import Self

from ...templates.history import PART
from ...templates.messages import sketch
from ...templates.prefill import Prefill
from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from . import parser_probe
from .base import Adapter, text_at, token_list
from .facts import Ability, Advice, Traits
from .reading import Reading

# These parsers work on token ids. Unseparated, they merge thought and answer with no marker between.
_LOSES_MARKERS = re.compile("deepseek.?v4|inkling|ergo", re.I)


class SGLang(Adapter):
    traits = Traits(
        name="sglang",
        owner="sglang",
        continuation_fields={"continue_final_message": True},
        stop_key="matched_stop",
        thought_part=PART,
        advice=Advice(
            parser_off="start SGLang without --reasoning-parser",
            parser_on="start SGLang with the --reasoning-parser for this model",
            tools_on="start SGLang with the --tool-call-parser for this model",
        ),
    )

    async def render(self, ask: Lookups, request: Json) -> str | None:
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

    async def study_routes(self, ask: Lookups) -> Self:
        info = await ask.get("/model_info") or await ask.get("/get_model_info")
        parser = dig(info, "reasoning_parser")
        if isinstance(info, dict) and "reasoning_parser" not in info:
            parser = dig(await ask.get("/get_server_info"), "reasoning_parser")
        must_separate = bool(_LOSES_MARKERS.search(f"{parser} {dig(info, 'architectures')}"))
        adapter = (await super().study_routes(ask)).able(Ability.GIVES_RAW_TEXT, not must_separate)
        return adapter if info is None else adapter.knowing(parses=bool(parser) or must_separate)

    def prepare(self, body: Json, *, continued: bool) -> Reading:
        # The tool parser would take a call drafted in the thought, and fail on a forced call after one.
        offers_tools = body.get("tools") and body.get("tool_choice") != "none"
        raw = self.facts.abilities.get(Ability.GIVES_RAW_TEXT, True) and not offers_tools
        body["separate_reasoning"] = not raw
        exposed = self.keep_markers(body)
        return (
            Reading(exposed=exposed) if raw else Reading(habits=parser_probe.habits(self.facts, body), exposed=exposed)
        )

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.facts.parses)

    def prefill_messages(self, prefill: Prefill, text: str) -> list[Json]:
        return [{"content": text}]  # it appends the text to the generation prompt

    async def study_parser(self, ask: Lookups) -> Self:
        return self if self.facts.parses is False else await super().study_parser(ask)

    async def _tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        # Chat ignores add_generation_prompt, so /tokenize must not see it.
        body = {key: value for key, value in request.items() if key != "add_generation_prompt"}
        return token_list(await ask.post("/tokenize", body | {"model": self.facts.card.id}))
