"""trtllm-serve. It renders no prompt for us and refuses unknown fields. No parser runs on its completions route."""

import hashlib
import json
from typing import cast

from ...parsers import PromptState
from ...parsers.rejoin import ServerSplit
from ...templates.chat import Message, type_of
from ...templates.messages import has_media
from ...templates.prefill import Prefill
from ...templates.request import ChatRequest, only
from ..jsonio import dig, dumps
from ..transport.lookups import CHAT, Lookups
from . import constraints, fields
from .base import Adapter, token_list
from .facts import Ability, Advice, Findings, Traits
from .probes import COMMON, grammars, prompt_state, reasoning_parser, rendering
from .probes.replies import generate

_INTO_A_THOUGHT = 4  # tokens
_TOKENIZE = "/_internal/tokenize"
# What the server hands a template. It drops other keys, and fills in those that a tool lacks.
_MESSAGE_FIELDS = ("role", "content", "reasoning_content", "tool_calls", "tool_call_id")
_TOOL_FIELDS = dict.fromkeys(("name", "description", "parameters", "strict"))
# A chat request's fields that go into the prompt, that only a tool parser reads, or that no template is given.
_SPENT_ON_THE_PROMPT = {
    *("messages", "tools", "chat_template_kwargs", "add_generation_prompt"),
    *("tool_choice", "parallel_tool_calls", "reasoning_effort"),
}
_SAME_FOR_COMPLETIONS = {
    *("model", "user", "stream", "stream_options", "n", "best_of", "lora_request", "response_format"),
    *("max_tokens", "min_tokens", "stop", "stop_token_ids", "include_stop_str_in_output", "ignore_eos"),
    *("seed", "temperature", "top_p", "top_k", "top_p_min", "min_p", "logit_bias", "use_beam_search", "early_stopping"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "length_penalty", "thinking_token_budget"),
    *("skip_special_tokens", "spaces_between_special_tokens", "truncate_prompt_tokens", "prompt_ignore_length"),
}
_OFF_BY_DEFAULT = ("logprobs", "top_logprobs", "echo", "store")


def _is_harmony(adapter: Adapter) -> bool:
    """For gpt-oss it has a renderer and a parser of its own, which always begins in a message's header."""
    return bool(adapter.profile.dialect and "<|channel|>analysis" in adapter.profile.dialect.starts)


async def _tokenizes(adapter: Adapter, lookups: Lookups) -> Findings:
    leading = token_list(await lookups.post(_TOKENIZE, {"prompt": ""}))
    return {Ability.TOKENIZES: leading is not None, "leading_tokens": tuple(leading or ())}


async def _parser(adapter: Adapter, lookups: Lookups) -> Findings:
    return {"parses": True} if _is_harmony(adapter) else await reasoning_parser.sample(adapter, lookups)


async def _budget(adapter: Adapter, lookups: Lookups) -> Findings:
    """Newer releases take a budget exactly if they have a reasoning parser, and say so if they have none."""
    if _is_harmony(adapter) or not reasoning_parser.has_known_markers(adapter):
        return {}
    request = adapter.probe(max_tokens=1, thinking_token_budget=1)
    response = await lookups.patiently().fetch("POST", CHAT, dumps(request))
    has_budget = response.status_code == 200
    if has_budget or "reasoning_parser" in response.text:
        return {Ability.HAS_BUDGET: has_budget, "parses": has_budget or bool(adapter.facts.parses)}
    if adapter.facts.parses or not (undecided := adapter.profile.setting_for(PromptState.UNDECIDED)):
        return {}
    reply = await generate(lookups, adapter.probe(undecided, max_tokens=_INTO_A_THOUGHT))
    return {"parses": bool(reply and reply.reasoning) or None}


async def _renders_alike(adapter: Adapter, lookups: Lookups) -> Findings:
    is_alike = await _is_servers_template(adapter, lookups)
    return {Ability.RENDERS_ALIKE: is_alike, Ability.CONTINUES: is_alike}


async def _is_servers_template(adapter: Adapter, lookups: Lookups) -> bool:
    if _is_harmony(adapter) or adapter.template is None:
        return False
    if not (checkpoint := adapter.template.checkpoint).whole_prompt:
        return False
    in_use, source = await adapter.identity(lookups), json.dumps(checkpoint.template, ensure_ascii=False)
    if in_use and in_use != hashlib.sha256(source.encode()).hexdigest():
        return False
    # Equal templates may still be handed different messages.
    if not await rendering.has_same_lengths(adapter.knowing({Ability.RENDERS_ALIKE: True}), lookups):
        return False
    return bool(in_use) or await rendering.has_same_endings(adapter, lookups)


