"""Any other OpenAI-compatible server. It is sent no field that OpenAI does not define, unless a client needs one."""

from typing import Self

from ...templates.probes import user
from ...templates.switches import Switch
from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from .base import Adapter
from .facts import Ability, Traits

_MORE_THAN_A_TOKEN = 4  # characters; <think> and </think> differ by less, and are one token each


class Plain(Adapter):
    traits = Traits(name="openai", gets_unknown_controls=True, serves_one_at_a_time=True)

    async def study_routes(self, ask: Lookups) -> Self:
        return self

    async def study_ability(self, ask: Lookups, ability: Ability) -> Self:
        switch = self.profile.switch
        if ability is not Ability.TAKES_KWARGS or switch is None:
            return await super().study_ability(ask, ability)
        reply = await ask.generate(self.probe(switch.on, max_tokens=1))
        works = reply is not None and not await self._ignores_switch(ask, switch, reply)
        adapter = self.with_ability(ability, works)
        return await adapter.study_parser(ask) if works and self.profile.dialect else adapter

    async def _ignores_switch(self, ask: Lookups, switch: Switch, switched_on: Json) -> bool:
        """Then the prompt is as long with thinking off as on, although a longer question makes it longer."""

        async def length(request: Json) -> object:
            return dig(await ask.generate(request), "usage", "prompt_tokens")

        on, off = self.probe(switch.on, max_tokens=1), self.probe(switch.off, max_tokens=1)
        assert self.template  # nothing else can have shown a switch
        here = [len(await self.template.render(request) or "") for request in (on, off)]
        there: object = dig(switched_on, "usage", "prompt_tokens")
        if abs(here[0] - here[1]) < _MORE_THAN_A_TOKEN or there != await length(off):
            return False
        return there != await length(on | {"messages": [user("One two three four five six. " * 4)]})

    def request_running_usage(self, body: Json) -> tuple[str, ...]:
        return ()
