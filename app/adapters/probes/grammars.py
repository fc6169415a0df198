"""Whether a server keeps the model to a grammar of the proxy's."""

from ....parsers.tool_calls.grammars import only_text
from ...transport.lookups import Lookups
from ..base import Adapter
from ..facts import Ability, Findings
from .replies import ProbeReply, generate

_TEXT = "7 owls"  # no model answers the probe's question so


async def is_enforced(adapter: Adapter, lookups: Lookups) -> Findings:
    """For a server that may accept a grammar and ignore it."""
    reply = await _reply(adapter, lookups, max_tokens=2 * len(_TEXT))
    is_kept_to = reply and _TEXT in reply.reasoning + reply.content
    return {Ability.ENFORCES_GRAMMARS: is_kept_to, Ability.IGNORES_GRAMMARS: reply and not is_kept_to}


async def is_accepted(adapter: Adapter, lookups: Lookups) -> Findings:
    """For a server that refuses what it cannot enforce. Its parser may delay the grammar, so text proves little."""
    return {Ability.ENFORCES_GRAMMARS: await _reply(adapter, lookups, max_tokens=1) is not None}


async def _reply(adapter: Adapter, lookups: Lookups, max_tokens: int) -> ProbeReply | None:
    request = adapter.with_grammar(adapter.probe(max_tokens=max_tokens), only_text(_TEXT))
    return await generate(lookups, request) if request else None
