"""A scripted OpenAI-style server that costs little, for the benchmarks.

Each token is " <index>@<monotonic microseconds>", so a client can check order and delay through any proxy.
The prompt sets the pace ("rate=40"; 0 means unpaced), and may ask for a line break after every "line=N" tokens.
A request that offers "tool_0" gets a thought and a call instead, sized by "thought=BYTES" and "argument=BYTES".
The argument comes in tokens of "piece=BYTES", and "rows=COUNT" adds a list of small objects in one token.

It lists itself as vLLM, and also has trtllm-serve's routes, for a proxy with `--backend trtllm-serve`.
"""

import argparse
import asyncio
import hashlib
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

import jinja2
import uvloop
from conversations import TEMPLATE, Json

CHAT, COMPLETIONS = b"/v1/chat/completions", b"/v1/completions"
START, END, BREAK, END_OF_TURN = b"<think>", b"</think>", rb"\n", b"<|im_end|>"
META = b'{"id":"chatcmpl-%s","created":1767225600,"model":"bench",' % (b"5f" * 16)
EVENT = b"data: " + META + b'"object":"chat.completion.chunk","choices":[{"index":0,'
EVENT += b'%s,"logprobs":null,"finish_reason":%s%s}]%s}\n\n'
CLOSING = b"data: " + META + b'"object":"chat.completion.chunk","choices":[]%s}\n\n'
WHOLE = META + b'"object":"chat.completion","choices":[{"index":0,%s,"finish_reason":"stop"%s}]%s}'
USAGE = b',"usage":{"prompt_tokens":1,"completion_tokens":%d,"total_tokens":%d%s}'
HEAD = b"HTTP/1.1 %s\r\ncontent-type: %s\r\n%s\r\n\r\n"

# In a prompt, each character is a token whose id is its code point. These come after them, and then the words.
MARKERS = (START, END, BREAK, END_OF_TURN)
FIRST_MARKER = 0x110000
FIRST_WORD = FIRST_MARKER + len(MARKERS)


def now() -> int:
    return time.monotonic_ns() // 1000


def content_length(head: bytes) -> int | None:
    match = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
    return int(match[1]) if match else None


def frame(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def json_reply(body: bytes, status: bytes = b"200 OK") -> bytes:
    return HEAD % (status, b"application/json", b"content-length: %d" % len(body)) + body


def settings_in(request: Json) -> dict[str, int]:
    """They stand in the conversation's first message or its last."""
    if prompt := request.get("prompt"):
        text = prompt.partition("<|im_start|>user")[2][:200] + prompt[-200:]
    else:
        text = " ".join(str(request["messages"][place]["content"])[:200] for place in (0, -1))
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}


def words(count: int, line: int, clock: Callable[[], int]) -> Iterator[bytes]:
    """Yield `count` tokens as they stand in a JSON string, the first three quarters of them between think tags."""
    yield START
    for index in range(count):
        if index == count * 3 // 4:
            yield END
        yield b" %d@%d" % (index, clock())
        if line and (index + 1) % line == 0:
            yield BREAK


