"""Ollama: a stand-in shows what it is sent, and the real server what comes of that."""

import contextlib
from functools import partial

import pytest

from support import CALL, TEMPLATE, TOOLS, both_ways, proxy
from support.rigs import ollama as real
from support.rigs import standin
from thinkproxy.app.adapters import Card, detect


@contextlib.contextmanager
def ollama(*, thinks, **options):
    with standin.serve(["m:latest", "other:7b"], owner="library", fields=None) as server:
        listed = {"capabilities": ["completion", *["thinking"] * thinks]}
        server.routes["/api/show"] = lambda got: (200, listed) if got.body["model"] == "m:latest" else (404, {})
        with proxy(server.url, **options) as client:
            yield server, client


@pytest.mark.parametrize(
    ("name", "owner", "kind"),
    [
        ("qwen3:8b", "library", "ollama"),
        ("ann/qwen3:latest", "ann", "ollama"),
        ("hf.co/org/Model-GGUF:Q4_0", "org", "ollama"),
        ("org/model", "org", "openai"),
        ("org/model:free", "", "openai"),
    ],
)
def test_it_is_known_by_its_model_list(name, owner, kind):
    assert detect([Card(name, owner)]).traits.name == kind


@pytest.mark.parametrize("options", [{}, {"template": TEMPLATE}], ids=["alone", "with a template"])
def test_controls_become_its_effort(options):
    with ollama(thinks=True, **options) as (server, client):
        for fields, effort in [
            ({"think": False}, "none"),
            ({"thinking": {"type": "enabled"}}, None),
            ({"reasoning_effort": "minimal"}, "low"),
        ]:
            reply = client.ask(**fields)
            assert (reply.fields, reply.ignored, server.sent.get("reasoning_effort")) == (("", "Hi."), None, effort)
            assert "chat_template_kwargs" not in server.sent
        assert len([got for got in server.received if "/chat/" in got.path]) == 3  # a probe would load the model


def test_it_gets_past_thoughts_as_reasoning():
    with ollama(thinks=True) as (server, client):
        client.ask(
            messages=[{"role": "assistant", "content": "<think>Hm.</think>Hi"}, {"role": "user", "content": "A"}]
        )
        assert server.sent["messages"][0]["reasoning"] == "Hm."


@both_ways
def test_a_model_that_it_does_not_know_to_think_is_split_and_gets_no_effort(stream):
    with ollama(thinks=False, template=TEMPLATE, backend="ollama") as (server, client):
        server.script = "Hm.</think>Hi"
        reply = client.ask(stream, reasoning_effort="low")
        assert (reply.fields, reply.ignored) == (("Hm.", "Hi"), "reasoning_effort")
        assert "reasoning_effort" not in server.sent


SCRIPTS = {
    "[sum]": "Add.\n</think>\n\nIt is 4.",
    "[plain]": "It is 4.",
    "[call]": f"Look.\n</think>\n\n{CALL}",
    "[stop]": "Say END.</think>4 END more",
}
# Ollama takes a model to think if its template has tags around .Thinking.
THINKING = """{{ range .Tools }}{{ .Function }}{{ end }}{{ range .Messages }}[{{ .Role }}]
{{- if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}
</tool_call>{{ end }}{{ end }}[assistant]<think>{{ if and .IsThinkSet (not .Think) }}</think>{{ end }}"""
UNDECLARED = "{{ range .Messages }}[{{ .Role }}]{{ .Content }}{{ end }}[assistant]<think>"


@pytest.fixture(scope="module")
def real_url():
    with real.serve(SCRIPTS, {"thinking": THINKING, "undeclared": UNDECLARED}) as url:
        yield url


@both_ways
@pytest.mark.parametrize("options", [{}, {"template": TEMPLATE}], ids=["alone", "with a template"])
def test_the_real_server_is_switched_stopped_and_left_its_right_split(real_url, stream, options):
    with proxy(real_url, **options) as client:
        ask = partial(client.ask, stream, model="thinking")
        assert ask("[sum]").fields == ask("[sum]", reasoning_effort="minimal").fields == ("Add.", "It is 4.")
        assert ask("[plain]", think=False).fields == ("", "It is 4.")
        assert ask("[stop]", stop="END").fields == ("Say END.", "4 ")
        reply = ask("[call]", tools=TOOLS)
        assert (reply.fields, reply.calls) == (("Look.", ""), [("weather", {"city": "Oslo"})])


@both_ways
def test_the_real_server_gets_a_thought_back(real_url, stream):
    def prompt_tokens(**thought):
        past = [{"role": "assistant", "content": "Hi", **thought}, {"role": "user", "content": "[sum]"}]
        return client.ask(stream, model="thinking", messages=past).completion.usage.prompt_tokens

    with proxy(real_url) as client:
        assert prompt_tokens(reasoning_content="x" * 50) > prompt_tokens() + 50


@both_ways
def test_a_thought_that_the_real_server_leaks_is_split(real_url, stream):
    with proxy(real_url, template=TEMPLATE) as client:
        reply = client.ask(stream, "[sum]", model="undeclared", reasoning_effort="low")
        assert (reply.fields, reply.ignored) == (("Add.", "It is 4."), "reasoning_effort")
