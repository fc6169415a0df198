"""What an earlier release sealed or stored, every later one opens. Never edit a sample: a new format adds a file."""

import base64
import json

import pytest

from support import ROOT, http
from support.responses_api import ROUTE, said
from support.tool_loops import ASKED, send, thoughts_sent

SAMPLES = sorted((ROOT / "tests/stored").glob("v*.json"))


@pytest.fixture(params=SAMPLES, ids=lambda path: path.stem)
def sample(request):
    return json.loads(request.param.read_text())


@pytest.fixture
def restarted(start, shared, sample):
    """A proxy on the store that the sample's release left behind."""
    shared.client.mset({name: base64.b64decode(value) for name, value in sample["store"].items()})
    return start(store=shared.url, **sample["options"])


def test_a_sealed_thought_opens(start, upstream, sample):
    client = start(store="off", **sample["options"])
    block = {"type": "thinking", "thinking": "", "signature": sample["signature"]}
    client.post("/v1/messages", sample["headers"], messages=[ASKED, {"role": "assistant", "content": [block]}, ASKED])
    item = {"type": "reasoning", "encrypted_content": sample["encrypted_content"]}
    assert thoughts_sent(upstream) == [sample["thought"]]
    client.post(ROUTE, sample["headers"], input=[ASKED, item, ASKED])
    assert (thoughts_sent(upstream), len(upstream.chats)) == ([sample["thought"]], 2)


@pytest.mark.parametrize("conversation", ["found_by_exact_name", "found_by_loose_name"])
def test_a_stored_thought_is_restored(restarted, upstream, sample, conversation):
    send(restarted, sample[conversation]["messages"], headers=sample["headers"])
    assert thoughts_sent(upstream) == sample[conversation]["thoughts"]


def test_a_stored_response_is_fetched_continued_and_referred_to(restarted, upstream, sample):
    response, headers = sample["response"], sample["headers"]
    assert http.get(f"{restarted.url}{ROUTE}/{response['id']}", headers=headers).json() == response
    restarted.post(ROUTE, headers, input="Next", previous_response_id=response["id"])
    assert said(upstream) == [*sample["chain"], "Next"]
    restarted.post(ROUTE, headers, input=[{"id": item["id"]} for item in response["output"]])
    assert (said(upstream), thoughts_sent(upstream)) == (sample["chain"][-1:], [sample["thought"]])


def test_a_stored_chain_grows_and_loses_what_is_deleted(restarted, upstream, sample):
    response, headers = sample["response"], sample["headers"]
    latest = response["id"]
    for _ in range(3):
        latest = restarted.post(ROUTE, headers, input="Next", previous_response_id=latest).json()["id"]
    assert (said(upstream)[:4], len(said(upstream))) == (sample["chain"], 9)
    http.delete(f"{restarted.url}{ROUTE}/{response['previous_response_id']}", headers=headers).raise_for_status()
    for successor in response["id"], latest:
        assert restarted.post(ROUTE, headers, input="Next", previous_response_id=successor).status_code == 400
