"""The Responses API."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self

import orjson

from ....parsers.splitter import ANSWER, REASONING
from ...errors import ApiError, ContextOverflow
from ...generation.completion import Completion
from ...generation.events import PlainWriter
from ...generation.ids import new_id
from ...jsonio import Json, dig, dumps
from ...memory.locker import Locker
from ...memory.responses import StoredResponses
from ...offload import offloaded
from ...settings import Settings
from ..blocks import Block, BlockFormat
from ..translation import need
from .request import ResponsesRequest, Tool
from .stored import input_to_store, resolve_input

_ECHOED = (
    "instructions",
    "max_output_tokens",
    "metadata",
    "previous_response_id",
    "reasoning",
    "temperature",
    "text",
    "top_p",
    "truncation",
)
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter", "abort": None}


class Responses(BlockFormat):
    name = "responses"

    def __init__(self, body: Json, settings: Settings, locker: Locker | None = None) -> None:
        wants_seals = isinstance(included := body.get("include"), list) and "reasoning.encrypted_content" in included
        super().__init__(body, settings, sealing=locker if wants_seals else None)
        translated = ResponsesRequest(body, locker)
        may_store = body.get("store") is None or need(body["store"], bool, "store")
        self._stores = bool(locker and locker.has_store and may_store)
        self._save: Callable[[Json], Awaitable[bool]] | None = None
        self.request, self.ignored, self._tools = translated.chat, translated.ignored, translated.tools
        asked = dig(body, "reasoning", "summary") or dig(body, "reasoning", "generate_summary")
        self._as_summary = asked not in (None, "none")
        self._items: list[Json] = []
        self._sequence = 0
        self.reply_id = new_id("resp_")
        self._head = {
            "id": self.reply_id,
            "object": "response",
            "created_at": int(time.time()),
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "store": False,  # until it is
        } | {name: body.get(name) for name in _ECHOED}
        dumps([self._head])  # too deep a value must be refused before the stream begins

    @classmethod
    async def read(cls, body: Json, settings: Settings, locker: Locker) -> Self:
        stored = StoredResponses(locker)
        given, chain = await resolve_input(body, stored)
        items = chain.items + given
        whole = body | {"input": items} if items else body
        form = await offloaded(lambda: cls(whole, settings, locker), items=len(items))
        if form._stores:
            form._save = partial(stored.save, given=input_to_store(body), after=chain.ids)
        return form

    async def saved_whole(self, completion: Completion) -> Json:
        self.whole(completion)
        await self._store()
        return self.result()

    async def saved_end(self) -> bytes:
        self.close_blocks()
        await self._store()
        return self.end()

    async def _store(self) -> None:
        if self._save:
            self._head["store"] = await self._save(self.result() | {"store": True})

    def begin(self) -> bytes:
        self._event("created", response=self._response("in_progress"))
        return self.heartbeat()

    def heartbeat(self) -> bytes:
        """An SDK takes `in_progress` for the whole state, so inside an item an empty delta must do."""
        if self.current is None:
            self._event("in_progress", response=self._response("in_progress"))
        elif self._items[-1]["type"] == "custom_tool_call":
            self._item_event("custom_tool_call_input.delta", delta="")
        elif not self.current.hidden_thought:
            self.grew(self.current, "")
        return self.emitted()

    def end(self) -> bytes:
        self.close_blocks()
        response = self.result()
        self._event(response["status"], response=response)
        return self.emitted()

    def fail(self, error: ApiError) -> bytes:
        self.finish = "abort"
        self.close_blocks()
        problem = {"code": _error_code(error), "message": error.message}
        if isinstance(error, ContextOverflow):  # OpenAI's SDKs raise only for an event that has `error`
            self._emit_in_turn({"type": "error", **problem, "param": "input", "error": error.fields})
        self._event("failed", response=self._response("failed") | {"error": problem})
        return self.emitted()

    def result(self) -> Json:
        response = self._response("completed") | {"usage": self._usage()}
        if self.finish in _INCOMPLETE:
            response |= {"status": "incomplete", "incomplete_details": {"reason": _INCOMPLETE[self.finish]}}
        return response

    def opened(self, block: Block) -> None:
        item: Json
        if block.kind is REASONING:
            item = {"id": new_id("rs_"), "type": "reasoning", "summary": [], "content": []}
        elif block.kind is ANSWER:
            item = {"id": new_id("msg_"), "type": "message", "role": "assistant", "content": []}
        else:
            tool = self._tool(block)
            item = {"id": new_id("fc_"), "call_id": block.call_id, "name": tool.name}
            item |= (
                {"type": "custom_tool_call", "input": ""}
                if tool.takes_text
                else {"type": "function_call", "arguments": ""}
            )
            item |= {"namespace": tool.namespace} if tool.namespace else {}
        self._items.append(item | {"status": "in_progress"})
        self._event("output_item.added", output_index=len(self._items) - 1, item=self._items[-1])
        if block.kind in (REASONING, ANSWER) and not block.hidden_thought:
            self._text_event(block, "part", "added", part=self._part(block, ""))

    def grew(self, block: Block, text: str) -> None:
        if block.kind in (REASONING, ANSWER):
            self._text_event(block, "text", "delta", delta=text)
        elif not self._tool(block).takes_text:  # free text can be unwrapped only once it is whole
            self._item_event("function_call_arguments.delta", delta=text)

    def delta_writer(self, parts: list[str], before: bytes, after: bytes) -> PlainWriter:
        self._sequence -= 1  # the sample's number is free again
        middle, _, end = after.rpartition(b"%d" % self._sequence)

        def write(text: str) -> bytes:
            parts.append(text)
            self._sequence += 1
            return b"%b%b%b%d%b" % (before, orjson.dumps(text), middle, self._sequence - 1, end)

        return write

    def closed(self, block: Block) -> None:
        item, text = self._items[-1], block.text
        if block.kind is REASONING and self.sealing:
            item["encrypted_content"] = self.sealing.seal_thought(block.hidden_thought or text)
        if block.kind in (REASONING, ANSWER):
            self._close_text(block, item)
        elif self._tool(block).takes_text:
            item["input"] = given if isinstance(given := dig(block.arguments(), "input"), str) else text
            self._item_event("custom_tool_call_input.delta", delta=item["input"])
            self._item_event("custom_tool_call_input.done", input=item["input"])
        else:
            item["arguments"] = text or "{}"
            if not text:
                self.grew(block, "{}")
            self._item_event("function_call_arguments.done", name=item["name"], arguments=item["arguments"])
        is_cut_short = self.finish in _INCOMPLETE and self.is_last_block
        item["status"] = "incomplete" if is_cut_short or block.is_broken_call() else "completed"
        self._event("output_item.done", output_index=len(self._items) - 1, item=item)

    def _close_text(self, block: Block, item: Json) -> None:
        if not block.hidden_thought:
            part = self._part(block, block.text)
            item["summary" if part["type"] == "summary_text" else "content"] = [part]
            self._text_event(block, "text", "done", text=part["text"])
            self._text_event(block, "part", "done", part=part)

    def _tool(self, block: Block) -> Tool:
        return self._tools.get(block.name) or Tool(block.name)

    def _part(self, block: Block, text: str) -> Json:
        if block.kind is ANSWER:
            return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        return {"type": "summary_text" if self._as_summary else "reasoning_text", "text": text}

    def _text_event(self, block: Block, subject: str, step: str, **fields: Any) -> None:
        """`subject` is the "part" or its "text"."""
        if block.kind is REASONING and self._as_summary:
            self._item_event(f"reasoning_summary_{subject}.{step}", summary_index=0, **fields)
        elif subject == "part":
            self._item_event(f"content_part.{step}", content_index=0, **fields)
        elif block.kind is REASONING:
            self._item_event(f"reasoning_text.{step}", content_index=0, **fields)
        else:
            self._item_event(f"output_text.{step}", content_index=0, logprobs=[], **fields)

    def _item_event(self, name: str, /, **fields: Any) -> None:
        self._event(name, item_id=self._items[-1]["id"], output_index=len(self._items) - 1, **fields)

    def _event(self, name: str, /, **fields: Any) -> None:
        self._emit_in_turn({"type": f"response.{name}", **fields})

    def _emit_in_turn(self, event: Json) -> None:
        event["sequence_number"] = self._sequence
        self.emit(event)
        self._sequence += 1

    def _response(self, status: str) -> Json:
        state = {"model": self.model, "status": status, "output": self._items}
        return self._head | state | {"error": None, "incomplete_details": None, "usage": None}

    def _usage(self) -> Json | None:
        if not self.usage:
            return None
        prompt, made = self.tokens("prompt_tokens"), self.tokens("completion_tokens")
        cached = self.tokens("prompt_tokens_details", "cached_tokens")
        return {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": made,
            "output_tokens_details": {"reasoning_tokens": self.tokens("completion_tokens_details", "reasoning_tokens")},
            "total_tokens": prompt + made,
        }


def _error_code(error: ApiError) -> str:
    if isinstance(error, ContextOverflow):
        return "context_length_exceeded"
    if error.status == 429:
        return "rate_limit_exceeded"
    return "invalid_prompt" if error.status < 500 else "server_error"
