"""What a Messages reply is made of."""

from typing import Literal, NotRequired, TypedDict


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    thinking: str
    signature: str


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str


class ToolUseBlock(TypedDict):
    type: Literal["tool_use"]
    id: str
    name: str
    input: object


ContentBlock = ThinkingBlock | TextBlock | ToolUseBlock


class Stop(TypedDict):
    stop_reason: str | None
    stop_sequence: str | None


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int
    output_tokens_details: NotRequired[dict[str, int]]
    cache_read_input_tokens: NotRequired[int]
