"""vLLM. Its reasoning parser cannot be switched off per request, but token ids show what that parser did."""

from functools import partial
from typing import ClassVar

from ...parsers.dialects import candidates
from ...parsers.rejoin import Habits
from ...templates import probes
from ...templates.history import PART
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ...templates.sources import Checkpoint
from ..jsonio import Json, dig
from ..transport.lookups import Lookups, Unavailable
from .base import CHAT, Adapter, Reading, text_at, token_list
from .vllm_tokens import TokenTrail


class Vllm(Adapter):
    name = "vllm"
    owner = "vllm"
    is_unknown = False
    continuation_fields: ClassVar[Json | None] = {"continue_final_message": True, "add_generation_prompt": False}
    stop_key = "stop_reason"
    thought_part = PART
    parser_off = "start vLLM without --reasoning-parser"
    parser_on = "start vLLM with the --reasoning-parser for this model"

    _returns_prompt = False
    _marker_ids: dict[int, str] | None = None

    async def own_template(self, ask: Lookups) -> Checkpoint | None:
        source = text_at(await ask.get("/tokenizer_info"), "chat_template")
        return Checkpoint("the upstream", source) if source else None

    async def render(self, ask: Lookups, request: Json) -> str | None:
        tokens = await self._tokens(ask, request)
        return await self._detokenize(ask, tokens) if tokens else None

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        return token_list(await ask.post("/tokenize", self._text_request(text)))

    async def prompt_tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        return await self._tokens(ask, sketch(request, shorten=False))

    async def study(self, ask: Lookups) -> None:
        """One token shows whether the prompt comes back, and whether a parser counts reasoning."""
        reply = await ask.post(CHAT, self.probe(max_tokens=1, return_prompt_text=True))
        self._returns_prompt = bool(text_at(reply, "prompt_text"))
        self.parses = reply and dig(reply, "usage", "completion_tokens_details") is not None
        self._marker_ids = await self._single_tokens(ask)
        await super().study(ask)

    def prepare(self, ask: Lookups, body: Json, *, continued: bool) -> Reading:
        exposed = self._keep_markers(body)
        if body.get("skip_special_tokens") is False:
            body.setdefault("spaces_between_special_tokens", False)
        reading = Reading(habits=Habits() if self._marker_ids else self._habits(body))
        if self._returns_prompt and not continued and not dig(body, "kv_transfer_params", "prompt_token_ids"):
            reading.prompt_key = "prompt_text"
            reading.private += _turn_on(body, "return_prompt_text", "prompt_text")
        # A whole response loses everything after a call that was only drafted.
        may_lose_text = self.parses or (body.get("tools") and not body.get("stream"))
        markers = self._marker_ids if may_lose_text and not body.get("echo") else None
        if markers or exposed:
            reading.private += _turn_on(body, "return_token_ids", "token_ids", "prompt_token_ids")
            noise = self._noise if exposed else {}
            reading.trail = partial(TokenTrail, body, markers or {}, noise, partial(self._detokenize_if_able, ask))
        return reading

    def can_stream(self, body: Json) -> bool:
        return body.get("prompt_logprobs") is None and not body.get("use_beam_search")

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.parses)

    def set_budget(self, body: Json, tokens: int) -> bool:
        if self.parses:
            body["thinking_token_budget"] = tokens
        return bool(self.parses)

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """Templates close a final message's thought, so the exact way is to hand over the prompt's token ids."""
        rerenders = has_media(body["messages"]) or any(
            map(body.get, ("echo", "return_prompt_text", "kv_transfer_params"))
        )
        if not rerenders and await self._takes_token_ids(ask) and (tokens := await self._extended(ask, body, prefill)):
            return body | {"kv_transfer_params": {"prompt_token_ids": tokens}}
        return await self._continue_as_message(ask, body, prefill)

    async def _extended(self, ask: Lookups, body: Json, prefill: Prefill) -> list[int] | None:
        tokens = await self.prompt_tokens(ask, body)
        if not tokens or (prompt := await self._detokenize(ask, tokens)) is None:
            return None
        extended = await self.tokenize(ask, prompt + prefill.text(prompt, self.profile))
        # The last tokens may merge with the new text. If earlier ones differ, text cannot spell this prompt.
        return extended if extended and extended[: len(tokens[:-3])] == tokens[:-3] else None

    async def _takes_token_ids(self, ask: Lookups) -> bool:
        """Older versions ignore them without a word."""
        if "token ids" not in self._abilities:
            tokens = await self.tokenize(ask, probes.QUESTION) or []
            reply = await ask.post(CHAT, self.probe(max_tokens=1, kv_transfer_params={"prompt_token_ids": tokens}))
            self._abilities["token ids"] = dig(reply, "usage", "prompt_tokens") == len(tokens)
        return self._abilities["token ids"]

    async def _study_parser(self, ask: Lookups) -> None:
        """Older versions count no reasoning, and some markers are not single tokens."""
        if not self._returns_prompt or (self.parses and not self._marker_ids):
            await super()._study_parser(ask)

    async def _single_tokens(self, ask: Lookups) -> dict[int, str]:
        """The start and end markers that have a token of their own."""
        dialects = [dialect for dialect in candidates(self.profile.dialect) if not dialect.channels]
        text = "\n".join(marker for dialect in dialects for marker in dialect.starts + dialect.ends)
        reply = await ask.post("/tokenize", self._text_request(text) | {"return_token_strs": True})
        ids = dict(zip(dig(reply, "token_strs") or (), token_list(reply) or (), strict=False))
        whole = [d for d in dialects if ids.keys() & d.starts and ids.keys() & d.ends]
        return {ids[marker]: marker for d in whole for marker in d.starts + d.ends if marker in ids}

    async def _tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        # Unlike chat, /tokenize knows past reasoning only as `reasoning`.
        messages = [
            {"reasoning": message["reasoning_content"]} | message if message.get("reasoning_content") else message
            for message in request["messages"]
        ]
        return token_list(await ask.post("/tokenize", request | {"model": self.card.id, "messages": messages}))

    async def _detokenize(self, ask: Lookups, tokens: list[int]) -> str | None:
        return text_at(await ask.post("/detokenize", {"model": self.card.id, "tokens": tokens}), "prompt")

    async def _detokenize_if_able(self, ask: Lookups, tokens: list[int]) -> str | None:
        try:
            return await self._detokenize(ask, tokens)
        except Unavailable:
            return None

    def _text_request(self, text: str) -> Json:
        return {"model": self.card.id, "prompt": text, "add_special_tokens": False}


def _turn_on(body: Json, option: str, *keys: str) -> tuple[str, ...]:
    """Returns the reply's `keys`, unless the client has asked for them too."""
    asked, body[option] = body.get(option), True
    return () if asked else keys
