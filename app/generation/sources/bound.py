"""Put a request under the grammar that its plan asks for."""

import asyncio
from dataclasses import replace

from ....parsers import PromptState
from ....parsers.tool_calls.grammars import grammar_for
from ....templates.request import ChatRequest
from ...models.prompt import Prompt
from .request import Job


async def with_grammar(job: Job, body: ChatRequest, prompt: Prompt | None) -> ChatRequest | None:
    """`body` is a source's request, whose prompt ends as `prompt`. None if it cannot carry the grammar."""
    if (binding := job.plan.binding) is None:
        return body
    if job.adapter.delays_own_grammar:
        state = PromptState.CLOSED  # it begins only after the thought
    elif prompt:
        state = prompt.state
    else:
        return None
    grammar = await asyncio.to_thread(grammar_for, replace(binding, state=state))  # a first one takes milliseconds
    return job.adapter.with_grammar(body, grammar) if grammar else None
