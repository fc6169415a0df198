"""vLLM. Its reasoning parser cannot be switched off per request, but token ids show what the model wrote."""

import asyncio
import contextlib

from ...parsers.dialects import WELL_KNOWN
from ...parsers.tool_calls.grammars import Grammar
from ...templates import probes
from ...templates.chat import Message, string_at
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ...templates.request import ChatRequest, kwargs_of
from ...templates.sources import Checkpoint
from ..jsonio import Json, dig
from ..transport.lookups import COMPLETIONS, Lookups, Unavailable
from . import fields
from .base import Adapter, token_list
from .facts import Ability, Advice, Findings, Traits
from .probes import COMMON, grammars, prompt_state, reasoning_parser, routes, tool_parser
from .probes.replies import generate
from .spelling import SEPARATOR, separated, split_runs

# Some tokenizers tidy the spaces before punctuation when they decode, which a stream's text must not.
_SAMPLE = "Isn 't it , they ask ?\n\n  Yes ."
_MAX_ECHOED = 1024  # tokens
_RENDERS_ANEW = ("echo", "return_prompt_text", "kv_transfer_params")


async def _reply_fields(adapter: Adapter, lookups: Lookups) -> Findings:
    """One token shows what comes back on request, and whether a parser counts reasoning."""
    reply = await lookups.generate(adapter.probe(max_tokens=1, return_prompt_text=True, return_token_ids=True))
    parses, prompt = dig(reply, "usage", "completion_tokens_details") is not None, string_at(reply, "prompt_text")
    findings: Findings = {Ability.RETURNS_PROMPT: prompt, "fingerprint": string_at(reply, "system_fingerprint")}
    if parses or prompt:  # older releases count no reasoning, so only their replies show a parser
        findings["parses"] = parses
    # Releases from before the prompt's text may leave out the ids of tokens that a parser holds back.
    if "prompt_text" not in (reply or ()) or not dig(reply, "choices", 0, "token_ids"):
        return findings
    template_hides_markers = parses and not adapter.profile.dialect
    if template_hides_markers and await _only_parser_knows_markers(adapter, lookups):
        return findings
    return findings | await _spelling(adapter, lookups)


async def _only_parser_knows_markers(adapter: Adapter, lookups: Lookups) -> bool:
    """The tokenizer has no usual marker, or the parser has found an answer after something else."""
    ends = [dialect.end for dialect in WELL_KNOWN if not dialect.channels]
    reply = await lookups.post("/tokenize", _text_request(adapter, "\n".join(ends)) | {"return_token_strs": True})
    if set(ends).isdisjoint(dig(reply, "token_strs") or ()):
        return True
    request = prompt_state.question_under(adapter, adapter.profile.thinking_setting)
    split = await generate(lookups, request | {"return_token_ids": True})
    answer = split.content.strip() if split and split.reasoning else ""
    if not (split and answer):
        return False
    before_answer = (await _detokenize(adapter, lookups, split.token_ids) or "").rpartition(answer)[0].rstrip()
    usual = tuple(marker for dialect in WELL_KNOWN for marker in dialect.markers)
    return bool(before_answer) and not before_answer.endswith(usual)


async def _spelling(adapter: Adapter, lookups: Lookups) -> Findings:
    """How ids can be decoded one by one. Local files serve only if they are of the server's tokenizer."""
    sample = _SAMPLE + adapter.profile.closing
    separator, tokens = await adapter.tokenize(lookups, SEPARATOR), await adapter.tokenize(lookups, sample)
    if not (separator and tokens):
        return {}
    for locally in (True, False) if adapter.vocabulary else (False,):
        findings: Findings = {"separator": tuple(separator), "decodes_locally": locally}
        runs = [*([token] for token in tokens), tokens]
        *singly, together = await adapter.knowing(findings).decode(lookups, runs) or [""]
        if "".join(singly).lstrip().startswith(_SAMPLE) and "".join(together.split()) == "".join(sample.split()):
            return findings | {Ability.GIVES_TOKEN_IDS: True}
    return {}


async def _budget(adapter: Adapter, lookups: Lookups) -> Findings:
    """Not every set-up that has a parser takes a budget."""
    if not (adapter.facts.parses and reasoning_parser.has_known_markers(adapter)):
        return {}
    return {Ability.HAS_BUDGET: await lookups.generate(adapter.probe(max_tokens=1, thinking_token_budget=1))}


async def _tool_parser(adapter: Adapter, lookups: Lookups) -> Findings:
    """Without one, it takes tools only under tool_choice none. A flag may then leave them out of the prompt."""
    request = tool_parser.with_tools(adapter)
    has_parser = await lookups.generate(request) is not None
    reply = await lookups.generate(request | {"tool_choice": "none", "return_prompt_text": True})
    are_missing = probes.TOOL not in (string_at(reply, "prompt_text") or probes.TOOL)
    hides = are_missing and probes.TOOL in (await adapter.render(lookups, request) or "")
    return tool_parser.found(has_parser) | {Ability.HIDES_UNCALLABLE_TOOLS: hides}


async def _token_ids(adapter: Adapter, lookups: Lookups) -> Findings:
    tokens = await adapter.tokenize(lookups, probes.QUESTION) or []
    return await routes.takes_token_ids(adapter, lookups, tokens, kv_transfer_params={"prompt_token_ids": tokens})


async def _guided_fields(adapter: Adapter, lookups: Lookups) -> Findings:
    """A release that reads them refuses two at once."""
    reply = await lookups.generate(adapter.probe(max_tokens=1, guided_regex="a", guided_choice=["b"]))
    return {Ability.READS_GUIDED_FIELDS: reply is None}