class TrtllmServe(Adapter):
    traits = Traits(
        name="trtllm-serve",
        owner="tensorrt_llm",
        efforts=("low", "medium", "high"),  # the levels that every version takes
        stop_key="stop_reason",
        advice=Advice(
            parser_off="start trtllm-serve without --reasoning_parser",
            tools_on="start trtllm-serve with the --tool_parser for this model",
            grammars_on="start trtllm-serve with `guided_decoding_backend: xgrammar` in --extra_llm_api_options",
        ),
    )
    first_probes = (
        *(_tokenizes, _parser, _budget, _renders_alike),
        *(prompt_state.of_unmarked_thoughts, prompt_state.of_usual_settings),
    )
    later_probes = COMMON | {Ability.CONTINUES: _renders_alike, Ability.ENFORCES_GRAMMARS: grammars.is_enforced}
    assumed = Adapter.assumed | {Ability.READS_GUIDED_FIELDS}  # enough to refuse them

    async def identity(self, lookups: Lookups) -> object:
        """The hash of the template in use. Older releases give none."""
        hashes = dig(await lookups.get("/server_info"), "render_fingerprint", "compared", "templates")
        return next(filter(None, (dig(hashes, name) for name in ("server", "processor", "tokenizer"))), None)

    async def tokenize(self, lookups: Lookups, text: str) -> list[int] | None:
        tokens, leading = token_list(await lookups.post(_TOKENIZE, {"prompt": text})), list(self.facts.leading_tokens)
        return tokens[len(leading) :] if tokens and tokens[: len(leading)] == leading else tokens

    async def raw_request(self, lookups: Lookups, body: ChatRequest, *, reads_all_calls: bool) -> ChatRequest | None:
        """Nothing shows whether it has a tool parser, but that runs only with tools."""
        return body if self.facts.parses is False and not body.get("tools") else None

    def split_of(self, body: ChatRequest, prefill: Prefill | None = None) -> ServerSplit:
        split = super().split_of(body)
        if prefill:  # its parser sees no prompt then, and may begin inside a thought or not
            return ServerSplit(misfiles_closed=prefill.closed and split.splits_open)
        return split

    def as_completion(self, body: ChatRequest) -> ChatRequest | None:
        unused = {name for name in _OFF_BY_DEFAULT if not body.get(name)}
        given = only(body, body.keys() - _SPENT_ON_THE_PROMPT - unused)
        if "max_completion_tokens" in given:
            given["max_tokens"] = given.pop("max_completion_tokens")
        if given.keys() - _SAME_FOR_COMPLETIONS or has_media(body["messages"]):
            return None
        return given | {"add_special_tokens": False} if self.facts.can(Ability.RENDERS_ALIKE) else None

    async def whole_prompt(self, lookups: Lookups, body: ChatRequest) -> str | None:
        return await self.template.render(as_the_server_reads_it(body)) if self.template else None

    def can_continue(self, body: ChatRequest) -> bool:
        if fields.forces_call(body) or has_media(body["messages"]):
            return False
        return self.as_completion(body) is not None or self._takes_token_ids(body)

    async def continued(self, lookups: Lookups, body: ChatRequest, prefill: Prefill) -> ChatRequest | None:
        """For what the completions route cannot carry, such as `cache_salt`."""
        if not (self._takes_token_ids(body) and (prompt := await self.whole_prompt(lookups, body))):
            return None
        tokens = await self.encode(lookups, prompt + prefill.text(prompt, self.profile))
        return body | {"prompt_token_ids": tokens} if tokens else None

    def loses_order(self, body: ChatRequest) -> bool:
        """Without a reasoning parser, its tool parser reads the thought too, and may drop all after a draft."""
        return bool(self.profile.dialect) and not (self.facts.parses or fields.forces_call(body))

    def history_form(self) -> str | None:
        return "reasoning" if _is_harmony(self) else super().history_form()

    def _takes_token_ids(self, body: ChatRequest) -> bool:
        """With a parser, the chat route puts another thought before any grammar but a structural tag."""
        is_wrapped = constraints.constraint_of(body) and type_of(body.get("response_format")) != "structural_tag"
        forces_thought = self.facts.parses and is_wrapped
        return self.facts.can(Ability.RENDERS_ALIKE) and self.counts_tokens and not forces_thought


def as_the_server_reads_it(request: ChatRequest) -> ChatRequest:
    messages = [
        cast(Message, {key: message.get(key) for key in _MESSAGE_FIELDS if key in message})
        | ({"reasoning_content": message["reasoning"]} if message.get("reasoning") is not None else {})
        for message in request["messages"]
    ]
    tools = request.get("tools")
    if isinstance(tools, list) and all(isinstance(dig(tool, "function"), dict) for tool in tools):
        tools = [{"type": "function", "function": _TOOL_FIELDS | tool["function"]} for tool in tools]
    return request | {"messages": messages, "tools": tools}
