"""A server's own split, undone."""

import pytest

from support.splitting import CLOSED, NAMED, OPEN, UNDECIDED, fields
from thinkproxy.parsers import Splitter
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.rejoin import Rejoiner, ServerSplit

RIGHT, INSIDE = ServerSplit(splits_open=True), ServerSplit(splits_open=True, misfiles_closed=True)


@pytest.mark.parametrize(
    ("dialect", "state", "habits", "deltas", "expected"),
    [
        (THINK, OPEN, RIGHT, [("Hm.\n", ""), ("", "Hi")], ("Hm.", "Hi")),
        (THINK, OPEN, RIGHT, [("", "Hi")], ("", "Hi")),
        (THINK, OPEN, RIGHT, [("No trace of a closer.", "")], ("No trace of a closer.", "")),
        (THINK, OPEN, RIGHT, [("Strip `", ""), ("", "` first.</think>Hi")], ("Strip `</think>` first.", "Hi")),
        (THINK, OPEN, ServerSplit(), [("", "Hm.</think>Hi")], ("Hm.", "Hi")),
        (THINK, CLOSED, INSIDE, [("H", ""), ("i", "")], ("", "Hi")),
        (THINK, CLOSED, ServerSplit(), [("Hm.", "Hi")], ("Hm.", "Hi")),
        (THINK, UNDECIDED, ServerSplit(), [("", "Say "), (" twice", "")], ("", "Say <think> twice")),
        (NAMED["Gemma 4"], UNDECIDED, ServerSplit(), [("", "One."), ("Hm.", ""), ("", "Two.")], ("Hm.", "One.Two.")),
        (NAMED["Harmony"], UNDECIDED, ServerSplit(), [("", "One."), ("Hm.", ""), ("", "Two.")], ("Hm.", "One.Two.")),
        (None, UNDECIDED, ServerSplit(), [("a </think>", ""), (" b", "Hi")], ("a </think> b", "Hi")),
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
    rejoiner = Rejoiner(Splitter(THINK, CLOSED), CLOSED, ServerSplit(), json_expected=json_expected)
    assert fields(rejoiner.feed_whole('"}', '{"a": "') + rejoiner.finish(complete=True)) == expected
