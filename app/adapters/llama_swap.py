"""llama-swap, which starts one server per model and offers each one's routes under /upstream/MODEL."""

from dataclasses import replace
from urllib.parse import quote

from .facts import Card
from .plain import Plain


class LlamaSwap(Plain):
    traits = replace(
        Plain.traits, name="llama-swap", owner="llama-swap", loads_on_demand=True, serves_one_at_a_time=False
    )

    @classmethod
    def route_to(cls, card: Card) -> str:
        """The path under which it offers the routes of the model's own server."""
        return f"/upstream/{quote(card.id)}" if card.owner == cls.traits.owner else ""
