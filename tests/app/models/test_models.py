"""Detection, credentials, several models, restarts, and the config file."""

import logging
import re

import openai
import pytest

from support import TEMPLATE, answers, eventually, free_port, http, proxy, source_of
from support.rigs import llama, standin
from support.rigs.standin import Script
from thinkproxy.app import create_app

PLAN = source_of().replace("<think>", "[PLAN]").replace("</think>", "[/PLAN]")


def test_one_line_says_what_was_found(start, caplog):
    caplog.set_level(logging.INFO, "thinkproxy")
    start().ask()
    assert caplog.text.count(f"server trtllm-serve, model m, template {TEMPLATE}, markers <think> </think>") == 1


def test_backend_overrides_detection(start, upstream):
    start(backend="openai").ask()
    assert "skip_special_tokens" not in upstream.sent


def test_an_upstream_that_starts_later():
    with proxy(f"http://127.0.0.1:{(port := free_port())}", wait_for="live", template=TEMPLATE) as client:
        assert answers(f"{client.url}/thinkproxy/ready", 503)
        assert client.post().status_code == 502
        with standin.serve(parser="starts-inside", port=port):
            assert client.ask(enable_thinking=False).fields == ("", "Hi.")


def test_without_a_lookup_key_the_clients_key_serves_its_lookups():
    with (
        standin.serve(parser="starts-inside", key="client-key") as server,
        proxy(server.url, template=TEMPLATE) as client,
    ):
        assert client.post(headers={"authorization": "Bearer wrong"}).status_code == 401
        assert client.ask(enable_thinking=False).fields == ("", "Hi.")


def test_the_lookup_key_is_never_lent():
    with standin.serve(key="ours") as server, proxy(server.url, template=TEMPLATE, lookup_api_key="ours") as client:
        assert any(got.data and got.headers.get("authorization") == "Bearer ours" for got in server.received)
        assert [client.post().status_code, http.get(f"{client.url}/v1/models").status_code] == [401, 401]
        assert "authorization" not in server.chats[-1].headers


def test_facts_are_kept_per_model_and_only_for_those_asked_for(write, tmp_path):
    write("a.jinja", source_of())
    write("b.jinja", PLAN)
    with standin.serve(["org/a", "b", "c"]) as server, proxy(server.url, templates=tmp_path) as client:
        server.script = "x</think>y[/PLAN]z"
        assert client.ask(model="org/a").fields == ("x", "y[/PLAN]z")
        assert client.ask(model="b").fields == ("x</think>y", "z")
        assert client.ask(True, model="../a").reasoning == ""  # a request picks no file
        assert "c" not in {got.body.get("model") for got in server.received if got.data}


def test_a_folder_in_the_model_list_gives_the_template(write):
    folder = write("model/tokenizer_config.json", {"chat_template": PLAN}).rpartition("/")[0]
    with standin.serve([folder]) as server, proxy(server.url) as client:
        server.script = "Hm.[/PLAN]Hi"
        assert client.ask().fields == ("Hm.", "Hi")


def test_a_restart_with_another_template_is_noticed():
    port = free_port()
    with proxy(f"http://127.0.0.1:{port}", wait_for="live") as client:
        with llama.serve({"[cue]": "Hm.</think>Hi"}, source_of(), port=port):
            assert client.ask().fields == ("Hm.", "Hi")
        with llama.serve({"[cue]": "Hm.[/PLAN]Hi"}, PLAN, port=port):
            eventually(lambda: client.ask().fields == ("Hm.", "Hi"))


def test_llama_servers_router_loads_only_what_is_asked_for(tmp_path):
    llama.write_model(tmp_path / "a.gguf", {"[cue]": "Hm.</think>Hi"}, template=source_of())
    llama.write_model(tmp_path / "b.gguf", {"[cue]": "Hm.[/PLAN]Hi"}, template=PLAN)
    with llama.run("--models-dir", str(tmp_path)) as url, proxy(url) as client:

        def loaded():
            return [m["id"] for m in http.get(f"{url}/v1/models").json()["data"] if m["status"]["value"] != "unloaded"]

        assert loaded() == []
        assert (client.ask(model="b").fields, loaded()) == (("Hm.", "Hi"), ["b"])
        assert client.ask(True, model="a").fields == ("Hm.", "Hi")


