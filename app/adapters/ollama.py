"""Ollama. It renders with templates of its own, so a local one gives only the markers."""

from dataclasses import replace

from ...parsers.rejoin import ServerSplit
from ...templates.prefill import Prefill
from ...templates.request import ChatRequest
from ..jsonio import dig
from ..transport.lookups import Lookups
from .base import Adapter
from .facts import Card, Findings
from .plain import Plain
from .probes import COMMON


async def _capabilities(adapter: Adapter, lookups: Lookups) -> Findings:
    """It splits and switches thinking for the models that it lists as able to think. Asking loads none."""
    capabilities = dig(await lookups.post("/api/show", {"model": adapter.facts.card.id}), "capabilities")
    return {"parses": "thinking" in capabilities if isinstance(capabilities, list) else None}


class Ollama(Plain):
    traits = replace(
        Plain.traits,
        name="ollama",
        owner="library",
        loads_on_demand=True,
        serves_one_at_a_time=False,
        binds_strict_calls=False,
        efforts=("none", "low", "medium", "high", "max"),
    )
    first_probes = (_capabilities,)
    later_probes = COMMON  # none for chat_template_kwargs, which it ignores

    @classmethod
    def recognises(cls, cards: list[Card]) -> bool:
        """It lists a model as [HOST/][OWNER/]NAME:TAG."""
        return bool(cards) and all(f"/{card.owner}/" in f"/{card.id}" and ":" in card.id for card in cards)

    @property
    def has_own_switch(self) -> bool:
        return bool(self.facts.parses)

    def split_of(self, body: ChatRequest, prefill: Prefill | None = None) -> ServerSplit:
        return ServerSplit(splits_open=self.facts.parses is not False)

    def delays_grammar(self, body: ChatRequest) -> bool:
        return bool(self.facts.parses)

    def history_form(self) -> str | None:
        return super().history_form() if self.facts.parses is False else "reasoning"

    def note_thinking(self, body: ChatRequest, *, thinks: bool, is_in_prompt: bool) -> None:
        """Its only switch is the effort. It thinks by default, and refuses a level for a model that cannot."""
        if not thinks:
            body["reasoning_effort"] = "none"
        elif self.facts.parses is False:
            body.pop("reasoning_effort", None)
