"""Have the model write a few tokens, and read the reply once, whatever its shape."""

import asyncio
from dataclasses import dataclass

from ....templates.chat import Function, function_of, items_of, string_at
from ....templates.messages import text_of
from ....templates.request import ChatRequest
from ...jsonio import dig
from ...transport.lookups import Lookups
from ..base import Adapter


@dataclass(frozen=True)
class ProbeReply:
    content: str
    reasoning: str
    calls: list[Function]
    ran_out: bool
    prompt_tokens: object
    token_ids: list[int]


async def generate(lookups: Lookups, request: ChatRequest) -> ProbeReply | None:
    """None if the server refuses the request."""
    if (body := await lookups.generate(request)) is None:
        return None
    choice = dig(body, "choices", 0)
    message = dig(choice, "message")
    return ProbeReply(
        content=text_of(dig(message, "content")),
        reasoning=string_at(message, "reasoning_content") or string_at(message, "reasoning") or "",
        calls=[function_of(call) for call in items_of(dig(message, "tool_calls"))],
        ran_out=string_at(choice, "finish_reason") == "length",
        prompt_tokens=dig(body, "usage", "prompt_tokens"),
        token_ids=dig(choice, "token_ids") or [],
    )


async def prompt_length(lookups: Lookups, request: ChatRequest) -> object:
    reply = await generate(lookups, request)
    return reply.prompt_tokens if reply else None


async def generate_all(adapter: Adapter, lookups: Lookups, requests: list[ChatRequest]) -> list[ProbeReply | None]:
    if adapter.traits.serves_one_at_a_time:
        return [await generate(lookups, request) for request in requests]
    return await asyncio.gather(*(generate(lookups, each) for each in requests))  # on a busy server, each has to queue
