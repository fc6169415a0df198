"""Which of the optional routes and fields a server has."""

from typing import Unpack

from ....parsers import PromptState
from ....templates import probes
from ....templates.prefill import Prefill
from ....templates.request import ChatRequest
from ...transport.lookups import Lookups
from ..base import Adapter
from ..facts import Ability, Findings
from .replies import prompt_length

_PREFILL = Prefill(probes.THOUGHT, closed=True)


async def tokenizes(adapter: Adapter, lookups: Lookups) -> Findings:
    return {Ability.TOKENIZES: await adapter.tokenize(lookups, probes.QUESTION) is not None}


async def continues(adapter: Adapter, lookups: Lookups) -> Findings:
    return {Ability.CONTINUES: await adapter.continued(lookups, _thinking(adapter), _PREFILL)}


async def continues_with_media(adapter: Adapter, lookups: Lookups) -> Findings:
    """Media can travel only in messages."""
    return {Ability.CONTINUES_WITH_MEDIA: await adapter.continued_as_message(lookups, _thinking(adapter), _PREFILL)}


async def takes_token_ids(
    adapter: Adapter, lookups: Lookups, tokens: list[int], **fields: Unpack[ChatRequest]
) -> Findings:
    """`fields` hand over `tokens` as the prompt. Older releases ignore them without a word."""
    length = await prompt_length(lookups, adapter.probe(max_tokens=1) | fields) if tokens else None
    return {Ability.TAKES_TOKEN_IDS: length == len(tokens)}


def _thinking(adapter: Adapter) -> ChatRequest:
    return adapter.probe(adapter.profile.setting_for(PromptState.OPEN))
