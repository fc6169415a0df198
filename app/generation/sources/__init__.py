"""Where the model's text comes from. A request has one source, the first of these that is exact for it:

    raw          the chat route, with no parser in the way
    tokens       the chat route's token ids, decoded
    completion   the prompt, sent to the completions route
    fields       the server's own split and calls, for all else

Each builds its request, and has a reader that turns the reply into `Delta`s. Nothing after that asks which it was.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping

from msgspec.structs import replace

from ....templates.request import ChatRequest
from ...adapters import Ability
from ...models.prompt import Prompt
from ...transport.lookups import CHAT, COMPLETIONS, Unavailable
from . import completion, fields, raw, tokens
from .bound import with_grammar
from .request import Job, Reading, Source, UpstreamRequest
from .text import Delta, SpecialToken, TextReader

__all__ = ["Delta", "Job", "Reading", "Source", "SpecialToken", "TextReader", "UpstreamRequest"]
__all__ += ["reader_for", "request_for"]

_Build = Callable[[Job], Awaitable[UpstreamRequest | None]]


async def request_for(job: Job, refused: Collection[str] = ()) -> UpstreamRequest | None:
    """None if no route can carry the prefill or the grammar. The routes in `refused` have refused our additions."""
    if job.prefill and not job.adapter.can_continue(job.body):
        return None
    needs_parser = not job.prefill and job.adapter.facts.can(Ability.FINDS_UNMARKED_THOUGHTS)
    own_prompt: list[_Build] = [] if needs_parser or COMPLETIONS in refused else [completion.build]
    depends_on_ending = job.prefill or job.plan.binding  # only our own prompt is sure to end as planned
    if depends_on_ending or job.avoids_budget:
        if request := await _first(job, own_prompt):
            return request
        if job.plan.binding and CHAT in refused:
            return None
        if (body := await _for_chat_route(job)) is None:
            return None
        job, own_prompt = replace(job, body=body), []
    if CHAT in refused:
        return fields.untouched(job)
    exact: list[_Build] = [] if needs_parser else [raw.build, tokens.build, *own_prompt]
    return await _first(job, [*exact, fields.build])


async def _for_chat_route(job: Job) -> ChatRequest | None:
    body = await with_grammar(job, job.body, job.prompt)
    if not (body and job.prefill):
        return body
    try:
        return await job.adapter.continued(job.lookups, body, job.prefill)
    except Unavailable:
        return None


async def _first(job: Job, builds: list[_Build]) -> UpstreamRequest | None:
    for build in builds:
        try:
            if request := await build(job):
                return request
        except Unavailable:  # a later source needs no such look-up
            continue
    return None


def reader_for(reading: Reading, prompt: Prompt, spelling: Mapping[int, str], *, keeps_stop: bool) -> TextReader:
    if reading.source is Source.TOKENS:
        return tokens.TokenReader(reading, prompt, spelling, keeps_stop=keeps_stop)
    return (completion.CompletionReader if reading.source is Source.COMPLETION else TextReader)(reading, prompt)
