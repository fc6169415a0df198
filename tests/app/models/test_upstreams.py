"""Several servers behind one URL, aliases on relayed routes, and the default model."""

import contextlib
import json
import ssl

import anthropic
import pytest
import trustme

from support import CHAT, TEMPLATE, answers, both_ways, eventually, free_port, http, proxy, proxy_process
from support.rigs import standin
from support.rigs.standin import Script
from thinkproxy.app import create_app

EMBED = "/v1/embeddings"


@pytest.fixture
def server(stack):
    """Start a server whose replies, on chat and on a relayed route, say `word`."""

    def start(word, *models, within=stack, **options):
        server = within.enter_context(standin.serve(models, **options))
        server.script = f"Hm.</think>{word}"
        server.routes[EMBED] = lambda _: (200, {"by": word})
        return server

    return start


@pytest.fixture
def front(stack, write):
    def start(*servers, config=None, **options):
        options |= {"config": write("c.toml", config)} if config else {}
        urls = [getattr(server, "url", server) for server in servers]
        return stack.enter_context(proxy(urls, template=TEMPLATE, **options))

    return start


def listed(client, **headers):
    return [entry["id"] for entry in http.get(f"{client.url}/v1/models", headers=headers).json()["data"]]


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


@both_ways
def test_each_model_goes_to_its_server_on_every_api(server, front, stream):
    client = front(server("one", "a"), server("two", "b", "c"))
    assert [client.ask(stream, model=name).content for name in "abc"] == ["one", "two", "two"]
    assert "two" in client.post("/v1/responses", model="b", input="Hi", stream=stream).text
    hello = [{"role": "user", "content": "Hi"}]
    assert "two" in client.post("/v1/messages", model="b", messages=hello, max_tokens=99, stream=stream).text
    assert client.post(model=None).json()["choices"][0]["message"]["content"] == "one"


@pytest.mark.parametrize("how", ["flags", "variable"])
def test_the_command_takes_several(server, how):
    one, two = server("one", "a"), server("two", "b")
    flags = ["--upstream", one.url, "--upstream", f"{two.url}/v1"] if how == "flags" else []
    unused = "http://127.0.0.1:1" if flags else f"{one.url}, {two.url}"
    with proxy_process(None, *flags, env={"THINKPROXY_UPSTREAM": unused}) as client:
        assert listed(client) == ["a", "b"]
        client.ask(model="b")
        eventually(lambda: f"upstream={two.url.removeprefix('http://')}" in client.process.log())


def test_the_model_lists_are_merged_with_the_aliases(server, front):
    one, two = server("one", "a", "both"), server("two", "both", "b", owner="second")
    client = front(one, two, nowhere(), config='[aliases.quick]\nmodel = "b"')
    entries = {model.id: model.owned_by for model in client.openai.models.list()}
    assert entries == {"a": "tensorrt_llm", "both": "tensorrt_llm", "b": "second", "quick": "second"}
    two.routes["/v1/models/b"] = lambda _: (200, {"id": "b"})
    assert [client.openai.models.retrieve(name).id for name in ("b", "quick")] == ["b", "quick"]
    assert client.ask(model="quick").content == "two"


def test_an_unknown_model_is_told_the_known_ones(server, front):
    client = front(server("one", "a"), two := server("two", "b"), config='[aliases.quick]\nmodel = "b"')
    reply = client.post(model="new")
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "model_not_found")
    assert "The models are: a, b, quick." in reply.text
    hello = [{"role": "user", "content": "Hi"}]
    assert client.post("/v1/messages", model="new", messages=hello, max_tokens=9).json()["error"]["type"] == (
        "not_found_error"
    )
    two.models.append("new")
    eventually(lambda: client.post(model="new").status_code == 200)


@pytest.mark.parametrize("default_model", [None, "b"])
def test_a_server_that_starts_late(server, front, default_model):
    client = front(late := nowhere(), server("two", "b"), default_model=default_model)
    assert client.ask(model="b").content == "two"
    for route in CHAT, EMBED:
        waiting = client.post(route, model="a")
        assert (waiting.status_code, "The models are: b." in waiting.text) == (503, True)
    server("one", "a", port=int(late.rpartition(":")[2]))
    assert client.ask(model="a").content == "one"


def test_a_server_that_is_down_fails_only_the_models_that_no_other_has(server, front, monkeypatch):
    monkeypatch.setattr("thinkproxy.app.models.upstreams._ASIDE_SECONDS", 0)
    port = free_port()
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        client = front(server("one", "a", "both", within=first, port=port), server("two", "both", "b", within=second))
        client.ask(model="b")  # readiness waits for only one of them
        eventually(lambda: client.ask(model="both").content == "one")
        first.close()
        assert client.post(EMBED, model="both").json() == {"by": "two"}
        assert client.ask(True, model="both").content == "two"
        assert client.post(model="a").status_code == 502
        assert (listed(client), answers(f"{client.url}/thinkproxy/ready")) == (["both", "b"], True)
        server("back", "a", "both", within=first, port=port)
        eventually(lambda: client.ask(model="both").content == "back")
    eventually(lambda: answers(f"{client.url}/thinkproxy/ready", 503))


