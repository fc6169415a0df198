"""llama-server, alone or as a router."""

import contextlib
import json
from urllib.parse import quote

from ...parsers import PromptState
from ...parsers.rejoin import ServerSplit
from ...parsers.tool_calls import write_calls
from ...parsers.tool_calls.grammars import Grammar
from ...templates import probes
from ...templates.chat import Message, function_of, items_of, object_at, string_at, type_of
from ...templates.history import PART
from ...templates.messages import has_media
from ...templates.prefill import Prefill
from ...templates.request import ChatRequest, without
from ...templates.sources import Checkpoint
from ...templates.tags import tags_in
from ...templates.tool_calls import samples
from ..jsonio import Json, dig, loads, object_in
from ..transport.lookups import Lookups, Unavailable
from . import fields, special_tokens
from .base import Adapter, token_list
from .facts import Ability, Advice, Findings, Traits
from .probes import COMMON, prompt_state, reasoning_parser, routes, tool_parser
from .probes.replies import generate, generate_all

_ONLY_FOR_CHAT = ("messages", "tools", "tool_choice", "response_format", "logprobs", "top_logprobs")
_TOP_LOGPROBS = 20  # the chat route's default
_READ_BY_CHAT_ALONE = ("echo", *fields.ABOUT_THE_THOUGHT)
_FROM_THE_ANSWER: ChatRequest = {"continue_final_message": "content", "add_generation_prompt": False}
_PROBE_SEED = 1723
_ROOM_FOR_A_BUDGET = 24  # tokens, for a small one and its end marker
# A budget ends a thought with tokens of its own. If a grammar forbids those, the whole server may abort.
_ANY_TEXT = ".*"


async def _props(adapter: Adapter, lookups: Lookups) -> Json | None:
    if adapter.facts.card.on_demand:
        return await lookups.patiently().get(f"/props?model={quote(adapter.facts.card.id, safe='')}")
    return await lookups.get("/props")


async def _parser(adapter: Adapter, lookups: Lookups) -> Findings:
    """It parses only templates that it recognises. In any other, a dictated thought lands in the content."""
    if not reasoning_parser.has_known_markers(adapter):
        return {}
    reply = await generate(lookups, await _endless_thought(adapter, lookups))
    empty_thoughts = "", adapter.profile.opening.strip()  # a budget of 0 leaves only the opening
    return {"parses": bool(reply and reply.content.strip() in empty_thoughts)}


async def _endless_thought(adapter: Adapter, lookups: Lookups) -> ChatRequest:
    """A request for a thought of x's. Grammar and bias spell its opening, but leave a budget free to end it."""
    profile, setting = adapter.profile, adapter.profile.thinking_setting
    opening = "" if setting and setting.state is PromptState.OPEN else profile.opening
    marker = opening.rstrip()
    space = "[^x]" if opening != marker else ""  # the bias then picks the opening's space, which build 8646 needs
    usual = await adapter.tokenize(lookups, opening + "x") or []
    bias = {token: 1000 * place for place, token in enumerate(usual, 1)}
    return adapter.probe(
        setting,
        grammar=f"root ::= {json.dumps(marker, ensure_ascii=False)} {space} {_ANY_TEXT}",
        logit_bias=[list(pair) for pair in bias.items()],
        max_tokens=len(opening.encode()) + _ROOM_FOR_A_BUDGET,
        stop=[profile.dialect.end] if profile.dialect else [],  # some parsers fail on x's after it
        reasoning_format="deepseek",
    )


async def _budget_flag(adapter: Adapter, lookups: Lookups) -> Findings:
    """No route names --reasoning-budget, but a budget turns `backend_sampling` off. Logprobs keep that from running."""
    if not (adapter.facts.parses or adapter.profile.marker_pair):
        return {}
    request = adapter.probe(max_tokens=1, seed=_PROBE_SEED, backend_sampling=True, logprobs=True, verbose=True)
    if used := dig(await lookups.generate(request | {"reasoning_format": "none"}), "__verbose", "generation_settings"):
        return {Ability.BUDGETS_EVERY_CHAT: dig(used, "backend_sampling") is False}
    # Older builds show it only in a slot, which may be hidden or taken. Some turn it off even without a budget.
    with contextlib.suppress(Unavailable, ValueError):
        used = await _settings_in_slot(adapter, lookups)
    may_have_flag = dig(used, "backend_sampling") is False if used else adapter.facts.parses
    has_flag = may_have_flag and await _overrules_budgets(adapter, lookups)
    return {Ability.BUDGETS_EVERY_CHAT: has_flag, Ability.OVERRULES_BUDGETS: has_flag}


async def _settings_in_slot(adapter: Adapter, lookups: Lookups) -> object:
    reply = await lookups.fetch("GET", f"/slots?model={quote(adapter.facts.card.id, safe='')}")
    settings = [dig(slot, "params") for slot in items_of(loads(reply.content))]
    return next((used for used in settings if dig(used, "seed") == _PROBE_SEED), None)


