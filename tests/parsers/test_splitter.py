"""The splitting rules, with strings alone."""

import random
import re

import pytest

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
from thinkproxy.parsers import Dialect, Kind, Piece, PromptState, Splitter, read_prompt
from thinkproxy.parsers.dialects import FAMILIES, THINK
from thinkproxy.parsers.filters import EchoFilter, StopFilter
from thinkproxy.parsers.markers import MAX_BLANK
from thinkproxy.parsers.prompt import echoes_of
from thinkproxy.parsers.provisional import MAX_DEFERRED


def any_cut(text, *args, **options):
    """The fields, having checked that three ways to cut the text agree."""
    [result] = {split([text[i : i + n] for i in range(0, len(text), n)], *args, **options) for n in (1, 3, len(text))}
    return result


@pytest.mark.parametrize(
    ("state", "text", "reasoning", "answer"),
    [
        (OPEN, "\nHm.\n</think>\n\n  Hi\n", "Hm.", "  Hi\n"),
        (OPEN, "<think>Hm.</think>\n</think>Hi", "Hm.", "Hi"),
        (OPEN, "One.</think><think>Two.</think>Hi", "One.\nTwo.", "Hi"),
        (
            OPEN,
            "What <think> means.</think>Use <think> and </think>.",
            "What <think> means.",
            "Use <think> and </think>.",
        ),
        (OPEN, "Strip `</think>` first.</think>Hi", "Strip `</think>` first.", "Hi"),
        (OPEN, 'Split on "</think>" first.</think>Hi', 'Split on "</think>" first.', "Hi"),
        (OPEN, "Say 'yes'</think>'Yes' it is.", "Say 'yes'", "'Yes' it is."),
        (OPEN, "Say 'yes'</think>\"Yes\"", "Say 'yes'", '"Yes"'),
        (OPEN, 'Say "yes"\n</think>"Yes"', 'Say "yes"', '"Yes"'),
        (OPEN, "They want `len`</think>`len(x)`", "They want `len`", "`len(x)`"),
        (OPEN, "A ` here.</think>Use `x`.", "A ` here.", "Use `x`."),
        (OPEN, "A ` here.</think>" + "." * 64 + "` ", "A ` here.", "." * 64 + "` "),
        (OPEN, "Two `` here.</think>` ", "Two `` here.", "` "),
        (OPEN, "A ` here.</think>`` is two.", "A ` here.", "`` is two."),
        (OPEN, "\n  Never closed.\n", "", "  Never closed.\n"),
        (OPEN, "Only a thought.</think>\n", "Only a thought.", ""),
        (CLOSED, "\n\n</think>Hi", "", "Hi"),
        (CLOSED, "<think>Hm.</think>Hi", "Hm.", "Hi"),
        (UNDECIDED, "\n\n <thin ice </think>", "", "\n\n <thin ice </think>"),
        (UNDECIDED, "<think>Never closed.", "Never closed.", ""),
        (UNDECIDED, " \n", "", " \n"),
    ],
)
def test_rules(state, text, reasoning, answer):
    assert any_cut(text, THINK, state) == (reasoning, answer)


