"""Ollama. It renders with templates of its own, so a local one gives only the markers."""

from dataclasses import replace
from typing import Self

from ...parsers.rejoin import Habits
from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from .facts import Ability, Card
from .plain import Plain
from .reading import Reading


class Ollama(Plain):
    traits = replace(
        Plain.traits,
        name="ollama",
        owner="library",
        loads_on_demand=True,
        serves_one_at_a_time=False,
        efforts=("none", "low", "medium", "high", "max"),
    )

    @classmethod
    def recognises(cls, cards: list[Card]) -> bool:
        """It lists a model as [HOST/][OWNER/]NAME:TAG."""
        return bool(cards) and all(f"/{card.owner}/" in f"/{card.id}" and ":" in card.id for card in cards)

    @property
    def takes_kwargs(self) -> bool:
        return False

    @property
    def has_own_switch(self) -> bool:
        return bool(self.facts.parses)

    async def study_routes(self, ask: Lookups) -> Self:
        """It splits and switches thinking for the models that it lists as able to think. Asking loads none."""
        capabilities = dig(await ask.post("/api/show", {"model": self.facts.card.id}), "capabilities")
        parses = "thinking" in capabilities if isinstance(capabilities, list) else None
        return self.with_facts(parses=parses).with_ability(Ability.TAKES_KWARGS, False)  # it ignores them

    async def study_parser(self, ask: Lookups) -> Self:
        return self

    def as_it_is(self, body: Json) -> Reading:
        return Reading(habits=Habits(splits_open=self.facts.parses is not False))

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.facts.parses)

    def history_form(self) -> str | None:
        return super().history_form() if self.facts.parses is False else "reasoning"

    def note_thinking(self, body: Json, *, thinks: bool, is_in_prompt: bool) -> None:
        """Its only switch is the effort. It thinks by default, and refuses a level for a model that cannot."""
        if not thinks:
            body["reasoning_effort"] = "none"
        elif self.facts.parses is False:
            body.pop("reasoning_effort", None)
