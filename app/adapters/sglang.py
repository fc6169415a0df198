"""SGLang."""

import re
from typing import ClassVar

from ...templates.history import PART
from ...templates.messages import sketch
from ...templates.prefill import Prefill
from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from .base import Adapter, Reading, text_at, token_list

# These parsers work on token ids. Unseparated, they merge thought and answer with no marker between.
_LOSES_MARKERS = re.compile("deepseek.?v4|inkling|ergo", re.I)


class SGLang(Adapter):
    name = "sglang"
    owner = "sglang"
    is_unknown = False
    continuation_fields: ClassVar[Json | None] = {"continue_final_message": True}
    stop_key = "matched_stop"
    thought_part = PART
    parser_off = "start SGLang without --reasoning-parser"
    parser_on = "start SGLang with the --reasoning-parser for this model"

    _must_separate = False

    async def render(self, ask: Lookups, request: Json) -> str | None:
        if not (tokens := await self._tokens(ask, request)):
            return None
        body = {"model": self.card.id, "tokens": tokens, "skip_special_tokens": False}
        return text_at(await ask.post("/detokenize", body), "text")

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        body = {"model": self.card.id, "prompt": text, "add_special_tokens": False}
        return token_list(await ask.post("/tokenize", body))

    async def prompt_tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        return await self._tokens(ask, sketch(request, shorten=False))

    async def study(self, ask: Lookups) -> None:
        info = await ask.get("/model_info") or await ask.get("/get_model_info")
        parser = dig(info, "reasoning_parser")
        if isinstance(info, dict) and "reasoning_parser" not in info:
            parser = dig(await ask.get("/get_server_info"), "reasoning_parser")
        self._must_separate = bool(_LOSES_MARKERS.search(f"{parser} {dig(info, 'architectures')}"))
        if info is not None:
            self.parses = bool(parser) or self._must_separate
        await super().study(ask)

    def prepare(self, ask: Lookups, body: Json, *, continued: bool) -> Reading:
        # The tool parser would take a call drafted in the thought, and fail on a forced call after one.
        raw = not (self._must_separate or (body.get("tools") and body.get("tool_choice") != "none"))
        body["separate_reasoning"] = not raw
        exposed = self._keep_markers(body)
        return Reading(exposed=exposed) if raw else Reading(habits=self._habits(body), exposed=exposed)

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.parses)

    def _prefill_messages(self, prefill: Prefill, text: str) -> list[Json]:
        return [{"content": text}]  # it appends the text to the generation prompt

    async def _study_parser(self, ask: Lookups) -> None:
        if self.parses is not False:
            await super()._study_parser(ask)

    async def _tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        # Chat ignores add_generation_prompt, so /tokenize must not see it.
        body = {key: value for key, value in request.items() if key != "add_generation_prompt"}
        return token_list(await ask.post("/tokenize", body | {"model": self.card.id}))
