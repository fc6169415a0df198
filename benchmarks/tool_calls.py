"""Score the proxy on canitoolcall's fixtures, by that package's own checks: `python benchmarks/tool_calls.py`.

A scripted upstream with no parsers recites each fixture's raw output. The fixtures come without chat templates, so
by default a model's template is only the ending of its prompt, and teaches no call syntax. `--templates FOLDER` uses
real ones, for the models that `TEMPLATES` names.
"""

import argparse
import json
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
from canitoolcall.checks import case_status, run_checks
from canitoolcall.fixtures import Fixture, load_families, load_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult

from thinkproxy.parsers import PromptState, read_prompt

Json = dict[str, Any]

#: The templates of docs/reference/families.md, each with the fixtures' models that write calls as it does.
TEMPLATES = {
    "deepseek-ai-DeepSeek-R1-0528": ["DeepSeek-V3-0324"],
    "deepseek-ai-DeepSeek-V3.1": ["DeepSeek-V3.1"],
    "deepseek-ai-DeepSeek-V3.2": ["DeepSeek-V3.2"],
    "deepseek-ai-DeepSeek-V4": ["DeepSeek-V4-Flash"],
    "GLM-4.6": ["GLM-4.5"],
    "GLM-4.7-Flash": ["GLM-4.7", "GLM-5.3"],
    "google-gemma-4-31B-it": ["gemma-4-31B-it"],
    "Kimi-K2-Thinking": ["Kimi-K2-Instruct-0905"],
    "Kimi-K3": ["Kimi-K3"],
    "meta-llama-Llama-3.1-8B-Instruct": ["Llama-3.3-70B-Instruct"],
    "mistralai-Ministral-3-14B-Reasoning-2512": [
        *("Ministral-3-14B-Reasoning-2512", "Ministral-3-14B-Instruct-2512", "Magistral-Small-2509"),
        *("Mistral-Small-3.2-24B-Instruct-2506", "Devstral-Small-2507"),
    ],
    "openai-gpt-oss-120b": ["gpt-oss-20b"],
    "Qwen-Qwen3-0.6B": ["Qwen3-0.6B"],
    "Qwen3-Instruct-2507": ["Qwen3-4B-Instruct-2507"],
    "Qwen3-Thinking-2507": ["Qwen3-4B-Thinking-2507"],
    "Qwen3.5-4B": ["Qwen3.5-9B"],
    "Qwen3.5-small-default-off": ["Qwen3-Coder-30B-A3B-Instruct", "Qwen3-Coder-Next"],
    "Qwen3.8": ["Qwen3.8-27B"],
}
#: The streams of each fixture, by the most characters that a delta has. Their lengths are random, and seeded.
LONGEST_DELTAS = (1, 8, 32, 1 << 30)
FAMILIES = load_families()
AFTER_A_TOOL = [
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call00001", "type": "function", "function": {"name": "earlier", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "call00001", "content": "Done."},
]


class Reciter(BaseHTTPRequestHandler):
    """Says the `deltas` that a request brings."""

    models: list[str]

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._send(json.dumps({"data": [{"id": model} for model in self.models]}), "application/json")

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        deltas, finish = request.get("deltas", ["Hi"]), request.get("finish", "stop")
        if not request.get("stream"):
            choice = {"index": 0, "message": {"content": "".join(deltas)}, "finish_reason": finish}
            self._send(json.dumps({"choices": [choice]}), "application/json")
            return
        choices = [*({"delta": {"content": text}} for text in deltas), {"delta": {}, "finish_reason": finish}]
        events = [json.dumps({"choices": [{"index": 0} | choice]}) for choice in choices]
        self._send("".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]), "text/event-stream")

    def _send(self, text: str, kind: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def proxy(templates: dict[str, str]) -> Iterator[httpx.Client]:
    Reciter.models = list(templates)
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Reciter) as upstream:
        threading.Thread(target=upstream.serve_forever, daemon=True).start()
        for model, source in templates.items():
            Path(folder, f"{model}.jinja").write_text(source)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = (
            f"--upstream http://127.0.0.1:{upstream.server_port} --backend openai --port {port} --log-level warning"
        )
        child = subprocess.Popen(
            [sys.executable, "-m", "thinkproxy.app", "serve", *options.split(), "--templates", folder]
        )
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:
                wait_for(client, child)
                yield client
        finally:
            child.terminate()
            child.wait()


