"""Ask through the Messages API."""

import anthropic
import pydantic
from anthropic.types import Message, RawMessageStreamEvent

from support import CITY, events_in

ROUTE = "/v1/messages"
HELLO = [{"role": "user", "content": "Hello"}]
TOOL = {"name": "weather", "input_schema": CITY, "cache_control": {"type": "ephemeral"}}
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


def events(client, **request):
    data = client.post(ROUTE, stream=True, **{"messages": HELLO} | request).content
    found = events_in(data)
    assert [line[7:].decode() for line in data.split(b"\n") if line.startswith(b"event: ")] == [
        e["type"] for e in found
    ]
    for event in found:
        assert event["type"] in ("ping", "error") or EVENT.validate_python(event)
    return found


def create(client, stream, **request):
    api = anthropic.Anthropic(base_url=client.url, api_key="client-key", max_retries=0).messages
    request = {"model": "m", "max_tokens": 500, "messages": HELLO} | request
    if not stream:
        return Message.model_validate(api.with_raw_response.create(**request).http_response.json())
    events(client, **request)
    with api.stream(**request) as live:
        return live.get_final_message()