def test_behind_llama_swap_each_models_own_server_is_asked():
    with standin.serve(["a", "b"], owner="llama-swap", fields=None) as server, proxy(server.url) as client:
        server.script = "Hm.[/PLAN]Hi"
        server.routes = {
            "/upstream/a/v1/models": lambda _: (200, {"data": [{"id": "a.gguf", "owned_by": "llamacpp"}]}),
            "/upstream/a/props": lambda _: (200, {"chat_template": PLAN}),
            "/upstream/a/apply-template": lambda _: (200, {"prompt": "[PLAN]"}),
        }
        assert not [got for got in server.received if "/upstream/" in got.path]
        assert (client.ask(model="a").fields, server.sent["reasoning_format"]) == (("Hm.", "Hi"), "none")
        assert not [got for got in server.received if "/upstream/b" in got.path]


CONFIG = """version = 1

[models.a]
template = "beside.jinja"
template_kwargs = { enable_thinking = false }

[models."b.1"]
start = "«"
end = "»"

[aliases."a:think"]
model = "a"
thinking = true
temperature = 0.6
top_k = 20
"""


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_the_config_file_overrides_and_adds_aliases(write, saved):
    write("beside.jinja", source_of())
    with standin.serve(["a", "b.1"]) as server, proxy(server.url, config=write("c.toml", saved(CONFIG))) as client:
        server.script = Script("«Hm.»Hi")
        assert client.ask(model="b.1").fields == ("Hm.", "Hi")
        assert (client.ask(model="a").reasoning, server.sent["chat_template_kwargs"]) == (
            "",
            {"enable_thinking": False},
        )
        server.script = "Hm.</think>Hi"
        for stream in False, True:
            reply = client.ask(stream, model="a:think", temperature=0)
            assert (reply.fields, reply.completion.model) == (("Hm.", "Hi"), "a:think")
            assert [server.sent[key] for key in ("model", "temperature", "top_k")] == ["a", 0, 20]
        client.ask(model="a:think", reasoning_effort="none")
        assert server.sent["chat_template_kwargs"] == {"enable_thinking": False}
        assert [model.id for model in client.openai.models.list()] == ["a", "b.1", "a:think"]
        assert client.openai.models.retrieve("a:think").id == "a:think"
        with pytest.raises(openai.NotFoundError):
            client.openai.models.retrieve("other")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[models.a]\ntemplat = 'x'", "unknown key models.a.templat. Did you mean template?"),
        ("[models.qwen3.5]\nstart = 'x'", "needs quotes"),
        ("[models.a]\nstart = 1", "models.a.start: Input should be a valid string"),
        ("[models.a]\nstart = 'x'", "both `start` and `end`"),
        ("[models.a]\nstart = 'x'\nend = 'x'", "must differ"),
        ("[models.a]\ntemplate = 'gone.jinja'", 'models."a".template: there is no template'),
        ('[aliases."a:b"]\nmodel = "a"\nthinking = "no"', 'aliases."a:b".thinking'),
        ("[aliases.a]\nmodel = 'b'\n[aliases.b]\nmodel = 'c'", "names the alias"),
        ('[models.a]\ntemplate = "C:\\Users\\t.jinja"', "single quotes"),
        ("version = 2", "version"),
        ("[models", "c.toml"),
    ],
)
def test_a_mistake_in_the_config_file_is_named(write, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        create_app(upstream="http://127.0.0.1:1", config=write("c.toml", text))


def test_a_gateway_that_forbids_the_side_routes_is_studied_once():
    with standin.serve(parser="starts-inside") as server:
        server.routes["/_internal/tokenize"] = lambda _: (403, {})
        with proxy(server.url, template=TEMPLATE) as client:
            assert [client.ask(think=False).fields for _ in range(3)] == [("", "Hi.")] * 3
        assert sum("tokenize" in got.path for got in server.received) == 1


def test_files_that_load_slowly_are_picked_up_later(write, monkeypatch):
    folder = write("model/tokenizer_config.json", {"chat_template": PLAN}).rpartition("/")[0]
    monkeypatch.setattr("thinkproxy.app.models.discovery._HUB_PATIENCE", 0)
    with standin.serve([folder]) as server, proxy(server.url, wait_for="live") as client:
        server.script = "Hm.[/PLAN]Hi"
        assert "still loading" in http.get(f"{client.url}/thinkproxy/ready").text
        monkeypatch.undo()
        eventually(lambda: client.ask().fields == ("Hm.", "Hi"))
