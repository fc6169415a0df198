"""Learn what a server's reasoning parser does, from where it files a single token."""

from typing import TYPE_CHECKING

from ...parsers import PromptState
from ...parsers.rejoin import Habits
from ...templates.switches import Setting
from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from .facts import Ability, Facts, Filing
from .reading import CHAT

if TYPE_CHECKING:
    from .base import Adapter


async def filings(adapter: "Adapter", ask: Lookups) -> tuple[Filing, ...]:
    """One for each way to open or close the prompt. Parsers may read the switch, so the default is tried apart."""
    facts, switch = adapter.facts, adapter.profile.switch
    found = {(filing.state, filing.with_kwargs): filing for filing in facts.filings}
    for setting in Setting(facts.profile.default), *((switch.on, switch.off) if switch else ()):
        case = (setting.state, bool(setting.kwargs))
        if setting.state is PromptState.UNDECIDED or case in found:
            continue
        if not setting.kwargs or facts.can(Ability.TAKES_KWARGS):
            found[case] = Filing(*case, await lands_in_reasoning(ask, adapter.probe(setting, max_tokens=1)))
    return tuple(found.values())


async def lands_in_reasoning(ask: Lookups, request: Json) -> bool:
    message = dig(await ask.post(CHAT, request), "choices", 0, "message")
    return bool(dig(message, "reasoning_content") or dig(message, "reasoning"))


def habits(facts: Facts, body: Json) -> Habits:
    """What the parser will do with the reply to `body`."""
    if not facts.filings:
        return Habits()
    switch = facts.profile.switch
    switched = bool(switch and switch.names & (body.get("chat_template_kwargs") or {}).keys())
    # The filing of a request like this one comes last, and so wins.
    closest = sorted(facts.filings, key=lambda filing: filing.with_kwargs == switched)
    as_reasoning = {filing.state: filing.as_reasoning for filing in closest}
    misfiles = as_reasoning.get(PromptState.CLOSED, False)
    return Habits(splits_open=as_reasoning.get(PromptState.OPEN, False) or misfiles, misfiles_closed=misfiles)
