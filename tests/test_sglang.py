"""The SGLang adapter, against a stand-in written from that server's source."""

import contextlib

import pytest

from rigs import standin
from support import TOOLS, both_ways, proxy, source_of
from thinkproxy.templates.sources import Checkpoint
from thinkproxy.templates.template import ChatTemplate

TEMPLATE = ChatTemplate(Checkpoint("test", source_of().replace("<think>", "[PLAN]").replace("</think>", "[/PLAN]")))


def tokenize(got):
    request = got.body
    assert "add_generation_prompt" not in request
    text, messages = request.get("prompt"), request.get("messages")
    if text is None:
        text = messages.pop()["content"] if request.get("continue_final_message") else ""
        text = TEMPLATE.render(request) + text
    return 200, {"tokens": list(map(ord, text))}


def detokenize(got):
    text = "".join(map(chr, got.body["tokens"]))
    return 200, {"text": text if got.body.get("skip_special_tokens") is False else text.replace("[PLAN]", "")}


@contextlib.contextmanager
def sglang(parser_name):
    with standin.serve(owner="sglang", fields=None, parser=parser_name and "starts-inside") as server:
        server.script = standin.Script("Hm.[/PLAN]Hi", ("[PLAN]", "[/PLAN]"))
        info = {"reasoning_parser": parser_name, "tool_call_parser": None}
        server.routes = {"/tokenize": tokenize, "/detokenize": detokenize, "/model_info": lambda _: (200, info)}
        with proxy(server.url) as client:
            yield server, client


@both_ways
@pytest.mark.parametrize(
    ("parser", "fields", "separates"),
    [(None, {}, False), ("qwen3", {}, False), ("qwen3", {"tools": TOOLS}, False), ("deepseek-v4", {}, True)],
)
def test_raw_text_is_asked_for_only_where_it_does_no_harm(stream, parser, fields, separates):
    with sglang(parser) as (server, client):
        assert client.ask(stream, **fields).fields == ("Hm.", "Hi")
        assert (server.sent["separate_reasoning"], server.sent["skip_special_tokens"]) == (separates, False)


def test_its_parser_delays_the_grammar_even_in_raw_mode():
    with sglang("qwen3") as (server, client):
        server.script = '{"n": 3}? No.[/PLAN]{"n": 4}'
        assert client.ask(response_format={"type": "json_object"}).fields == ('{"n": 3}? No.', '{"n": 4}')


def test_a_budget_is_kept_by_continuing_the_turn():
    with sglang(None) as (server, client):
        server.script = lambda request: "Hi" if request.get("continue_final_message") else "one two three four"
        assert client.ask(reasoning={"max_tokens": 2}).fields == ("one two", "Hi")
        assert server.sent["messages"][-1] == {"role": "assistant", "content": "one two\n[/PLAN]\n\n"}
