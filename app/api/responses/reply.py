"""A turn's events, as a response."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, Self

import orjson

from ....parsers.splitter import ANSWER, REASONING
from ...errors import ApiError, ContextOverflow
from ...generation.completion import Completion
from ...generation.events import PlainWriter
from ...generation.ids import new_id
from ...jsonio import Json, dumps
from ...memory.locker import Locker
from ...memory.responses import StoredResponses
from ...offload import offloaded
from ...settings import Settings
from ..blocks import Block, BlockFormat
from .request import ClientTool, ResponsesRequest
from .stored import input_to_store, resolve_input
from .types import CallItem, Item, OutputPart, ResponseUsage

_BEGUN: Final = "in_progress"
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter", "abort": None}


class Responses(BlockFormat):
    name = "responses"

    def __init__(self, body: Json, settings: Settings, locker: Locker | None = None) -> None:
        translation = ResponsesRequest(body, locker)
        super().__init__(translation, settings)
        self._may_store, self._as_summary = translation.may_store, translation.wants_summary
        self._tools = translation.tools
        self._save: Callable[[Json], Awaitable[bool]] | None = None
        self._items: list[Item] = []
        self._sequence = 0
        self.reply_id = new_id("resp_")
        self._head = {
            "id": self.reply_id,
            "object": "response",
            "created_at": int(time.time()),
            "store": False,  # until it is
        } | translation.echoed
        dumps([self._head])  # too deep a value must be refused before the stream begins

    @classmethod
    async def read(cls, body: Json, settings: Settings, locker: Locker) -> Self:
        stored = StoredResponses(locker)
        given, chain = await resolve_input(body, stored)
        items = chain.items + given
        whole = body | {"input": items} if items else body
        form = await offloaded(lambda: cls(whole, settings, locker), items=len(items))
        if form._may_store and locker.has_store:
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
        self._items.append(item := self._empty_item(block))
        self._event("output_item.added", output_index=len(self._items) - 1, item=item)
        if block.kind in (REASONING, ANSWER) and not block.hidden_thought:
            self._text_event(block, "part", "added", part=self._part(block, ""))

    def _empty_item(self, block: Block) -> Item:
        if block.kind is REASONING:
            return {"id": new_id("rs_"), "type": "reasoning", "summary": [], "content": [], "status": _BEGUN}
        if block.kind is ANSWER:
            return {"id": new_id("msg_"), "type": "message", "role": "assistant", "content": [], "status": _BEGUN}
        tool = self._tool(block)
        call: CallItem = {"id": new_id("fc_"), "call_id": block.call_id, "name": tool.name, "status": _BEGUN}
        if tool.namespace:
            call["namespace"] = tool.namespace
        if tool.takes_text:
            return {**call, "type": "custom_tool_call", "input": ""}
        return {**call, "type": "function_call", "arguments": ""}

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
        if item["type"] == "reasoning":
            if self.sealing:
                item["encrypted_content"] = self.sealing.seal_thought(block.hidden_thought or text)
            if not block.hidden_thought:
                item["summary" if self._as_summary else "content"] = [self._closed_part(block)]
        elif item["type"] == "message":
            item["content"] = [self._closed_part(block)]
        elif item["type"] == "custom_tool_call":
            item["input"] = _free_text(block)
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

    def _closed_part(self, block: Block) -> OutputPart:
        part = self._part(block, block.text)
        self._text_event(block, "text", "done", text=part["text"])
        self._text_event(block, "part", "done", part=part)
        return part

    def _tool(self, block: Block) -> ClientTool:
        return self._tools.get(block.name) or ClientTool(block.name)

    def _part(self, block: Block, text: str) -> OutputPart:
        if block.kind is ANSWER:
            return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        return {"type": "summary_text" if self._as_summary else "reasoning_text", "text": text}

    def _text_event(self, block: Block, subject: str, step: str, **fields: object) -> None:
        """`subject` is the "part" or its "text"."""
        if block.kind is REASONING and self._as_summary:
            self._item_event(f"reasoning_summary_{subject}.{step}", summary_index=0, **fields)
        elif subject == "part":
            self._item_event(f"content_part.{step}", content_index=0, **fields)
        elif block.kind is REASONING:
            self._item_event(f"reasoning_text.{step}", content_index=0, **fields)
        else:
            self._item_event(f"output_text.{step}", content_index=0, logprobs=[], **fields)

    def _item_event(self, name: str, /, **fields: object) -> None:
        self._event(name, item_id=self._items[-1]["id"], output_index=len(self._items) - 1, **fields)

    def _event(self, name: str, /, **fields: object) -> None:
        self._emit_in_turn({"type": f"response.{name}", **fields})

    def _emit_in_turn(self, event: Json) -> None:
        event["sequence_number"] = self._sequence
        self.emit(event)
        self._sequence += 1

    def _response(self, status: str) -> Json:
        state = {"model": self.model, "status": status, "output": self._items}
        return self._head | state | {"error": None, "incomplete_details": None, "usage": None}

    def _usage(self) -> ResponseUsage | None:
        if not self.usage:
            return None
        tokens = self.tokens
        return {
            "input_tokens": tokens.prompt,
            "input_tokens_details": {"cached_tokens": tokens.cached, "cache_write_tokens": 0},
            "output_tokens": tokens.completion,
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
            "total_tokens": tokens.prompt + tokens.completion,
        }


def _free_text(call: Block) -> str:
    """A custom tool's input, out of the one string that the model was asked for."""
    match call.arguments():
        case {"input": str(text)}:
            return text
    return call.text


def _error_code(error: ApiError) -> str:
    if isinstance(error, ContextOverflow):
        return "context_length_exceeded"
    if error.status == 429:
        return "rate_limit_exceeded"
    return "invalid_prompt" if error.status < 500 else "server_error"
