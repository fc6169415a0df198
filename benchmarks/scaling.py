"""Measure growth at ten times the usual size, and a soak run (Linux only).

Everything stays on loopback and stops by itself. Each row has a fresh proxy with one worker. Beside its load runs
a paced stream, with an upstream and a reader of its own, so that a gap in it is the proxy's doing.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import re
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import httpx
from compare import BENCH, free_port, running, scripted
from conversations import RESULT, ROUTES, TEMPLATE, Json, tool_loop
from relay import usage

#: Takes the proxy's URL, its process id and a size. Gives the CPU seconds that count.
Load = Callable[[str, int, int], float]

WITH_TEMPLATE = ("--backend=trtllm-serve", f"--template={TEMPLATE}")
LAST_TURNS = 20
NEIGHBOURS_RATE = 200  # tokens a second, so no gap is under 5 ms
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


def watch_gaps(url: str, longest: "Synchronized[float]") -> None:
    message = {"role": "user", "content": f"rate={NEIGHBOURS_RATE}"}
    body = {"model": "neighbour", "messages": [message], "max_tokens": 3600 * NEIGHBOURS_RATE, "stream": True}
    with httpx.stream("POST", url + ROUTES["chat"], json=body, timeout=300, trust_env=False) as reply:
        last = time.monotonic()
        for _ in reply.raise_for_status().iter_raw():
            now = time.monotonic()
            longest.value, last = max(longest.value, now - last), now


@contextlib.contextmanager
def neighbour(url: str) -> Iterator["Synchronized[float]"]:
    """Gives the longest gap in its stream so far, in seconds."""
    longest = multiprocessing.Value("d", 0.0)
    reader = multiprocessing.Process(target=watch_gaps, args=(url, longest))
    reader.start()
    try:
        while not longest.value and reader.is_alive():
            time.sleep(0.05)
        time.sleep(0.5)
        longest.value = 0.0
        yield longest
        time.sleep(0.2)  # a gap counts once it has ended
        if not reader.is_alive():
            sys.exit("the neighbouring stream broke")
    finally:
        reader.terminate()
        reader.join()


def megabytes(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def relayed(scenario: str, knob: str, url: str, pid: int, size: int, **options: int) -> float:
    flags = [f"--{name}={value}" for name, value in (options | {knob: size}).items()]
    command = [*BENCH, url, scenario, "--split", "--pid", str(pid), "--timeout=300", *flags]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return float(result["cpu_us"] * result["units"] / 1e6)


def long_argument(api: str, url: str, pid: int, size: int, *, at_once: bool = False, stream: bool = True) -> float:
    before, task = usage(pid)[0], f"argument={size} piece={size if at_once else 4}"
    text = ask(url, api, tool_loop(api, 0, task=task) | {"stream": stream}).text
    if '"tool_0"' not in text or text.count("abc ") < size // 4:
        sys.exit(f"the call did not arrive whole: {text[-400:]}")
    return usage(pid)[0] - before


def many_rows(url: str, pid: int, count: int) -> float:
    before = usage(pid)[0]
    reply = ask(url, "chat", tool_loop("chat", 0, task=f"rows={count}")).json()
    [call] = reply["choices"][0]["message"]["tool_calls"]
    if len(json.loads(call["function"]["arguments"])["rows"]) != count:
        sys.exit("the rows did not all arrive")
    return usage(pid)[0] - before


def many_items(url: str, pid: int, count: int) -> float:
    before = usage(pid)[0]
    items = [{"role": "assistant", "content": "One more line."}] * count
    ask(url, "responses", {"input": [*items, {"role": "user", "content": "Go on."}]})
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
    ("the same in one event, chat", partial(long_argument, "chat", at_once=True), 100_000, WITH_TEMPLATE),
    ("the same in a whole reply, chat", partial(long_argument, "chat", stream=False), 100_000, WITH_TEMPLATE),
    ("small objects in a whole reply's call, chat", many_rows, 5000, WITH_TEMPLATE),
    ("assistant items in a row, responses", many_items, 2000, WITH_TEMPLATE),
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


def measure(load: Load, url: str, pid: int, size: int) -> str:
    with neighbour(url) as gap:
        idle, seconds = megabytes(pid, "VmRSS"), load(url, pid, size)
    return f"{size:,}|{seconds:.2f}|{megabytes(pid, 'VmHWM') - idle:.0f}|{gap.value * 1000:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proxy", default="thinkproxy", help="the command under test")
    parser.add_argument("--only", default="", help="run only the loads whose name holds this text, and no soak")
    args = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1 << 16), hard))
    with scripted() as upstream, scripted("--model=neighbour") as neighbours:
        print("|Load|Size|CPU, s|Peak memory above idle, MB|Longest gap in a neighbour, ms|\n|-|-|-|-|-|")
        for name, load, usual, flags in (row for row in GROWTH if args.only in row[0]):
            for size in usual, usual * 10:
                with proxy(args.proxy, upstream, "--upstream", neighbours, *flags) as (url, pid):
                    print(f"|{name}|{measure(load, url, pid, size)}|", flush=True)
        if not args.only:
            print("\n|Clients that left so far|RSS, MB|Open files|\n|-|-|-|")
            with proxy(args.proxy, upstream) as (url, pid):
                asyncio.run(soak(url, pid))


if __name__ == "__main__":
    main()
