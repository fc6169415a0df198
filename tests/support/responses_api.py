"""Ask through the Responses API."""

import json

import pydantic
from openai.types.responses import Response, ResponseStreamEvent

from support import CITY, events_in

ROUTE = "/v1/responses"
TOOL = {"type": "function", "name": "weather", "parameters": CITY, "strict": False}
RESULT = {"type": "function_call_output", "call_id": "call_0", "output": "rain"}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def events(client, **request):
    return validated(events_in(client.post(ROUTE, stream=True, **{"input": "Hi"} | request).content))


def validated(found):
    for event in found:
        EVENT.validate_python(event)
    assert [event["sequence_number"] for event in found] == list(range(len(found)))
    return found


def create(client, stream, **request):
    if not stream:
        return Response.model_validate(client.post(ROUTE, **json.loads(json.dumps(request, default=dict_of))).json())
    events(client, **json.loads(json.dumps(request, default=dict_of)))
    with client.openai.responses.stream(model="m", **request) as live:
        return live.get_final_response()


def dict_of(item):
    return item.model_dump(exclude_none=True)


def said(upstream):
    return [message["content"] for message in upstream.sent["messages"]]