class Vllm(Adapter):
    traits = Traits(
        name="vllm",
        owner="vllm",
        continuation_fields={"continue_final_message": True, "add_generation_prompt": False},
        stop_key="stop_reason",
        spaces_special_tokens=True,
        hides_limit=True,
        history_forms={},
        parser_delays_grammars=True,
        advice=Advice(
            parser_off="start vLLM without --reasoning-parser",
            tools_on="start vLLM with --enable-auto-tool-choice and the --tool-call-parser for this model",
            grammars_on="use a recent vLLM, with xgrammar or auto as its structured outputs backend",
        ),
    )
    first_probes = (
        *(routes.tokenizes, _reply_fields, reasoning_parser.sample),
        *(_budget, _tool_parser, prompt_state.of_usual_settings),
    )
    later_probes = COMMON | {
        Ability.PARSES_CALLS: _tool_parser,
        Ability.TAKES_TOKEN_IDS: _token_ids,
        Ability.READS_GUIDED_FIELDS: _guided_fields,
        Ability.ENFORCES_GRAMMARS: grammars.is_accepted,
    }

    async def own_template(self, lookups: Lookups) -> Checkpoint | None:
        with contextlib.suppress(Unavailable):  # it only spares look-ups, and some tokenizers make the route fail
            if source := string_at(await lookups.get("/tokenizer_info"), "chat_template"):
                return Checkpoint("the upstream", source)
        return None

    async def _render(self, lookups: Lookups, request: ChatRequest) -> str | None:
        tokens = await self.prompt_tokens(lookups, request)
        return await _detokenize(self, lookups, tokens) if tokens else None

    async def tokenize(self, lookups: Lookups, text: str) -> list[int] | None:
        return token_list(await lookups.post("/tokenize", _text_request(self, text)))

    async def prompt_tokens(self, lookups: Lookups, request: ChatRequest) -> list[int] | None:
        # Unlike chat, /tokenize knows past reasoning only as `reasoning`.
        messages: list[Message] = [
            {"reasoning": thought, **message} if (thought := message.get("reasoning_content")) else message
            for message in request["messages"]
        ]
        reply = await lookups.post("/tokenize", request | {"model": self.facts.card.id, "messages": messages})
        return token_list(reply)

    async def decode(self, lookups: Lookups, runs: list[list[int]]) -> list[str] | None:
        tokens = separated(runs, list(self.facts.separator))
        if self.vocabulary and self.facts.decodes_locally:
            text = dig(await asyncio.to_thread(self.vocabulary.decode_each, [tokens]), 0)
        else:
            try:
                text = await _detokenize(self, lookups, tokens)
            except Unavailable:
                if len(tokens) > _MAX_ECHOED or not self.facts.can(Ability.GIVES_TOKEN_IDS):
                    raise
                text = await self._echo(lookups, tokens)  # a reply is waiting for these
        return split_runs(text, len(runs)) if text else None

    async def raw_request(self, lookups: Lookups, body: ChatRequest, *, reads_all_calls: bool) -> ChatRequest | None:
        return body if self.facts.parses is False and not self.facts.may(Ability.PARSES_CALLS) else None

    def with_grammar(self, body: ChatRequest, grammar: Grammar) -> ChatRequest | None:
        bound = super().with_grammar(body, grammar)
        if bound and fields.offers_tools(bound):
            self.leave_calls_in_text(bound)  # or its tool parser would put a grammar of its own in place of ours
        return bound

    async def continued(self, lookups: Lookups, body: ChatRequest, prefill: Prefill) -> ChatRequest | None:
        """Templates close a final message's thought, so the exact way is to hand over the prompt's token ids."""
        if tokens := await self._tokens_up_to(lookups, body, prefill):
            return body | {"kv_transfer_params": {"prompt_token_ids": tokens}}
        return await self.continued_as_message(lookups, body, prefill)

    def can_stream(self, body: ChatRequest) -> bool:
        return super().can_stream(body) and not body.get("echo")  # that brings the prompt's logprobs

    def leave_calls_in_text(self, body: ChatRequest) -> None:
        body["tool_choice"] = "none"
        if self.facts.can(Ability.HIDES_UNCALLABLE_TOOLS):
            body["chat_template_kwargs"] = {"tools": body["tools"]} | kwargs_of(body)

    async def _tokens_up_to(self, lookups: Lookups, body: ChatRequest, prefill: Prefill) -> list[int] | None:
        needs_messages = any(map(body.get, _RENDERS_ANEW)) or has_media(body["messages"])
        if needs_messages or not self.facts.can(Ability.TAKES_TOKEN_IDS):
            return None
        tokens = await self.prompt_tokens(lookups, sketch(body, shorten=False))
        if not tokens or (prompt := await _detokenize(self, lookups, tokens)) is None:
            return None
        extended = await self.tokenize(lookups, prompt + prefill.text(prompt, self.profile))
        # The last tokens may merge with the new text. If earlier ones differ, text cannot spell this prompt.
        return extended if extended and extended[: len(tokens[:-3])] == tokens[:-3] else None

    async def _echo(self, lookups: Lookups, tokens: list[int]) -> str | None:
        request = {"model": self.facts.card.id, "prompt": tokens, "echo": True, "max_tokens": 0}
        return string_at(dig(await lookups.post(COMPLETIONS, request), "choices", 0), "text")


async def _detokenize(adapter: Adapter, lookups: Lookups, tokens: list[int]) -> str | None:
    return string_at(await lookups.post("/detokenize", {"model": adapter.facts.card.id, "tokens": tokens}), "prompt")


def _text_request(adapter: Adapter, text: str) -> Json:
    return {"model": adapter.facts.card.id, "prompt": text, "add_special_tokens": False}
