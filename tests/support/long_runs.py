"""What would end an agent's run, provoked on a real server. `cue` has the fields that script its reply."""

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNgYGAAAAAEAAH2FzhVAAAAAElFTkSuQmCC"


def check_overflow(client, stream):
    huge, fields = [{"role": "user", "content": "7" * 50_000}], {"model": "rig", "stream": stream}
    assert '"context_length_exceeded"' in client.post(messages=huge, **fields).text
    assert '"context_length_exceeded"' in client.post(RESPONSES, input=huge, **fields).text
    assert "prompt is too long" in client.post(MESSAGES, messages=huge, max_tokens=50, **fields).text


def check_awkward_history(client, question="Hi", **cue):
    """A call that was cut short, and a result with an image for a model that cannot see."""
    items = [
        {"role": "user", "content": question},
        {"type": "function_call", "call_id": "a", "name": "look", "arguments": '{"at": "the sk'},
        {
            "type": "function_call_output",
            "call_id": "a",
            "output": [{"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}"}],
        },
    ]
    reply = client.post(RESPONSES, model="rig", input=items, **cue)
    assert (reply.status_code, reply.headers.get("x-thinkproxy-ignored")) == (200, "image"), reply.text
    assert [item["content"][0]["text"] for item in reply.json()["output"]] == ["Add.", "It is 4."]
