"""Fit a conversation that would be refused, and for good, since a client sends its past with every turn."""

from contextlib import suppress
from typing import Any

from ...templates.chat import Message
from ...templates.profile import Profile
from ...templates.turns import Opening
from ..jsonio import Json, dumps, loads, values_at

_FIRST_WORDS = "Proceed."  # always the same, so that each prompt extends the last


def with_user_turn(messages: list[Message], profile: Profile) -> list[Message]:
    """An agent's task may be in the system message, or its question may have been compacted away."""
    if not profile.refused_openings:
        return messages
    roles = list(values_at(messages, "role"))
    first = next((place for place, role in enumerate(roles) if role not in ("system", "developer")), len(roles))
    if not roles or roles[first : first + 1] == ["user"]:
        return messages
    opening: Opening = "system alone"
    if first < len(roles):
        opening = "late user" if "user" in roles else "no user"
    if opening not in profile.refused_openings:
        return messages
    return [*messages[:first], {"role": "user", "content": _FIRST_WORDS}, *messages[first:]]


def with_object_arguments(message: Message) -> Message:
    """Servers parse the arguments of past calls for the template, and take nothing but an object."""
    calls = message.get("tool_calls")
    if not isinstance(calls, list):
        return message
    fitted = [_fitted_call(call) for call in calls]
    return message if fitted == calls else message | {"tool_calls": fitted}


def unparsed(arguments: object) -> Json:
    """Holds a broken call's arguments where only an object will do."""
    return {"unparsed_arguments": arguments}


def _fitted_call(call: Any) -> Any:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        return call
    written = function.get("arguments")
    value = _parsed(written)
    if isinstance(value, dict):
        return call
    is_empty = value is None or (isinstance(value, str) and not value.strip())
    if isinstance(value, str) and isinstance(_parsed(value), dict):  # encoded twice
        arguments = value
    elif is_empty:
        arguments = "{}"
    else:  # the model sees what it wrote, beside the error that it got for it
        arguments = dumps(unparsed(written)).decode()
    return call | {"function": function | {"arguments": arguments}}


def _parsed(arguments: object) -> object:
    if isinstance(arguments, str):
        with suppress(ValueError):
            return loads(arguments)
    return arguments
