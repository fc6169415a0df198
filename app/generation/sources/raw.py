"""The chat route, with no parser in the way."""

from ...adapters import Ability
from .additions import with_additions
from .request import Job, Source, UpstreamRequest


async def build(job: Job) -> UpstreamRequest | None:
    adapter = job.adapter
    if adapter.facts.can(Ability.GIVES_TOKEN_IDS) and job.noise_to_drop:
        return None  # only ids tell a special token from the same text, spelled out by the model
    if (body := await adapter.raw_request(job.lookups, job.body, reads_all_calls=job.reads_all_calls)) is None:
        return None
    return with_additions(job, body, Source.RAW, echoes=adapter.traits.repeats_prefill and not job.prefill)
