"""Two servers with one model: a sick one gives way, and nothing is generated twice."""

import pytest

from support import CHAT, OFF, TEMPLATE, answers, eventually, proxy
from support.rigs import standin
from support.rigs.standin import Script

EMBED = "/v1/embeddings"
HELLO = [{"role": "user", "content": "Hi"}]
ANSWER_FILED_AS_THOUGHT = {"index": 0, "message": {"reasoning_content": "Hi."}, "finish_reason": "stop"}
BODIES = {
    CHAT: {},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": {"messages": HELLO, "max_tokens": 99},
    EMBED: {},
    "/thinkproxy/inspect": {"messages": HELLO},
}


@pytest.fixture
def replicas(stack):
    first, second = (stack.enter_context(standin.serve()) for _ in range(2))
    for server, word in (first, "first"), (second, "second"):
        server.script = f"Hm.</think>{word}"
        server.routes[EMBED] = lambda _, word=word: (200, {"by": word})
    client = stack.enter_context(proxy([first.url, second.url], template=TEMPLATE, inspector=True))
    eventually(lambda: second.is_listed and client.ask().content == "first")
    return first, second, client


def refuse(server, status):
    """Gives the growing list of what it has refused."""
    refused = []

    def refusal(got):
        refused.append(got)
        return status, {"error": "busy"}, {"Retry-After": "7"}

    server.routes[CHAT] = server.routes[EMBED] = refusal
    return refused


@pytest.mark.parametrize(("route", "status"), list(zip(BODIES, (429, 503, 429, 503, 429), strict=True)))
def test_a_busy_replica_gives_way_and_is_left_alone(replicas, route, status):
    first, _, client = replicas
    refused = refuse(first, status)
    for stream in True, False:
        assert "second" in client.post(route, stream=stream, **BODIES[route]).text
    assert len(refused) == 1


@pytest.mark.parametrize("route", [CHAT, EMBED])
def test_when_all_are_busy_the_client_hears_it(replicas, route):
    first, second, client = replicas
    refuse(first, 429), refuse(second, 429)
    reply = client.post(route)
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "7")


def test_a_generation_that_may_have_begun_is_not_repeated(replicas):
    first, second, client = replicas
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
    first.script = Script(raw=head + b'data: {"error": {"message": "busy", "code": 503}}\n\n')
    assert client.post().status_code == 503
    refuse(first, 500)
    assert [client.post(route).status_code for route in (CHAT, EMBED)] == [500, 500]
    assert not second.chats


@pytest.mark.parametrize("page", [(404, b"404 page not found"), (200, b"<h1>Back soon</h1>")], ids=["404", "200"])
def test_a_gateway_that_has_lost_its_server_is_an_outage(upstream, start, page):
    upstream.parser, upstream.script = "starts-inside", "Hi."
    client = start()
    ready = f"{client.url}/thinkproxy/ready"
    assert client.ask(**OFF).fields == ("", "Hi.")
    upstream.routes = dict.fromkeys(("/v1/models", CHAT), lambda _: page)
    eventually(lambda: answers(ready, 503))
    assert client.post().is_error

    def shed_probes(got):
        return (429, {}) if standin.is_probe(got.body) else (200, {"choices": [ANSWER_FILED_AS_THOUGHT]})

    upstream.routes = {CHAT: shed_probes}
    eventually(lambda: answers(ready))
    assert client.ask(**OFF).fields == ("", "Hi.")


def test_a_request_without_a_model_may_go_to_either(replicas):
    first, _, client = replicas
    refuse(first, 503)
    assert client.post(EMBED, {"authorization": "Bearer mine"}, model=None).json() == {"by": "second"}


def test_readiness_and_the_order_follow_health(replicas):
    first, second, client = replicas
    ready = f"{client.url}/thinkproxy/ready"
    first.routes["/health"] = second.routes["/health"] = lambda _: (503, {})
    eventually(lambda: answers(ready, 503))
    assert client.post().status_code == 200  # a server that says it is sick is still better than none
    second.routes["/health"] = lambda _: (200, {})
    eventually(lambda: answers(ready))
    assert client.ask().content == "second"
    second.routes["/health"] = lambda _: (500, {})
    eventually(lambda: answers(ready, 503))


@pytest.mark.parametrize("status", [401, 404, 500, 502])
def test_a_health_route_that_never_worked_says_nothing(upstream, start, status):
    upstream.routes["/health"] = lambda _: (status, {})
    client = start()
    eventually(lambda: any(got.path == "/health" for got in upstream.received))
    assert answers(f"{client.url}/thinkproxy/ready")


def test_counting_gives_way_too(stack):
    first, second = (stack.enter_context(standin.serve()) for _ in range(2))
    tokenize = "/_internal/tokenize"
    for server, tokens in (first, [1]), (second, [1, 2]):
        server.routes[tokenize] = lambda got, tokens=tokens: (200, {"tokens": tokens if got.body["prompt"] else []})
    client = stack.enter_context(proxy([first.url, second.url], template=TEMPLATE))

    def count():
        return client.post("/v1/messages/count_tokens", messages=HELLO).json()

    eventually(lambda: second.is_listed and count() == {"input_tokens": 1})
    first.routes[tokenize] = lambda _: (429, {})
    assert count() == {"input_tokens": 2}
