"""An upstream's replies, byte for byte."""

import json

from support.rigs.standin import Script

SSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


def refusal(status, message):
    body = json.dumps({"error": {"message": message, "code": status}}).encode()
    return Script(raw=b"HTTP/1.1 %d No\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body))


def raw_reply(*choices):
    return Script(raw=SSE + b"".join(b"data: %b\n\n" % json.dumps({"choices": [c]}).encode() for c in choices))


def call_reply(arguments, finish):
    call = {"index": 0, "id": "a", "function": {"name": "weather", "arguments": arguments}}
    return raw_reply({"delta": {"content": "</think>"}}, {"delta": {"tool_calls": [call]}, "finish_reason": finish})
