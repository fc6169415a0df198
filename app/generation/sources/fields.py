"""The server's own split and calls, for the requests that no exact source can carry. The decoder rejoins them."""

from .additions import with_additions
from .request import Job, Source, UpstreamRequest, reading_for


async def build(job: Job) -> UpstreamRequest:
    split = job.adapter.split_of(job.body, job.prefill)
    return with_additions(job, job.body | job.adapter.traits.parser_fields, Source.FIELDS, split=split)


def untouched(job: Job) -> UpstreamRequest:
    """With nothing added, for a server that has refused an addition."""
    split = job.adapter.split_of(job.body, job.prefill)
    return UpstreamRequest(job.body, reading_for(job, job.body, Source.FIELDS, split=split), prompt=job.prompt)
