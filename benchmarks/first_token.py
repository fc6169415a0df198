"""Measure the time that the proxy adds before the first token, on a scripted upstream and on a real llama-server.

Each figure is a median of streamed requests, less that of the same requests sent directly, in turns. The conversation
stays the same, so llama-server has its prompt cached. Needs `scripts/install-servers llama`.
"""

import argparse
import statistics
import sys
import time

import httpx
from compare import scripted
from conversations import ROUTES, TEMPLATE, TESTS
from scaling import proxy

SIZES = 1000, 400_000
REQUESTS = 100
# The scripted model makes one token of this, so that 400 kB fit its context.
SENTENCE = "Here is some prose, and one token holds all of it."
FIRST_WORD = "@"  # the scripted upstream has it in each token

http = httpx.Client(timeout=120, trust_env=False)


def wait_ms(url: str, size: int) -> float:
    text = SENTENCE * (950 // len(SENTENCE))
    messages = [{"role": role, "content": text} for role in ("user", "assistant")] * (size // 2000)
    body = {"model": "bench", "messages": [*messages, {"role": "user", "content": text}], "max_tokens": 4}
    request = http.build_request("POST", url + ROUTES["chat"], json=body | {"stream": True})
    began = time.perf_counter()
    lines = [(time.perf_counter(), line) for line in http.send(request, stream=True).iter_lines()]
    times = [at for at, line in lines if FIRST_WORD in line] or sys.exit(f"{url} sent no token: {lines}")
    return (times[0] - began) * 1000


def report(name: str, command: str, upstream: str, *flags: str) -> None:
    cells = []
    with proxy(command, upstream, *flags) as (url, _):
        for size in SIZES:
            pairs = [(wait_ms(upstream, size), wait_ms(url, size)) for _ in range(REQUESTS)]
            direct, proxied = map(statistics.median, zip(*pairs, strict=True))
            cells.append(f"{direct:.1f} + {proxied - direct:.1f}")
    print(f"|{name}|{'|'.join(cells)}|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proxy", default="thinkproxy", help="the command under test")
    command = parser.parse_args().proxy
    sys.path.append(str(TESTS))
    from support.rigs import llama

    print("|Direct + added, ms|1 kB|400 kB|\n|-|-|-|")
    with scripted() as upstream:
        report("the prompt comes with the reply", command, upstream)
        report("local rendering", command, upstream, "--backend=trtllm-serve", f"--template={TEMPLATE}")
    script = {"[[think]]": f"{FIRST_WORD} So.</think>Yes."}
    flags = "--alias", "bench", "--ctx-size", "32768", "--parallel", "1"
    with llama.serve(script, TEMPLATE.read_text(), *flags, markers=(*llama.MARKERS, SENTENCE)) as upstream:
        report("llama-server", command, upstream)


if __name__ == "__main__":
    main()
