"""Measure what a reverse proxy costs in front of an OpenAI-style server (Linux only).

    upstream.py --port 18300
    relay.py http://127.0.0.1:18301 paced --pid PID --direct http://127.0.0.1:18300

Replies are only recorded while the clock runs, and are verified afterwards.
"""

import argparse
import asyncio
import json
import re
import sys
import time
from bisect import bisect_left
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path
from urllib.parse import urlsplit

import uvloop
from upstream import content_length, now

Reads = list[tuple[int, bytes]]  # (arrival in microseconds, bytes)
Reply = tuple[int, bytes, Reads]  # (time sent, header block, body)
SCENARIOS = {
    "paced": {"streams": 200, "requests": 200, "tokens": 160, "rate": 40, "body": 1000, "ramp": 1.0},
    "burst": {"streams": 8, "requests": 8, "tokens": 5000, "rate": 0, "body": 1000, "ramp": 0.0},
    "small": {"streams": 4, "requests": 400, "tokens": 16, "rate": -1, "body": 1000, "ramp": 0.0},
    "large": {"streams": 4, "requests": 80, "tokens": 16, "rate": -1, "body": 400_000, "ramp": 0.0},
}  # a negative rate asks for a non-streamed reply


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
    if b"x-thinkproxy-ignored" in head:
        raise ValueError(f"a field was ignored: {head!r}")
    events, thought = payloads(head, reads), args.tokens * 3 // 4
    hidden = thought if args.fields.get("include_reasoning") is False else 0
    if args.rate >= 0 and events.pop()[1] != b"[DONE]":
        raise ValueError("no [DONE]")
    delays: list[int] = []
    for arrival, payload in events:
        for choice in json.loads(payload)["choices"]:
            part = choice.get("delta") or choice.get("message") or {}
            for field in ("reasoning_content", "content"):
                text = part.get(field) or ""
                for index, stamp in re.findall(r"(\d+)@(\d+)", text):
                    if int(index) != hidden + len(delays):
                        raise ValueError(f"token {index} out of order")
                    if args.split and (field == "content") != (int(index) >= thought):
                        raise ValueError(f"token {index} in the wrong field")
                    delays.append(arrival - int(stamp))
                if args.split and "think>" in text:
                    raise ValueError("a think tag leaked")
    if hidden + len(delays) != args.tokens:
        raise ValueError(f"{len(delays)} of {args.tokens} tokens")
    return delays if args.rate >= 0 else [reads[-1][0] - sent]


async def measure(url: str, args: argparse.Namespace) -> dict[str, float]:
    turn = {"role": "user", "content": 'Some "quoted" prose, with a line break.\n' * 22}
    messages = [turn] * (args.body // 1000) + [{"role": "user", "content": f"rate={args.rate} line={args.line}"}]
    fields = {"messages": messages, "max_tokens": args.tokens, "stream": args.rate >= 0}
    body = json.dumps({"model": "bench", **fields, **args.fields}).encode()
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
    units = len(replies) * (args.tokens if args.rate >= 0 else 1)  # token chunks when streaming, otherwise requests
    result = {"units": units, "wall_s": wall, "cpu_us": (after - before) * 1e6 / units}
    result |= {"rss_mb": rss, "units_per_read": units / sum(len(r[2]) for r in replies)}
    waits = sorted(reads[0][0] - sent for sent, _, reads in replies)  # until the first body byte
    result["first_p99_ms"] = waits[len(waits) * 99 // 100] / 1000
    return result | {f"p{q}_ms": delays[len(delays) * q // 100] / 1000 for q in (50, 99)}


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
    add = parser.add_argument
    add("url")
    add("scenario", choices=SCENARIOS)
    add("--pid", type=int, help="the proxy's pid, for CPU and RSS")
    add("--direct", help="the upstream's URL, for added latency")
    add("--split", action="store_true", help="require reasoning in reasoning_content")
    add("--fields", type=json.loads, default={}, help="more fields for each request, as JSON")
    add("--line", type=int, default=0, help="tokens between line breaks")
    add("--key", default="sk-relaybench", help="bearer token to send")
    add("--timeout", type=float, default=60, help="seconds before a run is abandoned")
    for name, default in SCENARIOS["paced"].items():
        add(f"--{name}", type=type(default), help="override the scenario's value")
    args = parser.parse_args()
    uvloop.run(load(args))


if __name__ == "__main__":
    main()
