"""Measure growth at ten times the usual size, and a soak run (Linux only).

Everything stays on loopback and stops by itself. Each row has a fresh proxy with one worker.
"""

import argparse
import asyncio
import contextlib
import json
import re
import resource
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx
from compare import BENCH, free_port, running
from conversations import RESULT, ROUTES, TEMPLATE, Json, tool_loop
from relay import usage

#: Takes the proxy's URL, its process id and a size. Gives the CPU seconds that count.
Load = Callable[[str, int, int], float]

WITH_TEMPLATE = ("--backend=trtllm-serve", f"--template={TEMPLATE}")
LAST_TURNS = 20
SOAK_ROUNDS, SOAK_CLIENTS = 60, 100

http = httpx.Client(timeout=300, trust_env=False)


@contextlib.contextmanager
def proxy(command: str, upstream: str, *flags: str) -> Iterator[tuple[str, int]]:
    port = free_port()
    with running([*shlex.split(command), "serve", "--upstream", upstream, "--port", str(port), *flags], port) as pid:
        url = f"http://127.0.0.1:{port}"
        ask(url, "chat", {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4})  # studies the model
        yield url, pid


def ask(url: str, api: str, body: Json) -> httpx.Response:
    return http.post(url + ROUTES[api], json=body | {"model": "bench"}).raise_for_status()


def megabytes(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def relayed(scenario: str, knob: str, url: str, pid: int, size: int, **options: int) -> float:
    flags = [f"--{name}={value}" for name, value in (options | {knob: size}).items()]
    command = [*BENCH, "load", url, scenario, "--split", "--pid", str(pid), "--timeout=300", *flags]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return float(result["cpu_us"] * result["units"] / 1e6)


def long_argument(api: str, url: str, pid: int, size: int) -> float:
    before = usage(pid)[0]
    text = ask(url, api, tool_loop(api, 0, task=f"argument={size}") | {"stream": True}).text
    if '"tool_0"' not in text or text.count("abc ") < size // 4:
        sys.exit(f"the call did not arrive whole: {text[-400:]}")
    return usage(pid)[0] - before


def long_loop(url: str, pid: int, turns: int) -> float:
    """The client drops each thought, so the proxy puts them all back in every turn."""
    body, before = tool_loop("chat", 0), 0.0
    for turn in range(turns):
        before = usage(pid)[0] if turn == turns - LAST_TURNS else before
        message = ask(url, "chat", body).json()["choices"][0]["message"]
        if not message.pop("reasoning_content").startswith(f"I see {turn} thoughts."):
            sys.exit(f"thoughts were lost in turn {turn}")
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": RESULT}
        body["messages"] += [message, result]
    return usage(pid)[0] - before


def many_thoughts(url: str, pid: int, count: int) -> float:
    before = usage(pid)[0]
    for number in range(count):
        ask(url, "chat", tool_loop("chat", 0, task=f"Task {number}, thought=32000"))
    return usage(pid)[0] - before


one_thought = partial(relayed, "burst", "tokens", streams=1, requests=1)
conversations = partial(relayed, "large", "body", streams=1, requests=20)
open_streams = partial(relayed, "paced", "streams", requests=1, tokens=40, rate=4, ramp=3)
#: A name, the load, its usual size, and the proxy's flags.
GROWTH: list[tuple[str, Load, int, tuple[str, ...]]] = [
    ("tokens in a thought", one_thought, 100_000, ()),
    ("the same, with --break-loops", one_thought, 100_000, (*WITH_TEMPLATE, "--break-loops")),
    *((f"bytes in an argument, {api}", partial(long_argument, api), 100_000, WITH_TEMPLATE) for api in ROUTES),
    ("bytes in each of 20 conversations", conversations, 400_000, ()),
    (f"turns in a tool loop, the last {LAST_TURNS}", long_loop, 100, WITH_TEMPLATE),
    ("stored thoughts of 32 kB", many_thoughts, 500, WITH_TEMPLATE),
    ("open streams", open_streams, 200, ()),
]


async def misbehave(url: str, reads_slowly: bool) -> None:
    """Leave in mid-stream: at once, or after letting a fast stream pile up unread."""
    message = {"role": "user", "content": f"rate={0 if reads_slowly else 40}"}
    body = json.dumps({"model": "bench", "messages": [message], "max_tokens": 1_000_000, "stream": True}).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))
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
        print("|Load|Size|CPU, s|Peak memory above idle, MB|\n|-|-|-|-|")
        for name, load, usual, flags in GROWTH:
            for size in usual, usual * 10:
                with proxy(command, upstream, *flags) as (url, pid):
                    idle, seconds = megabytes(pid, "VmRSS"), load(url, pid, size)
                    print(f"|{name}|{size:,}|{seconds:.2f}|{megabytes(pid, 'VmHWM') - idle:.0f}|", flush=True)

        print("\n|Clients that left so far|RSS, MB|Open files|\n|-|-|-|")
        with proxy(command, upstream) as (url, pid):
            asyncio.run(soak(url, pid))


if __name__ == "__main__":
    main()
