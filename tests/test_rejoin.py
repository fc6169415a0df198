"""A server's own split, undone."""

import random

import pytest
from test_splitter import CLOSED, NAMED, OPEN, UNDECIDED, fields

from thinkproxy.parsers import Splitter
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.rejoin import Habits, Rejoiner
from thinkproxy.parsers.restore import Mark, Restorer, without_calls

RIGHT, INSIDE = Habits(splits_open=True), Habits(splits_open=True, misfiles_closed=True)


@pytest.mark.parametrize(
    ("dialect", "state", "habits", "deltas", "expected"),
    [
        (THINK, OPEN, RIGHT, [("Hm.\n", ""), ("", "Hi")], ("Hm.", "Hi")),
        (THINK, OPEN, RIGHT, [("", "Hi")], ("", "Hi")),
        (THINK, OPEN, RIGHT, [("No trace of a closer.", "")], ("No trace of a closer.", "")),
        (THINK, OPEN, RIGHT, [("Strip `", ""), ("", "` first.</think>Hi")], ("Strip `</think>` first.", "Hi")),
        (THINK, OPEN, Habits(), [("", "Hm.</think>Hi")], ("Hm.", "Hi")),
        (THINK, CLOSED, INSIDE, [("H", ""), ("i", "")], ("", "Hi")),
        (THINK, CLOSED, Habits(), [("Hm.", "Hi")], ("Hm.", "Hi")),
        (THINK, UNDECIDED, Habits(), [("", "Say "), (" twice", "")], ("", "Say <think> twice")),
        (NAMED["Gemma 4"], UNDECIDED, Habits(), [("", "One."), ("Hm.", ""), ("", "Two.")], ("Hm.", "One.Two.")),
        (NAMED["Harmony"], UNDECIDED, Habits(), [("", "One."), ("Hm.", ""), ("", "Two.")], ("Hm.", "One.Two.")),
        (None, UNDECIDED, Habits(), [("a </think>", ""), (" b", "Hi")], ("a </think> b", "Hi")),
    ],
)
def test_rejoining(dialect, state, habits, deltas, expected):
    rejoiner = Rejoiner(Splitter(dialect, state), state, habits)
    pieces = [piece for delta in deltas for piece in rejoiner.feed(*delta)]
    assert fields(pieces + rejoiner.finish(complete=True)) == expected


def test_no_marker_is_invented_in_a_misfiled_answer():
    resumed = Splitter(THINK, CLOSED)
    resumed.resume("", "Hello")
    for splitter in Splitter(THINK, CLOSED), resumed:
        rejoiner = Rejoiner(splitter, CLOSED, INSIDE)
        assert fields(rejoiner.feed("Sure.", "") + rejoiner.call("call") + rejoiner.finish(complete=True)) == (
            "",
            "Sure.",
        )


def test_a_right_split_streams_at_once():
    rejoiner = Rejoiner(Splitter(THINK, OPEN), OPEN, RIGHT)
    assert fields(rejoiner.feed("Hm.", "")) == ("Hm.", "")
    assert [piece.call for piece in rejoiner.call("call")] == ["call"]


@pytest.mark.parametrize(("json_expected", "expected"), [(True, ("", '{"a": "<think>"}')), (False, ('"}', '{"a": "'))])
def test_a_whole_response_is_reordered_only_to_mend_json(json_expected, expected):
    rejoiner = Rejoiner(Splitter(THINK, CLOSED), CLOSED, Habits(), json_expected=json_expected)
    assert fields(rejoiner.feed_whole('"}', '{"a": "') + rejoiner.finish(complete=True)) == expected


def test_deleted_markers_return_to_their_place_however_far_the_text_trails():
    rng = random.Random(2)
    for _ in range(1000):
        tokens = [rng.choice(["</think>", "<think>"]) if rng.random() < 0.3 else f" w{i}" for i in range(10)]
        kept = "".join(token for token in tokens if token != "</think>")  # as a parser does that deletes closers
        lag, restorer, restored, made, sent, before = rng.randrange(9), Restorer("<think>", "</think>"), "", 0, 0, ""
        for i, token in enumerate(tokens):
            marks = [Mark(token, before)] if "think" in token else []
            before, made = "" if marks else before + token, made + len(token) * (token != "</think>")
            upto = made if i == len(tokens) - 1 else max(sent, made - lag)
            restored += restorer.feed("", kept[sent:upto], marks, flush=i == len(tokens) - 1)
            sent = upto
        assert restored == "".join(tokens), (tokens, lag)


@pytest.mark.parametrize(
    ("written", "kept", "expected"),
    [
        ("Hm.</think>Ok <c>x</c>", "Hm.Ok", ("Hm.</think>Ok", 0)),
        ("Hm.</think>Ok <c>x</c>", "Hm.Ok ", ("Hm.</think>Ok ", 0)),
        ("Try <c>x</c>? No.</think>Hi <c>y</c>", "Try", ("Try <c>x</c>? No.</think>Hi", 1)),
        ("Write <c>a </think> b</c>", "Write", ("Write", 0)),
        ('Hm.</think>{"name": "f"}', "Hm.", None),
    ],
)
def test_drafts_are_told_from_calls_in_a_whole_output(written, kept, expected):
    assert without_calls(written, kept, THINK, prompt_open=True) == expected
