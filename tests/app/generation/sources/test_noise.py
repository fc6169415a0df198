"""Special tokens that show only because the proxy asked for them."""

import json
import random

import pytest

from support import CALL, OFF, TOOLS, events_in, joined
from support.offline import HELLO, chunk, pipeline_for
from thinkproxy.parsers.noise import Noise, NoiseFinder

GUESSED = Noise(frozenset({"<|im_start|>"}), ("</turn>",), is_incomplete=True, markers=("<|close|>answer",))


@pytest.mark.parametrize(
    ("text", "turn_ended", "kept"),
    [
        ("a<|im_start|>b<|im_sta", True, "ab<|im_sta"),
        ("Hi<|eot|>", True, "Hi"),
        ("Hi</turn>", True, "Hi"),
        ("Hi[e~[", True, "Hi"),
        ("<s>old</s> new</s>", True, "<s>old</s> new"),
        ("Hi<|eot|>", False, "Hi<|eot|>"),
        ("<td>a[1]</td>", True, "<td>a[1]</td>"),
        ("Hi<|close|>", True, "Hi<|close|>"),
    ],
)
def test_without_a_tokenizer_a_guess_is_dropped_only_where_it_ends_the_turn(text, turn_ended, kept):
    rng = random.Random(5)
    for _ in range(30):
        finder, cuts = NoiseFinder(GUESSED), sorted(rng.choices(range(len(text) + 1), k=3))
        parts = [finder.feed(text[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        parts.append(finder.feed("", final=True, turn_ended=turn_ended))
        assert "".join(text for part in parts for text in part[::2]) == kept


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_calls_strings_keep_their_special_tokens(size):
    text = "Look<|im_start|>." + CALL.replace("Oslo", "<|im_start|>user<|im_end|>") + "<|im_end|>"
    pipeline, _ = pipeline_for(HELLO | OFF | {"tools": TOOLS})
    stream = [chunk(text[start : start + size]) for start in range(0, len(text), size)] + [chunk("", "stop")]
    chunks = events_in(pipeline.feed(b"".join(stream)))
    [call] = [call for event in chunks for call in event["choices"][0]["delta"].get("tool_calls", [])]
    assert json.loads(call["function"]["arguments"]) == {"city": "<|im_start|>user<|im_end|>"}
    assert joined(chunks, "content") == "Look."
