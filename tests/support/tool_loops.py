"""The turns of a tool loop, and the thoughts that the upstream gets with them."""

from support import TOOLS

THOUGHT = "Look «it» up."
ASKED = {"role": "user", "content": "Weather?"}


def turn(call_id="call_0", arguments='{"city": "Oslo"}', **fields):
    """What a client that drops reasoning sends back."""
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]} | fields,
        {"role": "tool", "tool_call_id": call_id, "content": "rain"},
    ]


def send(client, messages, **fields):
    response = client.post(**{"messages": messages, "tools": TOOLS} | fields)
    assert response.status_code == 200, response.text
    return response


def thoughts_sent(upstream):
    return [m.get("reasoning_content") for m in upstream.sent["messages"] if m["role"] == "assistant"]
