"""The Responses API."""

import time
from typing import Any

from ...parsers.splitter import ANSWER, REASONING
from ..errors import ApiError
from ..generation.ids import new_id
from ..jsonio import Json, dig, dumps
from ..settings import Settings
from .blocks import Block, BlockFormat
from .responses_request import ResponsesRequest, Tool

_ECHOED = ("instructions", "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p", "truncation")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter", "abort": None}


class Responses(BlockFormat):
    name = "responses"

    def __init__(self, body: Json, settings: Settings) -> None:
        super().__init__(body, settings)
        translated = ResponsesRequest(body)
        self.request, self.ignored, self._tools = translated.chat, translated.ignored, translated.tools
        asked = dig(body, "reasoning", "summary") or dig(body, "reasoning", "generate_summary")
        self._as_summary = asked not in (None, "none")
        self._items: list[Json] = []
        self._sequence = 0
        self._head = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            "store": False,
        } | {name: body.get(name) for name in _ECHOED}
        dumps([self._head])  # too deep a value must be refused before the stream begins

    def begin(self) -> bytes:
        self._event("created", response=self._response("in_progress"))
        return self.heartbeat()

    def heartbeat(self) -> bytes:
        """An SDK takes `in_progress` for the whole state, so inside an item an empty delta must do."""
        if self.current is None:
            self._event("in_progress", response=self._response("in_progress"))
        elif self._items[-1]["type"] == "custom_tool_call":
            self._item_event("custom_tool_call_input.delta", delta="")
        else:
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
        code = (
            "rate_limit_exceeded" if error.status == 429 else "invalid_prompt" if error.status < 500 else "server_error"
        )
        self._event("failed", response=self._response("failed") | {"error": {"code": code, "message": error.message}})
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
        if block.kind in (REASONING, ANSWER):
            self._text_event(block, "part", "added", part=self._part(block, ""))

    def grew(self, block: Block, text: str) -> None:
        if block.kind in (REASONING, ANSWER):
            self._text_event(block, "text", "delta", delta=text)
        elif not self._tool(block).takes_text:  # free text can be unwrapped only once it is whole
            self._item_event("function_call_arguments.delta", delta=text)

    def closed(self, block: Block) -> None:
        item, text = self._items[-1], block.text
        if block.kind in (REASONING, ANSWER):
            part = self._part(block, text)
            item["summary" if part["type"] == "summary_text" else "content"] = [part]
            self._text_event(block, "text", "done", text=text)
            self._text_event(block, "part", "done", part=part)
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
        self.emit({"type": f"response.{name}", "sequence_number": self._sequence, **fields})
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
