"""Ollama. It renders with templates of its own, so a local one gives only the markers."""

from dataclasses import replace
from typing import Self

from ...parsers.rejoin import Habits
from ..jsonio import Json
from ..transport.lookups import Lookups
from .facts import Ability
from .plain import Plain
from .reading import Reading


class Ollama(Plain):
    traits = replace(
        Plain.traits,
        name="ollama",
        owner="library",
        loads_on_demand=True,
        serves_one_at_a_time=False,
        efforts=("none", "low", "medium", "high"),
    )

    @property
    def takes_kwargs(self) -> bool:
        return False

    async def study_routes(self, ask: Lookups) -> Self:
        return self.with_ability(Ability.TAKES_KWARGS, False)  # it accepts them, and ignores them

    async def study_parser(self, ask: Lookups) -> Self:
        return self

    def as_it_is(self, body: Json) -> Reading:
        # It splits what its own template calls for, and the local one may say otherwise. Content is the answer.
        return Reading(habits=Habits(splits_open=True))

    def history_form(self) -> str | None:
        return "reasoning"

    def note_thinking(self, body: Json, *, thinks: bool, is_in_prompt: bool) -> None:
        if not thinks:  # its only switch. It thinks by default, and refuses an effort for a model that cannot.
            body["reasoning_effort"] = "none"
