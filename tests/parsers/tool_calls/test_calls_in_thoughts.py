"""A call in a thought is either meant or only a draft."""

import pytest

from support.call_reading import BERN, CALL, any_cut, splitter_for, tagged
from support.splitting import (
    OPEN,
    fields,
    pass_plain,
)
from thinkproxy.parsers import Kind
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.provisional import MAX_DEFERRED
from thinkproxy.parsers.tool_calls.splitter import MAX_HELD

UNFINISHED = "<tool_call>\n<function=find>\n<parameter=city>\nno, wait."


@pytest.mark.parametrize(
    ("text", "reasoning", "answer", "calls"),
    [
        (f"Look.\n{CALL}", "Look.", "", [BERN]),
        (f"Try {CALL} now.", "Try now.", "", [BERN]),
        (f"Look.\n{CALL}\n{CALL}\n</think>\n", "Look.", "", [BERN, BERN]),
        (f"{CALL}</think>", "", "", [BERN]),
        (f"Maybe {CALL}? No.\n</think>Rain.", f"Maybe {CALL}? No.", "Rain.", []),
        (f"Maybe {CALL}? No.</think>", f"Maybe {CALL}? No.", "", []),
        (f"Maybe {CALL}\n</think>Rain.", f"Maybe {CALL}", "Rain.", []),
        (f"Maybe {CALL}</think>{CALL}", f"Maybe {CALL}", "", [BERN]),
        (f"Maybe {CALL}</think><think>No.</think>", f"Maybe {CALL}\nNo.", "", []),
        (f"Not {CALL} but {tagged(name='now')}</think>", f"Not {CALL} but", "", [("now", {})]),
        (f"Is `{CALL}` right?</think>", f"Is `{CALL}` right?", "", []),
        (f'The form is "{CALL}"', "", f'The form is "{CALL}"', []),
        (f"An open fence:\n```\n</think>{CALL}", "An open fence:\n```", "", [BERN]),
        (f"A stray ` here.</think>{CALL}", "A stray ` here.", "", [BERN]),
        (tagged(("city", "a</think>b")), "", "", [("find", {"city": "a</think>b"})]),
        (f"{UNFINISHED}</think>Rain.", UNFINISHED, "Rain.", []),
        (f"{UNFINISHED}</think>{tagged(('city', 'Bern'))}", UNFINISHED, "", [BERN]),
        ("The tag <tool_call> opens a call.", "", "The tag <tool_call> opens a call.", []),
    ],
)
def test_calls_in_a_thought(text, reasoning, answer, calls):
    assert any_cut(text, THINK, OPEN) == (reasoning, answer, calls)


def test_a_draft_holds_up_the_thought_only_so_long():
    thought, splitter = f"Maybe {CALL} " + "no" * MAX_DEFERRED, splitter_for(THINK, OPEN)
    assert fields(splitter.feed(thought)) == (thought, "")
    assert pass_plain(splitter, " more") is Kind.REASONING


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Maybe {CALL} or", (f"Maybe {CALL} or", "", [])),
        (f"Hm.</think>{CALL[:-12]}", ("Hm.", CALL[:-12], [])),
        ("Hm.</think>Wait. <tool_call>\n<func", ("Hm.", "Wait.", [])),
        (f"Hm.</think>{CALL}\n{CALL[:40]}", ("Hm.", "", [BERN])),
    ],
)
def test_output_that_a_limit_cut_off(text, expected):
    assert any_cut(text, THINK, OPEN, complete=False) == expected


def test_a_long_call_in_a_thought_is_held():
    draft = tagged(("city", "x" * 2 * MAX_HELD))
    assert any_cut(f"{draft} No.</think>Rain.", THINK, OPEN) == (f"{draft} No.", "Rain.", [])
