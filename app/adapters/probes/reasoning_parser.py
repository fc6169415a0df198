"""What a server's reasoning parser does, from where it puts a single token."""

from ....parsers import PromptState
from ....templates.request import ChatRequest
from ...transport.lookups import Lookups, Unavailable
from ..base import Adapter
from ..facts import Findings, ParserSample
from .replies import generate_all


async def sample(adapter: Adapter, lookups: Lookups) -> Findings:
    """One for each way to open or close the prompt. Parsers may read the switch, so the default is tried apart."""
    facts = adapter.facts
    if facts.parses is False or not has_known_markers(adapter):
        return {}
    usable = [setting for setting in adapter.profile.settings if adapter.takes_kwargs or not setting.kwargs]
    cases: dict[tuple[PromptState, bool], ChatRequest] = {
        (setting.state, bool(setting.kwargs)): adapter.probe(setting, max_tokens=1)
        for setting in reversed(usable)
        if setting.state is not PromptState.UNDECIDED
    }
    for known in facts.parser_samples:
        cases.pop((known.state, known.with_kwargs), None)
    replies = await generate_all(adapter, lookups, list(cases.values()))
    new = [ParserSample(*case, bool(reply.reasoning)) for case, reply in zip(cases, replies, strict=True) if reply]
    samples = (*facts.parser_samples, *new)
    if cases and not samples:  # trtllm-serve reports even its own faults as a refusal
        raise Unavailable("The upstream refuses a request for one token.", 400)
    return {"parser_samples": samples, "parses": any(sample.as_reasoning for sample in samples) or facts.parses}


def has_known_markers(adapter: Adapter) -> bool:
    return adapter.profile.rendered and adapter.profile.dialect is not None
