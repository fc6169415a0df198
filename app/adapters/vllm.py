"""vLLM. Its reasoning parser cannot be switched off per request, but token ids show what that parser did."""

from typing import Self

from ...parsers import Dialect, PromptState
from ...parsers.dialects import candidates
from ...parsers.filters import TokenFilter
from ...parsers.rejoin import Habits
from ...templates import probes
from ...templates.history import PART
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ...templates.sources import Checkpoint
from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from . import continuation, parser_probe
from .base import Adapter, text_at, token_list
from .facts import Ability, Advice, Traits
from .reading import CHAT, Reading, Rewriter, TextSource
from .vllm_tokens import TokenTrail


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
        source = text_at(await ask.get("/tokenizer_info"), "chat_template")
        return Checkpoint("the upstream", source) if source else None

    async def render(self, ask: Lookups, request: Json) -> str | None:
        tokens = await self._tokens(ask, request)
        return await self.detokenize(ask, tokens) if tokens else None

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        return token_list(await ask.post("/tokenize", self._text_request(text)))

    async def prompt_tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        return await self._tokens(ask, sketch(request, shorten=False))

    async def detokenize(self, ask: Lookups, tokens: list[int]) -> str | None:
        return text_at(await ask.post("/detokenize", {"model": self.facts.card.id, "tokens": tokens}), "prompt")

    async def study_routes(self, ask: Lookups) -> Self:
        """One token shows whether the prompt comes back, and whether a parser counts reasoning."""
        reply = await ask.post(CHAT, self.probe(max_tokens=1, return_prompt_text=True))
        parses = None if reply is None else dig(reply, "usage", "completion_tokens_details") is not None
        adapter = (await super().study_routes(ask)).able(Ability.RETURNS_PROMPT, text_at(reply, "prompt_text"))
        return adapter.knowing(parses=parses, marker_ids=await self._single_tokens(ask))

    async def study_parser(self, ask: Lookups) -> Self:
        """Older versions count no reasoning, and some markers are not single tokens."""
        facts = self.facts
        if not facts.can(Ability.RETURNS_PROMPT) or (facts.parses and not facts.marker_ids):
            return await super().study_parser(ask)
        return self

    async def study_ability(self, ask: Lookups, ability: Ability) -> Self:
        if ability is not Ability.TAKES_TOKEN_IDS:
            return await super().study_ability(ask, ability)
        tokens = await self.tokenize(ask, probes.QUESTION) or []  # older versions ignore them without a word
        reply = await ask.post(CHAT, self.probe(max_tokens=1, kv_transfer_params={"prompt_token_ids": tokens}))
        return self.able(ability, dig(reply, "usage", "prompt_tokens") == len(tokens))

    def prepare(self, body: Json, *, continued: bool) -> Reading:
        facts, exposed = self.facts, self.keep_markers(body)
        if body.get("skip_special_tokens") is False:
            body.setdefault("spaces_between_special_tokens", False)
        has_own_prompt = continued or dig(body, "kv_transfer_params", "prompt_token_ids")
        prompt_key = "prompt_text" if facts.can(Ability.RETURNS_PROMPT) and not has_own_prompt else None
        private = _turn_on(body, "return_prompt_text", "prompt_text") if prompt_key else ()
        if reads_ids := bool(self._restorable(body) or exposed):
            private += _turn_on(body, "return_token_ids", "token_ids", "prompt_token_ids")
        return Reading(
            source=TextSource.TOKEN_IDS if reads_ids else TextSource.FIELDS,
            habits=Habits() if facts.marker_ids else parser_probe.habits(facts, body),
            prompt_key=prompt_key,
            private=private,
            exposed=exposed,
        )

    def rewriter(
        self, body: Json, reading: Reading, dialect: Dialect | None, state: PromptState, noise: TokenFilter
    ) -> Rewriter | None:
        if reading.source is not TextSource.TOKEN_IDS:
            return None
        return TokenTrail(body, self._restorable(body), self.noise if reading.exposed else {}, dialect, state, noise)

    def _restorable(self, body: Json) -> dict[int, str]:
        # A whole response loses everything after a call that was only drafted.
        may_lose_text = self.facts.parses or (body.get("tools") and not body.get("stream"))
        return dict(self.facts.marker_ids) if may_lose_text and not body.get("echo") else {}

    def can_stream(self, body: Json) -> bool:
        return body.get("prompt_logprobs") is None and not body.get("use_beam_search")

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.facts.parses)

    def set_budget(self, body: Json, tokens: int) -> bool:
        if self.facts.parses:
            body["thinking_token_budget"] = tokens
        return bool(self.facts.parses)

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
        return token_list(await ask.post("/tokenize", request | {"model": self.facts.card.id, "messages": messages}))

    def _text_request(self, text: str) -> Json:
        return {"model": self.facts.card.id, "prompt": text, "add_special_tokens": False}


def _turn_on(body: Json, option: str, *keys: str) -> tuple[str, ...]:
    """Returns the reply's `keys`, unless the client has asked for them too."""
    asked, body[option] = body.get(option), True
    return () if asked else keys