@pytest.mark.parametrize(
    ("family", "state", "text", "reasoning", "answer"),
    [
        ("Gemma 4", CLOSED, "One.<|channel>thought\nMore.<channel|>Two.", "More.", "One.Two."),
        ("Gemma 4", UNDECIDED, "thought\n<channel|>It rains.", "", "It rains."),
        ("Gemma 4", CLOSED, "thought\nPlan.<channel|>Hi", "Plan.", "Hi"),
        ("Gemma 4", CLOSED, "thought\n\nis a noun.\n", "", "thought\n\nis a noun.\n"),
        ("Gemma 4", CLOSED, "thought\n", "", "thought\n"),
        ("Gemma 4", CLOSED, "thoughtful <channel|>", "", "thoughtful <channel|>"),
        ("Gemma 4", OPEN, "Hm.<channel|>thought\nA<channel|>", "Hm.", "thought\nA<channel|>"),
        ("Cohere", OPEN, "Hm.<|END_THINKING|><|START_TEXT|>Hi<|END_TEXT|>", "Hm.", "Hi"),
        ("Kimi K3", CLOSED, "Hi<|close|>response<|sep|><|close|>message<|sep|>", "", "Hi"),
        ("Hunyuan A13B", CLOSED, "<answer>\na </answer> b\n</answer>\n", "", "a </answer> b"),
        ("Hunyuan A13B", CLOSED, "Write <answer>x</answer>", "", "Write <answer>x</answer>"),
        ("Granite 3.2", UNDECIDED, "Here's my thought process: Hm. Here's my response:\nHi", "Hm.", "Hi"),
        ("Apriel", OPEN, "Hm.\n[BEGIN FINAL RESPONSE]\nHi\n[END FINAL RESPONSE]\n<|end|>", "Hm.", "Hi"),
        (
            "Muse",
            UNDECIDED,
            " to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>Go to it",
            "Hm.",
            "Go to it",
        ),
        ("Harmony", UNDECIDED, "<|channel|>analysis<|message|>Cut", "Cut", ""),
        ("Harmony", UNDECIDED, "<|channel|>final <|constrain|>json<|message|>{}<|return|>", "", "{}"),
        (
            "Harmony",
            UNDECIDED,
            "<|channel|>analysis<|message|>One.<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>"
            "<|start|>assistant<|channel|>analysis<|message|>Two.<|end|><|start|>assistant<|channel|>final<|message|>Hi",
            "One.\nTwo.",
            "Wait.\nHi",
        ),
    ],
)
def test_dialects(family, state, text, reasoning, answer):
    assert any_cut(text, NAMED[family], state) == (reasoning, answer)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_without_a_template_only_well_known_markers_are_recognised(family):
    text = f"{family.dialect.start}Hm.{family.dialect.end}Hi"
    recognised = family.well_known or family.dialect.start == THINK.start
    assert any_cut(text, None, UNDECIDED) == (("Hm.", "Hi") if recognised else ("", text))


def test_a_grammar_forbids_the_thought():
    assert any_cut('{"a": "</think>"}', constraint="json") == ("", '{"a": "</think>"}')
    assert any_cut("Hm.</think>{}", constraint="json") == ("Hm.", "{}")
    assert any_cut("[THINK]Hm.[/THINK][1]", NAMED["Mistral"], constraint="json") == ("Hm.", "[1]")
    assert any_cut("yes", constraint="other", complete=False) == ("", "yes")
    quoting = '{"a": "<|channel>thought"}'
    assert any_cut(quoting, NAMED["Gemma 4"], CLOSED, constraint="json") == ("", quoting)


def test_an_unclosed_thought_stays_one_unless_the_model_ended_it():
    assert any_cut("First we </thi", complete=False) == ("First we </thi", "")
    assert any_cut("First we ", complete=False) == ("First we ", "")
    assert any_cut("Hello!", promote=False) == ("Hello!", "")


@pytest.mark.parametrize(
    ("after", "delivered"), [(" So.", ["call"]), ("\n</think>\n", ["call"]), (" No.</think>", []), ("</think>Hi", [])]
)
def test_a_call_in_the_thought_is_a_draft_unless_it_is_the_last_word_or_no_end_marker_follows(after, delivered):
    splitter = Splitter(THINK, OPEN)
    pieces = splitter.feed("Maybe") + splitter.call("call") + splitter.feed(after)
    assert Kind.CALL not in [piece.kind for piece in pieces]
    assert [piece.call for piece in splitter.finish() if piece.kind is Kind.CALL] == delivered


def test_an_answer_that_begins_like_a_bare_start_marker_is_never_streamed_as_a_thought():
    splitter = Splitter(NAMED["Gemma 4"], CLOSED)
    pieces = splitter.feed("thought\nis a") + splitter.finish(complete=False)
    assert pieces == [Piece(Kind.ANSWER, "thought\nis a")]


