"""--break-loops."""

import random

import pytest

from support import both_ways, source_of
from thinkproxy.parsers.loops import MIN_DATA_SPAN, MIN_SPAN, STRIDE, LoopWatch

SENTENCE = "Wait, let me look at that again before I answer. "
WORDS = ["sum", "carry", "the", "digit", "again", "so", "then", "nine"]
PARAGRAPH = " ".join(random.Random(1).choices(WORDS, k=200)) + ".\n\n"


def noticed_at(text, size=5):
    watch = LoopWatch()
    return next((start + size for start in range(0, len(text), size) if watch.feed(text[start : start + size])), None)


@pytest.mark.parametrize("size", [1, 5, 700])
@pytest.mark.parametrize("passage", [SENTENCE, "Hmm. ", "等等，让我再想一想。", PARAGRAPH, SENTENCE * 3 + "No.\n"])
def test_prose_that_repeats_is_noticed_soon(passage, size):
    span = max(MIN_SPAN, 4 * len(passage))
    assert span <= noticed_at("First, the facts. " + passage * 2000, size) <= span + 18 + STRIDE + size


@pytest.mark.parametrize("period", [20, MIN_SPAN // 4, 600])
def test_a_loop_is_noticed_as_soon_wherever_it_begins(period):
    prose = "".join(random.Random(2).choices("abcdefgh ", k=2000))
    passage, span = prose[-period:], max(MIN_SPAN, 4 * period)
    for lead in range(0, 1400, 37):
        assert noticed_at(prose[:lead] + passage * 200) <= lead + span + STRIDE + 5


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"Row {i}: the remainder is {i * i % 7}, so go on to the next row.\n" for i in range(2000)),
        "| yes | no | maybe |\n" * 400,
        "- nothing was found here\n" * 300,
        "0, " * 3000,
        "```\n" + "print the same line again\n" * 300,
        "    total = total plus one\n" * 300,
        "none,open,unknown\n" * 300,
        "ACGT" * 1000,
        PARAGRAPH * 3 + "Done.",
    ],
    ids=["numbered rows", "table", "list", "zeros", "fenced code", "indented code", "csv", "dna", "three times"],
)
def test_tables_code_and_lists_are_left_alone(text):
    assert noticed_at(text) is None


def test_data_without_end_is_a_loop_too():
    assert MIN_DATA_SPAN <= noticed_at("0, " * 10_000) <= MIN_DATA_SPAN + STRIDE + 5


def test_prose_after_a_closed_fence_counts_as_prose():
    assert noticed_at("```\nx\n```\n" + SENTENCE * 100, size=1) < 2 * MIN_SPAN


@both_ways
def test_a_loop_is_closed_as_a_budget_is_and_counted(upstream, start, stream):
    upstream.template = source_of()
    upstream.script = lambda request: "It is 4." if "prompt" in request else SENTENCE * 80 + "</think>Late"
    assert start().ask(stream).content == "Late"
    client = start(break_loops=True, budget_message="Enough.")
    reply = client.ask(stream)
    assert (reply.content, reply.finish, len(reply.reasoning) < 2 * MIN_SPAN) == ("It is 4.", "stop", True)
    assert upstream.sent["prompt"].endswith(f"{reply.reasoning}\n</think>\n\n")
    assert (reply.reasoning.endswith("\n\nEnough."), client.metric('repairs_total{kind="loop"}')) == (True, 1)
