"""While one request's long work goes on, the worker serves others."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CALL, CHAT, TOOLS, answers, command, eventually, joined, raw_replies
from support.tool_loops import ASKED, turn
from thinkproxy.app.api.translation import Conversation
from thinkproxy.app.generation.choice import Choice
from thinkproxy.app.memory.thought_names import ThoughtNames

LONG = "Far " * 5000
MANY = [ASKED] * 1001


@pytest.fixture
def long_event(upstream):
    text = "Hm.</think>" + CALL.replace("Oslo", LONG)
    upstream.script = raw_replies.raw_reply({"delta": {"content": text}}, {"delta": {}, "finish_reason": "stop"})


@pytest.mark.usefixtures("long_event")
@pytest.mark.parametrize(
    ("owner", "method", "route", "fields"),
    [
        (Choice, "take", CHAT, {"stream": True}),
        (Choice, "take", "/v1/responses", {"input": "Hi"}),
        (Conversation, "finished", "/v1/responses", {"input": MANY}),
        (Conversation, "finished", "/v1/messages", {"messages": MANY}),
        (ThoughtNames, "exact", CHAT, {"messages": [*MANY, *turn()]}),
    ],
)
def test_long_work_leaves_the_worker_free(client, monkeypatch, owner, method, route, fields):
    began, may_end, work = threading.Event(), threading.Event(), getattr(owner, method)

    def held_up(*arguments):
        began.set()
        may_end.wait(120)
        return work(*arguments)

    monkeypatch.setattr(owner, method, held_up)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(client.post, route, **fields)
        assert began.wait(60)
        is_free = answers(f"{client.url}/thinkproxy/ready")
        may_end.set()
    assert (is_free, LONG in reply.result().text) == (True, True)


@pytest.mark.usefixtures("long_event")
def test_such_a_reply_is_captured_and_replayed(start, tmp_path):
    chunks = start(capture=str(tmp_path)).chunks(tools=TOOLS)
    assert joined(chunks, "reasoning_content") == "Hm."
    [capture] = eventually(lambda: list(tmp_path.rglob("*.json")))
    replayed = command("replay", capture, "--json")
    assert (replayed.returncode, LONG in replayed.stdout, "Compute" in replayed.stdout) == (0, True, False)
