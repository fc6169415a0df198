"""From the upstream's bytes to the client's bytes."""

import json
import random
import re

import pytest

from offline import HELLO, chunk, model_of, pipeline_for
from support import CALL, OFF, TOOLS, events_in, joined
from thinkproxy.app.adapters import Ability
from thinkproxy.app.adapters.reading import Count, FindPrompt
from thinkproxy.app.api.chat import Chat
from thinkproxy.app.api.messages import Messages
from thinkproxy.app.api.responses import Responses
from thinkproxy.app.errors import broken_reply
from thinkproxy.app.generation.shortcut import Shortcut
from thinkproxy.app.models.model import Prompt
from thinkproxy.parsers import PromptState
from thinkproxy.parsers.dialects import THINK

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 1, "completion_tokens": 900, "total_tokens": 901}
WORDS = [" word"] * 20 + ["", "\n", " ", "`", '"', "<", "</th", "ink>", "<think>", "</think>", "é\ud83d", "END", CALL]
IN_DELTA = [{}] * 12 + [{"x": v} for v in (False, 0, None, "", [], {}, "y")] + [{"role": "assistant"}]
IN_DELTA += [{"reasoning_content": ""}, {"reasoning": "Hm"}, {"tool_calls": []}, {"content": None}]
IN_CHOICE = [{}] * 9 + [{"logprobs": None}, {"logprobs": {"content": [{"token": "a"}]}}, {"prompt_text": "x"}]
IN_ENVELOPE = [{}] * 9 + [{"usage": None}, {"usage": USAGE}, {"id": "other"}, {"error": None}, {"x": False}]
REQUESTS = [{}, OFF, {"tools": TOOLS}, {"stop": "END"}, {"include_reasoning": False}, {"n": 2}]
REQUESTS += [{"stream_options": {"include_usage": True}}]


@pytest.fixture
def short_ways(monkeypatch):
    """Whether each chunk that was offered to the shortcut went that way."""
    taken, take = [], Shortcut.take

    def counting(self, chunk):
        taken.append((data := take(self, chunk)) is not None)
        return data

    monkeypatch.setattr(Shortcut, "take", counting)
    return taken


def written(pipeline, form, parts):
    data = form.begin() + b"".join(pipeline.feed(part) for part in parts) + pipeline.close()
    while pipeline.question:
        data += pipeline.answer(len(pipeline.question.text))
    data = re.sub(
        rb'_[0-9a-f]{24}|(?<="created_at":)\d+|(?<="id":")\w{9}(?=")', b"0", data + form.end()
    )  # these differ on each run
    return events_in(data), [sorted(choice.repairs) for choice in pipeline.choices]


def random_stream(rng, choices):
    chunks = []
    for _ in range(rng.randrange(40)):
        delta, index = {"content": rng.choice(WORDS)} | rng.choice(IN_DELTA), rng.randrange(choices)
        chunks.append(chunk(delta, index=index, entry=rng.choice(IN_CHOICE), **rng.choice(IN_ENVELOPE)))
    chunks += [chunk(" end", rng.choice(["stop", "length"]), index=index) for index in range(choices)]
    return [*chunks, b"data: %b\n\n" % json.dumps({"choices": [], "usage": USAGE}).encode(), DONE]


@pytest.mark.parametrize(
    ("form", "delivery"),
    [(Chat, "reasoning_content"), (Chat, "both"), (Chat, "inline"), (Messages, "both"), (Responses, "both")],
)
def test_the_shortcut_gives_what_the_full_way_does(form, delivery, short_ways, monkeypatch):
    rng = random.Random(10)
    for _ in range(150):
        body = (HELLO | rng.choice(REQUESTS)) if form is Chat else HELLO if form is Messages else {"input": "Hello"}
        model = model_of(server=rng.choice(["openai", "trtllm-serve"]))
        stream = random_stream(rng, body.get("n", 1))
        short = written(*pipeline_for(body, form, model, reasoning_field=delivery), stream)
        with monkeypatch.context() as patch:
            patch.setattr(Shortcut, "take", lambda *_: None)
            assert short == written(*pipeline_for(body, form, model, reasoning_field=delivery), stream)
    assert sum(short_ways) > 200


def test_null_usage_does_not_bar_the_shortcut_and_a_false_field_is_kept(short_ways):
    pipeline, _ = pipeline_for(HELLO)
    data = pipeline.feed(chunk("a", usage=None) + chunk("b", usage=None) + chunk({"content": "c", "final": False}))
    assert short_ways == [False, True, False]
    assert events_in(data)[-1]["choices"][0]["delta"] == {"reasoning_content": "c", "final": False}


def test_the_cut_of_the_bytes_never_matters():
    rng = random.Random(11)
    for _ in range(40):
        data, size = b"".join(random_stream(rng, 1)), rng.randrange(1, 300)
        parts = [data[start : start + size] for start in range(0, len(data), size)]
        assert written(*pipeline_for(HELLO), parts) == written(*pipeline_for(HELLO), [data])


def test_a_question_pauses_it_and_loses_nothing():
    model = model_of(server="vllm", can=[Ability.RETURNS_PROMPT, Ability.TOKENIZES], special_tokens={})
    pipeline, _ = pipeline_for(HELLO | {"stream_options": {"include_usage": True}}, model=model, bring_prompt=True)
    assert (pipeline.feed(chunk("Hm.") + chunk("</think>")), pipeline.question) == (b"", FindPrompt())
    assert pipeline.feed(chunk("Hi", "stop", usage=USAGE) + DONE) == b""
    chunks = events_in(pipeline.answer(Prompt(PromptState.OPEN, THINK, "local")))
    assert (joined(chunks, "reasoning_content"), joined(chunks, "content"), pipeline.over) == ("Hm.", "Hi", True)
    assert (pipeline.close(), pipeline.question) == (b"", Count("Hm."))
    assert events_in(pipeline.answer(2))[0]["usage"]["completion_tokens_details"] == {"reasoning_tokens": 2}


def test_a_fault_comes_after_the_text_that_was_held():
    pipeline, _ = pipeline_for(HELLO)
    data = pipeline.feed(chunk("a </th") + b'data: {"error": {"message": "no memory"}}\n\n' + chunk("late"))
    assert (joined(events_in(data), "reasoning_content"), pipeline.error.message) == ("a </th", "no memory")


def test_a_connection_that_breaks_after_the_finish_reason_is_no_fault():
    pipeline, _ = pipeline_for(HELLO)
    pipeline.feed(chunk("Hm.</think>Hi", "stop"))
    assert (pipeline.break_off(broken_reply("closed the connection")), pipeline.error) == (b"", None)
