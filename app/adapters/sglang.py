"""SGLang. A field switches its reasoning parser off, and a prompt in token ids gets past its tool parser."""

import re

from ...parsers import PromptState
from ...parsers.tool_calls.grammars import Grammar
from ...templates import probes
from ...templates.chat import Message, string_at
from ...templates.messages import has_media
from ...templates.prefill import Prefill
from ...templates.request import ChatRequest, kwargs_of, without
from ..jsonio import Json
from ..transport.lookups import Lookups
from . import constraints, fields
from .base import Adapter, token_list
from .facts import Ability, Advice, Findings, Traits
from .probes import COMMON, grammars, prompt_state, reasoning_parser, routes, tool_parser

# These parsers work on token ids. Unseparated, they merge thought and answer with no marker between.
_LOSES_MARKERS = re.compile("deepseek.?v4|inkling|ergo", re.I)
# Tool parsers that differ from the rest.
_RUNS_WITHOUT_TOOLS = ("minimax-m3",)
_BINDS_EVERY_CALL = ("glm47", "flint", "kimi_k3")
_BINDS_EVERY_TURN = ("response_template",)  # without tools, its grammar would forbid the call
# /tokenize refuses a stream, and renders by add_generation_prompt although chat ignores it.
_NOT_FOR_TOKENIZE = ("stream", "stream_options", "add_generation_prompt")
_THINKING_OFF: dict[str, object] = {"thinking": False, "enable_thinking": False}


async def _model_info(lookups: Lookups) -> Json | None:
    return await lookups.get("/model_info") or await lookups.get("/get_model_info")


async def _flags(adapter: Adapter, lookups: Lookups) -> Findings:
    if (info := await _model_info(lookups)) is None:
        return {}
    if "reasoning_parser" not in info:
        info |= await lookups.get("/get_server_info") or {}
    parser, calls = info.get("reasoning_parser"), info.get("tool_call_parser")
    must_separate = bool(_LOSES_MARKERS.search(f"{parser} {info.get('architectures')}"))
    findings = tool_parser.found(calls or must_separate or "tool_call_parser" not in info)
    findings["parses"] = bool(parser) or must_separate
    findings[Ability.GIVES_RAW_TEXT] = not must_separate
    findings[Ability.PARSES_CALLS_ALWAYS] = calls in _RUNS_WITHOUT_TOOLS
    findings[Ability.BINDS_EVERY_CALL] = calls in _BINDS_EVERY_CALL
    if calls in _BINDS_EVERY_TURN:
        findings[Ability.TAKES_TOKEN_IDS] = False
    return findings


async def _token_ids(adapter: Adapter, lookups: Lookups) -> Findings:
    if Ability.TAKES_TOKEN_IDS in adapter.facts.abilities:
        return {}
    tokens = await adapter.prompt_tokens(lookups, {"messages": [probes.user()]}) or []
    return await routes.takes_token_ids(adapter, lookups, tokens, input_ids=tokens)


class SGLang(Adapter):
    traits = Traits(
        name="sglang",
        owner="sglang",
        continuation_fields={"continue_final_message": True},
        parser_fields={"separate_reasoning": True},  # or the tool parser would take a call drafted in the thought
        stop_key="matched_stop",
        reads_effort=True,
        parser_delays_grammars=True,
        advice=Advice(
            parser_off="start SGLang without --reasoning-parser",
            tools_on="start SGLang with the --tool-call-parser for this model",
            grammars_on="use SGLang 0.5.4 or later, with --grammar-backend xgrammar",
        ),
    )
    first_probes = (
        *(_flags, routes.tokenizes, reasoning_parser.sample, _token_ids),
        *(prompt_state.of_unmarked_thoughts, prompt_state.of_usual_settings),
    )
    later_probes = COMMON | {Ability.TAKES_TOKEN_IDS: _token_ids, Ability.ENFORCES_GRAMMARS: grammars.is_accepted}

    async def _render(self, lookups: Lookups, request: ChatRequest) -> str | None:
        if not (tokens := await self.prompt_tokens(lookups, request)):
            return None
        body = {"model": self.facts.card.id, "tokens": tokens, "skip_special_tokens": False}
        return string_at(await lookups.post("/detokenize", body), "text")

    async def tokenize(self, lookups: Lookups, text: str) -> list[int] | None:
        body = {"model": self.facts.card.id, "prompt": text, "add_special_tokens": False}
        return token_list(await lookups.post("/tokenize", body))

    async def prompt_tokens(self, lookups: Lookups, request: ChatRequest) -> list[int] | None:
        body = without(request, _NOT_FOR_TOKENIZE) | {"model": self.facts.card.id}
        return token_list(await lookups.post("/tokenize", body))

    async def tokenizer_place(self, lookups: Lookups) -> str | None:
        return string_at(await _model_info(lookups), "tokenizer_path")

    async def raw_request(self, lookups: Lookups, body: ChatRequest, *, reads_all_calls: bool) -> ChatRequest | None:
        facts, raw = self.facts, body | {"separate_reasoning": False}
        if not facts.may(Ability.GIVES_RAW_TEXT):
            return None
        always_parses = facts.can(Ability.PARSES_CALLS_ALWAYS)
        parses_offered_tools = fields.offers_tools(body) and facts.may(Ability.PARSES_CALLS)
        if not (always_parses or parses_offered_tools):
            return raw
        # Tools that may not be called would be left out of the prompt, unless that is rendered already.
        if not reads_all_calls or not (tokens := body.get("input_ids") or await self._input_ids(lookups, body)):
            return None
        return raw | {"input_ids": tokens, "tool_choice": "none", "tools": probes.TOOLS if always_parses else None}

    def with_grammar(self, body: ChatRequest, grammar: Grammar) -> ChatRequest | None:
        """The parsers that work on token ids have a renderer of their own, which reads `response_format`."""
        return super().with_grammar(body, grammar) if self.facts.may(Ability.GIVES_RAW_TEXT) else None

    async def continued(self, lookups: Lookups, body: ChatRequest, prefill: Prefill) -> ChatRequest | None:
        """After a closed thought a grammar must bind at once. Only a prompt in token ids lets us say so."""
        has_grammar = constraints.has_grammar(body) or fields.forces_call(body)
        would_wait_in_vain = prefill.closed and self.facts.parses
        request = await self.continued_as_message(lookups, body, prefill)
        if not (has_grammar and would_wait_in_vain):
            return request
        if not (request and (tokens := await self._input_ids(lookups, request))):
            return request
        off = self.profile.setting_for(PromptState.CLOSED)
        kwargs = _THINKING_OFF | dict(off.kwargs if off else {})
        return body | {"input_ids": tokens, "chat_template_kwargs": kwargs, "reasoning_effort": "none"}

    def prefill_messages(self, prefill: Prefill, text: str) -> list[Message]:
        return [{"content": text}]  # it appends the text to the generation prompt

    def can_stream(self, body: ChatRequest) -> bool:
        return super().can_stream(body) and not body.get("return_token_ids")

    def note_thinking(self, body: ChatRequest, *, thinks: bool, is_in_prompt: bool) -> None:
        """It makes a grammar wait for an end marker unless these say that no thought will come."""
        is_switched_off = is_in_prompt and not thinks
        if is_switched_off and self.facts.parses:
            body["chat_template_kwargs"] = _THINKING_OFF | kwargs_of(body)

    async def _input_ids(self, lookups: Lookups, body: ChatRequest) -> list[int] | None:
        if has_media(body["messages"]) or not self.facts.can(Ability.TAKES_TOKEN_IDS):
            return None
        return await self.prompt_tokens(lookups, body)
