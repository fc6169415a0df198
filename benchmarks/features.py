"""Measure the CPU per token of each feature on each source, as a ratio to a plain stream (Linux only).

Eight streams run at full speed from the scripted upstream, and every reply is verified. Figures are medians of
interleaved rounds. It fails if one costs more than `--bar` times a plain token from the raw source.
"""

import argparse
import contextlib
import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from compare import BENCH, free_port, running, scripted
from conversations import TEMPLATE, Json

TOKENS = 5000  # of each stream, three quarters of which are its thought
TOOL = {"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "properties": {}}}}
AS_TRTLLM = ("--backend=trtllm-serve", f"--template={TEMPLATE}")


@dataclass(frozen=True)
class SetUp:
    """A request's fields, and the flags of the proxy and of the upstream."""

    fields: Json = field(default_factory=dict)
    proxy: tuple[str, ...] = ()
    upstream: tuple[str, ...] = ()


SOURCES = {
    "raw": SetUp(upstream=("--tokenizer",)),
    "tokens": SetUp(upstream=("--tokenizer", "--parsers")),
    "completion": SetUp(proxy=AS_TRTLLM, upstream=("--parsers",)),
    "fields": SetUp({"cache_salt": "tenant"}, proxy=AS_TRTLLM, upstream=("--parsers",)),
}
FEATURES = {
    "plain": SetUp(),
    "stop strings": SetUp({"stop": ["\n\nHuman:", "Observation:"]}),
    "a budget": SetUp({"thinking_token_budget": TOKENS * 7 // 8}),
    "loop watching": SetUp(proxy=("--break-loops",)),
    "hiding": SetUp({"include_reasoning": False}),
    "tools offered": SetUp({"tools": [TOOL]}),
}


class Proxy:
    def __init__(self, stack: contextlib.ExitStack, command: str, upstream: str, flags: tuple[str, ...]) -> None:
        self.port, self.log = free_port(), Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
        serve = [*shlex.split(command), "serve", "--upstream", upstream, "--port", str(self.port), *flags]
        self.pid = stack.enter_context(running(serve, self.port, stack.enter_context(self.log.open("wb"))))

    def cpu_us(self, source: str, fields: Json, line: int) -> float:
        load = [*BENCH, f"http://127.0.0.1:{self.port}", "burst", "--split", f"--pid={self.pid}", f"--line={line}"]
        load += [f"--tokens={TOKENS}", f"--fields={json.dumps(fields)}"]
        result = json.loads(subprocess.run(load, stdout=subprocess.PIPE, check=True).stdout)
        if (used := re.findall(r"source=(\w+)", self.log.read_text())[-1]) != source:
            sys.exit(f"{fields} was read from the source {used}, not {source}")
        return float(result["cpu_us"])


def measure(args: argparse.Namespace) -> dict[tuple[str, str], float]:
    """By feature and source."""
    with contextlib.ExitStack() as stack:
        upstreams = {flags: stack.enter_context(scripted(*flags)) for flags in {s.upstream for s in SOURCES.values()}}
        proxies: dict[tuple[str, tuple[str, ...]], Proxy] = {}

        def cpu_us(feature: str, source: str) -> float:
            upstream, flags = upstreams[SOURCES[source].upstream], SOURCES[source].proxy + FEATURES[feature].proxy
            if (upstream, flags) not in proxies:
                proxies[upstream, flags] = Proxy(stack, args.proxy, upstream, flags)
            return proxies[upstream, flags].cpu_us(source, SOURCES[source].fields | FEATURES[feature].fields, args.line)

        cases = [(feature, source) for feature in FEATURES for source in SOURCES]
        _warm_up, *rounds = ({case: cpu_us(*case) for case in cases} for _ in range(1 + args.rounds))
    return {case: statistics.median(costs[case] for costs in rounds) for case in cases}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proxy", default="thinkproxy", help="the command under test")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--line", type=int, default=50, help="tokens between line breaks, or 0 for none")
    parser.add_argument("--bar", type=float, default=2.0)
    args = parser.parse_args()
    costs = measure(args)
    plain = costs["plain", "raw"]
    print(f"|µs per token (ratio to plain)|{'|'.join(SOURCES)}|\n|-{'|-' * len(SOURCES)}|")
    for feature in FEATURES:
        cells = [f"{costs[feature, source]:.1f} ({costs[feature, source] / plain:.1f})" for source in SOURCES]
        print(f"|{feature}|{'|'.join(cells)}|")
    return max(costs.values()) > args.bar * plain


if __name__ == "__main__":
    sys.exit(main())
