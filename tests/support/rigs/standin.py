"""A scripted upstream on a real socket. By default it acts as trtllm-serve's source says that server does.

`parser` imitates a server-side reasoning parser:

    awaits-opener     reasoning starts at the first start marker; a whole response drops the text before it
    starts-inside     everything before the first end marker is reasoning
    splits-anywhere   a start marker opens reasoning wherever it stands
"""

import contextlib
import hashlib
import json
import re
import select
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from thinkproxy.templates.probes import QUESTION

TRTLLM_FIELDS = {
    *("model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "n", "stop", "seed"),
    *("temperature", "top_p", "top_k", "logprobs", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("chat_template_kwargs", "add_generation_prompt", "reasoning_effort", "skip_special_tokens", "prompt_token_ids"),
}
COMPLETION_FIELDS = {"prompt", "add_special_tokens"}
CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.S)


@dataclass
class Script:
    text: str = "Hi."
    markers: tuple = ("<think>", "</think>")
    special: tuple = ()  # tokens that vanish unless skip_special_tokens is false
    wait: float = 0  # seconds before the headers
    pace: float = 0
    gate: threading.Event | None = None  # the last delta waits for it
    drop_after: int | None = None  # deltas before the connection is cut
    extra: dict = field(default_factory=dict)  # unknown fields, added at every level of the reply
    raw: object = None  # the bytes of a whole HTTP response, or an iterable of them, to send before hanging up
    abandoned: threading.Event = field(default_factory=threading.Event)


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    data: bytes

    @property
    def body(self):
        return json.loads(self.data)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def end_headers(self):
        if self.close_connection:  # the request asked for it, and real servers confirm that
            self.send_header("Connection", "close")
        super().end_headers()

    def handle_any(self):
        server, data = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        got = Received(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, data)
        server.received.append(got)
        path = self.path.partition("?")[0]
        if server.status:
            return self.reply(server.status, {"error": {"message": "Loading model"}})
        if server.key and got.headers.get("authorization") != f"Bearer {server.key}":
            return self.reply(401, {"error": "Unauthorized"})
        if path in server.routes:
            return self.reply(*server.routes[path](got))
        if path == "/v1/models":
            return self.reply(
                200, {"object": "list", "data": [{"id": m, "owned_by": server.owner} for m in server.models]}
            )
        if path == "/server_info" and server.template:
            digest = hashlib.sha256(json.dumps(server.template, ensure_ascii=False).encode()).hexdigest()
            return self.reply(200, {"render_fingerprint": {"compared": {"templates": {"tokenizer": digest}}}})
        if path != "/v1/chat/completions" and not (path == "/v1/completions" and server.template):
            return self.reply(404, {"detail": "Not Found"})
        request = got.body
        if "thinking_token_budget" in request and server.template and not server.parser:
            return self.reply(400, {"error": "thinking_token_budget requires a configured reasoning_parser"})
        if server.fields and (extra := set(request) - server.fields - COMPLETION_FIELDS):
            return self.reply(400, {"error": f"Extra inputs are not permitted: {sorted(extra)}"})
        script = server.probe_script if is_probe(request) else server.script
        script = script(request) if callable(script) else script
        try:
            return self.chat(request, Script(script) if isinstance(script, str) else script)
        except OSError:
            script.abandoned.set()
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_DELETE = do_OPTIONS = handle_any

    def reply(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (
            {"Content-Type": "application/json", "Content-Length": len(data)} | (headers or {})
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def pause(self, seconds):
        """Sleep, but notice a client that hangs up."""
        if (
            seconds
            and select.select([self.connection], [], [], seconds)[0]
            and not self.connection.recv(1, socket.MSG_PEEK)
        ):
            raise ConnectionResetError

    def chat(self, request, script):
        self.pause(script.wait)
        if script.raw is not None:
            parts = iter([script.raw] if isinstance(script.raw, bytes) else script.raw)
            # Unless the hang-up is announced, the proxy's next request may race it on this connection.
            self.wfile.write(next(parts).replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
            for part in parts:
                self.wfile.write(part)
            self.close_connection = True
            return None
        tokens, finish = generate(script, request)
        calls = [json.loads(found[1]) for found in map(CALL.fullmatch, tokens) if found and request.get("tools")]
        is_raw = request.get("separate_reasoning") is False or "prompt" in request
        parser = None if is_raw else self.server.parser
        deltas = file_tokens(tokens, parser, script, request)
        head = {
            "id": f"chatcmpl-{len(self.server.received)}",
            "created": 1,
            "model": request.get("model"),
            **script.extra,
        }
        finish, choices = "tool_calls" if calls else finish, range(request.get("n", 1))
        if request.get("stream"):
            return self.stream(request, script, head, deltas, finish)
        message = {key: "".join(d.get(key, "") for d, _ in deltas) for key in ("content", "reasoning_content")}
        message |= {
            "role": "assistant",
            "tool_calls": [c for d, _ in deltas for c in d.get("tool_calls", [])],
            **script.extra,
        }
        choice = {"text": message["content"]} if "prompt" in request else {"message": message}
        choice |= {"finish_reason": finish, **logprobs(request, tokens), **script.extra}
        body = {"object": "chat.completion", "choices": [choice | {"index": i} for i in choices]}
        return self.reply(200, head | body | {"usage": usage(len(tokens) * len(choices))}, {"X-Served-By": "standin"})

    def stream(self, request, script, head, deltas, finish):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        head["object"] = "chat.completion.chunk"
        options, choices = request.get("stream_options") or {}, range(request.get("n", 1))
        for count, (delta, token) in enumerate([({"role": "assistant"}, None), *deltas]):
            is_last = count == len(deltas)
            if is_last and script.gate:
                while not script.gate.is_set():
                    self.pause(0.02)
            choice = {"delta": {"content": "", "reasoning_content": "", "tool_calls": [], **delta, **script.extra}}
            choice = {"text": delta.get("content", "")} if "prompt" in request else choice
            choice |= (
                logprobs(request, [token] if token else [])
                | script.extra
                | ({"finish_reason": finish} if is_last else {})
            )
            running = {"usage": usage(count)} if options.get("continuous_usage_stats") else {}
            for i in choices:
                self.event(head | running | {"choices": [choice | {"index": i}]})
            if count == script.drop_after:
                self.close_connection = True
                return
            self.pause(0 if is_last else script.pace)
        if options.get("include_usage"):
            self.event(head | {"choices": [], "usage": usage(len(deltas) * len(choices))})
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def event(self, data):
        part = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))


def is_probe(request):
    return request.get("max_tokens") == 1 or QUESTION in str(request.get("messages", ""))[:200]


def usage(made):
    return {"prompt_tokens": 9, "completion_tokens": made, "total_tokens": 9 + made}


def logprobs(request, tokens):
    entries = [
        {"token": token, "logprob": -1.0, "bytes": list(token.encode(errors="replace")), "top_logprobs": []}
        for token in tokens
    ]
    return {"logprobs": {"content": entries}} if request.get("logprobs") and entries else {}


def generate(script, request):
    text, stops = script.text, request.get("stop") or []
    for stop in [stops] if isinstance(stops, str) else stops:
        text = text.partition(stop)[0]
    whole = "|".join(map(re.escape, script.markers + script.special))
    tokens = re.findall(rf"{whole}|<tool_call>.*?</tool_call>| ?\w+|.", text, re.S)
    if request.get("skip_special_tokens", True):
        tokens = [token for token in tokens if token not in script.special]
    limit = request.get("max_completion_tokens") or request.get("max_tokens") or len(tokens)
    return tokens[:limit], "length" if limit < len(tokens) else "stop"


def file_tokens(tokens, parser, script, request):
    """Each token with the delta that the server's parsers make of it."""
    start, end = script.markers
    if parser == "awaits-opener" and not request.get("stream") and start in tokens:
        tokens = tokens[tokens.index(start) :]
    inside, done, deltas, calls = parser == "starts-inside", parser is None, [], 0
    for token in tokens:
        if not done and token == (end if inside else start):
            inside, done = not inside, inside
            deltas.append(({}, token))
        elif (found := CALL.fullmatch(token)) and request.get("tools") and not inside:
            call = json.loads(found[1])
            function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
            call = {"index": calls, "id": f"call_{calls}", "type": "function", "function": function}
            deltas.append(({"tool_calls": [call]}, token))
            calls += 1
        else:
            deltas.append(({"reasoning_content" if inside else "content": token}, token))
    return deltas


class StandIn(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def __init__(self, models=("m",), *, parser=None, owner="tensorrt_llm", fields=TRTLLM_FIELDS, key=None, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.models, self.parser, self.owner, self.fields, self.key = list(models), parser, owner, fields, key
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = Script()  # or a text, or a function of the request that gives either
        self.probe_script = Script()  # the same, for the proxy's probes
        self.template = None  # its source gives the server a completions route, and a fingerprint to prove it by
        self.status = None  # to answer everything with
        self.routes = {}  # path -> function of what was received, giving a status, a body and maybe headers
        self.received = []
        self.connections = []

    @property
    def chats(self):
        """The generations that were asked for, without the proxy's probes."""
        return [r for r in self.received if "completions" in r.path and r.data and not is_probe(r.body)]

    @property
    def is_listed(self):
        """By a proxy, which probes a sole model only once it has the list."""
        return any(got.data for got in self.received)

    @property
    def sent(self):
        return self.chats[-1].body

    def process_request(self, request, address):
        self.connections.append(request)
        super().process_request(request, address)

    def handle_error(self, *_):
        pass  # peers that hang up are part of the job


@contextlib.contextmanager
def serve(*args, tls=None, **options):
    with StandIn(*args, **options) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for connection in server.connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
