"""What becomes of a conversation's second turn, which brings back a thought, a call and its result."""

from dataclasses import dataclass
from typing import Unpack

from ....templates.chat import Message
from ....templates.messages import sketch
from ....templates.request import ChatRequest
from ...generation.turn import Turn
from ...planning.intent import read_intent
from .bench import Bench
from .trials import TOOL, WEATHER, request_for

THOUGHT = "Only the tool can know the weather in Oslo, so that is where to ask"
_ID = "doctor001"  # some templates take only nine letters and digits
_CALL = {"id": _ID, "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}


@dataclass(frozen=True)
class SecondTurn:
    """Through the proxy. None: it cannot be told."""

    thought_reaches_prompt: bool | None = None
    prompt_extends_first: bool | None = None
    error: str | None = None


async def try_second_turn(bench: Bench) -> SecondTurn:
    switch = bench.model.profile.switch
    first = request_for(bench.model, WEATHER, switch.on if switch else None, tools=[TOOL], max_tokens=1)
    second = _after_call(first, reasoning_content=THOUGHT)
    seen = await bench.ask(bench.proxy_url, second)
    if seen.error:
        return SecondTurn(error=seen.error)
    before, after = await _whole_prompt(bench, first), await _whole_prompt(bench, second)
    extends = after.startswith(before) if before and after else None
    if after and bench.model.adapter.renders:
        return SecondTurn(THOUGHT in after, extends)
    # This server shows no prompt, and may drop a field that the template would read. Its count of tokens tells.
    thoughtless = await bench.ask(bench.proxy_url, _after_call(first))
    if seen.prompt_tokens and thoughtless.prompt_tokens:
        return SecondTurn(seen.prompt_tokens - thoughtless.prompt_tokens >= len(THOUGHT.split()), extends)
    return SecondTurn(None, extends)


def _after_call(first: ChatRequest, **thought: Unpack[Message]) -> ChatRequest:
    calling: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL], **thought}
    result: Message = {"role": "tool", "tool_call_id": _ID, "content": "Heavy snow."}
    return first | {"messages": [*first["messages"], calling, result]}


async def _whole_prompt(bench: Bench, request: ChatRequest) -> str | None:
    """The prompt for what the proxy would make of `request`."""
    runtime, adapter = bench.runtime, bench.model.adapter
    intent = read_intent(request, runtime.config, runtime.settings)
    plan = await Turn(runtime.settings, runtime.upstreams, intent, bench.lookups.credentials).make_plan()
    sent = sketch(plan.body, shorten=False)
    if adapter.renders:
        return await adapter.render(bench.lookups, sent)
    if adapter.template and adapter.template.checkpoint.whole_prompt:
        return await adapter.template.render(sent)
    return None
