"""Continue a turn by sending its beginning as a final assistant message."""

from typing import TYPE_CHECKING

from ...templates.messages import sketch
from ...templates.prefill import Fit, Prefill
from ..jsonio import Json
from ..transport.lookups import Lookups

if TYPE_CHECKING:
    from .base import Adapter


async def as_message(
    adapter: "Adapter", ask: Lookups, body: Json, prefill: Prefill, *, at_least: Fit = Fit.WITHOUT_THOUGHT
) -> Json | None:
    """Templates treat a final message in many ways, so try each way to write it, and look at the prompt."""
    fields, profile = adapter.traits.continuation_fields, adapter.profile
    drawn = sketch(body, shorten=profile.shortens)
    if fields is None or (prompt := await adapter.render(ask, drawn)) is None:
        return None
    text = prefill.text(prompt, profile)
    best, request = Fit.NONE, None
    for message in adapter.prefill_messages(prefill, text):
        last = [{"role": "assistant", **message}]
        rendered = await adapter.render(ask, drawn | fields | {"messages": drawn["messages"] + last}) or ""
        fit = Fit.EXACT if rendered == prompt + text else prefill.fit(rendered, profile)
        if fit > best:
            best, request = fit, body | fields | {"messages": body["messages"] + last}
    return request if best >= at_least else None
