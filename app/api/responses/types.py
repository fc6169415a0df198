"""What a response is made of."""

from typing import Literal, NotRequired, TypedDict


class OutputPart(TypedDict):
    type: Literal["output_text", "summary_text", "reasoning_text"]
    text: str
    annotations: NotRequired[list[object]]
    logprobs: NotRequired[list[object]]


class _Item(TypedDict):
    id: str
    status: Literal["in_progress", "completed", "incomplete"]


class ReasoningItem(_Item):
    type: Literal["reasoning"]
    summary: list[OutputPart]
    content: list[OutputPart]
    encrypted_content: NotRequired[str]


class MessageItem(_Item):
    type: Literal["message"]
    role: Literal["assistant"]
    content: list[OutputPart]


class CallItem(_Item):
    call_id: str
    name: str
    namespace: NotRequired[str]


class FunctionCallItem(CallItem):
    type: Literal["function_call"]
    arguments: str


class CustomCallItem(CallItem):
    type: Literal["custom_tool_call"]
    input: str


Item = ReasoningItem | MessageItem | FunctionCallItem | CustomCallItem


class ResponseUsage(TypedDict):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int
