"""Two proxies behind a real sglang-router, with one secret and one Valkey, as docs/guides/team.md sets them up."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CALL, TEMPLATE, TOOLS, Client, eventually, free_port, http, process, proxy_process, real_server
from support.rigs import standin, valkey
from support.rigs.standin import Script

ROUTER_FLAGS = ("--policy", "round_robin", "--health-check-endpoint", "/thinkproxy/ready")
ROUTER_FLAGS += ("--health-check-interval-secs", "1", "--worker-startup-check-interval", "1")
ASKED = [{"role": "user", "content": "Weather?"}]


def script(request):
    """Calls a tool, and then says whether the thought before that call came back."""
    if request["messages"][-1]["role"] == "tool":
        return Script(f"Hm.</think>{'Remembered' if 'Look it up' in str(request['messages']) else 'Forgotten'}.")
    return Script(f"Look it up.</think>{CALL if request.get('tools') else 'Sunny.'}", pace=0.02)


@pytest.fixture
def fleet(stack):
    store = stack.enter_context(valkey.serve()).url
    python = real_server("sglang-router/bin/python")
    shared = ("--template", TEMPLATE, "--secret", "shared by all replicas", "--store", store)
    replicas = []
    for _ in range(2):
        server = stack.enter_context(standin.serve(fields=None))
        server.script, server.routes["/health"] = script, lambda _: (200, {})
        replicas.append(stack.enter_context(proxy_process(server.url, *shared)))
        replicas[-1].server = server
    router = Client(f"http://127.0.0.1:{(port := free_port())}")
    listen = ("--host", "127.0.0.1", "--port", str(port), "--prometheus-host", "127.0.0.1")
    command = [python, "-m", "sglang_router.launch_router", *listen, "--prometheus-port", str(free_port())]
    command += [*ROUTER_FLAGS, "--worker-urls", *(replica.url for replica in replicas)]
    stack.enter_context(process(command, f"{router.url}/readiness", env={"HF_HUB_OFFLINE": "1"}))
    eventually(lambda: http.get(f"{router.url}/readiness").json()["healthy_workers"] == 2)
    return router, replicas


def converse(router):
    """Two conversations whose second turns need what some replica kept of their first."""
    first = router.ask(True, messages=ASKED, tools=TOOLS)
    assert (first.reasoning, first.calls) == ("Look it up.", [("weather", {"city": "Oslo"})])
    [call] = first.completion.choices[0].message.tool_calls
    called = {
        "role": "assistant",
        "tool_calls": [call.model_dump(include={"id", "type", "function"}, exclude_none=True)],
    }
    result = {"role": "tool", "tool_call_id": call.id, "content": "Sun"}
    assert router.ask(True, messages=[*ASKED, called, result], tools=TOOLS).content == "Remembered."

    stored = router.openai.responses.create(model="m", input="Weather?")
    assert router.openai.responses.create(model="m", input="And then?", previous_response_id=stored.id).output_text


def test_a_replica_stops_under_load_and_no_conversation_notices(fleet):
    router, (stopped, surviving) = fleet
    converse(router)  # alone, so that each second turn goes to the other replica
    assert [len(replica.server.chats) for replica in (stopped, surviving)] == [2, 2]
    enough, done = threading.Event(), []

    def keep_conversing():
        while not enough.is_set():
            converse(router)
            done.append(True)

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(keep_conversing) for _ in range(8)]
        try:
            eventually(lambda: len(done) >= 16 and stopped.metric("open_streams"))
            stopped.process.terminate()
            assert stopped.process.wait(60) == 0
            before = len(done)
            eventually(lambda: len(done) >= before + 24 or any(client.done() for client in clients))
        finally:
            enough.set()
        for client in clients:
            client.result()
