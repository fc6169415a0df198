"""llama-server, alone or as a router."""

import json
from typing import Any, Self
from urllib.parse import quote

from ...parsers import PromptState
from ...parsers.rejoin import Habits
from ...parsers.tool_calls import write_calls
from ...templates import probes
from ...templates.messages import has_media, sketch
from ...templates.prefill import Fit, Prefill
from ...templates.sources import Checkpoint
from ...templates.tags import tags_in
from ...templates.tool_calls import samples
from ..jsonio import Json, dig
from ..transport.lookups import Lookups, Unavailable
from . import continuation, fields, parser_probe, special_tokens, tool_probe
from .base import Adapter, text_at, token_list
from .facts import Ability, Advice, Traits
from .reading import Reading, TextSource

_ONLY_FOR_CHAT = ("messages", "tools", "tool_choice", "response_format", "logprobs", "top_logprobs")


class LlamaServer(Adapter):
    traits = Traits(
        name="llama-server",
        owner="llamacpp",
        server_header="llama.cpp",
        reuses_connections=False,  # it closes the socket after every stream, unannounced
        continuation_fields={},  # it continues any final assistant message
        repeats_prefill=True,
        usage_per_choice=True,
        parser_is_optional=True,
        hides_stop_string=True,
        thought_part="reasoning_content",
        advice=Advice(
            parser_off="start llama-server with --chat-template-file and a template that it recognises",
            parser_on="start llama-server with --jinja and a template that it recognises",
            keep_markers="start llama-server with --special",
            tools_on="start llama-server with --jinja and a template that takes tools",
        ),
    )

    async def identity(self, ask: Lookups) -> object:
        props = await self._props(ask)
        return dig(props, "model_path"), dig(props, "chat_template")

    async def own_template(self, ask: Lookups) -> Checkpoint | None:
        props = await self._props(ask)
        if not (source := text_at(props, "chat_template")):
            return None
        tokens = {name: text_at(props, name) or "" for name in ("bos_token", "eos_token")}
        return Checkpoint("the upstream", source, text_at(props, "chat_template_tool_use"), tokens)

    async def _render(self, ask: Lookups, request: Json) -> str | None:
        return text_at(await ask.post("/apply-template", request | {"model": self.facts.card.id}), "prompt")

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        return token_list(await ask.post("/tokenize", {"model": self.facts.card.id, "content": text}))

    async def vanishing_markers(self, ask: Lookups) -> bool:
        """A CONTROL token survives only if the server found it in the template. So force the token out, and look."""
        dialect = self.profile.dialect
        tokens = await self.tokenize(ask, dialect.end) if dialect and not dialect.channels else None
        if not (dialect and tokens and len(tokens) == 1):
            return False
        setting = self.profile.setting_for(PromptState.OPEN) or self.profile.setting_for(PromptState.UNDECIDED)
        request = self.probe(setting, logit_bias=[[tokens[0], 10_000]], max_tokens=1, reasoning_format="none")
        text = dig(await ask.generate(request), "choices", 0, "message", "content")
        return isinstance(text, str) and dialect.end not in text

    def history_form(self) -> str | None:
        form = super().history_form()
        return "reasoning_content" if form in ("thinking", "reasoning") else form

    async def study_ability(self, ask: Lookups, ability: Ability) -> Self:
        if ability is not Ability.PARSES_CALLS:
            return await super().study_ability(ask, ability)
        if dig(await self._props(ask), "chat_template_caps", "supports_tool_calls") is False:
            return self.with_tool_parser(False)
        try:
            takes_tools = await ask.generate(tool_probe.with_tools(self))
            return self.with_tool_parser(takes_tools and not await self._misreads_calls(ask))
        except Unavailable as error:
            # The parser that it builds for some templates fails on their calls, or on any output.
            if error.status != 500 or not await ask.generate(tool_probe.with_tools(self, tool_choice="none")):
                raise
            return self.with_tool_parser(False)

    async def _misreads_calls(self, ask: Lookups) -> bool:
        """It parses a prefill too. So write a call, and have the model end its turn."""
        eos = await self.tokenize(ask, text_at(await self._props(ask), "eos_token") or "")
        if not (self.profile.calls and eos and len(eos) == 1):
            return False
        request = self.probe(
            self.profile.setting_for(PromptState.CLOSED),
            tools=samples.TOOLS,
            logit_bias=[[eos[0], 10_000]],
            max_tokens=1,
        )
        request["messages"].append(probes.assistant(write_calls(self.profile.calls, samples.CALLS[:1])))
        calls = dig(await ask.generate(request), "choices", 0, "message", "tool_calls")
        return bool(calls) and not tool_probe.is_first_sample(calls[0])  # a call that it leaves in the text is read

    def prepare(self, body: Json, prefill: Prefill | None, *, reads_calls: bool) -> Reading:
        if "messages" not in body:
            return Reading(route="/v1/completions", source=TextSource.COMPLETION)
        raw = self._raw_is_safe(body) and (prefill is not None or not _continues_by_itself(body))
        body["reasoning_format"] = "none" if raw else "deepseek"
        return Reading(echoes=prefill is None) if raw else self.as_it_is(body)

    def as_it_is(self, body: Json) -> Reading:
        return Reading(habits=Habits(splits_open=bool(self.facts.parses)))

    def leave_calls_in_text(self, body: Json) -> None:
        body["tool_choice"] = "none"

    def can_stream(self, body: Json) -> bool:
        """Only a whole response repeats the message that it continues."""
        refused = body.get("tools") and body.get("logprobs")
        return super().can_stream(body) and not (refused or _continues_by_itself(body))

    def enforce_tool_choice(self, body: Json) -> None:
        if name := dig(body, "tool_choice", "function", "name"):  # its chat route ignores this form
            tools = [tool for tool in body["tools"] if dig(tool, "function", "name") == name]
            body |= {"tools": tools, "tool_choice": "required"} if tools else {}

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.facts.parses) and not self._raw_is_safe(body)

    def set_budget(self, body: Json, tokens: int) -> bool:
        """It counts only between markers that it has recognised, not in a channel format, and a prefill too."""
        dialect, is_new_turn = self.profile.dialect, dig(body, "messages", -1, "role") not in (None, "assistant")
        works = bool(self.facts.parses and is_new_turn and dialect and not dialect.channels)
        if works and dialect:
            body["thinking_budget_tokens"] = tokens
            if space := self.profile.closing.partition(dialect.end)[0]:  # recent builds put it before the end marker
                body.setdefault("reasoning_budget_message", space)
        return works

    def request_running_usage(self, body: Json) -> tuple[str, ...]:
        asked, body["timings_per_token"] = body.get("timings_per_token"), True
        return () if asked else ("timings",)

    def tokens_made(self, chunk: Json) -> int | None:
        made = dig(chunk, "timings", "predicted_n")
        return made if isinstance(made, int) else None

    def counts_after_the_end(self, body: Json, chunk: Json) -> bool:
        return "timings" not in chunk and bool(dig(body, "stream_options", "include_usage"))

    def take_running_usage(self, chunk: Json, unexpected: tuple[str, ...], *, is_last: bool) -> Json | None:
        if not isinstance(timings := chunk.get("timings"), dict):
            return None
        if unexpected and not is_last:  # the last chunk always has them
            del chunk["timings"]
        cached = timings.get("cache_n", 0)
        return {
            "prompt_tokens": cached + timings.get("prompt_n", 0),
            "completion_tokens": timings.get("predicted_n", 0),
            "prompt_tokens_details": {"cached_tokens": cached},
        }

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """A plain completion is exact, but knows neither tools nor media. Chat is not, and may fail on a schema."""
        if body.get("echo") and (prefill.reasoning or prefill.answer):
            return None  # it would repeat our markers too, so it gets the client's own message
        schema, begins_answer = _schema_of(body), prefill.closed and not prefill.answer
        if schema is not None and not begins_answer:  # only chat can begin a grammar midway
            return await continuation.as_message(self, ask, body, prefill) if self.facts.parses else None
        if has_media(body["messages"]) or (fields.offers_tools(body) and schema is None):
            return await continuation.as_message(self, ask, body, prefill)
        if schema is None and begins_answer and dig(body, "response_format", "type") == "json_object":
            schema = {"type": "object"}
        is_raw = schema is None and self._raw_is_safe(body)  # its parser would trim the new text
        if is_raw and (request := await continuation.as_message(self, ask, body, prefill, at_least=Fit.EXACT)):
            return request
        if (prompt := await self.render(ask, sketch(body, shorten=False))) is None:
            return None
        completion = self._as_completion(body) | {"prompt": prompt + prefill.text(prompt, self.profile)}
        return completion if schema is None else completion | {"json_schema": schema}

    def _as_completion(self, body: Json) -> Json:
        completion = {key: value for key, value in body.items() if key not in _ONLY_FOR_CHAT}
        if limit := body.get("max_completion_tokens"):
            completion["max_tokens"] = limit
        if body.get("logprobs"):
            completion["n_probs"] = body.get("top_logprobs") or 1
        if isinstance(body.get("stop"), str):
            completion["stop"] = [body["stop"]]
        markers = special_tokens.markers_of(self.profile, with_calls=bool(body.get("tools")))
        return completion | {"preserved_tokens": sorted({tag for marker in markers for tag in tags_in(marker)})}

    def prefill_messages(self, prefill: Prefill, text: str) -> list[Json]:
        # Only content closes the thought, and only reasoning opens it, so neither may be empty.
        answer = prefill.answer or ("\n" if prefill.closed else "")
        reasoning = prefill.reasoning or ("" if prefill.closed else "\n")
        return [{"reasoning_content": reasoning, "content": answer}, {"content": text}]

    def _raw_is_safe(self, body: Json) -> bool:
        """In raw mode a schema gets 400, a call drafted in the thought 500, and channel formats lose a header."""
        dialect = self.profile.dialect
        has_schema = _schema_of(body) is not None or dig(body, "response_format", "type") == "json_object"
        return not (fields.offers_tools(body) or has_schema or (dialect and dialect.channels))

    async def study_parser(self, ask: Lookups) -> Self:
        """It parses only templates that it recognises. A grammar dictates a thought, to see where that lands."""
        assert self.profile.dialect
        opened = self.profile.setting_for(PromptState.OPEN)
        setting = opened or self.profile.setting_for(PromptState.UNDECIDED)
        thought = "x" if opened else self.profile.opening + "x"
        grammar = f"root ::= {json.dumps(thought, ensure_ascii=False)}"
        request = self.probe(setting, grammar=grammar, max_tokens=len(thought.encode()), reasoning_format="deepseek")
        return self.with_facts(parses=parser_probe.has_reasoning(await ask.generate(request)))

    async def _props(self, ask: Lookups) -> Any:
        if self.facts.card.on_demand:
            return await ask.patiently().get(f"/props?model={quote(self.facts.card.id, safe='')}")
        return await ask.get("/props")


def _continues_by_itself(body: Json) -> bool:
    return bool(dig(body, "messages", -1, "role") == "assistant")


def _schema_of(body: Json) -> Any:
    wanted = body.get("response_format")
    if dig(wanted, "type") == "json_schema":
        return dig(wanted, "json_schema", "schema") or {}
    return body["json_schema"] if body.get("json_schema") is not None else dig(wanted, "schema") or None