def wait_for(client: httpx.Client, child: subprocess.Popen[bytes]) -> None:
    while child.poll() is None:
        with suppress(httpx.TransportError):
            if client.get("/thinkproxy/ready").is_success:
                return
        time.sleep(0.2)
    raise SystemExit("The proxy did not start.")


def prompt_ending(fixture: Fixture) -> str:
    if fixture.generation_prompt is not None:
        return fixture.generation_prompt
    models = FAMILIES[fixture.family].reference_models
    model = next(model for model in models if model.repo == fixture.reference_model)
    return model.default_generation_prompt or ""


def real_template(fixture: Fixture, folder: Path | None) -> str | None:
    model = fixture.reference_model.partition("/")[2]
    name = next((name for name, models in TEMPLATES.items() if model in models), None)
    return (folder / f"{name}.jinja").read_text() if folder and name else None


def outline(fixture: Fixture) -> str:
    messages = "{% for message in messages %}{{ message.content }}\n{% endfor %}"
    return messages + "{% if add_generation_prompt %}{{ " + json.dumps(prompt_ending(fixture)) + " }}{% endif %}"


def request_for(fixture: Fixture, model: str) -> Json:
    """Thinking is switched so that a real template ends its prompt as the fixture's did."""
    ending = prompt_ending(fixture)
    think = {PromptState.OPEN: True, PromptState.CLOSED: False}.get(read_prompt(ending)[0], fixture.thinking)
    messages = [{"role": "user", "content": "Hello"}, *([] if ending else AFTER_A_TOOL)]
    request = {"model": model, "messages": messages, "finish": "length" if fixture.truncated else "stop"}
    return request | {"tools": list(fixture.tools) or None, "think": think}


def cut(text: str, longest: int) -> list[str]:
    rng, deltas = random.Random(longest), []
    while text:
        size = rng.randint(1, longest)
        deltas.append(text[:size])
        text = text[size:]
    return deltas


def ask(client: httpx.Client, request: Json) -> ParseResult:
    """The reply as a client adds it up."""
    reply = client.post("/v1/chat/completions", json=request).raise_for_status()
    if request.get("stream"):
        chunks = [json.loads(line[6:]) for line in reply.content.split(b"\n") if line.startswith(b"data: {")]
        parts = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    else:
        parts = [reply.json()["choices"][0]["message"]]
    calls: dict[int, list[Json]] = {}
    for part in parts:
        for place, call in enumerate(part.get("tool_calls") or ()):
            calls.setdefault(call.get("index", place), []).append(call["function"])
    return ParseResult(
        content=joined(parts, "content") or None,
        reasoning_content=joined(parts, "reasoning_content") or None,
        tool_calls=tuple(ParsedToolCall(joined(call, "name"), joined(call, "arguments")) for call in calls.values()),
    )


def joined(parts: list[Json], key: str) -> str:
    return "".join(part.get(key) or "" for part in parts)


def score(client: httpx.Client, fixture: Fixture, model: str) -> str:
    request, text = request_for(fixture, model), fixture.raw_output
    streams = {
        f"up to {longest}": ask(client, request | {"deltas": cut(text, longest), "stream": True})
        for longest in LONGEST_DELTAS
    }
    whole = ask(client, request | {"deltas": [text]})
    checks = run_checks(fixture, FAMILIES[fixture.family], Observation(whole, streams))
    if (status := case_status(checks).value) not in ("pass", "soft_pass"):
        reason = next(check for check in checks if check.status.value == status)
        print(f"{fixture.id}: {reason.check}, {len(whole.tool_calls)} calls: {(reason.detail or '')[:200]}")
    return status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--templates", type=Path, metavar="FOLDER")
    folder, fixtures = parser.parse_args().templates, load_fixtures()
    sources = [real_template(fixture, folder) or outline(fixture) for fixture in fixtures]
    models = {source: f"model-{number}" for number, source in enumerate(dict.fromkeys(sources))}
    totals: dict[str, Counter[str]] = {"real template": Counter(), "prompt ending alone": Counter()}
    with proxy({model: source for source, model in models.items()}) as client:
        for fixture, source in zip(fixtures, sources, strict=True):
            group = "prompt ending alone" if source == outline(fixture) else "real template"
            totals[group][score(client, fixture, models[source])] += 1
    for group, counts in totals.items():
        print(f"{group}: {counts.total()} fixtures,", ", ".join(f"{n} {status}" for status, n in counts.most_common()))


if __name__ == "__main__":
    main()
