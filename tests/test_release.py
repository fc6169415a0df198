"""Every release keeps what the earlier ones promised, as listed in releases/. Only public surfaces are used here."""

import json
import re
import socket
import threading
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
import trustme
from tokenizers import ByteLevelBPETokenizer

from support import (
    CALL,
    CHAT,
    OFF,
    SCHEMA,
    TEMPLATE,
    THINKPROXY,
    TOOLS,
    answers,
    command,
    eventually,
    free_port,
    http,
    process,
    proxy,
    proxy_process,
    source_of,
)
from support.rigs import standin
from support.rigs.standin import Script
from thinkproxy.app import create_app

RELEASES = {path.stem: tomllib.loads(path.read_text()) for path in Path(__file__).with_name("releases").glob("*.toml")}
CAPTURE = Path(__file__).with_name("captures") / "v1-vllm-token-ids.json"
HELLO = [{"role": "user", "content": "Hello"}]


def promised(table):
    """The entries of all releases. A later one may add to an entry, by giving it again."""
    return [entry for _, release in sorted(RELEASES.items()) for entry in release.get(table, {}).items()]


def each(table):
    return pytest.mark.parametrize(("name", "promise"), promised(table), ids=[name for name, _ in promised(table)])


@pytest.fixture
def checkpoint(write, tmp_path):
    """A model folder. With its tokenizer, the proxy can continue turns and count tokens."""
    write("model/tokenizer_config.json", {"chat_template": Path(TEMPLATE).read_text()})
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], show_progress=False)
    tokenizer.save(str(tmp_path / "model/tokenizer.json"))
    return str(tmp_path / "model")


# The command line


def flags_of(name):
    """Each flag in a command's help, with its line."""
    result = command(*name.split(), "--help", env={"COLUMNS": "400"})
    assert result.returncode == 0, result.stderr
    return dict(re.findall(r"^\W*?(--[a-z-]+)(.*)", re.sub(r"\x1b\[[\d;]*m", "", result.stdout), re.M))


@each("commands")
def test_commands(name, promise):
    assert set(promise) <= set(flags_of(name))


@pytest.mark.parametrize("name", ["serve", "doctor"])
def test_flags_and_their_defaults(name):
    flags = flags_of(name)
    for option, promise in promised("options"):
        shown = re.search(r"\[default: \((.*)\)\]", flags["--" + option.replace("_", "-")])
        assert (shown and shown[1]) == promise.get("default"), option


def test_every_option_is_promised_by_some_release():
    options = {"--" + option.replace("_", "-") for option, _ in promised("options")}
    assert set(flags_of("serve")) - options == {"--help"}


@each("options")
def test_values_as_arguments_and_as_variables(name, promise, write, tmp_path, monkeypatch):
    write("ca.pem", trustme.CA().cert_pem.bytes())
    write("client.pem", trustme.CA().issue_cert("proxy.test").private_key_and_cert_chain_pem.bytes())
    write("t.jinja", "{{ messages }}")
    write("c.toml", "")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("THINKPROXY_UPSTREAM", "http://127.0.0.1:1")
    for other, value in promise.get("needs", {}).items():
        monkeypatch.setenv(f"THINKPROXY_{other.upper()}", value)
    variable = f"THINKPROXY_{name.upper()}"
    for value in promise["values"]:
        monkeypatch.setenv(variable, value)
        assert callable(create_app())
    if "refused" in promise:
        monkeypatch.setenv(variable, promise["refused"])
        with pytest.raises(ValueError, match=f"{variable}|{re.escape(promise['refused'])}"):
            create_app()
    for value in promise["values"]:  # an argument beats the variable
        assert callable(create_app(**{name: value}))


def test_variables_say_where_to_listen(upstream):
    url = f"http://localhost:{(port := free_port())}"
    env = {"THINKPROXY_UPSTREAM": upstream.url, "THINKPROXY_HOST": "localhost", "THINKPROXY_PORT": str(port)}
    with process([*THINKPROXY, "serve"], f"{url}/thinkproxy/live", env=env) as server:
        assert url in server.log()


def holds(value, path):
    for key in path.split("."):
        value = value[0] if isinstance(value, list) else value
        if key not in value:
            return False
        value = value[key]
    return True


@each("json")
def test_json_reports(name, promise, upstream):
    arguments = {"inspect": [TEMPLATE], "doctor": ["--upstream", upstream.url], "replay": [CAPTURE]}[name]
    report = json.loads(command(name, *arguments, "--json").stdout)
    assert [path for path in promise if not holds(report, path)] == []