async def _overrules_budgets(adapter: Adapter, lookups: Lookups) -> bool:
    """Older builds prefer the flag to a request's budget, so two budgets then cut a thought alike."""
    if not adapter.profile.marker_pair:
        return False
    request = await _endless_thought(adapter, lookups)
    shorter, longer = await generate_all(adapter, lookups, [request | {"thinking_budget_tokens": n} for n in (4, 8)])
    return shorter == longer


async def _takes_grammars(adapter: Adapter, lookups: Lookups) -> Findings:
    reply = await lookups.generate(adapter.probe(max_tokens=1, grammar=f"root ::= {_ANY_TEXT}"))
    return {Ability.ENFORCES_GRAMMARS: reply is not None}


async def _tool_parser(adapter: Adapter, lookups: Lookups) -> Findings:
    """Where it has a parser for the template's calls, it has a grammar for them too."""
    try:
        has_parser = await _parses_calls(adapter, lookups)
    except Unavailable as error:
        # The parser that it builds for some templates fails on their calls, or on any output.
        if error.status != 500 or not await lookups.generate(tool_parser.with_tools(adapter, tool_choice="none")):
            raise
        has_parser = False
    return tool_parser.found(has_parser) | {Ability.BINDS_EVERY_CALL: has_parser}


async def _parses_calls(adapter: Adapter, lookups: Lookups) -> bool:
    """It parses a prefill too. So write a call, and have the model end its turn."""
    props, profile = await _props(adapter, lookups), adapter.profile
    if dig(props, "chat_template_caps", "supports_tool_calls") is False:
        return False
    if not await lookups.generate(tool_parser.with_tools(adapter)):
        return False
    eos = await adapter.tokenize(lookups, string_at(props, "eos_token") or "") or []
    if profile.calls is None or len(eos) != 1:
        return True
    request = adapter.probe(profile.setting_for(PromptState.CLOSED), tools=samples.TOOLS) | _forcing(eos[0])
    request["messages"].append(probes.assistant(write_calls(profile.calls, samples.CALLS[:1])))
    if not ((reply := await generate(lookups, request)) and reply.calls):
        return True  # one left as text is read
    return (reply.calls[0].name, object_in(reply.calls[0].arguments)) == samples.CALLS[0]


def _forcing(token: int) -> ChatRequest:
    return {"logit_bias": [[token, 10_000]], "max_tokens": 1}


async def _continues(adapter: Adapter, lookups: Lookups) -> Findings:
    return {Ability.CONTINUES: adapter.renders}


async def deletes_end_marker(adapter: Adapter, lookups: Lookups) -> bool:
    """A CONTROL token survives only if the server found it in the template. So force the token out, and look."""
    profile, dialect = adapter.profile, adapter.profile.marker_pair
    if not (isinstance(adapter, LlamaServer) and dialect):
        return False
    if len(tokens := await adapter.tokenize(lookups, dialect.end) or []) != 1:
        return False
    request = adapter.probe(profile.thinking_setting, reasoning_format="none") | _forcing(tokens[0])
    text = dig(await lookups.generate(request), "choices", 0, "message", "content")
    return isinstance(text, str) and dialect.end not in text


