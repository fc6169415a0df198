"""One adapter per server, holding all of that server's quirks."""

from collections.abc import Mapping

from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from .base import Adapter
from .facts import Ability, Card, Facts
from .llama_server import LlamaServer
from .llama_swap import LlamaSwap
from .ollama import Ollama
from .plain import Plain
from .sglang import SGLang
from .trtllm import TrtllmServe
from .vllm import Vllm

__all__ = ["KINDS", "Ability", "Adapter", "Card", "Facts", "Plain", "adapter_for", "cards_in", "detect"]

KINDS: Mapping[str, type[Adapter]] = {
    kind.traits.name: kind for kind in (Vllm, LlamaServer, TrtllmServe, SGLang, LlamaSwap, Ollama, Plain)
}


def cards_in(listing: Json | None) -> list[Card]:
    if not isinstance(entries := dig(listing, "data"), list):
        return []
    return [Card.of(entry) for entry in entries if isinstance(dig(entry, "id"), str)]


def detect(cards: list[Card], server_header: str = "") -> type[Adapter]:
    owners = {card.owner for card in cards}
    for kind in KINDS.values():
        if kind.traits.owner in owners or kind.traits.server_header == server_header:
            return kind
    return Ollama if Ollama.recognises(cards) else Plain


async def adapter_for(kind: type[Adapter], card: Card, lookups: Lookups) -> Adapter:
    """The adapter for one model. Behind a switchboard, that is the adapter of the server which runs the model."""
    if kind is LlamaSwap and (prefix := LlamaSwap.route_to(card)):
        cards = cards_in(await lookups.under(prefix).patiently().get("/v1/models"))
        if cards and (behind := detect(cards)) is not kind:
            return behind(Facts(cards[0], prefix))
    return kind(Facts(card))
