"""Measure the wait before the first token, growth at ten times the usual size, and a soak run (Linux only).

Everything stays on loopback and stops by itself. Each row has a fresh proxy with one worker.
"""

import argparse
import asyncio
import contextlib
import json
import re
import resource
import shlex
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import relay
from compare import BENCH, free_port, running

RENDERING = {"upstream": [], "local": ["--backend", "trtllm-serve", "--template", "demo-bare-opener"]}
# A name, the scenario, and its options at the usual size and at ten times that.
GROWTH = [
    ("a thought of {tokens:,} tokens", "burst", {"streams": 1, "requests": 1}, "tokens", (100_000, 1_000_000)),
    ("20 conversations of {body:,} bytes", "large", {"streams": 1, "requests": 20}, "body", (400_000, 4_000_000)),
    ("{streams:,} open streams", "paced", {"requests": 1, "tokens": 40, "rate": 4, "ramp": 3}, "streams", (200, 2000)),
]
SOAK_ROUNDS, SOAK_CLIENTS = 60, 100


@contextlib.contextmanager
def proxy(command: str, upstream: str, *flags: str) -> Iterator[tuple[str, int]]:
    port = free_port()
    with running([*shlex.split(command), "serve", "--upstream", upstream, "--port", str(port), *flags], port) as pid:
        url = f"http://127.0.0.1:{port}"
        load(url, "small", pid, requests=20)  # the first requests study the model
        yield url, pid


def load(url: str, scenario: str, pid: int, **options: float) -> dict[str, float]:
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [*BENCH, "load", url, scenario, "--split", "--pid", str(pid), "--timeout=300", *flags]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def megabytes(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def request(size: int, tokens: int, rate: int) -> bytes:
    turns = [{"role": role, "content": "Some prose. " * 81} for role in ("user", "assistant")] * (size // 2000)
    messages = [*turns, {"role": "user", "content": f"rate={rate} " + "Some prose. " * 81}]
    body = json.dumps({"model": "bench", "messages": messages, "max_tokens": tokens, "stream": True}).encode()
    return b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)


async def first_token_ms(url: str, size: int) -> float:
    replies: list[relay.Reply] = []
    await relay.client(url, request(size, tokens=4, rate=0), 300, 0, replies)
    waits = [next(at for at, data in reads if b"0@" in data) - sent for sent, _, reads in replies]
    return statistics.median(waits) / 1000


async def misbehave(url: str, reads_slowly: bool) -> None:
    """Leave in mid-stream: at once, or after letting a fast stream pile up unread."""
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    writer.write(request(1000, tokens=1_000_000, rate=0 if reads_slowly else 40))
    await reader.read(100)
    await asyncio.sleep(1 if reads_slowly else 0.1)
    writer.transport.abort()


async def soak(url: str, pid: int) -> None:
    for done in range(1, SOAK_ROUNDS + 1):
        await asyncio.gather(*(misbehave(url, reads_slowly=i < 2) for i in range(SOAK_CLIENTS)))
        if done % (SOAK_ROUNDS // 3) == 0:
            await asyncio.sleep(3)  # idle connections close
            files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
            print(f"|{done * SOAK_CLIENTS:,}|{megabytes(pid, 'VmRSS'):.0f}|{files}|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proxy", default="thinkproxy", help="the command under test")
    command, port = parser.parse_args().proxy, free_port()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1 << 16), hard))
    upstream = f"http://127.0.0.1:{port}"
    with running([*BENCH, "upstream", "--port", str(port)], port):
        print("|Added before the first token, ms|1 kB|400 kB|\n|-|-|-|")
        for name, flags in RENDERING.items():
            with proxy(command, upstream, *flags) as (url, _):
                added = [
                    asyncio.run(first_token_ms(url, n)) - asyncio.run(first_token_ms(upstream, n))
                    for n in (1000, 400_000)
                ]
            print(f"|{name} rendering|{added[0]:.1f}|{added[1]:.1f}|", flush=True)

        print("\n|Load|CPU, s|Peak memory above idle, MB|\n|-|-|-|")
        for name, scenario, options, knob, sizes in GROWTH:
            for size in sizes:
                with proxy(command, upstream) as (url, pid):
                    idle, result = megabytes(pid, "VmRSS"), load(url, scenario, pid, **options, **{knob: size})
                    seconds, peak = result["cpu_us"] * result["units"] / 1e6, megabytes(pid, "VmHWM") - idle
                print(f"|{name.format(**{knob: size})}|{seconds:.2f}|{peak:.0f}|", flush=True)

        print("\n|Clients that left so far|RSS, MB|Open files|\n|-|-|-|")
        with proxy(command, upstream) as (url, pid):
            asyncio.run(soak(url, pid))


if __name__ == "__main__":
    main()
