"""Prepare OpenAI-style messages for rendering."""

import contextlib
import json
from collections.abc import Callable
from itertools import takewhile
from typing import Any, cast

from .chat import SYSTEM_ROLES, Message, text_part, with_field
from .request import ChatRequest, only

Json = dict[str, Any]

CLIP = 512
_SHORT = 8  # this many messages render quickly on any template
_TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "thinking")
_RENDERED_FIELDS = (
    "model",
    "chat_template",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
    "reasoning_effort",
    "documents",
    "tools",
    "tool_choice",
)


def text_of(content: object) -> str:
    """A message's text, whether it came as a string, as parts or as null."""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if _is_part(part, "text"))
    return content if isinstance(content, str) else ""


def has_media(messages: list[Message]) -> bool:
    contents = (message.get("content") for message in messages)
    return any(not _is_part(part, "text") for content in contents if isinstance(content, list) for part in content)


def normalise(messages: list[Message], *, knows_developer: bool) -> list[Message]:
    """What servers do before they render: text as a string, tool arguments as objects, no unknown role."""
    normal = []
    for message in messages:
        message = cast(Message, {key: value for key, value in message.items() if value is not None})
        content = message.get("content")
        if not (isinstance(content, list) and any(_is_part(part, "thinking") for part in content)):
            message["content"] = text_of(content)
        if message.get("role") == "developer" and not knows_developer:
            message["role"] = "system"
        calls = message.pop("tool_calls", None)
        if calls and isinstance(calls, list):
            message["tool_calls"] = [_with_arguments(call, _parsed) for call in calls]
        normal.append(message)
    return normal


def with_text_parts(messages: list[Message]) -> list[Message]:
    return [
        message | {"content": [text_part(message["content"])]} if isinstance(message["content"], str) else message
        for message in messages
    ]


def sketch(request: ChatRequest, *, shorten: bool) -> ChatRequest:
    """The request without media and without the fields that no template sees. Its prompt ends the same way.

    With `shorten`, the middle of a long conversation, of long texts and of the tool list goes too.
    """
    messages = request["messages"]
    drawn = only(request, _RENDERED_FIELDS)
    if shorten:
        messages = _ends_of(messages)
        if isinstance(tools := drawn.get("tools"), list) and not isinstance(drawn.get("tool_choice"), dict):
            drawn["tools"] = tools[:1]
    plain = [message | {"content": text_of(message.get("content"))} for message in messages]
    return drawn | {"messages": [_clipped(message) for message in plain] if shorten else plain}


def _ends_of(messages: list[Message]) -> list[Message]:
    """The leading system messages, the last user message, and all from the last assistant message since."""
    if len(messages) <= _SHORT:
        return messages
    user = _last_of(messages, "user")
    if user < 0:
        return messages
    leading = takewhile(lambda message: message.get("role") in SYSTEM_ROLES, messages)
    return [*leading, messages[user], *messages[max(user + 1, _last_of(messages, "assistant")) :]]


def _last_of(messages: list[Message], role: str) -> int:
    return next((i for i in reversed(range(len(messages))) if messages[i].get("role") == role), -1)


def _clipped(message: Message) -> Message:
    for field in _TEXT_FIELDS:
        if isinstance(text := message.get(field), str) and len(text) > CLIP:
            message = with_field(message, field, text[: CLIP // 2] + text[-CLIP // 2 :])
    if isinstance(calls := message.get("tool_calls"), list):
        message["tool_calls"] = [
            _with_arguments(call, lambda text: text if len(text) <= CLIP else "{}") for call in calls
        ]
    return message


def _with_arguments(call: Any, convert: Callable[[str], object]) -> object:
    function = call.get("function") if isinstance(call, dict) else None
    if isinstance(function, dict) and isinstance(function.get("arguments"), str):
        return call | {"function": function | {"arguments": convert(function["arguments"])}}
    return call


def _parsed(arguments: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(arguments or "{}")
    return arguments


def _is_part(part: object, kind: str) -> bool:
    return isinstance(part, dict) and isinstance(part.get(kind), str)
