"""The shapes inside a chat request: messages, their parts, tools and calls.

What the proxy writes has exact types. What a client wrote is typed `object`, because servers take more shapes than
OpenAI does, and it is for them to refuse one. The readers here and in messages.py give a typed view of any shape.
"""

from collections.abc import Container
from typing import Literal, NamedTuple, NotRequired, TypedDict, cast

SYSTEM_ROLES = ("system", "developer")


class Message(TypedDict, total=False):
    """It may have other fields too, which pass through."""

    role: str
    name: object
    content: object
    reasoning: object
    reasoning_content: object
    reasoning_details: object
    tool_calls: object
    tool_call_id: object
    tools: object


class TextPart(TypedDict):
    type: Literal["text"]
    text: str


class ImageUrl(TypedDict):
    url: str
    detail: NotRequired[str]


class ImagePart(TypedDict):
    type: Literal["image_url"]
    image_url: ImageUrl


Part = TextPart | ImagePart


class FunctionDefinition(TypedDict):
    name: str
    parameters: object
    description: object
    strict: NotRequired[bool]


class Tool(TypedDict):
    type: Literal["function"]
    function: FunctionDefinition


class FunctionCall(TypedDict):
    name: str
    arguments: object


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Function(NamedTuple):
    """What a tool, a tool choice, a call or a call's fragment says of its function."""

    name: str | None = None
    arguments: object = None
    is_strict: bool = False


def text_part(text: str) -> TextPart:
    return {"type": "text", "text": text}


def tool_call(call_id: str, name: str, arguments: object) -> ToolCall:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def with_field(message: Message, name: str, value: object) -> Message:
    """For a field whose name the template decides."""
    return cast(Message, {**message, name: value})


def without_fields(message: Message, names: Container[str]) -> Message:
    return cast(Message, {name: value for name, value in message.items() if name not in names})


def as_parts(content: object) -> list[object]:
    if isinstance(content, list):
        return content
    return [text_part(content) if isinstance(content, str) else content]


def with_text(message: Message, text: str, separator: str) -> Message:
    """`message` with `text` at its end."""
    content = message.get("content")
    if isinstance(content, list):
        content = [*content, text_part(text)]
    else:
        content = f"{content}{separator}{text}" if content else text
    return message | {"content": content}


def items_of(value: object) -> list[object]:
    """A message's parts or calls, or a request's tools. What is no list has none."""
    return value if isinstance(value, list) else []


def string_at(value: object, key: str) -> str | None:
    """Such as a part's text."""
    return text if isinstance(value, dict) and isinstance(text := value.get(key), str) else None


def object_at(value: object, key: str) -> dict[str, object]:
    """Such as a format's `json_schema`. What is no object has no fields."""
    return inner if isinstance(value, dict) and isinstance(inner := value.get(key), dict) else {}


def type_of(value: object) -> object:
    """The `type` of a part, a tool choice or a response format."""
    return value.get("type") if isinstance(value, dict) else None


def function_of(value: object) -> Function:
    function = object_at(value, "function")
    return Function(string_at(function, "name"), function.get("arguments"), function.get("strict") is True)
