"""Measure what a reverse proxy costs in front of an OpenAI-style server (Linux only).

    relay.py upstream --port 18300
    relay.py load http://127.0.0.1:18301 paced --pid PID --direct http://127.0.0.1:18300

Each token is " <index>@<monotonic microseconds>", so the client can check order and
delay through any proxy. The pace travels in the prompt ("rate=40"; 0 means unpaced).
A request with tools gets a thought and a call, sized by "thought=BYTES" and "argument=BYTES".
The argument comes in tokens of "piece=BYTES".
Replies are only recorded while the clock runs, and are verified afterwards.
"""

import argparse
import asyncio
import json
import re
import sys
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Reads = list[tuple[int, bytes]]  # (arrival in microseconds, bytes)
Reply = tuple[int, bytes, Reads]  # (time sent, header block, body)
SCENARIOS = {
    "paced": {"streams": 200, "requests": 200, "tokens": 160, "rate": 40, "body": 1000, "ramp": 1.0},
    "burst": {"streams": 8, "requests": 8, "tokens": 5000, "rate": 0, "body": 1000, "ramp": 0.0},
    "small": {"streams": 4, "requests": 400, "tokens": 16, "rate": -1, "body": 1000, "ramp": 0.0},
    "large": {"streams": 4, "requests": 80, "tokens": 16, "rate": -1, "body": 400_000, "ramp": 0.0},
}  # a negative rate asks for a non-streamed reply
META = b'{"id":"chatcmpl-%s","created":1767225600,"model":"bench",' % (b"5f" * 16)
EVENT = b"data: " + META + b'"object":"chat.completion.chunk","choices":[{"index":0,'
EVENT += b'"delta":{%s},"logprobs":null,"finish_reason":%s}]}\n\n'
WHOLE = META + b'"object":"chat.completion","choices":[{"index":0,"message":{"role":"assistant",'
WHOLE += b'"content":"%s"},"finish_reason":"stop"}],'
WHOLE += b'"usage":{"prompt_tokens":1,"completion_tokens":%d,"total_tokens":%d}}'
HEAD = b"HTTP/1.1 %s\r\ncontent-type: %s\r\n%s\r\n\r\n"
PAGES = {
    b"/health": b"{}",
    b"/version": b'{"version":"0.0.0"}',
    b"/v1/models": b'{"object":"list","data":[{"id":"bench","object":"model","owned_by":"vllm"}]}',
}


def now() -> int:
    return time.monotonic_ns() // 1000


def content_length(head: bytes) -> int | None:
    match = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
    return int(match[1]) if match else None


def tokens(count: int) -> Iterator[bytes]:
    """Yield `count` tokens, the first three quarters of them between think tags."""
    yield b"<think>"
    for i in range(count):
        if i == count * 3 // 4:
            yield b"</think>"
        yield b" %d@%d" % (i, now())


