"""trtllm-serve. It renders no prompt for us, refuses unknown fields, and its parser cannot be switched off."""

from typing import Self

from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ..jsonio import Json
from ..transport.lookups import Lookups
from . import parser_probe
from .base import Adapter, token_list
from .facts import Ability, Advice, Traits
from .reading import CHAT, Reading

_TOKENIZE = "/_internal/tokenize"


class TrtllmServe(Adapter):
    traits = Traits(
        name="trtllm-serve",
        owner="tensorrt_llm",
        efforts=("low", "medium", "high"),  # the levels that every version takes
        stop_key="stop_reason",
        advice=Advice(
            parser_off="start trtllm-serve without --reasoning_parser",
            parser_on="start trtllm-serve with the --reasoning_parser for this model",
            tools_on="start trtllm-serve with the --tool_parser for this model",
        ),
    )

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        tokens, leading = token_list(await ask.post(_TOKENIZE, {"prompt": text})), list(self.facts.leading_tokens)
        return tokens[len(leading) :] if tokens and tokens[: len(leading)] == leading else tokens

    async def study_routes(self, ask: Lookups) -> Self:
        leading = token_list(await ask.post(_TOKENIZE, {"prompt": ""}))
        adapter = self.able(Ability.TAKES_KWARGS, True).able(Ability.TOKENIZES, leading is not None)
        return adapter.knowing(leading_tokens=tuple(leading or ()))

    async def study_parser(self, ask: Lookups) -> Self:
        adapter = await super().study_parser(ask)
        if not adapter.facts.parses:
            return adapter
        reply = await ask.post(CHAT, self.probe(max_tokens=1, thinking_token_budget=1))  # older versions refuse it
        return adapter.able(Ability.HAS_BUDGET, reply is not None)

    def set_budget(self, body: Json, tokens: int) -> bool:
        if has_budget := self.facts.can(Ability.HAS_BUDGET):
            body["thinking_token_budget"] = tokens
        return has_budget

    def prepare(self, body: Json, *, continued: bool) -> Reading:
        return Reading(habits=parser_probe.habits(self.facts, body), exposed=self.keep_markers(body))

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """It takes a whole prompt as token ids, which leaves no place for media."""
        if not (self.template and self.template.checkpoint.whole_prompt and self.counts_tokens):
            return None
        if has_media(body["messages"]) or not (prompt := await self.template.render(sketch(body, shorten=False))):
            return None
        tokens = await self.encode(ask, prompt + prefill.text(prompt, self.profile))
        return body | {"prompt_token_ids": tokens} if tokens else None