def test_a_request_that_a_server_has_seen_goes_to_no_other(server, front):
    one, two = server("one", "m"), server("two", "m")
    client = front(one, two)
    eventually(lambda: two.is_listed and client.ask().content == "one")
    one.script, one.routes[EMBED], two.received[:] = Script(raw=b""), None, []  # both hang up
    assert [client.post().status_code, client.post(EMBED).status_code] == [502, 502]
    assert not two.chats
    assert not any(got.path == EMBED for got in two.received)


def test_relayed_routes_go_by_the_model_and_else_to_the_first(server, front):
    one, two = server("one", "a"), server("two", "b")
    client = front(one, two, config='[aliases.quick]\nmodel = "b"\ntemperature = 0.5')
    url = client.url + EMBED
    for body, word in (b'{ "model" : "b" }', "two"), (b'\xef\xbb\xbf{"model": "b"}', "two"), (b"{}", "one"):
        assert http.post(url, content=body).json() == {"by": word}
        assert [got.data for got in (one if word == "one" else two).received if got.path == EMBED][-1] == body
    assert http.get(url, params={"model": "b"}).json() == {"by": "two"}
    http.post(url, json={"model": "quick", "seed": 2**70})
    http.post(url, data={"model": "quick"}, files={"file": b"\xffsound"})
    as_json, as_form = [got for got in two.received if got.path == EMBED][-2:]
    assert as_json.body == {"model": "b", "seed": 2**70}
    assert b'name="model"\r\n\r\nb\r\n' in as_form.data
    assert b"\xffsound" in as_form.data


@pytest.mark.parametrize("several", [False, True])
def test_the_default_model_answers_for_names_that_nobody_lists(server, front, several):
    ours = server("ours", "a", "b")
    others = [server("other", "c")] if several else []
    client = front(*others, ours, default_model="quick", config='[aliases.quick]\nmodel = "b"\ntemperature = 0.5')
    for name in "claude-haiku", None:
        assert client.post(model=name).status_code == 200
        assert (ours.sent["model"], ours.sent["temperature"]) == ("b", 0.5)
    client.ask(model="a")
    assert (ours.sent["model"], "temperature" in ours.sent) == ("a", False)
    for route in EMBED, "/models/unload":
        client.post(route, model="unknown")
    posts = {got.path: got.body for server in (*others, ours) for got in server.received if got.data}
    assert (posts[EMBED], posts.get("/models/unload")) == ({"model": "b"}, None if several else {"model": "unknown"})
    assert http.post(client.url + EMBED, json={"input": "Hi"}).json() == {"by": "ours"}


KEY_HEADERS = "authorization", "x-api-key", "api-key"


def keys_seen(server):
    return {got.headers.get(name) for got in server.received for name in KEY_HEADERS} - {None}


def test_a_servers_key_reaches_no_other(server, front):
    one, two, three = server("one", "a", key="first"), server("two", "b", key="second"), server("three", "c")
    config = f'[[upstreams]]\nurl = "{two.url}"\napi_key = "second"\n[[upstreams]]\nurl = "{three.url}"'
    client = front(one, config=config, lookup_api_key="first")
    mine = {"authorization": "Bearer first", "x-api-key": "first", "api-key": "first"}
    assert listed(client, **mine) == ["a", "b", "c"]
    assert [client.post(headers=mine, model=name).status_code for name in ("a", "b", "x")] == [200, 200, 404]
    assert client.post(EMBED, headers=mine, model="b").json() == {"by": "two"}
    assert client.post(model="a").status_code == 401  # a look-up key is not lent
    assert [keys_seen(one), keys_seen(two), keys_seen(three)] == [{"Bearer first", "first"}, {"Bearer second"}, set()]


@pytest.mark.parametrize("default_model", [None, "a"])
def test_no_key_is_tried_on_a_server_that_hides_its_models(server, front, default_model):
    one, two = server("one", "a"), server("two", "b", key="second")
    client, mine = front(one, two, default_model=default_model), {"authorization": "Bearer second"}
    for route in CHAT, EMBED:
        reply = client.post(route, mine, model="b")
        assert (reply.status_code, "--lookup-api-key" in reply.text) == (404, True)
    assert listed(client, **mine) == ["a"]
    assert keys_seen(one) | keys_seen(two) == set()


@pytest.fixture
def locked(server, front):
    """Two servers whose keys the proxy knows, and a proxy. `first` has seen nothing but its own key."""
    first, second = server("one", "a", key="first"), server("two", "b", key="second")
    config = "".join(f'[[upstreams]]\nurl = "{s.url}"\nlookup_api_key = "{s.key}"\n' for s in (first, second))
    client = front(config=config)
    eventually(lambda: client.post(headers={"authorization": "Bearer second"}, model="b").status_code == 200)
    yield client
    assert keys_seen(first) == {"Bearer first"}
    assert not any(b"PRIVATE" in got.data for got in first.received)


