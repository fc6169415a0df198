"""Continue a turn on the chat route: with the prompt in token ids, or else as a final assistant message."""

from ...templates.chat import Message
from ...templates.messages import sketch
from ...templates.prefill import Fit, Prefill
from ...templates.request import ChatRequest
from ..transport.lookups import Lookups
from .base import Adapter


async def on_chat_route(adapter: Adapter, lookups: Lookups, body: ChatRequest, prefill: Prefill) -> ChatRequest | None:
    """A request that makes the model go on from `prefill`, as its turn in `body`. None if there is no way."""
    return await adapter.continued(lookups, body, prefill) or await as_message(adapter, lookups, body, prefill)


async def as_message(adapter: Adapter, lookups: Lookups, body: ChatRequest, prefill: Prefill) -> ChatRequest | None:
    """Templates treat a final message in many ways, so try each way to write it, and look at the prompt."""
    fields, profile = adapter.traits.continuation_fields, adapter.profile
    drawn = sketch(body, shorten=profile.shortens)
    if fields is None or (prompt := await adapter.render(lookups, drawn)) is None:
        return None
    text = prefill.text(prompt, profile)
    best, request = Fit.NONE, None
    for message in adapter.prefill_messages(prefill, text):
        last: list[Message] = [{"role": "assistant", **message}]
        rendered = await adapter.render(lookups, drawn | fields | {"messages": drawn["messages"] + last}) or ""
        fit = Fit.EXACT if rendered == prompt + text else prefill.fit(rendered, profile)
        if fit > best:
            best, request = fit, body | fields | {"messages": body["messages"] + last}
    return request
