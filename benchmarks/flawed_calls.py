"""Compare with vLLM's and SGLang's own parsers on calls with one flaw: `python benchmarks/flawed_calls.py SERVERS`.

SERVERS is the folder in which the test servers are installed. The flaws are those of `slips.py`.
"""

import argparse
import json
import random
import re
import subprocess
import sys
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, get_args

from engine_parsers import Written
from slips import TOOLS, TURNS, Call, Verdict, slips, verdict

from thinkproxy.parsers import PromptState
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.tool_calls import WELL_KNOWN_CALLS, CallSplitter, CallSyntax, write_calls


class Family(NamedTuple):
    name: str
    sign: str  # in a call of this family, and of no well-known one before it
    vllm: str  # the parser's name
    sglang: str

    @property
    def syntax(self) -> CallSyntax:
        return next(syntax for syntax in WELL_KNOWN_CALLS if self.sign in write_calls(syntax, TURNS[0]))


FAMILIES = (
    Family("Qwen3", "<tool_call>\n{", "hermes", "qwen"),
    Family("Qwen3.5", "<function=", "qwen3_coder", "qwen3_coder"),
    Family("GLM 4.7", "<arg_key>", "glm47", "glm47"),
    Family("MiniMax M2", "<minimax:", "minimax_m2", "minimax-m2"),
    Family("Gemma 4", '<|"|>', "gemma4", "gemma4"),
    Family("DeepSeek V3.1", "weather<｜tool▁sep｜>", "deepseek_v31", "deepseekv31"),
    Family("DeepSeek V4", "DSML｜tool_calls", "deepseek_v4", "deepseekv4"),
    Family("Kimi K2", "functions.weather:0", "kimi_k2", "kimi_k2"),
    Family("Llama 4", "<|python_start|>", "llama4_pythonic", "pythonic"),
)


def cases_of(syntax: CallSyntax) -> list[tuple[str, list[Call]]]:
    """Texts and what they mean. The flawless ones come first."""
    rng = random.Random(0)
    flawless = {write_calls(syntax, calls): calls for calls in TURNS}
    return list((flawless | {text: calls for calls in TURNS for text in slips(syntax, calls, rng)}).items())


def own_calls(syntax: CallSyntax, text: str) -> Written:
    splitter = CallSplitter(THINK, PromptState.CLOSED, syntaxes=[syntax], tools=TOOLS, streams=False)
    return [(call.name, call.arguments) for _, _, call in splitter.feed(text) + splitter.finish() if call]


def engine_calls(engine: str, servers: Path) -> tuple[str, list[list[Written]]]:
    """The engine's version, and by family what it reads from each case."""
    syntaxes = {getattr(family, engine): family.syntax for family in FAMILIES}
    job = {
        "tools": TOOLS,
        "markers": {name: re.findall("<[^<>\n]+>", " \n".join(syntax.markers)) for name, syntax in syntaxes.items()},
        "outputs": {name: [text for text, _ in cases_of(syntax)] for name, syntax in syntaxes.items()},
    }
    script = Path(__file__).with_name("engine_parsers.py")
    command = [servers / engine / "bin" / "python", script, engine, servers / "vllm" / "model"]
    run = subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True)
    result = json.loads(run.stdout.splitlines()[-1])
    return result["version"], list(result["calls"].values())


def parsed(arguments: str) -> Any:
    with suppress(ValueError):
        return json.loads(arguments)
    return arguments


def judged(parser: str, family: Family, results: list[Written]) -> list[Verdict]:
    """One for each flawed case."""
    verdicts = [
        verdict([(name, parsed(arguments)) for name, arguments in calls], meant)
        for calls, (_, meant) in zip(results, cases_of(family.syntax), strict=True)
    ]
    if set(verdicts[: len(TURNS)]) != {"right"}:
        sys.exit(f"{parser} misreads flawless calls of {family.name}, so the comparison would be unfair.")
    return verdicts[len(TURNS) :]


def row(name: str, columns: list[list[Verdict]]) -> str:
    """The proxy's column is the first."""
    cells = [" / ".join(str(column.count(kind)) for kind in get_args(Verdict)) for column in columns]
    missed = sum(own != "right" and "right" in others for own, *others in zip(*columns, strict=True))
    return f"| {name} | {len(columns[0])} | {' | '.join(cells)} | {missed} |"


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("servers", type=Path, metavar="SERVERS")
    servers = options.parse_args().servers
    results = {"thinkproxy": [[own_calls(f.syntax, text) for text, _ in cases_of(f.syntax)] for f in FAMILIES]}
    for engine, title in ("vllm", "vLLM"), ("sglang", "SGLang"):
        version, calls = engine_calls(engine, servers)
        results[f"{title} {version}"] = calls
    rows = {
        family.name: [judged(parser, family, calls[place]) for parser, calls in results.items()]
        for place, family in enumerate(FAMILIES)
    }
    rows["All"] = [list(chain(*column)) for column in zip(*rows.values(), strict=True)]
    print(f"Each parser's cell is {' / '.join(get_args(Verdict))}.\n")
    print(f"| Syntax | Outputs | {' | '.join(results)} | Right only in an engine |")
    print("|---|" + "---:|" * (len(results) + 2))
    for name, columns in rows.items():
        print(row(name, columns))


if __name__ == "__main__":
    main()
