"""What a server's reasoning parser does, from where it puts a single token."""

import asyncio

from ....parsers import PromptState
from ....templates.switches import Setting
from ...jsonio import Json, dig
from ...transport.lookups import Lookups, Unavailable
from ..base import Adapter
from ..facts import Findings, ParserSample


async def sample(adapter: Adapter, lookups: Lookups) -> Findings:
    """One for each way to open or close the prompt. Parsers may read the switch, so the default is tried apart."""
    facts, profile = adapter.facts, adapter.profile
    if not has_known_markers(adapter):
        return {}
    settings = (Setting(profile.default), *((profile.switch.on, profile.switch.off) if profile.switch else ()))
    cases = {
        (setting.state, bool(setting.kwargs)): adapter.probe(setting, max_tokens=1)
        for setting in reversed(settings)
        if setting.state is not PromptState.UNDECIDED and (adapter.takes_kwargs or not setting.kwargs)
    }
    for known in facts.parser_samples:
        cases.pop((known.state, known.with_kwargs), None)
    replies = await generate_all(adapter, lookups, list(cases.values()))
    new = [ParserSample(*case, has_reasoning(reply)) for case, reply in zip(cases, replies, strict=True) if reply]
    samples = (*facts.parser_samples, *new)
    if cases and not samples:  # trtllm-serve reports even its own faults as a refusal
        raise Unavailable("The upstream refuses a request for one token.", 400)
    return {"parser_samples": samples, "parses": any(sample.as_reasoning for sample in samples) or facts.parses}


def has_known_markers(adapter: Adapter) -> bool:
    return adapter.profile.rendered and adapter.profile.dialect is not None


def has_reasoning(reply: Json | None) -> bool:
    message = dig(reply, "choices", 0, "message")
    return bool(dig(message, "reasoning_content") or dig(message, "reasoning"))


async def generate_all(adapter: Adapter, lookups: Lookups, requests: list[Json]) -> list[Json | None]:
    if adapter.traits.serves_one_at_a_time:
        return [await lookups.generate(request) for request in requests]
    return list(await asyncio.gather(*map(lookups.generate, requests)))  # on a busy server, each has to queue
