"""A split that the server got right comes out the same."""

import pytest

from support import events_in, joined
from support.offline import HELLO, chunk, model_of, pipeline_for
from thinkproxy.app.adapters import Ability

UNDECIDED_GEMMA = (
    "{% for m in messages %}<|turn>{{ m.role }}\n"
    "{% if m.reasoning_content %}<|channel>thought\n{{ m.reasoning_content }}\n<channel|>{% endif %}"
    "{{ m.content }}<turn|>\n{% endfor %}<|turn>model\n"
)


def through_vllm(tokens, template=None):
    """`tokens` pairs each token's text with the field in which vLLM's parser has put it, if any."""
    model = model_of(template, "vllm", can=[Ability.GIVES_TOKEN_IDS], parses=True)
    model.adapter.spelling.texts.update(enumerate(text for text, _ in tokens))
    pipeline, _ = pipeline_for(HELLO, model=model)
    chunks = [chunk({key: text} if key else {}, entry={"token_ids": [i]}) for i, (text, key) in enumerate(tokens)]
    events = events_in(b"".join(map(pipeline.feed, [*chunks, chunk({}, "stop")])))
    return joined(events, "reasoning_content"), joined(events, "content")


@pytest.mark.parametrize(
    ("opener", "thought"),
    [([("thought", None), ("\n", None)], ""), ([("thought", None), ("\n", None)], "Hm."), ([], "Hm.")],
)
def test_a_thought_whose_opener_the_model_left_out(opener, thought):
    tokens = [*opener, (thought, "reasoning"), ("<channel|>", None), ("It rains.", "content")]
    assert through_vllm(tokens, UNDECIDED_GEMMA) == (thought, "It rains.")


def test_an_answer_that_begins_with_the_openers_word_stays_an_answer():
    tokens = [("thought", "content"), (" is free.", "content")]
    assert through_vllm(tokens, UNDECIDED_GEMMA) == ("", "thought is free.")


@pytest.mark.parametrize("mark", "\"'`")
def test_a_quoted_end_marker_that_the_model_spelled_out(mark):
    thought = ["Split on ", mark, "</", "think", ">", mark, " now."]
    tokens = [*((text, "reasoning") for text in thought), ("</think>", None), ("Done.", "content")]
    assert through_vllm(tokens) == ("".join(thought), "Done.")
