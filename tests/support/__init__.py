"""Start proxies and servers on real sockets, and ask them through the official SDK."""

import contextlib
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from thinkproxy.app import create_app
from thinkproxy.app.commands.doctor.trials import QUOTE, SUM, WEATHER
from thinkproxy.app.commands.http_protocol import HttpProtocol
from thinkproxy.templates import sources

ROOT = Path(__file__).parents[2]
CORPUS = ROOT.parent / "shared/corpus"
TEMPLATE = str(ROOT / "tests/support/tools.jinja")
CHAT = "/v1/chat/completions"
THINKPROXY = [sys.executable, "-m", "thinkproxy.app"]

OFF = {"chat_template_kwargs": {"enable_thinking": False}}
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Look it up.", "parameters": CITY}}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
#: For a scripted engine, each after its cue in the prompt.
DOCTORS_SCRIPTS = {
    SUM: "Add.\n</think>\n\n42",
    "</think>": "42",
    QUOTE: '{"note": "a <think> b"}',
    WEATHER: CALL,
}

http = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])


def source_of(template=TEMPLATE):
    return sources.load(template).template


_claims = []


def free_port():
    """A port that stays free until a slow server binds it, also in parallel runs.

    It lies below those that the system hands out, and a UDP socket of the same number keeps other workers off it.
    """
    while True:
        address = ("127.0.0.1", random.SystemRandom().randrange(20000, 32768))
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim, socket.socket() as trial:
            claim.bind(address)
            trial.bind(address)
            _claims.append(claim.dup())
            if len(_claims) > 100:  # long since bound or done with
                _claims.pop(0).close()
            return address[1]


def eventually(condition, patience=60):
    """Wait for something that must happen. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def answers(url, status=200):
    with contextlib.suppress(httpx.TransportError):
        return http.get(url).status_code == status


def real_server(program):
    path = Path(os.environ.get("TEST_SERVERS", Path.home() / ".cache/thinkproxy-servers"), program)
    if not path.exists():
        pytest.skip(f"{program.partition('/')[0]} is not installed; see docs/development.md")
    return str(path)


@contextlib.contextmanager
def process(command, ready_url, patience=60, env=None):
    """Yields the process, with `log()` for what it has printed."""
    with tempfile.NamedTemporaryFile() as log:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | (env or {})
        )
        child.log = lambda: Path(log.name).read_text(errors="replace")
        try:
            eventually(lambda: answers(ready_url) or child.poll() is not None, patience)
            assert child.poll() is None, child.log()[-3000:]
            yield child
        finally:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(10)
            child.kill()
            child.wait()


def command(*arguments, env=None):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "COLUMNS": "200"} | (env or {})
    return subprocess.run(
        [*THINKPROXY, *map(str, arguments)], capture_output=True, text=True, env=environment, timeout=240
    )


@dataclass
class Reply:
    reasoning: str
    content: str
    calls: list
    finish: str
    completion: object
    headers: dict

    @property
    def fields(self):
        return self.reasoning, self.content

    @property
    def ignored(self):
        return self.headers.get("x-thinkproxy-ignored")


class Client:
    def __init__(self, url):
        self.url = url
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="client-key", max_retries=0, timeout=60)

    def ask(self, stream=False, text="Hello", *, messages=None, model="m", choice=0, **fields):
        """Through the SDK, and for a stream through its accumulator."""
        request = {"model": model, "messages": messages or [{"role": "user", "content": text}], "extra_body": fields}
        if stream:
            request |= {"stream": True, "stream_options": {"include_usage": True}}
        raw = self.openai.chat.completions.with_raw_response.create(**request)
        completion = raw.parse()
        if stream:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in completion:
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        message, finish = completion.choices[choice].message, completion.choices[choice].finish_reason
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
        reasoning = getattr(message, "reasoning_content", None) or ""
        return Reply(reasoning, message.content or "", calls, finish, completion, raw.headers)

    def post(self, route=CHAT, headers=None, **fields):
        return http.post(self.url + route, json=_least_body(route) | fields, headers=headers)

    def chunks(self, **fields):
        response = self.post(stream=True, **fields)
        assert response.status_code == 200, response.text
        return events_in(response.content)

    def events(self, route=CHAT, *, once, then, **fields):
        """A stream's events. `then` is called in the middle of it, `once` holding for the events so far."""
        with http.stream("POST", self.url + route, json=_least_body(route) | fields) as response:
            parts, data, deadline = response.iter_bytes(), b"", time.monotonic() + 60
            while not once(events_in(data.rpartition(b"\n")[0])):
                part = next(parts, b"")
                assert part and time.monotonic() < deadline, f"it never happened in {data}"
                data += part
            then()
            return events_in(data + b"".join(parts))

    def has_lost_the_models(self):
        """Readiness may fail sooner, on /health alone, which leaves what is known in place."""
        reason = http.get(f"{self.url}/thinkproxy/ready").json().get("reason")
        return reason and "/health" not in reason

    def metric(self, selector, key=None):
        """The sum of the series that have the selector's name and labels, as Prometheus would select them."""
        name, _, labels = selector.partition("{")
        wanted = dict(re.findall(r'(\w+)="(.*?)"', labels)).items()
        text = http.get(f"{self.url}/thinkproxy/metrics", headers={"x-api-key": key} if key else {}).text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return sum(s.value for s in samples if s.name == f"thinkproxy_{name}" and s.labels.items() >= wanted)


def _least_body(route):
    return {"model": "m", "messages": [{"role": "user", "content": "Hello"}]} if route == CHAT else {"model": "m"}


def events_in(data):
    payloads = [line[6:] for line in data.split(b"\n") if line.startswith(b"data: ")]
    return ["[DONE]" if payload == b"[DONE]" else json.loads(payload) for payload in payloads]


def joined(chunks, key):
    return "".join(
        c["delta"].get(key, "") for chunk in chunks if isinstance(chunk, dict) for c in chunk.get("choices", [])
    )


@contextlib.contextmanager
def proxy(upstream, wait_for="ready", protocol=HttpProtocol, **options):
    """The public ASGI application, served from a thread with the protocol of `thinkproxy serve`."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    app = create_app(upstream=upstream, **options)
    timeouts = {"timeout_graceful_shutdown": 1, "timeout_keep_alive": 75}  # the SDKs keep a connection for 5 s
    server = uvicorn.Server(
        uvicorn.Config(app, port=port, http=protocol, log_config=None, access_log=False, **timeouts)
    )
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: answers(f"{url}/thinkproxy/{wait_for}"))
        yield Client(url)
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def proxy_process(upstream, *flags, env=None):
    """`thinkproxy serve`, for what only a process shows."""
    client = Client(f"http://127.0.0.1:{(port := free_port())}")
    arguments = ["serve", "--port", str(port), *(["--upstream", upstream] if upstream else []), *flags]
    with process([*THINKPROXY, *arguments], f"{client.url}/thinkproxy/ready", env=env) as client.process:
        yield client
