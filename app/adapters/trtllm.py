"""trtllm-serve. It renders no prompt for us, refuses unknown fields, and its parser cannot be switched off."""

from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ..jsonio import Json
from ..transport.lookups import Lookups
from .base import CHAT, Adapter, Reading, token_list


class TrtllmServe(Adapter):
    name = "trtllm-serve"
    owner = "tensorrt_llm"
    is_unknown = False
    efforts = ("low", "medium", "high")  # the levels that every version takes
    stop_key = "stop_reason"
    parser_off = "start trtllm-serve without --reasoning_parser"
    parser_on = "start trtllm-serve with the --reasoning_parser for this model"

    _has_budget = False
    _added: list[int] | None = None  # what its tokenizer puts before any text

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        if self._added is None:
            self._added = token_list(await ask.post("/_internal/tokenize", {"prompt": ""}))
        if self._added is None:
            return None
        tokens = token_list(await ask.post("/_internal/tokenize", {"prompt": text}))
        return tokens[len(self._added) :] if tokens and tokens[: len(self._added)] == self._added else tokens

    async def study(self, ask: Lookups) -> None:
        await super().study(ask)
        if self.parses:  # only newer versions know the field
            self._has_budget = await ask.post(CHAT, self.probe(max_tokens=1, thinking_token_budget=1)) is not None

    def set_budget(self, body: Json, tokens: int) -> bool:
        if self._has_budget:
            body["thinking_token_budget"] = tokens
        return self._has_budget

    def prepare(self, ask: Lookups, body: Json, *, continued: bool) -> Reading:
        return Reading(habits=self._habits(body), exposed=self._keep_markers(body))

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """It takes a whole prompt as token ids, which leaves no place for media."""
        if not (self.template and self.template.checkpoint.whole_prompt and self.counts_tokens):
            return None
        if has_media(body["messages"]) or not (prompt := await self.template.render(sketch(body, shorten=False))):
            return None
        tokens = await self.encode(ask, prompt + prefill.text(prompt, self.profile))
        return body | {"prompt_token_ids": tokens} if tokens else None