def thought_and_call(earlier_thoughts: int, sizes: dict[str, int]) -> Iterator[bytes]:
    yield b"I see %d thoughts." % earlier_thoughts
    yield from [b" hmm" * 100] * (sizes.get("thought", 400) // 400)
    yield rb"</think><tool_call>\n{\"name\": \"tool_0\", \"arguments\": {\"text\": \""
    piece = sizes.get("piece", 4)
    yield from [b"abc " * (piece // 4)] * (sizes.get("argument", 40) // piece)
    if rows := sizes.get("rows"):
        yield rb"\", \"rows\": [%b], \"end\": \"" % b", ".join([rb"{\"a\": 1, \"b\": \"x\"}"] * rows)
    yield rb"\"}}\n</tool_call>"


def id_of(token: bytes) -> int:
    return FIRST_MARKER + MARKERS.index(token) if token in MARKERS else FIRST_WORD + int(token.partition(b"@")[0])


def text_of(token: int) -> str:
    if token >= FIRST_WORD:
        return f" {token - FIRST_WORD}@0"
    return chr(token) if token < FIRST_MARKER else json.loads(b'"%s"' % MARKERS[token - FIRST_MARKER])


class Upstream:
    def __init__(self, model: str, *, has_parsers: bool, has_tokenizer: bool) -> None:
        self.has_parsers, self.has_tokenizer = has_parsers, has_tokenizer
        self.template = jinja2.Template(source := TEMPLATE.read_text())
        digest = hashlib.sha256(json.dumps(source, ensure_ascii=False).encode()).hexdigest()
        self.pages: dict[bytes, Callable[[Any], Json]] = {
            b"/health": lambda _: {},
            b"/version": lambda _: {"version": "0.0.0"},
            b"/v1/models": lambda _: {"object": "list", "data": [{"id": model, "object": "model", "owned_by": "vllm"}]},
            b"/_internal/tokenize": lambda request: {"tokens": [1] * (len(request["prompt"]) // 4)},
            b"/server_info": lambda _: {"render_fingerprint": {"compared": {"templates": {"server": digest}}}},
        }
        if has_tokenizer:
            self.pages[b"/tokenize"] = lambda request: {"tokens": list(map(ord, self.prompt_of(request)))}
            self.pages[b"/detokenize"] = lambda request: {"prompt": "".join(map(text_of, request["tokens"]))}

    def prompt_of(self, request: Json) -> str:
        if "prompt" in request:
            return request["prompt"]
        if not self.has_tokenizer:  # rendering a long conversation would slow the load down
            return "".join(message["content"] for message in request["messages"]) + "<assistant>"
        if request.get("continue_final_message"):
            *earlier, last = request["messages"]
            return self.prompt_of(request | {"messages": earlier, "continue_final_message": False}) + last["content"]
        return self.template.render(request | request.get("chat_template_kwargs", {}), add_generation_prompt=True)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                request = json.loads(await reader.readexactly(content_length(head) or 0) or b"{}")
                path = head.partition(b" ")[2].partition(b" ")[0]
                if path in self.pages:
                    writer.write(json_reply(json.dumps(self.pages[path](request)).encode()))
                elif path not in (CHAT, COMPLETIONS):
                    writer.write(json_reply(b"{}", b"404 Not Found"))
                elif self.needs_parser(request) and not self.has_parsers:
                    writer.write(json_reply(b'{"error":"That needs a reasoning_parser or a tool parser."}', b"400 No"))
                elif request.get("stream"):
                    await self.stream(request, writer)
                else:
                    writer.write(json_reply(self.whole(request)))

    def needs_parser(self, request: Json) -> bool:
        may_call = request.get("tools") and request.get("tool_choice") != "none"
        return "thinking_token_budget" in request or bool(may_call and self.has_tokenizer)

    def output(self, request: Json) -> Iterator[bytes]:
        settings, prompt = settings_in(request), request.get("prompt", "")
        if '"tool_0"' in prompt[:1000] or "'tool_0'" in str(request.get("tools", ())[:1]):
            thoughts = sum(bool(message.get("reasoning_content")) for message in request.get("messages", ()))
            return thought_and_call(thoughts + prompt.count("</think>"), settings)
        count = request.get("max_tokens") or request.get("max_completion_tokens") or 16
        return words(count, settings.get("line", 0), int if self.has_tokenizer else now)  # an id has one text

    def meta_for(self, request: Json) -> bytes:
        """As in vLLM, the rendered prompt comes back on request."""
        if not request.get("return_prompt_text"):
            return META
        return META + b'"prompt_text":%s,' % json.dumps(self.prompt_of(request)).encode()

    def gives_ids(self, request: Json) -> bool:
        return self.has_tokenizer and self.has_parsers and "return_token_ids" in request

    def whole(self, request: Json) -> bytes:
        tokens = list(self.output(request))
        text, details, ids = b"".join(tokens), b"", b""
        if "prompt" in request:
            said = b'"text":"%s"' % text
        elif self.has_parsers:
            thought, _, answer = text.removeprefix(START).partition(END)
            said = b'"message":{"role":"assistant","reasoning":"%s ","content":"%s"}' % (thought, answer)
            details = b',"completion_tokens_details":{}'
        else:
            said = b'"message":{"role":"assistant","content":"%s"}' % text
        if self.gives_ids(request):
            ids = b',"token_ids":%a' % [*map(id_of, tokens), id_of(END_OF_TURN)]
        whole = WHOLE % (said, ids, USAGE % (len(tokens), len(tokens) + 1, details))
        return whole.replace(META, self.meta_for(request))

    def events(self, request: Json) -> Iterator[bytes]:
        is_chat, gives_ids = "prompt" not in request, self.gives_ids(request)
        parses, counts = is_chat and self.has_parsers, request.get("stream_options", {}).get("continuous_usage_stats")
        answer, thought = b'"delta":{"content":"%s"}' if is_chat else b'"text":"%s"', b'"delta":{"reasoning":"%s"}'

        def event(said: bytes, token: bytes, made: int, finish: bytes = b"null") -> bytes:
            ids = b',"token_ids":[%d]' % id_of(token) if gives_ids and token else b""
            return EVENT % (said, finish, ids, USAGE % (made, made + 1, b"") if counts else b"")

        if is_chat:
            yield event(b'"delta":{"role":"assistant","content":""}', b"", 0).replace(META, self.meta_for(request))
        field, made = answer, 0
        for made, token in enumerate(self.output(request), 1):
            if parses and token in (START, END):
                field = thought if token == START else answer
                yield event(b'"delta":{}', token, made)
            else:
                yield event(field % token, token, made)
        yield event(b'"delta":{}' if is_chat else answer % b"", END_OF_TURN, made + 1, b'"stop"')
        if request.get("stream_options", {}).get("include_usage"):
            yield CLOSING % (USAGE % (made + 1, made + 2, b""))
        yield b"data: [DONE]\n\n"

    async def stream(self, request: Json, writer: asyncio.StreamWriter) -> None:
        rate, start, out = settings_in(request).get("rate", 0), time.monotonic(), []
        writer.write(HEAD % (b"200 OK", b"text/event-stream", b"transfer-encoding: chunked"))
        for sent, event in enumerate(self.events(request)):
            out.append(frame(event))
            if (rate and sent) or len(out) == 32:
                writer.write(b"".join(out))
                out.clear()
                await writer.drain()
                await asyncio.sleep(start + sent / rate - time.monotonic() if rate else 0)
        writer.write(b"".join([*out, frame(b"")]))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=18300)
    parser.add_argument("--model", default="bench", help="the name that it lists")
    parser.add_argument("--parsers", action="store_true", help="split the thought off on the chat route")
    parser.add_argument("--tokenizer", action="store_true", help="render prompts, and with --parsers give token ids")
    args = parser.parse_args()
    upstream = Upstream(args.model, has_parsers=args.parsers, has_tokenizer=args.tokenizer)
    server = await asyncio.start_server(upstream.serve, "127.0.0.1", args.port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