# The config file


@pytest.fixture
def start_with(start, write):
    write("beside.jinja", "{{ messages }}<assistant>")
    write("ca.pem", trustme.CA().cert_pem.bytes())
    write("client.pem", trustme.CA().issue_cert("proxy.test").private_key_and_cert_chain_pem.bytes())
    return lambda config: start(config=write("c.toml", config))


@pytest.mark.parametrize("version", [version for version, release in RELEASES.items() if "config" in release])
def test_config_files_load(version, start_with):
    text = RELEASES[version]["config"]
    listed = start_with(text).openai.models.list()
    assert {model.id for model in listed} >= set(tomllib.loads(text).get("aliases", ()))


def test_the_first_config_file_keeps_its_meaning(start_with, upstream):
    text = RELEASES["0.1.0"]["config"]
    upstream.fields, upstream.script = None, "[PLAN]Hm.[/PLAN][SAY]Hi[PLAN]More.[/PLAN][/SAY]"
    client = start_with(text)
    assert client.ask().fields == ("Hm.\nMore.", "Hi")
    assert client.ask(model="tuned").fields == ("", "Hi")
    alias = tomllib.loads(text)["aliases"]["tuned"]
    controls = {"thinking", "reasoning_effort", "thinking_budget", "hide_reasoning", "template_kwargs"}
    assert upstream.sent.items() >= {key: value for key, value in alias.items() if key not in controls}.items()
    assert upstream.sent["chat_template_kwargs"].items() >= {"tone": "dry", "style": "short"}.items()


def test_the_second_config_file_keeps_its_meaning(start_with, upstream):
    upstream.script = 'Hm.</think>[USE weather]{"city": "Oslo"}[/USE]'
    client = start_with(RELEASES["0.2.0"]["config"])
    assert client.ask(tools=TOOLS).calls == [("weather", {"city": "Oslo"})]
    client.ask(model="quick", think=True)
    assert (upstream.sent["model"], upstream.sent["chat_template_kwargs"]) == ("m", {"enable_thinking": False})


# Routes


def body_for(path):
    return {"input": "Hello"} if "responses" in path else {"messages": HELLO, "max_tokens": 100}


def test_routes(start, checkpoint):
    client = start(template=checkpoint, inspector=True)
    for route, text in promised("routes"):
        method, path = route.split()
        if "{id}" in path:
            path = path.format(id=client.post("/v1/responses", input="Hello").json()["id"])
        reply = client.post(path, **body_for(path)) if method == "POST" else http.request(method, client.url + path)
        assert (reply.status_code, text in reply.text) == (200, True), (route, reply.text)


# Metrics