def test_a_mistyped_or_unreadable_model_reaches_no_server(locked):
    mine, messages = {"authorization": "Bearer mine"}, [{"role": "user", "content": "PRIVATE"}]
    for route in CHAT, EMBED, "/v1/messages", "/v1/messages/count_tokens", "/v1/completions", "/tokenize":
        reply = locked.post(route, mine, model="bb", messages=messages, max_tokens=9)
        assert (reply.status_code, "--default-model" in reply.text) == (404, True)
    reply = locked.post(CHAT, mine, model=None, messages=messages)
    assert (reply.status_code, "--default-model" in reply.text) == (400, True)
    assert "`lookup_api_key`" in locked.post("/tokenize", mine, model=None, content="PRIVATE").text
    for body, headers in (b'{"model": "b", PRIVATE', {}), (b"PRIVATE", {"content-encoding": "gzip"}):
        assert http.post(locked.url + EMBED, content=body, headers=mine | headers).status_code == 400


def test_without_a_model_a_key_goes_to_its_own_server_or_to_none(locked):
    def get(path, key):
        return http.get(locked.url + path, headers={"authorization": f"Bearer {key}"})

    assert [get(EMBED, key).json() for key in ("first", "second")] == [{"by": "one"}, {"by": "two"}]
    for path in EMBED, "/v1/files/file-1", "/v1/responses/resp_1/input_items":
        assert (get(path, "mine").status_code, "`lookup_api_key`" in get(path, "mine").text) == (404, True)
    assert {get(f"/v1/responses/resp_{'0' * 24}", key).status_code for key in ("mine", "second")} == {404}


@pytest.mark.parametrize("several", [False, True])
def test_anthropics_sdk_finds_its_fields_in_the_model_list(server, front, several):
    ours = server("ours", key=None if several else "mine")
    ours.routes["/v1/models"] = lambda _: (200, {"data": [{"id": "org/a", "created": 86400}, {"id": "b"}]})
    client = front(ours, *[nowhere()] * several)
    models = anthropic.Anthropic(base_url=client.url, api_key="mine", _strict_response_validation=True).models
    assert [(model.display_name, model.created_at.day) for model in models.list()] == [("org/a", 2), ("b", 1)]
    assert models.retrieve("org/a").type == "model"


def test_each_server_has_its_own_backend_and_ca(server, front, write):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    write("ca.pem", authority.cert_pem.bytes())
    one, two = server("one", "a", owner="x", fields=None), server("two", "b", owner="x", fields=None, tls=context)
    two.routes["/apply-template"] = lambda _: (200, {"prompt": "<|im_start|>assistant\n<think>\n"})
    config = (
        f'[[upstreams]]\nurl = "{one.url}"\n[[upstreams]]\nurl = "{two.url}"\nbackend = "llama-server"\nca = "ca.pem"'
    )
    client = front(config=config)
    assert [client.ask(model=name).fields for name in "ab"] == [("Hm.", "one"), ("Hm.", "two")]
    assert [client.metric(f'prompt_states_total{{source="{source}"') for source in ("local", "upstream")] == [1, 1]


ENTRY = '[[upstreams]]\nurl = "http://127.0.0.1:1"\n'


@pytest.mark.parametrize(
    ("config", "options", "cure"),
    [
        ("", {}, "--upstream (or THINKPROXY_UPSTREAM) is needed"),
        ("", {"upstream": ["http://127.0.0.1:1", "gpu:8000"]}, "give each server a whole URL"),
        ("", {"upstream": "http://127.0.0.1:1/v1,gpu:8000"}, "give each server a whole URL"),
        (ENTRY + ENTRY, {}, "listed twice"),
        (ENTRY + '[[upstreams]]\nurl = "gpu:8000"', {}, "upstreams[2].url: give a URL"),
        (ENTRY + 'apikey = "hunter2"', {}, "unknown key upstreams[1].apikey. Did you mean api_key?"),
        (ENTRY + 'api_key = "hunter2\\n2"', {}, "printable ASCII"),
        (ENTRY + 'ca = "gone.pem"', {}, "gone.pem"),
        (ENTRY.replace("http", "https") + 'ca = "c.toml"', {}, "holds no CA certificate"),
        ('upstreams = ["http://127.0.0.1:1"]', {}, "as [[upstreams]]"),
        ('[upstreams]\nurl = "http://127.0.0.1:1"', {}, "as [[upstreams]]"),
        (ENTRY, {"lookup_api_key": "hunter2"}, "give each `lookup_api_key`"),
    ],
)
def test_a_bad_list_of_servers_gets_its_cure(write, config, options, cure):
    with pytest.raises(ValueError) as error:
        create_app(config=write("c.toml", config), **options)
    assert cure in str(error.value)
    assert "hunter2" not in str(error.value)


def test_one_server_gets_every_name_as_it_was_sent(client, upstream):
    assert client.post(CHAT, model="anything").status_code == 200
    assert upstream.sent["model"] == "anything"
    client.post(EMBED, model="anything")
    assert [json.loads(got.data) for got in upstream.received if got.path == EMBED] == [{"model": "anything"}]
