"""Any other OpenAI-compatible server. It is sent no field that OpenAI does not define, unless a client needs one."""

from typing import ClassVar

from ...templates.probes import user
from ...templates.request import ChatRequest
from ...templates.switches import Switch
from ..transport.lookups import Lookups
from .base import Adapter, Probe
from .facts import Ability, Findings, Traits
from .probes import COMMON, prompt_state, reasoning_parser
from .probes.replies import ProbeReply, generate, prompt_length

_MORE_THAN_A_TOKEN = 4  # characters; <think> and </think> differ by less, and are one token each


async def _takes_kwargs(adapter: Adapter, lookups: Lookups) -> Findings:
    """If it does, the switch gives more ways to try its parser."""
    if (switch := adapter.profile.switch) is None:
        return {Ability.TAKES_KWARGS: True}
    reply = await generate(lookups, adapter.probe(switch.on, max_tokens=1))
    if reply is None or await _ignores_switch(adapter, lookups, switch, reply):
        return {Ability.TAKES_KWARGS: False}
    findings: Findings = {Ability.TAKES_KWARGS: True}
    return findings | await reasoning_parser.sample(adapter.knowing(findings), lookups)


async def _ignores_switch(adapter: Adapter, lookups: Lookups, switch: Switch, switched_on: ProbeReply) -> bool:
    """Then the prompt is as long with thinking off as on, although a longer question makes it longer."""
    on, off = adapter.probe(switch.on, max_tokens=1), adapter.probe(switch.off, max_tokens=1)
    assert adapter.template  # nothing else can have shown a switch
    here = [len(await adapter.template.render(request) or "") for request in (on, off)]
    there = switched_on.prompt_tokens
    if abs(here[0] - here[1]) < _MORE_THAN_A_TOKEN or there != await prompt_length(lookups, off):
        return False
    return there != await prompt_length(lookups, on | {"messages": [user("One two three four five six. " * 4)]})


class Plain(Adapter):
    traits = Traits(
        name="openai",
        gets_unknown_controls=True,
        serves_one_at_a_time=True,
        running_counts=None,
        skips_special_tokens=False,
    )
    first_probes: ClassVar[tuple[Probe, ...]] = (reasoning_parser.sample, prompt_state.of_usual_settings)
    later_probes = COMMON | {Ability.TAKES_KWARGS: _takes_kwargs}
    assumed = frozenset({Ability.PARSES_CALLS, Ability.READS_GUIDED_FIELDS})

    def delays_grammar(self, body: ChatRequest) -> bool:
        return self.split_of(body).splits_open