@dataclass
class Events:
    """Each method makes something happen to a proxy, and returns its client."""

    start: object
    upstream: standin.StandIn
    stack: object
    checkpoint: str

    def ordinary_replies(self):
        client = self.start(inspector=True)
        for path in CHAT, "/v1/responses", "/v1/messages", "/thinkproxy/inspect", "/v1/unknown":
            client.post(path, **body_for(path))
        client.ask(True)
        return client

    def odd_replies(self):
        client = self.start()
        for self.upstream.script, fields in [
            ("It thinks anyway.</think>Hi", OFF),
            ("Never closed.", {}),
            (f"Maybe{CALL}? No.</think>Hi", {"tools": TOOLS}),
            ("Hm.</think>One END two", {"stop": ["END"]}),
        ]:
            client.ask(True, **fields)
        return client

    def a_wrong_parser(self):
        self.upstream.parser, self.upstream.script = "starts-inside", "Hi"
        client = self.start()
        client.ask(True, **OFF)
        return client

    def no_template(self):
        client = self.start(template=None)
        client.ask(add_generation_prompt=False)  # a probe shows how the usual prompts end, but not this one
        return client

    def a_server_that_renders(self):
        self.upstream.fields = None
        self.upstream.routes["/apply-template"] = lambda _: (200, {"prompt": "<|im_start|>assistant\n<think>\n"})
        self.upstream.routes["/props"] = lambda _: (200, {})
        client = self.start(template=None, backend="llama-server")
        client.ask()
        return client

    def continued_turns(self):
        self.upstream.script = lambda request: "{}" if "prompt" in request else "a b c d e</think>Hi"
        self.upstream.template = source_of()
        client = self.start(template=self.checkpoint)
        client.ask(thinking_token_budget=2)
        client.ask(think=True, response_format=SCHEMA)
        client.ask(messages=[*HELLO, {"role": "assistant", "reasoning": "First"}], continue_final_message=True)
        return client

    def counted_tokens(self):
        details = {"prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens_details": {"reasoning_tokens": 2}}
        choice = {"message": {"reasoning_content": "Hm.", "content": "Hi"}, "finish_reason": "stop"}
        client = self.start()
        self.upstream.routes[CHAT] = lambda _: (200, {"choices": [choice], "usage": standin.usage(3) | details})
        client.ask()
        return client

    def calls_from_text(self):
        self.upstream.script = lambda request: '{"city": "Oslo"}}' if "Hm." in request["prompt"] else "Hm.</think>No"
        self.upstream.template = source_of()
        client = self.start(template=self.checkpoint)
        client.post(tools=TOOLS, tool_choice="required")
        self.upstream.script = "Hm.</think>" + CALL.removesuffix("</tool_call>")  # which the stand-in leaves as text
        client.post(tools=TOOLS)
        return client

    def calls_of_every_outcome(self):
        self.upstream.template = source_of()
        client = self.start(template=self.checkpoint)
        for old, new in [("", ""), ("weather", "Weather"), ("city", "town"), ("weather", "news"), ("{", "")]:
            self.upstream.script = "Hm.</think>" + CALL.replace(old, new)
            client.post(tools=TOOLS)
        return client

    def limits(self):
        client = self.start()
        for limit in 1, 8:
            client.ask(max_tokens=limit)
        return client

    def a_named_caller(self):
        (config := Path(self.checkpoint, "callers.toml")).write_text('callers.ann.keys = ["client-key"]')
        client = self.start(config=config)
        client.ask()
        return client

    def a_thought_that_loops(self):
        loop = "Wait, perhaps I should check that once more. " * 80
        self.upstream.script = lambda request: "Hi" if "prompt" in request else loop
        self.upstream.template = source_of()
        client = self.start(template=self.checkpoint, break_loops=True)
        client.ask()
        return client

    def an_unknown_model(self):
        other = self.stack.enter_context(standin.serve(["other"]))
        client = self.stack.enter_context(proxy([self.upstream.url, other.url]))
        client.post(model="nobody")
        return client

    def refusals(self):
        client, key = self.start(api_key="client-key", max_body=1000), {"x-api-key": "client-key"}
        client.post()
        client.post(headers=key, messages="no list")
        client.post(headers=key, user="x" * 1000)
        return client

    def upstream_faults(self):
        client = self.start(silence_timeout=1)
        refusal = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n"
        for self.upstream.script in Script(raw=refusal), Script("a b c", drop_after=1), Script(wait=30):
            client.post(stream=True)
        return client

    def no_upstream(self):
        client = self.stack.enter_context(proxy(f"http://127.0.0.1:{free_port()}", wait_for="live"))
        client.post()
        return client

    def a_client_that_leaves(self):
        client = self.start()
        self._keep_busy(client).close()
        return client

    def a_full_proxy(self):
        client = self.start(max_streams=1)
        self._keep_busy(client)
        client.post()
        return client

    def a_shutdown(self):
        client = self.stack.enter_context(proxy_process(self.upstream.url, "--template", TEMPLATE))
        self._keep_busy(client)
        client.process.terminate()
        eventually(lambda: answers(f"{client.url}/thinkproxy/ready", 503))
        client.post()
        return client

    def _keep_busy(self, client):
        """Begin a stream that does not end, and return its socket."""
        self.upstream.script = Script("a b", gate=threading.Event())
        self.stack.callback(self.upstream.script.gate.set)
        body = json.dumps({"model": "m", "messages": HELLO, "stream": True})
        connection = socket.create_connection(("127.0.0.1", int(client.url.rpartition(":")[2])))
        self.stack.enter_context(connection)
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: self.upstream.chats)
        return connection


@each("metrics")
def test_metrics(name, promise, start, upstream, stack, checkpoint):
    client = getattr(Events(start, upstream, stack, checkpoint), name)()

    def missing():
        return [selector for selector in promise if not client.metric(selector, key="client-key")]

    try:
        eventually(lambda: not missing(), patience=10)
    except AssertionError:
        pytest.fail(f"no count of {missing()}")
