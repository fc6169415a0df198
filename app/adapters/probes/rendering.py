"""Whether the local template gives the very prompts that the server would, so that they may be sent in their place."""

import asyncio

from ....parsers import PromptState
from ....templates import probes
from ....templates.chat import Message
from ....templates.request import ChatRequest
from ....templates.switches import Setting
from ...jsonio import dig
from ...transport.lookups import COMPLETIONS, Lookups
from ..base import Adapter
from .prompt_state import Shown, question_under, shown_by
from .replies import generate, prompt_length

# What a model may write after each ending. A parser that starts inside a thought takes an answer for one.
_EXPECTED = {
    PromptState.OPEN: {Shown.LONE_END_MARKER, Shown.WHOLE_THOUGHT, Shown.NO_END},
    PromptState.CLOSED: {Shown.NO_THOUGHT, Shown.ONLY_REASONING},
    PromptState.UNDECIDED: set(Shown) - {Shown.LONE_END_MARKER},
}


async def has_same_lengths(adapter: Adapter, lookups: Lookups) -> bool:
    """In tokens, for each setting and for each kind of message."""
    question, *loop = _conversations(adapter)
    if not await _is_equally_long(adapter, lookups, question):  # as where there is no completions route
        return False
    return all(await asyncio.gather(*(_is_equally_long(adapter, lookups, request) for request in loop)))


async def has_same_endings(adapter: Adapter, lookups: Lookups) -> bool:
    """An open ending and a closed one can be equally long, so the model has to tell them apart."""

    async def ends_as_expected(setting: Setting) -> bool:
        reply = await generate(lookups, question_under(adapter, setting))
        return reply is not None and shown_by(reply, adapter.profile.dialect)[0] in _EXPECTED[setting.state]

    return all(await asyncio.gather(*map(ends_as_expected, adapter.profile.settings)))


def _conversations(adapter: Adapter) -> list[ChatRequest]:
    parts = [{"type": "text", "text": probes.QUESTION}, {"type": "text", "text": probes.FOLLOW_UP}]
    earlier: list[Message] = [
        probes.system("Be brief."),
        probes.user(),
        probes.assistant(),
        {"role": "user", "content": parts},
    ]
    calling = probes.tool_turn(probes.assistant("") | {"reasoning_content": probes.THOUGHT})
    return [
        *map(adapter.probe, adapter.profile.settings),
        adapter.probe(messages=earlier),
        adapter.probe(messages=[probes.user(), *calling], tools=probes.TOOLS),
    ]


async def _is_equally_long(adapter: Adapter, lookups: Lookups, request: ChatRequest) -> bool:
    request = request | {"max_tokens": 1}
    completion, prompt = adapter.as_completion(request), await adapter.whole_prompt(lookups, request)
    if completion is None or prompt is None:
        return completion is not None and await lookups.generate(request) is None  # both refuse it
    ours = await lookups.patiently().post(COMPLETIONS, completion | {"prompt": prompt})
    length = dig(ours, "usage", "prompt_tokens")
    return bool(length and length == await prompt_length(lookups, request))
