"""The fields of a delta, or of a whole message, that the proxy owns."""

from ....templates.chat import string_at, type_of
from ...jsonio import Json

_THOUGHT_PARTS = ("thinking", "reasoning")


def take_fields(message: Json) -> tuple[str, str, list[Json]]:
    """Takes the reasoning, the content and the tool calls out of `message`."""
    message.pop("role", None)
    if len(message) == 1 and type(message.get("content")) is str:  # as nearly all are
        return "", message.pop("content"), []
    named = message.pop("reasoning_content", None), message.pop("reasoning", None)
    reasoning = next((text for text in named if text and isinstance(text, str)), "") if any(named) else ""
    calls = message.pop("tool_calls", None)
    calls = [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    if isinstance(message.get("content"), list):
        reasoning = _take_thought_parts(message) or reasoning
    content = message.pop("content", None) if isinstance(message.get("content"), str | None) else ""
    return reasoning, content or "", calls


def _take_thought_parts(message: Json) -> str:
    """What is left of the content becomes a string, unless it has parts that are no text."""
    parts = message["content"]
    thoughts = [part for part in parts if type_of(part) in _THOUGHT_PARTS]
    rest = [part for part in parts if type_of(part) not in _THOUGHT_PARTS]
    is_text = all(isinstance(part, str) or type_of(part) in ("text", "output_text") for part in rest)
    message["content"] = _text_in(rest) if is_text else rest
    return _text_in([part.get(part["type"]) or part.get("text") for part in thoughts])


def _text_in(value: object) -> str:
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    return value if isinstance(value, str) else string_at(value, "text") or ""