class LlamaServer(Adapter):
    traits = Traits(
        name="llama-server",
        owner="llamacpp",
        server_header="llama.cpp",
        reuses_connections=False,  # it closes the socket after every stream, unannounced
        continuation_fields={},  # it continues any final assistant message
        parser_fields={"reasoning_format": "deepseek"},
        repeats_prefill=True,
        usage_per_choice=True,
        running_counts="timings",
        skips_special_tokens=False,
        parser_is_optional=True,
        hides_stop_string=True,
        history_forms=dict.fromkeys((PART, "thinking", "reasoning"), "reasoning_content"),
        grammar_engine="llama.cpp",
        advice=Advice(
            parser_off="start llama-server with --chat-template-file and a template that it recognises",
            keep_markers="start llama-server with --special",
            tools_on="start llama-server with --jinja and a template that takes tools",
        ),
    )
    first_probes = (routes.tokenizes, _parser, _budget_flag, prompt_state.of_usual_settings)
    later_probes = COMMON | {
        Ability.PARSES_CALLS: _tool_parser,
        Ability.CONTINUES: _continues,
        Ability.ENFORCES_GRAMMARS: _takes_grammars,
    }

    async def identity(self, lookups: Lookups) -> object:
        props = await _props(self, lookups)
        return dig(props, "model_path"), dig(props, "chat_template")

    async def own_template(self, lookups: Lookups) -> Checkpoint | None:
        props = await _props(self, lookups)
        if not (source := string_at(props, "chat_template")):
            return None
        tokens = {name: string_at(props, name) or "" for name in ("bos_token", "eos_token")}
        return Checkpoint("the upstream", source, string_at(props, "chat_template_tool_use"), tokens)

    async def _render(self, lookups: Lookups, request: ChatRequest) -> str | None:
        return string_at(await lookups.post("/apply-template", request | {"model": self.facts.card.id}), "prompt")

    async def tokenize(self, lookups: Lookups, text: str) -> list[int] | None:
        return token_list(await lookups.post("/tokenize", {"model": self.facts.card.id, "content": text}))

    async def raw_request(self, lookups: Lookups, body: ChatRequest, *, reads_all_calls: bool) -> ChatRequest | None:
        """Raw mode repeats a final message's markers, so there the server's split serves better."""
        if fields.ends_with_assistant(body) or not self._raw_is_safe(body):
            return None
        return body | {"reasoning_format": "none"}

    def split_of(self, body: ChatRequest, prefill: Prefill | None = None) -> ServerSplit:
        return ServerSplit(splits_open=bool(self.facts.parses))

    def as_completion(self, body: ChatRequest) -> ChatRequest | None:
        needs_chat = any(map(body.get, _READ_BY_CHAT_ALONE)) or fields.ends_with_assistant(body)
        if needs_chat or has_media(body["messages"]):
            return None
        completion = without(body, _ONLY_FOR_CHAT)
        if limit := body.get("max_completion_tokens"):
            completion["max_tokens"] = limit
        if body.get("logprobs"):
            completion["n_probs"] = _TOP_LOGPROBS if (count := body.get("top_logprobs")) is None else count or 1
        if (schema := _schema_of(body)) is not None:
            completion = without(completion, ("grammar",)) | {"json_schema": schema}  # as the chat route chooses
        # The chat route knows the tokens that end only a turn with calls. The model's file may not.
        calls = self.profile.calls if body.get("tools") else None
        ends = [end for end in calls.turn_ends if end not in self.profile.turn_ends] if calls else []
        markers = [*special_tokens.markers_of(self.profile, with_calls=bool(body.get("tools"))), *ends]
        preserved = sorted({tag for marker in markers for tag in tags_in(marker)})
        return completion | {"stop": fields.stop_strings(body) + ends, "preserved_tokens": preserved}

    def with_grammar(self, body: ChatRequest, grammar: Grammar) -> ChatRequest | None:
        """The chat route refuses one beside its own grammar for calls, and its budget may collide with one."""
        is_budgeted = "messages" in body and self.facts.can(Ability.BUDGETS_EVERY_CHAT)
        return None if is_budgeted or fields.offers_tools(body) else body | {"grammar": grammar.text}

    def can_continue(self, body: ChatRequest) -> bool:
        return not body.get("echo")  # it would repeat our markers too

    def fields_to_continue(self, prefill: Prefill) -> ChatRequest | None:
        return _FROM_THE_ANSWER if prefill.closed else {}

    def prefill_messages(self, prefill: Prefill, text: str) -> list[Message]:
        """Only reasoning opens a thought, and on older builds only content closes it. That content is the second
        choice, since a format's grammar may refuse it."""
        ways: list[Message] = []
        if not prefill.answer:
            ways.append({"reasoning_content": prefill.reasoning or "\n", "content": ""})
        if prefill.closed:
            ways.append({"reasoning_content": prefill.reasoning, "content": prefill.answer or "\n"})
        return [*ways, {"content": text}]

    def can_stream(self, body: ChatRequest) -> bool:
        is_refused = body.get("tools") and body.get("logprobs")
        return super().can_stream(body) and not is_refused

    def delays_grammar(self, body: ChatRequest) -> bool:
        return bool(self.facts.parses) and not self._raw_is_safe(body)

    def enforce_tool_choice(self, body: ChatRequest) -> None:
        if name := function_of(body.get("tool_choice")).name:  # its chat route ignores this form
            tools = [tool for tool in items_of(body["tools"]) if function_of(tool).name == name]
            body |= {"tools": tools, "tool_choice": "required"} if tools else {}

    def leave_calls_in_text(self, body: ChatRequest) -> None:
        body["tool_choice"] = "none"

    def budget_fields(self, body: ChatRequest, tokens: int) -> ChatRequest:
        """It counts only between markers that it has recognised, not in a channel format, and a prefill too."""
        if (dialect := self.profile.marker_pair) is None or self.facts.can(Ability.OVERRULES_BUDGETS):
            return {}
        if not self.facts.parses or fields.ends_with_assistant(body):
            return {}
        space = self.profile.closing.partition(dialect.end)[0]  # recent builds put it before the end marker
        message: ChatRequest = (
            {"reasoning_budget_message": body.get("reasoning_budget_message", space)} if space else {}
        )
        return message | {"thinking_budget_tokens": tokens}

    def _raw_is_safe(self, body: ChatRequest) -> bool:
        """In raw mode a schema gets 400, a call drafted in the thought 500, and channel formats lose a header."""
        if self.profile.has_channels:
            return False
        return not fields.offers_tools(body) and _schema_of(body) is None


def _schema_of(body: ChatRequest) -> object:
    wanted = object_at(body, "response_format")
    if type_of(wanted) == "json_schema":
        return object_at(wanted, "json_schema").get("schema") or {}
    if body.get("json_schema") is not None:
        return body["json_schema"]
    return wanted.get("schema") or ({"type": "object"} if type_of(wanted) == "json_object" else None)
