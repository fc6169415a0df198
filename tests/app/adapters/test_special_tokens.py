"""A special token that shows only because the proxy asked for the markers never reaches the client."""

import json

import pytest

from support import CALL, OFF, TOOLS, both_ways, proxy, source_of
from support.rigs import standin
from support.rigs.standin import Script

END = "<|im_end|>"


def leaving(text, end=END, *others):
    """What trtllm-serve sends: with special tokens on, the end-of-turn token too."""
    return Script(text + end, special=(end, *others))


@both_ways
@pytest.mark.parametrize("parser", [None, "starts-inside"])
def test_the_end_of_the_turn_goes_with_only_a_template_at_hand(start, upstream, stream, parser):
    upstream.parser = parser
    client = start()
    for output, fields, expected in [
        ("Hm.</think>Hi", {}, ("Hm.", "Hi")),
        ("Hm.</think>", {}, ("Hm.", "")),
        ('{"a": 1}', {"response_format": {"type": "json_object"}, **OFF}, ("", '{"a": 1}')),
        ("Hm.</think>a <| b <", {"stop": "never"}, ("Hm.", "a <| b <")),
        (f"Hm.</think>{CALL}", {"tools": TOOLS}, ("Hm.", "")),
    ]:
        upstream.script = leaving(output)
        assert client.ask(stream, **fields).fields == expected


@both_ways
@pytest.mark.parametrize("end", ["<|endoftext|>", "<｜end▁of▁sentence｜>", "</s>", "<end_of_turn>", "[|endofturn|]"])
def test_so_does_one_that_the_template_never_writes(client, upstream, stream, end):
    upstream.script = leaving("Hm.</think>Hi", end)
    assert client.ask(stream).content == "Hi"


@both_ways
def test_so_does_one_that_looks_like_no_special_token(start, upstream, write, stream):
    upstream.script = leaving("Hm.</think>Hi", "<done>")
    assert start(template=write("t.jinja", source_of().replace(END, "<done>"))).ask(stream).content == "Hi"


@both_ways
@pytest.mark.parametrize("answer", ["<s>old</s> new", "<b>bold</b>", "x[0]", "f <| g |> h"])
def test_text_that_only_resembles_one_stays(client, upstream, stream, answer):
    upstream.script = leaving(f"Hm.</think>{answer}")
    assert client.ask(stream).content == answer


@both_ways
def test_a_client_that_asks_for_them_gets_them(client, upstream, stream):
    upstream.script = leaving("Hm.</think>Hi")
    assert client.ask(stream, skip_special_tokens=False).content == f"Hi{END}"


def tokenizer_config(special):
    tokens = {"<think>": special, "</think>": special, END: True, "<odd>": True}
    listed = {place: {"content": text, "special": flag} for place, (text, flag) in enumerate(tokens.items())}
    return json.dumps({"chat_template": source_of(), "added_tokens_decoder": listed})


@both_ways
@pytest.mark.parametrize("markers_are_special", [True, False])
def test_a_tokenizers_config_lists_them(start, upstream, write, stream, markers_are_special):
    upstream.script = leaving("Hm.</think>A<odd>B <|text|>", END, "<odd>")
    client = start(template=write("tokenizer_config.json", tokenizer_config(markers_are_special)))
    assert client.ask(stream).fields == ("Hm.", "AB <|text|>")
    assert ("skip_special_tokens" in upstream.sent) == markers_are_special


def test_sglang_says_where_its_tokenizer_is(write):
    folder = write("model/tokenizer_config.json", tokenizer_config(True)).rpartition("/")[0]
    with standin.serve(owner="sglang", fields=None) as server:
        server.routes["/model_info"] = lambda _: (200, {"tokenizer_path": folder, "reasoning_parser": None})
        server.script = leaving("Hm.</think>A<odd>B", END, "<odd>")
        with proxy(server.url) as client:
            assert client.ask().fields == ("Hm.", "AB")
