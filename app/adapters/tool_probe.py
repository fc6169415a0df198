"""Learn what a server does with tools."""

import re
from typing import TYPE_CHECKING

from ...parsers import PromptState
from ...templates import probes
from ...templates.tool_calls import samples
from ..jsonio import Json, dig, loads
from ..transport.lookups import Lookups
from .facts import Ability

if TYPE_CHECKING:
    from .base import Adapter

_ROOM_FOR_A_CALL = 32
_PROSE = re.compile(r"[^{]*\w \w+ \w")  # three words in a row, before any JSON


def with_tools(adapter: "Adapter", **fields: object) -> Json:
    return adapter.probe(None, tools=probes.TOOLS, max_tokens=1) | fields


async def forced_choice(adapter: "Adapter", ask: Lookups, *, named: bool) -> dict[Ability, bool]:
    """Whether the server takes such a choice, and whether it then keeps the model from ending without a call."""
    choice = {"type": "function", "function": {"name": probes.TOOL}} if named else "required"
    quick = adapter.profile.setting_for(PromptState.CLOSED) if adapter.takes_kwargs else None
    request = adapter.probe(quick, tools=probes.TOOLS, tool_choice=choice, max_tokens=_ROOM_FOR_A_CALL)
    reply = dig(await ask.generate(request), "choices", 0)
    enforces = bool(dig(reply, "message", "tool_calls")) or _ran_out_of_room(reply)
    if named:
        return {Ability.TAKES_NAMED_CHOICE: reply is not None, Ability.FORCES_NAMED_CALL: enforces}
    return {Ability.TAKES_REQUIRED_CHOICE: reply is not None, Ability.FORCES_A_CALL: enforces}


def is_first_sample(call: Json) -> bool:
    try:
        return (dig(call, "function", "name"), loads(dig(call, "function", "arguments") or "")) == samples.CALLS[0]
    except ValueError:
        return False


def _ran_out_of_room(choice: object) -> bool:
    """Whether it was cut off on its way to a call. Words in `content` show that nothing held the model to one."""
    content = dig(choice, "message", "content")
    is_prose = isinstance(content, str) and _PROSE.match(content)
    return dig(choice, "finish_reason") == "length" and not is_prose
