"""What a server does with tools."""

import re
from typing import Unpack

from ....parsers import PromptState
from ....templates import probes
from ....templates.request import ChatRequest
from ...transport.lookups import Lookups
from ..base import Adapter
from ..facts import Ability, Findings
from .replies import ProbeReply, generate

_ROOM_FOR_A_CALL = 32
_PROSE = re.compile(r"[^{]*\w \w+ \w")  # three words in a row, before any JSON


def with_tools(adapter: Adapter, **fields: Unpack[ChatRequest]) -> ChatRequest:
    return adapter.probe(None, tools=probes.TOOLS, max_tokens=1) | fields


def found(has_parser: object) -> Findings:
    """On most servers, it is the tool parser that enforces a tool choice."""
    return dict.fromkeys((Ability.PARSES_CALLS, Ability.FORCES_A_CALL, Ability.FORCES_NAMED_CALL), bool(has_parser))


async def forces_a_call(adapter: Adapter, lookups: Lookups) -> Findings:
    reply = await _under_choice(adapter, lookups, "required")
    return {Ability.TAKES_REQUIRED_CHOICE: reply is not None, Ability.FORCES_A_CALL: _was_forced(reply)}


async def forces_named_call(adapter: Adapter, lookups: Lookups) -> Findings:
    reply = await _under_choice(adapter, lookups, {"type": "function", "function": {"name": probes.TOOL}})
    return {Ability.TAKES_NAMED_CHOICE: reply is not None, Ability.FORCES_NAMED_CALL: _was_forced(reply)}


async def _under_choice(adapter: Adapter, lookups: Lookups, tool_choice: object) -> ProbeReply | None:
    quick = adapter.profile.setting_for(PromptState.CLOSED) if adapter.takes_kwargs else None
    request = adapter.probe(quick, tools=probes.TOOLS, tool_choice=tool_choice, max_tokens=_ROOM_FOR_A_CALL)
    return await generate(lookups, request)


def _was_forced(reply: ProbeReply | None) -> bool:
    """Whether it made a call, or was cut off on its way to one. Words in `content` show that nothing held it."""
    if reply is None:
        return False
    return bool(reply.calls) or (reply.ran_out and not _PROSE.match(reply.content))
