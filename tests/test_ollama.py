"""Ollama, as a stand-in that answers as version 0.24 did."""

import contextlib

import pytest

from rigs import standin
from support import TEMPLATE, both_ways, proxy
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
