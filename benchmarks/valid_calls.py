"""Count a real model's valid and right calls: sent directly, through the proxy, and with `--strict-tools`.

    valid_calls.py --upstream http://127.0.0.1:8080

No tool is marked strict. Each question goes all three ways in turn, at temperature 0 with thinking off.
"""

import argparse
import contextlib
import json
import shlex
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

import httpx
import jsonschema_rs
from call_questions import QUESTIONS, SCHEMAS, TOOLS, Question
from compare import free_port, running

Json = dict[str, Any]

PROXIES = {"thinkproxy": (), "thinkproxy --strict-tools": ("--strict-tools",)}

http = httpx.Client(timeout=600, trust_env=False)


@dataclass(frozen=True)
class Outcome:
    arrived: bool
    valid: bool
    right: bool
    tokens: int
    seconds: float
    cached_share: float


def arguments_of(call: Json) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(call["arguments"])


def is_valid(call: Json) -> bool:
    return call["name"] in SCHEMAS and jsonschema_rs.is_valid(SCHEMAS[call["name"]], arguments_of(call))


def is_right(calls: list[Json], question: Question) -> bool:
    return [call["name"] for call in calls] == [question.tool] and question.accepts(arguments_of(calls[0]))


def ask(url: str, model: str, question: Question) -> Outcome:
    body = {"model": model, "messages": [{"role": "user", "content": question.text}], "tools": TOOLS}
    body |= {"temperature": 0, "max_tokens": 100, "chat_template_kwargs": {"enable_thinking": False}}
    began = time.monotonic()
    reply = http.post(f"{url}/v1/chat/completions", json=body).raise_for_status().json()
    seconds, usage, message = time.monotonic() - began, reply["usage"], reply["choices"][0]["message"]
    calls = [call["function"] for call in message.get("tool_calls") or []]
    print(url, json.dumps([question.text, calls or message["content"]]), file=sys.stderr, flush=True)
    valid = bool(calls) and all(map(is_valid, calls))
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    right = valid and is_right(calls, question)
    return Outcome(bool(calls), valid, right, usage["completion_tokens"], seconds, cached / usage["prompt_tokens"])


def row(name: str, outcomes: list[Outcome]) -> str:
    counts = [sum(getattr(outcome, field) for outcome in outcomes) for field in ("arrived", "valid", "right")]
    speed = sum(outcome.tokens for outcome in outcomes) / sum(outcome.seconds for outcome in outcomes)
    cached = statistics.mean(outcome.cached_share for outcome in outcomes)
    return f"|{name}|{'|'.join(map(str, counts))}|{speed:.1f}|{cached:.0%}|"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--upstream", required=True, help="the URL of a server with a trained model")
    parser.add_argument("--proxy", default="thinkproxy", help="the command under test")
    args = parser.parse_args()
    model = http.get(f"{args.upstream}/v1/models").raise_for_status().json()["data"][0]["id"]
    with contextlib.ExitStack() as stack:
        urls = {"the server alone": args.upstream}
        for name, flags in PROXIES.items():
            port = free_port()
            serve = [*shlex.split(args.proxy), "serve", "--upstream", args.upstream, "--port", str(port), *flags]
            stack.enter_context(running(serve, port))
            urls[name] = f"http://127.0.0.1:{port}"
            ask(urls[name], model, QUESTIONS[-1])  # the proxy's probes are not to be timed
        outcomes: dict[str, list[Outcome]] = {name: [] for name in urls}
        for number, question in enumerate(QUESTIONS):
            # Whichever goes first pays for reading the question, so they take turns.
            names, first = list(urls), number % len(urls)
            for name in names[first:] + names[:first]:
                outcomes[name].append(ask(urls[name], model, question))
    print(f"|Of {len(QUESTIONS)} requests|A call arrived|Valid|Right|Tokens a second|Prompt from the cache|")
    print("|-|-|-|-|-|-|", *(row(name, found) for name, found in outcomes.items()), sep="\n")


if __name__ == "__main__":
    main()
