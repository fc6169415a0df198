"""The files in tests/captures, each as the release that it names has written it."""

import json
from pathlib import Path

import pytest

from support import CALL, ROOT, eventually, source_of
from thinkproxy.app.captures.reports import explain_file
from thinkproxy.app.captures.schema import PromptEnd, ReplyForm
from thinkproxy.app.generation.sources import Reading
from thinkproxy.app.models.prompt import Prompt

FOLDER = ROOT / "tests/captures"
KEPT = sorted(FOLDER.iterdir())


def kept(name):
    return json.loads((FOLDER / f"{name}.json").read_bytes())


@pytest.fixture
def explained(write):
    return lambda capture: explain_file(Path(write("edited.json", capture)))


def keys_of(value, place=""):
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in {f"{place}.{key}"} | keys_of(item, f"{place}.{key}")}
    return {found for item in value for found in keys_of(item, place)} if isinstance(value, list) else set()


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
def test_it_opens_whole_and_gives_what_was_delivered(path):
    capture, report = json.loads(path.read_bytes()), explain_file(path)
    assert [(choice["index"], choice["changed"]) for choice in report["choices"]] == [
        (choice["index"], {}) for choice in capture["delivered"]
    ]
    assert report["sent"] == [trip.get("request", trip)["body"] for trip in capture["trips"]]
    assert (report["request"], report["error"]) == (capture["request"], capture["error"])
    assert not any("capture has no" in decision for decision in report["decisions"])
    assert capture["error"] or not any("ends with an error" in decision for decision in report["decisions"])


def test_version_2_is_still_what_is_written(start, upstream, tmp_path):
    golden = kept("v2-budget-and-repaired-call")
    upstream.template, flawed = source_of(), CALL.replace('"Oslo"', '"Oslo",')
    upstream.script = lambda request: flawed if request["prompt"].rstrip().endswith("</think>") else "a b c d e"
    start(capture=tmp_path).post(**golden["request"])
    [path] = eventually(lambda: list(tmp_path.glob("*.json")))
    written = json.loads(path.read_bytes())
    lost = [key for key in keys_of(golden) - keys_of(written) if not key.startswith(".trips.body.")]
    assert (written["version"], lost) == (2, [])
    assert explain_file(path)["choices"] == explain_file(FOLDER / "v2-budget-and-repaired-call.json")["choices"]
    assert explain_file(path)["call_repairs"] == [["comma"]]


@pytest.mark.parametrize(("record", "value"), [(ReplyForm, Reading), (PromptEnd, Prompt)])
def test_a_capture_keeps_all_that_a_reply_is_read_by(record, value):
    assert set(value.__annotations__) == set(record.model_fields)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_opens_as_an_editor_saves_it(explained, encoding):
    text = json.dumps(json.loads(KEPT[0].read_bytes()), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert explained(text.encode(encoding)) == explain_file(KEPT[0])


@pytest.mark.parametrize("rest", ['data: {"choi', "data: <html>\n\n", 'data: {"choices": [7]}\n\n'])
def test_a_stream_of_logprobs_opens_as_far_as_it_got(explained, rest):
    capture = kept("v1-sglang-logprobs-call")
    [trip] = capture["trips"]
    trip["reply"] = trip["reply"].partition("<tool_call>")[0].rpartition("data: ")[0] + rest
    trip["cuts"] = [len(trip["reply"].encode()), 0]
    report = explained(capture | {"delivered": []})
    assert (report["reasoning"], report["finish"]) == ("Look.", None)


def test_a_reply_without_its_logprobs_is_read_by_the_servers_fields(explained):
    capture = kept("v1-sglang-logprobs-two-choices")
    [trip] = capture["trips"]
    trip["reply"] = trip["reply"].replace('"logprobs":{', '"unread":{')
    assert [choice["raw"] for choice in explained(capture)["choices"]] == ["Never closed."] * 2
