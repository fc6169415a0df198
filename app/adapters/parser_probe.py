"""Learn what a server's reasoning parser does, from where it files a single token."""

import asyncio
from typing import TYPE_CHECKING

from ...parsers import PromptState
from ...parsers.rejoin import Habits
from ...templates.switches import Setting
from ..jsonio import Json, dig
from ..transport.lookups import Lookups, Unavailable
from .facts import Facts, Filing

if TYPE_CHECKING:
    from .base import Adapter

_UNKNOWN = Habits()


async def filings(adapter: "Adapter", ask: Lookups) -> tuple[Filing, ...]:
    """One for each way to open or close the prompt. Parsers may read the switch, so the default is tried apart."""
    facts, switch = adapter.facts, adapter.profile.switch
    settings = (Setting(facts.profile.default), *((switch.on, switch.off) if switch else ()))
    cases = {
        (setting.state, bool(setting.kwargs)): adapter.probe(setting, max_tokens=1)
        for setting in reversed(settings)
        if setting.state is not PromptState.UNDECIDED and (adapter.takes_kwargs or not setting.kwargs)
    }
    for filing in facts.filings:
        cases.pop((filing.state, filing.with_kwargs), None)
    if adapter.traits.serves_one_at_a_time:
        replies = [await ask.generate(request) for request in cases.values()]
    else:  # on a busy server, each has to queue
        replies = await asyncio.gather(*map(ask.generate, cases.values()))
    answered = [Filing(*case, has_reasoning(reply)) for case, reply in zip(cases, replies, strict=True) if reply]
    if cases and not (answered or facts.filings):  # trtllm-serve reports even its own faults as a refusal
        raise Unavailable("The upstream refuses a request for one token.", 400)
    return (*facts.filings, *answered)


def has_reasoning(reply: Json | None) -> bool:
    message = dig(reply, "choices", 0, "message")
    return bool(dig(message, "reasoning_content") or dig(message, "reasoning"))


def habits(facts: Facts, body: Json) -> Habits:
    """What the parser will do with the reply to `body`."""
    if not facts.filings:
        return _UNKNOWN
    switch = facts.profile.switch
    switched = bool(switch and switch.names & (body.get("chat_template_kwargs") or {}).keys())
    # The filing of a request like this one comes last, and so wins.
    closest = sorted(facts.filings, key=lambda filing: filing.with_kwargs == switched)
    as_reasoning = {filing.state: filing.as_reasoning for filing in closest}
    misfiles = as_reasoning.get(PromptState.CLOSED, False)
    return Habits(splits_open=as_reasoning.get(PromptState.OPEN, False) or misfiles, misfiles_closed=misfiles)
