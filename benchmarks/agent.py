"""Measure what a coding agent's traffic costs, beside nginx and sglang-router, in front of vLLM's real front end.

The server has its reasoning and tool parsers on. A request has 12 tools and a tool loop of about 40 kB, and asks for
usage. The reply is a thought and a call, at 100 tokens a second on each of 8 streams. Figures are CPU microseconds per
generated token, set-up included, as the median of interleaved rounds. Needs `scripts/install-servers vllm peers`.
"""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from compare import add_options, command, free_port, running
from conversations import ROUTES, TEMPLATE, TESTS, Json, tool_loop
from relay import usage

STREAMS, SECONDS_PER_TOKEN = 8, 0.01
THOUGHT = "The test fails because the index starts at one, so look at the loop again. " * 25
CODE = "for index, item in enumerate(items):\n    total += weights[index] * item\n" * 8
CALL = json.dumps({"name": "tool_0", "arguments": {"text": CODE}})
SCRIPT = f"{THOUGHT}\n</think>\n\n<tool_call>\n{CALL}\n</tool_call>"
FLAGS = ("--reasoning-parser=qwen3", "--enable-auto-tool-choice", "--tool-call-parser=hermes", "--max-model-len=524288")

http = httpx.Client(timeout=120, trust_env=False)


def cpu_seconds(url: str, pid: int, body: Json) -> float:
    def ask(_: int) -> None:
        text = http.post(url, json=body | {"model": "rig", "stream": True}).text
        if not ('"tool_0"' in text and "enumerate" in text and "think>" not in text):
            sys.exit(f"{url} gave a wrong reply: {text[-400:]}")

    before = usage(pid)[0]
    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(ask, range(STREAMS)))
    return usage(pid)[0] - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    parser.add_argument("--turns", type=int, default=20, help="of the tool loop, at about 1.7 kB each")
    args = parser.parse_args()
    sys.path.append(str(TESTS))
    from support.rigs import vllm

    env = {"RIG_DELAY": str(SECONDS_PER_TOKEN), "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(vllm.serve(TEMPLATE.read_text(), *FLAGS, scripts={"": SCRIPT}, env=env)).url
        tokens = http.post(f"{upstream}/tokenize", json={"prompt": SCRIPT}).json()["count"]
        folder, loads = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for name in "thinkproxy", "nginx", "sglang-router":
            argv = command(name, port := free_port(), int(upstream.rpartition(":")[2]), folder, args)
            pid = stack.enter_context(running(argv, port))
            for api in ROUTES if name == "thinkproxy" else ["chat"]:
                loads[f"{name}, {api}"] = f"http://127.0.0.1:{port}{ROUTES[api]}", pid, tool_loop(api, args.turns)
        rounds = [{name: cpu_seconds(*load) for name, load in loads.items()} for _ in range(1 + args.rounds)]

    costs = {name: statistics.median(done[name] for done in rounds[1:]) * 1e6 / (STREAMS * tokens) for name in loads}
    print("| |CPU µs per token|Ratio to sglang-router|\n|-|-|-|")
    for name, cost in costs.items():
        print(f"|{name}|{cost:.0f}|{cost / costs['sglang-router, chat']:.2f}|")


if __name__ == "__main__":
    main()