def thought_and_call(messages: list[dict[str, Any]]) -> Iterator[bytes]:
    """Yield tokens as they stand in a JSON string. The thought says how many earlier ones have come back."""
    sizes = {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", str(messages[0]["content"]))}
    yield b"I see %d thoughts." % sum(bool(message.get("reasoning_content")) for message in messages)
    yield from [b" hmm" * 100] * (sizes.get("thought", 400) // 400)
    yield rb"</think><tool_call>\n{\"name\": \"tool_0\", \"arguments\": {\"text\": \""
    piece = sizes.get("piece", 4)
    yield from [b"abc " * (piece // 4)] * (sizes.get("argument", 40) // piece)
    yield rb"\"}}\n</tool_call>"


def frame(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def json_reply(body: bytes, status: bytes = b"200 OK") -> bytes:
    return HEAD % (status, b"application/json", b"content-length: %d" % len(body)) + body


async def complete(request: dict[str, Any], writer: asyncio.StreamWriter) -> None:
    count = request.get("max_tokens") or request.get("max_completion_tokens") or 16
    prompt = b""  # as in vLLM, the rendered prompt comes back on request
    if request.get("return_prompt_text"):
        text = "".join(message["content"] for message in request["messages"]) + "<assistant>"
        prompt = b'"prompt_text":%s,' % json.dumps(text).encode()
    output = thought_and_call(request["messages"]) if request.get("tools") else tokens(count)
    if not request.get("stream"):
        whole = WHOLE % (b"".join(output), count, count + 1)
        writer.write(json_reply(whole.replace(META, META + prompt)))
        return
    match = re.match(r"rate=(\d+)", str(request["messages"][-1]["content"]))
    rate, start = int(match[1]) if match else 0, time.monotonic()
    writer.write(HEAD % (b"200 OK", b"text/event-stream", b"transfer-encoding: chunked"))
    first = EVENT % (b'"role":"assistant","content":""', b"null")
    out = [frame(first.replace(META, META + prompt))]
    for i, token in enumerate(output, 1):
        out.append(frame(EVENT % (b'"content":"%s"' % token, b"null")))
        if rate or len(out) == 32:
            writer.write(b"".join(out))
            out.clear()
            await writer.drain()
            await asyncio.sleep(start + i / rate - time.monotonic() if rate else 0)
    out += frame(EVENT % (b"", b'"stop"')), frame(b"data: [DONE]\n\n"), frame(b"")
    writer.write(b"".join(out))


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while not writer.is_closing():
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(content_length(head) or 0)
            path = head.partition(b" ")[2].partition(b" ")[0]
            if path == b"/v1/chat/completions":
                await complete(json.loads(body), writer)
            elif path == b"/_internal/tokenize":  # as trtllm-serve, which can go on from a closed thought
                writer.write(json_reply(json.dumps({"tokens": [1] * (len(json.loads(body)["prompt"]) // 4)}).encode()))
            elif path in PAGES:
                writer.write(json_reply(PAGES[path]))
            else:
                writer.write(json_reply(b"{}", b"404 Not Found"))


async def upstream(args: argparse.Namespace) -> None:
    PAGES[b"/v1/models"] = PAGES[b"/v1/models"].replace(b"bench", args.model.encode())
    server = await asyncio.start_server(serve, "127.0.0.1", args.port, backlog=4096)
    await server.serve_forever()


def usage(root: int) -> tuple[float, float]:
    """Return the CPU seconds and summed RSS megabytes of a process and its descendants."""
    stats: dict[int, list[str]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            stats[int(path.name)] = (path / "stat").read_text().rpartition(")")[2].split()
    tree = [root]
    for parent in tree:
        tree += [pid for pid, stat in stats.items() if int(stat[1]) == parent]
    cpu = sum(time.clock_gettime(~pid << 3 | 2) for pid in tree)  # clock_getcpuclockid(3)
    resident = (re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{p}/status").read_text()) for p in tree)
    return cpu, sum(int(kb) for found in resident for kb in found) / 1024


async def client(url: str, request: bytes, count: int, delay: float, out: list[Reply]) -> None:
    await asyncio.sleep(delay)
    target = urlsplit(url)
    reader, writer = await asyncio.open_connection(target.hostname, target.port)
    with closing(writer):
        for _ in range(count):
            sent, size, tail = now(), 0, b""
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = content_length(head)
            reads: Reads = []
            while tail != b"\r\n0\r\n\r\n" if length is None else size < length:
                if not (data := await reader.read(1 << 18)):
                    raise ConnectionError("reply cut short")
                reads.append((now(), data))
                size, tail = size + len(data), (tail + data[-7:])[-7:]
            out.append((sent, head, reads))


def payloads(head: bytes, reads: Reads) -> Reads:
    """Undo HTTP chunking and SSE framing: one (arrival, payload) per event or whole body."""
    raw = b"".join(data for _, data in reads)
    if content_length(head) is not None:
        return [(reads[-1][0], raw)]
    ends, at, rest = list(accumulate(len(data) for _, data in reads)), 0, b""
    found: Reads = []
    while size := int(raw[at : (eol := raw.index(b"\r\n", at))], 16):
        at = eol + size + 4
        arrival = reads[bisect_left(ends, at - 2)][0]
        *lines, rest = (rest + raw[eol + 2 : at - 2]).split(b"\n")
        found += [(arrival, line[5:].strip()) for line in lines if line.startswith(b"data:")]
    return found or [(reads[-1][0], rest)]


def verify(reply: Reply, args: argparse.Namespace) -> list[int]:
    """Return a reply's latencies in microseconds, or raise ValueError unless it is whole."""
    sent, head, reads = reply
    if not head.startswith(b"HTTP/1.1 200"):
        raise ValueError(repr(head[:40] + b"".join(data for _, data in reads)[:300]))
    events = payloads(head, reads)
    if args.rate >= 0 and events.pop()[1] != b"[DONE]":
        raise ValueError("no [DONE]")
    delays: list[int] = []
    for arrival, payload in events:
        for choice in json.loads(payload)["choices"]:
            part = choice.get("delta") or choice.get("message") or {}
            for field in ("reasoning_content", "content"):
                text = part.get(field) or ""
                for index, stamp in re.findall(r"(\d+)@(\d+)", text):
                    if int(index) != len(delays):
                        raise ValueError(f"token {index} out of order")
                    if args.split and (field == "content") != (int(index) >= args.tokens * 3 // 4):
                        raise ValueError(f"token {index} in the wrong field")
                    delays.append(arrival - int(stamp))
                if args.split and "think>" in text:
                    raise ValueError("a think tag leaked")
    if len(delays) != args.tokens:
        raise ValueError(f"{len(delays)} of {args.tokens} tokens")
    return delays if args.rate >= 0 else [reads[-1][0] - sent]


async def measure(url: str, args: argparse.Namespace) -> dict[str, float]:
    turn = {"role": "user", "content": 'Some "quoted" prose, with a line break.\n' * 22}
    messages = [turn] * (args.body // 1000) + [{"role": "user", "content": f"rate={args.rate}"}]
    fields = {"messages": messages, "max_tokens": args.tokens, "stream": args.rate >= 0}
    body = json.dumps({"model": "bench", **fields}).encode()
    request = (
        f"POST /v1/chat/completions HTTP/1.1\r\nhost: {urlsplit(url).netloc}\r\n"
        f"authorization: Bearer {args.key}\r\ncontent-type: application/json\r\n"
        f"content-length: {len(body)}\r\n\r\n"
    ).encode() + body
    replies: list[Reply] = []
    each, gap = max(1, args.requests // args.streams), args.ramp / args.streams
    before, start = usage(args.pid)[0] if args.pid else 0.0, time.monotonic()
    clients = (client(url, request, each, i * gap, replies) for i in range(args.streams))
    await asyncio.wait_for(asyncio.gather(*clients), args.timeout)
    wall = time.monotonic() - start
    await asyncio.sleep(0.2)  # count work that the proxy defers until after the reply
    after, rss = usage(args.pid) if args.pid else (0.0, 0.0)
    delays = sorted(delay for reply in replies for delay in verify(reply, args))
    units = len(delays)  # token chunks when streaming, otherwise requests
    result = {"units": units, "wall_s": wall, "cpu_us": (after - before) * 1e6 / units}
    result |= {"rss_mb": rss, "units_per_read": units / sum(len(r[2]) for r in replies)}
    waits = sorted(reads[0][0] - sent for sent, _, reads in replies)  # until the first body byte
    result["first_p99_ms"] = waits[len(waits) * 99 // 100] / 1000
    return result | {f"p{q}_ms": delays[units * q // 100] / 1000 for q in (50, 99)}


async def load(args: argparse.Namespace) -> None:
    vars(args).update({k: v for k, v in SCENARIOS[args.scenario].items() if vars(args)[k] is None})
    try:
        result = await measure(args.url, args)
        if args.direct:
            base = await measure(args.direct, argparse.Namespace(**vars(args) | {"split": False}))
            result |= {f"added_{k}": result[k] - base[k] for k in ("p50_ms", "p99_ms")}
    except (ValueError, OSError, EOFError) as error:
        sys.exit(f"failed: {error!r}")
    print(json.dumps({name: round(value, 2) for name, value in result.items()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("upstream").add_argument
    add("--port", type=int, default=18300)
    add("--model", default="bench", help="the name that it lists")
    add = commands.add_parser("load").add_argument
    add("url")
    add("scenario", choices=SCENARIOS)
    add("--pid", type=int, help="the proxy's pid, for CPU and RSS")
    add("--direct", help="the upstream's URL, for added latency")
    add("--split", action="store_true", help="require reasoning in reasoning_content")
    add("--key", default="sk-relaybench", help="bearer token to send")
    add("--timeout", type=float, default=60, help="seconds before a run is abandoned")
    for name, default in SCENARIOS["paced"].items():
        add(f"--{name}", type=type(default), help="override the scenario's value")
    args = parser.parse_args()
    run: Any = asyncio.run
    with suppress(ImportError):
        run = __import__("uvloop").run
    run(upstream(args) if args.command == "upstream" else load(args))


if __name__ == "__main__":
    main()
