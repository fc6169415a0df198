"""What is held while calls arrive, and that the cut of the deltas never matters."""

import random
import re

import pytest

from support.call_reading import (
    BARE,
    BERN,
    TURNS,
    any_cut,
    calls_in,
    every_syntax,
    read,
    splitter_for,
)
from support.splitting import (
    CLOSED,
    NAMED,
    OPEN,
    UNDECIDED,
    assert_shortcut_changes_nothing,
    fields,
    pass_plain,
    random_cut,
    random_output,
    split,
)
from thinkproxy.parsers import Kind
from thinkproxy.parsers.dialects import FAMILIES, THINK
from thinkproxy.parsers.markers import MAX_BLANK
from thinkproxy.parsers.tool_calls import (
    write_calls,
)
from thinkproxy.parsers.tool_calls.splitter import MAX_HELD


@every_syntax
def test_a_long_call_streams(syntax):
    call = ("find", {"city": "é\n" * MAX_HELD})
    text, splitter = write_calls(syntax, [call]), splitter_for(None, UNDECIDED, [syntax])
    assert splitter.feed(text[:MAX_HELD]) == []
    early = splitter.feed(text[MAX_HELD:-200])
    assert calls_in(early + splitter.feed(text[-200:]) + splitter.finish()) == [call]
    if syntax.strings != "xml":
        assert len(calls_in(early)[0][1]) > MAX_HELD


def test_a_long_call_that_breaks_never_ends_and_stays_text_in_a_whole_reply():
    start = '<tool_call>{"name": "find", "arguments": {"city": "' + "x" * MAX_HELD
    assert any_cut(start + '" oops') == ("", "oops", [("find", '{"city": "' + "x" * MAX_HELD + '", ')])
    assert any_cut(start + '" oops', streams=False) == ("", start + '" oops', [])


def test_many_calls_without_a_marker_are_held_together():
    calls = [BERN] * 100
    text = write_calls(BARE, calls)
    assert any_cut(text, syntaxes=[BARE]) == ("", "", calls)
    assert any_cut(text + " and so on", syntaxes=[BARE]) == ("", text + " and so on", [])


def test_whitespace_that_a_call_might_follow_is_held_only_so_long():
    splitter = splitter_for()
    _, answer = fields([piece for character in "x" + " " * 5000 for piece in splitter.feed(character)])
    assert len(answer) == 5001 - MAX_BLANK


def test_ordinary_words_are_not_notable():
    splitter = splitter_for(None, UNDECIDED)
    for opening, kind in ("<think>Let", Kind.REASONING), ("</think>It", Kind.ANSWER):
        splitter.feed(opening)
        assert {pass_plain(splitter, word) for word in (" to", " it", " {", " isn't", ".")} == {kind}


def random_markup(rng, syntax, dialect):
    """Calls, their pieces, and what a thought may hold. Each § is text outside whole calls."""
    parts = []
    for i in range(rng.randrange(7)):
        text = write_calls(syntax, rng.choice([*TURNS, [("find", {"city": "x" * MAX_HELD})], [("erase", {})]]))
        place = rng.randrange(len(text))
        others = [
            *dialect.markers,
            *syntax.markers,
            "`",
            "\n```\n",
            '"',
            " ",
            "\n",
            "\n> ",
            "“",
            "(",
            "```",
            "so",
            f" §{i} ",
        ]
        parts.append(rng.choice([text, text, text[:place], text[place:], *rng.choices(others, k=5), f" §{i} "]))
    return "".join(parts)


@every_syntax
def test_the_cut_never_matters_and_no_text_is_lost(syntax):
    rng = random.Random(syntax.summary)
    for _ in range(150):
        dialect, state = rng.choice([THINK, NAMED["Gemma 4"], NAMED["Harmony"]]), rng.choice([OPEN, CLOSED, UNDECIDED])
        text, setup = random_markup(rng, syntax, dialect), (dialect, state, [syntax])
        options = {"complete": rng.random() < 0.8, "streams": rng.random() < 0.5}
        whole = read([text], *setup, **options)
        assert read(random_cut(rng, text), *setup, **options) == whole, text
        assert len(text) > 600 or read(text, *setup, **options) == whole, text
        if options["complete"] and not syntax.section_start:
            assert sorted(re.findall(r"§\d", str(whole))) == sorted(re.findall(r"§\d", text)), text
        assert_shortcut_changes_nothing(splitter_for(*setup), splitter_for(*setup), random_cut(rng, text))


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_without_calls_it_splits_as_the_splitter_does(family):
    rng, dialect = random.Random(family.name), family.dialect
    for _ in range(150):
        text, state = random_output(rng, dialect), rng.choice([OPEN, CLOSED, UNDECIDED])
        deltas = random_cut(rng, text)
        assert read(deltas, dialect, state) == (*split([text], dialect, state), []), text
        assert_shortcut_changes_nothing(splitter_for(dialect, state), splitter_for(dialect, state), deltas)
