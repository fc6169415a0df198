"""A long conversation is neither written again nor parsed a second time, and nobody can tell."""

import json
import random

import orjson
import pytest

from support import CHAT, events_in, http, joined
from support.offline import HELLO, chunk, model_of, pipeline_for
from thinkproxy.app.adapters import Ability
from thinkproxy.app.generation.prompt_echo import KEPT, parse_abridged

LONG = "Søk etter «dette». " * 2000
ASKED = {"role": "user", "content": LONG}
DEEP = json.loads("[" * 300 + "]" * 300)
ECHOED, OTHERS = ["prompt_text", "prompt_token_ids"], ["id", "choices", "n"]
PROMPT, IDS = 'Say "a","b" \\", or\n' * 3000 + "<think>\n", list(range(9000))


def post(client, upstream, fields, before=b"", after=b""):
    """What the client wrote, in a spelling that no serialiser of the proxy's has, and what the upstream got."""
    upstream.fields = None
    data = before + json.dumps({"model": "m", "messages": [ASKED]} | fields, indent=1).encode() + after
    assert http.post(client.url + CHAT, content=data).status_code == 200
    return data, upstream.chats[-1]


@pytest.mark.parametrize("after", [b"", b" \r\n"])
@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"x": {"seed": 2**70 + 1, "half": "\ud83d"}}, {"x": DEEP}])
def test_it_goes_upstream_in_the_clients_bytes_with_the_proxys_additions(client, upstream, fields, after):
    data, got = post(client, upstream, fields, after=after)
    assert got.data.startswith(data.rstrip()[:-1])
    assert {key: got.body[key] for key in json.loads(data)} == json.loads(data)
    assert got.body["skip_special_tokens"] is False


def test_with_nothing_to_add_it_is_the_same_bytes(client, upstream):
    data, got = post(client, upstream, {"skip_special_tokens": False})
    assert got.data == data


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({"think": False}, {"think": None, "chat_template_kwargs": {"enable_thinking": False}}),
        ({"think": None}, {"think": None}),
        ({"think": True, "chat_template_kwargs": {}}, {"chat_template_kwargs": {"enable_thinking": True}}),
        ({"stream": 1}, {"stream": True}),
        ({"stop": "END"}, {"stop": None, "stream": True}),
    ],
)
def test_a_field_that_the_proxy_changes_or_takes_is_not_sent_as_it_came(client, upstream, fields, sent):
    _, got = post(client, upstream, fields)
    assert all(got.data.count(b'"%b"' % key.encode()) == (value is not None) for key, value in sent.items())
    assert json.dumps({key: got.body.get(key) for key in sent}) == json.dumps(sent)


def test_its_history_is_still_fitted(client, upstream):
    _, got = post(client, upstream, {"messages": [ASKED, {"role": "assistant", "content": "<think>a</think>b"}, ASKED]})
    assert got.body["messages"][1] == {"role": "assistant", "content": "b", "reasoning_content": "a"}


def test_a_byte_order_mark_is_not_passed_on(client, upstream):
    assert post(client, upstream, {}, before=b"\xef\xbb\xbf")[1].data.startswith(b"{")


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_an_abridged_chunk_keeps_the_prompts_end_and_all_else(ensure_ascii):
    rng, words = random.Random(27), [" ", " ", '"', ",", '","', "\\", "\n", "é", "😀", "]", '"prompt_text":"', "word"]
    for _ in range(30):
        prompt, answer = ("".join(rng.choices(words, k=size)) for size in (20_000, rng.choice([0, 20_000])))
        members = [("prompt_text", prompt), ("prompt_token_ids", IDS), ("choices", [{"text": answer}])]
        whole = dict([("id", "x"), *rng.sample(members, 3), ("n", 1)])
        abridged = parse_abridged(json.dumps(whole, separators=",:", ensure_ascii=ensure_ascii).encode(), ECHOED)
        text, ids = abridged.pop("prompt_text"), abridged.pop("prompt_token_ids")
        assert (text[-4096:], len(ids), abridged) == (prompt[-4096:], 1, {key: whole[key] for key in OTHERS})
        assert len(text) < KEPT + 100


@pytest.mark.parametrize(
    "after",
    [
        {},
        {"kv_transfer_params": None},
        {"n": 1, "note": "a b " * KEPT},
        {"x": [{"text": PROMPT}]},
        {"x": "QUJD" * KEPT},
    ],
    ids=["nothing, as in vLLM's streams", "little", "a long text", "a long inner text", "base64"],
)
def test_the_text_is_abridged_whatever_follows_it(after):
    whole = {"id": "x", "choices": [{"text": PROMPT}], "prompt_token_ids": IDS, "prompt_text": PROMPT} | after
    abridged = parse_abridged(orjson.dumps(whole), ECHOED)
    assert abridged["prompt_text"].endswith(PROMPT[-4096:])
    assert len(abridged["prompt_text"]) < KEPT
    assert abridged | dict.fromkeys(ECHOED) == whole | dict.fromkeys(ECHOED)


@pytest.mark.parametrize(("escapes", "is_abridged"), [(100, True), (2000, False), (4094, False), (4095, True)])
def test_an_escaped_text_is_abridged_only_if_enough_characters_are_left(escapes, is_abridged):
    data = json.dumps({"id": "x", "prompt_text": "w " * KEPT + "😀" * escapes}, separators=",:").encode()
    assert (parse_abridged(data, ECHOED) is not None) == is_abridged


@pytest.mark.parametrize(
    "data",
    [
        orjson.dumps({"kv_transfer_params": {"n": 1, "prompt_token_ids": IDS}, "prompt_token_ids": [1]}),
        orjson.dumps({"choices": [{"index": 0, "prompt_text": PROMPT, "n": 1}], "prompt_text": "a" * 5000, "id": "x"}),
        orjson.dumps({"id": "x", "prompt_token_ids": [IDS]}),
        orjson.dumps({"id": "x", "prompt_text": None, "x": PROMPT, "n": 1}),
        orjson.dumps({"id": "x", "prompt_text": "", "x": PROMPT, "n": 1}),
        orjson.dumps([{"id": "x", "prompt_text": PROMPT, "n": 1}]),
        json.dumps({"prompt_text": "a", "x": "k " * KEPT + '",', "n": 1}, separators=(", ", ":")).encode(),
    ],
    ids=[
        "inner ids",
        "inner text",
        "nested list",
        "null",
        "empty",
        "no object",
        "spaces",
    ],
)
def test_any_other_chunk_is_left_to_be_parsed_whole(data):
    assert parse_abridged(data, ECHOED) is None


@pytest.mark.parametrize("asked", [False, True])
def test_the_echo_still_opens_the_thought_and_is_whole_for_a_client_that_asked(asked):
    model = model_of(server="vllm", can=[Ability.RETURNS_PROMPT, Ability.TOKENIZES], special_tokens={})
    pipeline, _ = pipeline_for(HELLO | {"return_prompt_text": asked}, model=model, bring_prompt=True)
    first = {"id": "x", "prompt_text": PROMPT, "choices": [{"index": 0, "delta": {"content": "Hm."}}]}
    chunks = events_in(pipeline.feed(b"data: %b\n\n" % orjson.dumps(first) + chunk("</think>Hi", "stop")))
    assert (joined(chunks, "reasoning_content"), joined(chunks, "content")) == ("Hm.", "Hi")
    assert [c["prompt_text"] for c in chunks if "prompt_text" in c] == ([PROMPT] if asked else [])
