"""One request to the upstream. A turn makes one, and another for each choice whose thought the proxy closes."""

import hashlib
import re
from dataclasses import dataclass

from ...templates.prefill import Prefill
from ..adapters import Adapter
from ..adapters.reading import Reading
from ..errors import ApiError
from ..jsonio import Json, dig, dumps
from .plan import Plan

_ABOUT_THE_MESSAGES = re.compile("context|too long|image|audio|video|vision|modal|only supports text", re.I)


@dataclass(frozen=True)
class UpstreamRequest:
    body: Json
    reading: Reading
    #: Where in its turn the model begins, if not at the start.
    prefill: Prefill | None = None
    #: Each chunk was asked to say how many tokens have been used, under keys that the client may not expect.
    metered: bool = False
    meter_keys: tuple[str, ...] = ()


def prepare_request(plan: Plan, adapter: Adapter, body: Json, prefill: Prefill | None) -> UpstreamRequest:
    """`body` with what the proxy needs for itself."""
    refusals = adapter.facts.refusals
    if refusals and prefill is None and kind_of_request(body) in refusals:
        return unprepared(adapter, body)
    body = dict(body)
    if not plan.streams and _needs_stream(plan, adapter, body, prefill):
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    reading = adapter.prepare(body, prefill, reads_calls=plan.calls is not None)
    counts_thought = plan.wants_usage and adapter.profile.reasons and not adapter.counts_tokens
    if body.get("stream") is True and (plan.intervenes or counts_thought):
        return UpstreamRequest(body, reading, prefill, metered=True, meter_keys=adapter.request_running_usage(body))
    return UpstreamRequest(body, reading, prefill)


def unprepared(adapter: Adapter, body: Json) -> UpstreamRequest:
    return UpstreamRequest(body, adapter.as_it_is(body))


def kind_of_request(body: Json) -> str:
    """The same for requests that use the same features."""
    features = [*sorted(key for key, value in body.items() if value), dig(body, "response_format", "type")]
    return hashlib.sha256(dumps(features)).hexdigest()[:16]


def may_be_our_doing(refusal: ApiError, request: UpstreamRequest, body: Json) -> bool:
    """Whether the server may have refused `request` for what it has beyond `body`."""
    added = {key for key, value in request.body.items() if value is not body.get(key)}
    if refusal.status not in (400, 422) or refusal.cause != "upstream_error" or request.prefill or not added:
        return False
    words = set(re.findall(r"\w+", refusal.message))
    if not words.isdisjoint(added):
        return True
    return words.isdisjoint(body.keys() - {"model", "messages"}) and not _ABOUT_THE_MESSAGES.search(refusal.message)


def _needs_stream(plan: Plan, adapter: Adapter, body: Json, prefill: Prefill | None) -> bool:
    """A whole response is streamed only where the proxy needs that, and the client cannot tell."""
    if (prefill or plan.resumes) and adapter.traits.repeats_prefill:
        return adapter.can_stream(body | {"messages": []})  # whatever a whole response would repeat
    return (plan.intervenes or bool(plan.calls and adapter.loses_order(body))) and adapter.can_stream(body)
