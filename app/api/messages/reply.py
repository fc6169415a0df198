"""A turn's events, as a Messages reply."""

from typing import Self

from ....parsers.splitter import ANSWER, CALL, REASONING
from ...errors import ApiError, ContextOverflow, Headers
from ...generation.ids import new_id
from ...jsonio import Json, as_written
from ...memory.locker import Locker
from ...offload import offloaded
from ...planning.fitting import unparsed
from ...settings import Settings
from ..blocks import Block, BlockFormat
from .request import PLAIN_SIGNATURE, MessagesRequest
from .types import ContentBlock, Stop, Usage

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_CUT_SHORT = {"length": "max_tokens", "content_filter": "refusal"}
_DELTAS = {
    REASONING: ("thinking_delta", "thinking"),
    ANSWER: ("text_delta", "text"),
    CALL: ("input_json_delta", "partial_json"),
}


class Messages(BlockFormat):
    name = "messages"

    def __init__(self, body: Json, settings: Settings, locker: Locker | None = None) -> None:
        super().__init__(MessagesRequest(body, locker), settings)
        self.reply_id = new_id("msg_")
        self._content: list[ContentBlock] = []
        self._has_broken_call = False

    @classmethod
    async def read(cls, body: Json, settings: Settings, locker: Locker) -> Self:
        count = len(messages) if isinstance(messages := body.get("messages"), list) else 0
        return await offloaded(lambda: cls(body, settings, locker), items=count)

    @staticmethod
    def error_body(error: ApiError) -> Json:
        kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
        message = _too_long(error) if isinstance(error, ContextOverflow) else error.message
        return {"type": "error", "error": {"type": kind, "message": message}}

    @staticmethod
    def upstream_headers(headers: Headers) -> Headers:
        """Chat routes look for the key in `Authorization`."""
        given = dict(headers)
        if b"x-api-key" in given and b"authorization" not in given:
            return [*headers, (b"authorization", b"Bearer " + given[b"x-api-key"])]
        return headers

    def begin(self) -> bytes:
        self.emit({"type": "message_start", "message": self.result()})
        return self.heartbeat()

    def heartbeat(self) -> bytes:
        self.emit({"type": "ping"})
        return self.emitted()

    def end(self) -> bytes:
        self.close_blocks()
        self.emit({"type": "message_delta", "delta": self._ending(), "usage": self._usage()})
        self.emit({"type": "message_stop"})
        return self.emitted()

    def fail(self, error: ApiError) -> bytes:
        self.close_blocks()
        self.emit(self.error_body(error))
        return self.emitted()

    def result(self) -> Json:
        head = {"id": self.reply_id, "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": self._content, **self._ending(), "usage": self._usage()}

    def opened(self, block: Block) -> None:
        if block.kind is REASONING:
            self._content.append({"type": "thinking", "thinking": "", "signature": ""})
        elif block.kind is ANSWER:
            self._content.append({"type": "text", "text": ""})
        else:
            self._content.append({"type": "tool_use", "id": block.call_id, "name": block.name, "input": {}})
        self._block_event("start", content_block=self._content[-1])

    def grew(self, block: Block, text: str) -> None:
        kind, key = _DELTAS[block.kind]
        self._block_event("delta", delta={"type": kind, key: text})

    def closed(self, block: Block) -> None:
        content = self._content[-1]
        if content["type"] == "thinking":
            hidden = block.hidden_thought
            signature = self.sealing.seal_thought(hidden) if self.sealing and hidden else PLAIN_SIGNATURE
            content["thinking"], content["signature"] = block.text, signature
            self._block_event("delta", delta={"type": "signature_delta", "signature": signature})
        elif content["type"] == "text":
            content["text"] = block.text
        elif isinstance(block.arguments(), dict):
            content["input"] = as_written(block.text)
        elif block.text.strip():
            content["input"] = unparsed(block.text)
            self._has_broken_call = True
        self._block_event("stop")

    def _block_event(self, step: str, **fields: object) -> None:
        self.emit({"type": f"content_block_{step}", "index": len(self._content) - 1, **fields})

    def _ending(self) -> Stop:
        reason = self._stop_reason() if self.finish else None
        return {"stop_reason": reason, "stop_sequence": self.stop_string if reason == "stop_sequence" else None}

    def _stop_reason(self) -> str:
        if self.finish in _CUT_SHORT:
            return _CUT_SHORT[self.finish]
        if self.made_calls and not self._has_broken_call:  # on this word, clients run every call
            return "tool_use"
        return "end_turn" if self.stop_string is None else "stop_sequence"

    def _usage(self) -> Usage:
        tokens = self.tokens
        usage: Usage = {"input_tokens": tokens.prompt - tokens.cached, "output_tokens": tokens.completion}
        if tokens.reasoning:
            usage["output_tokens_details"] = {"thinking_tokens": tokens.reasoning}
        if tokens.cached:
            usage["cache_read_input_tokens"] = tokens.cached
        return usage


def _too_long(error: ContextOverflow) -> str:
    """Claude Code compacts on these words, and reads from the two numbers by how much."""
    sizes = error.sizes()
    counted = f"{sizes[0]} tokens > {sizes[1]} maximum. " if sizes else ""
    return f"prompt is too long: {counted}{error.message}"