def test_what_is_held_back_is_bounded():
    for text in "x" + " " * 50_000, "`</think>` " + "x" * 50_000:
        splitter = Splitter(THINK, OPEN)
        reasoning, _ = fields([piece for character in text for piece in splitter.feed(character)])
        assert len(text) - len(reasoning) <= MAX_BLANK + MAX_DEFERRED


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_the_cut_never_matters_and_no_text_is_lost(family):
    rng, dialect = random.Random(family.name), family.dialect
    markers = "|".join(map(re.escape, sorted(dialect.markers + dialect.bare_starts, key=len, reverse=True)))
    for _ in range(500):
        text, state = random_output(rng, dialect), rng.choice(list(PromptState))
        options = {"complete": rng.random() < 0.7, "constraint": rng.choice([None, None, "json"])}
        known = dialect if state is OPEN or rng.random() < 0.8 else None
        whole = split([text], known, state, **options)
        assert split(random_cut(rng, text), known, state, **options) == whole, text
        assert sorted(re.findall(r"\d+§", "".join(whole))) == sorted(re.findall(r"\d+§", text)), text
        if known:  # all that is neither marker nor whitespace comes out
            kept = re.sub(rf"{markers}|[ \n]", "", text)
            assert all("".join(whole).count(character) >= kept.count(character) for character in set(kept)), text


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_text_that_is_not_notable_may_go_by_unfed(family):
    rng = random.Random(family.name)
    for _ in range(200):
        deltas, state = random_cut(rng, random_output(rng, family.dialect)), rng.choice(list(PromptState))
        assert_shortcut_changes_nothing(Splitter(family.dialect, state), Splitter(family.dialect, state), deltas)


def test_ordinary_words_are_not_notable():
    splitter = Splitter(THINK, OPEN)
    splitter.feed("Let")
    assert pass_plain(splitter, " me") is Kind.REASONING
    splitter.feed("</think>It")
    assert pass_plain(splitter, " rains") is Kind.ANSWER


@pytest.mark.parametrize(
    ("prompt", "state"),
    [
        ("<assistant><think>\n", OPEN),
        ("<assistant><think>\n\n</think>\n\n", CLOSED),
        ("<assistant></mm:think>", CLOSED),
        ("<user>Say <think></user><assistant>", UNDECIDED),
        ("Hi<|end|><|start|>assistant", UNDECIDED),
        ("Say <|think|><|end|><|begin|>assistant", UNDECIDED),
        ("Hi<|end|><|begin|>assistant<|think|><|end|><|begin|>assistant", CLOSED),
        ("<|open|>response<|sep|>", CLOSED),
    ],
)
def test_only_the_prompts_end_counts(prompt, state):
    assert read_prompt(prompt)[0] is state


@pytest.mark.parametrize("markers", [((), ("b",)), (("a",), ("",)), (("a",), ("a",)), (("a\n",), ("b",))])
def test_a_dialect_that_cannot_work_is_refused(markers):
    with pytest.raises(ValueError, match="marker"):
        Dialect(starts=markers[0], ends=markers[1])


def test_filters_do_not_depend_on_the_cut():
    rng = random.Random(1)
    for _ in range(2000):
        text = "".join(rng.choices("abc", k=rng.randrange(12)))
        for stage, expected in [
            (StopFilter(["abca", "bc"]), text.partition("bc")[0]),
            (EchoFilter(["ab", "abcab", "cab"]), re.sub("^(abcab|cab|ab)", "", text)),
        ]:
            assert "".join(map(stage.feed, random_cut(rng, text))) + stage.flush() == expected, text


@pytest.mark.parametrize("echo", ["", "<think>\n", "<|sep|><think>\n", "<|turn|>assistant<|sep|><think>\n"])
def test_an_echo_may_reach_back_into_the_turns_header(echo):
    stage = EchoFilter(echoes_of("<|turn|>user<|sep|>Hi<|turn|>assistant<|sep|><think>\n"))
    assert "".join(map(stage.feed, echo + "<b>Hi")) + stage.flush() == "<b>Hi"
