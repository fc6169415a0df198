"""One request to the upstream. A turn makes one, and another for each choice whose thought the proxy closes."""

from dataclasses import dataclass

from ...templates.prefill import Prefill
from ..adapters import Adapter
from ..adapters.reading import Reading
from ..jsonio import Json
from .plan import Plan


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
    body = dict(body)
    repeats_prefill = (prefill or plan.resumes) and adapter.traits.repeats_prefill
    if not plan.streams and (plan.intervenes or repeats_prefill) and adapter.can_stream(body):
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    reading = adapter.prepare(body, continued=prefill is not None)
    counts_thought = plan.wants_usage and adapter.profile.reasons and not adapter.counts_tokens
    if body.get("stream") is True and (plan.intervenes or counts_thought):
        return UpstreamRequest(body, reading, prefill, metered=True, meter_keys=adapter.request_running_usage(body))
    return UpstreamRequest(body, reading, prefill)
