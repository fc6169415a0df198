"""What every source adds to a request for the proxy's own sake: a stream, token counts, special tokens, the prompt."""

from typing import Any

from ....templates.chat import object_at
from ....templates.request import ChatRequest
from ...adapters import Ability, fields
from ...jsonio import Json
from ...models.prompt import Prompt
from ...transport.lookups import CHAT
from .request import Job, Source, UpstreamRequest, reading_for


def with_additions(
    job: Job, body: ChatRequest, source: Source, route: str = CHAT, prompt: Prompt | None = None, **reading: Any
) -> UpstreamRequest:
    """`body` is the source's request, and `reading` what the source knows of its reply."""
    body = body.copy()
    if not job.plan.streams and _needs_stream(job, source):
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if body.get("stream") is True and _needs_counts(job, source):
        reading |= _ask_for_counts(job, body)
    elif body.get("stream") is True and job.adapter.traits.running_counts == "usage":
        reading |= _ask_for_total(job, body)
    if (noise := job.noise_to_drop) is not None:
        body["skip_special_tokens"], reading["noise"] = False, noise
    if job.adapter.facts.can(Ability.RETURNS_PROMPT):
        _ask_for_prompt(job, body, reading)
    if job.adapter.traits.spaces_special_tokens and body.get("skip_special_tokens") is False:
        body.setdefault("spaces_between_special_tokens", False)
    return UpstreamRequest(body, reading_for(job, body, source, **reading), route, prompt or job.prompt)


def _needs_stream(job: Job, source: Source) -> bool:
    """A whole response is streamed only where the proxy needs that, and the client cannot tell."""
    plan, adapter, body = job.plan, job.adapter, job.body
    if adapter.traits.repeats_prefill and fields.ends_with_assistant(body):
        is_needed = bool(job.prefill or plan.resumes)  # only a stream leaves the message out
    elif source is Source.FIELDS and plan.calls:
        is_needed = plan.intervenes or adapter.loses_order(body)
    else:
        is_needed = plan.intervenes
    return is_needed and adapter.can_stream(body)


def _needs_counts(job: Job, source: Source) -> bool:
    plan, adapter = job.plan, job.adapter
    if plan.intervenes:
        return True
    if source is Source.FIELDS and adapter.traits.hides_limit:
        return bool(plan.max_tokens) and fields.offers_tools(job.body)
    return plan.wants_usage and adapter.profile.reasons and not plan.counts_thought  # for the thought's share


def _ask_for_counts(job: Job, body: ChatRequest) -> Json:
    match job.adapter.traits.running_counts:
        case "timings":
            was_asked, body["timings_per_token"] = body.get("timings_per_token"), True
            return {"counts_key": "timings", "shows_counts": bool(was_asked)}
        case "usage":
            options = body.get("stream_options") or {}
            body["stream_options"] = options | {"include_usage": True, "continuous_usage_stats": True}
            shows_counts = bool(options.get("continuous_usage_stats"))
            return {"counts_key": "usage", "shows_counts": shows_counts, "fingerprint": job.adapter.facts.fingerprint}
    return {"counts_key": "usage", "shows_counts": True}  # it cannot be asked, but may count by itself


def _ask_for_total(job: Job, body: ChatRequest) -> Json:
    """For the metrics. It costs one chunk at the end, which the client does not get."""
    if any((options := body.get("stream_options") or {}).values()):
        return {}
    body["stream_options"] = options | {"include_usage": True}
    return {"counts_key": "usage", "fingerprint": job.adapter.facts.fingerprint}


def _ask_for_prompt(job: Job, body: ChatRequest, reading: Json) -> None:
    if not (job.prefill or object_at(body, "kv_transfer_params").get("prompt_token_ids")):
        reading["prompt_key"] = "prompt_text"
        if not body.get("return_prompt_text"):
            reading["private"] = (*reading.get("private", ()), "prompt_text")
        body["return_prompt_text"] = True
