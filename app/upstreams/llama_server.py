"""llama-server, alone or as a router."""

import json
from typing import Any, ClassVar
from urllib.parse import quote

from ...parsers import PromptState
from ...parsers.rejoin import Habits
from ...templates.sources import Checkpoint
from ..constraints import constraint_of
from ..jsonio import Json, dig
from ..lookups import Lookups
from ..prefill import Prefill
from .base import CHAT, Reading, Upstream, text_at, token_list


class LlamaServer(Upstream):
    name = "llama-server"
    owner = "llamacpp"
    server_header = "llama.cpp"
    reuses_connections = False  # it closes the socket after every stream, unannounced
    is_unknown = False
    continuation_fields: ClassVar[Json | None] = {}  # it continues any final assistant message
    repeats_prefill = True
    usage_per_choice = True
    thought_part = "reasoning_content"
    parser_off = "start llama-server with --chat-template-file and a template that it recognises"
    parser_on = "start llama-server with --jinja and a template that it recognises"
    marker_cure = "start llama-server with --special"

    async def identity(self, ask: Lookups) -> object:
        props = await self._props(ask)
        return dig(props, "model_path"), dig(props, "chat_template")

    async def own_template(self, ask: Lookups) -> Checkpoint | None:
        props = await self._props(ask)
        if not (source := text_at(props, "chat_template")):
            return None
        tokens = {name: text_at(props, name) or "" for name in ("bos_token", "eos_token")}
        return Checkpoint("the upstream", source, text_at(props, "chat_template_tool_use"), tokens)

    async def render(self, ask: Lookups, request: Json) -> str | None:
        return text_at(await ask.post("/apply-template", request | {"model": self.card.id}), "prompt")

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        return token_list(await ask.post("/tokenize", {"model": self.card.id, "content": text}))

    async def vanishing_markers(self, ask: Lookups) -> bool:
        """A CONTROL token survives only if the server found it in the template. So force the token out, and look."""
        dialect = self.profile.dialect
        tokens = await self.tokenize(ask, dialect.end) if dialect and not dialect.channels else None
        if not (dialect and tokens and len(tokens) == 1):
            return False
        setting = self.profile.setting_for(PromptState.OPEN) or self.profile.setting_for(PromptState.UNDECIDED)
        request = self.probe(setting, logit_bias=[[tokens[0], 10_000]], max_tokens=1, reasoning_format="none")
        text = dig(await ask.post(CHAT, request), "choices", 0, "message", "content")
        return isinstance(text, str) and dialect.end not in text

    def history_form(self) -> str | None:
        return "reasoning_content" if super().history_form() in ("thinking", "reasoning") else super().history_form()

    def prepare(self, ask: Lookups, body: Json, *, continued: bool) -> Reading:
        raw = self._raw_is_safe(body) and (continued or dig(body, "messages", -1, "role") != "assistant")
        body["reasoning_format"] = "none" if raw else "deepseek"
        return Reading(habits=Habits(splits_open=bool(self.parses) and not raw), echoes=raw and not continued)

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.parses) and not self._raw_is_safe(body)

    def set_budget(self, body: Json, tokens: int) -> bool:
        if self.parses:  # it counts only between markers that it has recognised
            body["thinking_budget_tokens"] = tokens
        return bool(self.parses)

    def request_running_usage(self, body: Json) -> tuple[str, ...]:
        asked, body["timings_per_token"] = body.get("timings_per_token"), True
        return () if asked else ("timings",)

    def running_usage(self, chunk: Json) -> Json | None:
        if not isinstance(timings := chunk.get("timings"), dict):
            return None
        prompt = timings.get("cache_n", 0) + timings.get("prompt_n", 0)
        return {"prompt_tokens": prompt, "completion_tokens": timings.get("predicted_n", 0)}

    def _prefill_messages(self, prefill: Prefill, text: str) -> list[Json]:
        # Only content closes the thought, and only reasoning opens it, so neither may be empty.
        answer = prefill.answer or "\n" * prefill.closed
        reasoning = prefill.reasoning or "\n" * (not prefill.closed)
        return [{"reasoning_content": reasoning, "content": answer}, {"content": text}]

    def _raw_is_safe(self, body: Json) -> bool:
        """In raw mode a schema gets 400, a call drafted in the thought 500, and channel formats lose a header."""
        dialect, wanted = self.profile.dialect, body.get("response_format")
        free_json = dig(wanted, "type") == "json_object" and not dig(wanted, "schema") and not body.get("json_schema")
        has_schema = constraint_of(body) == "json" and not free_json
        return not (body.get("tools") or has_schema or (dialect and dialect.channels))

    async def _study_parser(self, ask: Lookups) -> None:
        """It parses only templates that it recognises. A grammar dictates a thought, to see where that lands."""
        assert self.profile.dialect
        opened = self.profile.setting_for(PromptState.OPEN)
        setting = opened or self.profile.setting_for(PromptState.UNDECIDED)
        thought = "x" if opened else self.profile.opening + "x"
        grammar = f"root ::= {json.dumps(thought, ensure_ascii=False)}"
        request = self.probe(setting, grammar=grammar, max_tokens=len(thought.encode()), reasoning_format="deepseek")
        self.parses = await self._lands_in_reasoning(ask, request)

    async def _props(self, ask: Lookups) -> Any:
        if self.card.on_demand:
            return await ask.patiently().get(f"/props?model={quote(self.card.id, safe='')}")
        return await ask.get("/props")
