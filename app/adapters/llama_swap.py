"""llama-swap, which starts one server per model and offers each one's routes under /upstream/MODEL."""

from urllib.parse import quote

from .base import Adapter, Card


class LlamaSwap(Adapter):
    name = "llama-swap"
    owner = "llama-swap"
    loads_on_demand = True

    @classmethod
    def route_to(cls, card: Card) -> str:
        return f"/upstream/{quote(card.id)}" if card.owner == cls.owner else ""
