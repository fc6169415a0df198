"""Any other OpenAI-compatible server. It is sent no field that OpenAI does not define, unless a client needs one."""

from typing import Self

from ..jsonio import Json
from ..transport.lookups import Lookups
from .base import Adapter
from .facts import Ability, Traits
from .reading import CHAT


class Plain(Adapter):
    traits = Traits(name="openai", gets_unknown_controls=True)

    async def study_routes(self, ask: Lookups) -> Self:
        return self

    async def study_ability(self, ask: Lookups, ability: Ability) -> Self:
        switch = self.profile.switch
        if ability is not Ability.TAKES_KWARGS or switch is None:
            return await super().study_ability(ask, ability)
        accepted = await ask.post(CHAT, self.probe(switch.on, max_tokens=1)) is not None
        adapter = self.able(ability, accepted)
        return await adapter.study_parser(ask) if accepted and self.profile.dialect else adapter

    def request_running_usage(self, body: Json) -> tuple[str, ...]:
        return ()
