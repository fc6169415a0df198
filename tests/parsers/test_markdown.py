"""What counts as quoted, for end markers and calls alike."""

import random

import pytest
from markdown_it import MarkdownIt

from thinkproxy.parsers import Kind, PromptState
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.markdown import Markdown
from thinkproxy.parsers.splitter import MARKER_REACH
from thinkproxy.parsers.tool_calls import WELL_KNOWN_CALLS, CallSplitter

CALL = "<tool_call>now</tool_call>"
HOLE = "§"  # where the markup stands
QUOTING = [
    "Use `§` here.",
    "Use ``a ` § b`` here.",
    "Use `a\n§` here.",
    "用`§`标记。",
    "The ` key is stuck. Use `§` here.",
    "The ` key is stuck. Use ``§`` here.",
    "It is:\n```\na§b\n```\nSo.",
    "It is:\r\n```xml\r\n§\r\n```\r\nSo.",
    "It is:\n~~~\n§\n~~~\nSo.",
    "It is: ```xml\n\n§\n```\nSo.",
    "It is:\n```\n§```\nSo.",
    "It is:\n```py\nx = 1\n\nOr:\n```xml\n§\n```\nSo.",
    "1. It is:\n   ```\n   §\n   ```\n2. So.",
    "It is:\n\n    §\n\nSo.",
    "- It is:\n\n      §\n\nSo.",
    "It says:\n> §\n\nSo.",
    *(f"It is {pair[0]}§{pair[1]} here." for pair in ('""', "''", "“”", "\u2018\u2019", "«»", "「」", "„“")),
]
NOT_QUOTING = [
    "The ` key is stuck. §",
    "The ` key is stuck. §Use `x`.",
    "The ` key is stuck.\n\n§\n\nSo is `.",
    "Use `x`§`y` too.",
    "Use \\`§ and `.",
    "It was:\n```py\nx = 1\n\n§",
    "It was:\n```py\nx = 1\n§\nRun:\n```sh\nls\n```\nDone.",
    "It was:\n```\nx\n```§```\ny\n```",
    "It was:\n\n    x = 1§",
    "It goes on\n    §\nhere.",
    "- a\n    - b§\n\nSo.",
    "1. a\n\n    b§\n\nSo.",
    'Say "hi"§',
    'He said "§ and left.',
]


def read(text, state):
    """The reasoning, the answer and the number of calls, which must not depend on the cut."""
    results = set()
    for deltas in [text], text:
        splitter = CallSplitter(THINK, state, syntaxes=WELL_KNOWN_CALLS, tools=[{"function": {"name": "now"}}])
        pieces = [piece for delta in deltas for piece in splitter.feed(delta)] + splitter.finish()
        texts = ("".join(p.text for p in pieces if p.kind is kind) for kind in (Kind.REASONING, Kind.ANSWER))
        results.add((*texts, sum(piece.kind is Kind.CALL for piece in pieces)))
    [result] = results
    return result


@pytest.mark.parametrize("frame", QUOTING)
def test_quoted_markup_is_text(frame):
    answer, thought = frame.replace(HOLE, CALL), frame.replace(HOLE, "</think>")
    assert read(answer, PromptState.CLOSED) == ("", answer, 0)
    assert read(f"{thought}\n</think>Hi", PromptState.OPEN) == (thought, "Hi", 0)


@pytest.mark.parametrize("frame", NOT_QUOTING)
def test_other_markup_is_meant(frame):
    before, _, after = frame.partition(HOLE)
    assert read(before + CALL + after, PromptState.CLOSED)[2] == 1
    assert read(f"{before}</think>{after}", PromptState.OPEN) == (before.rstrip(), after.lstrip("\n"), 0)


def test_a_call_after_a_quoted_end_marker_is_quoted_too():
    thought = f"The log is:\n```\n<think>a</think>\n{CALL}\n```\nSo."
    assert read(f"{thought}</think>Hi", PromptState.OPEN) == (thought, "Hi", 0)


def test_a_fence_in_a_call_closes_none_that_the_thought_left_open():
    call = "<tool_call>now<arg_key>a</arg_key><arg_value>\n```sh\nls\n```\n</arg_value></tool_call>"
    assert read(f"Try:\n```py\nx\n</think>{call}", PromptState.OPEN) == ("Try:\n```py\nx", "", 1)


def test_an_open_fence_holds_up_the_answer_only_so_long():
    splitter = CallSplitter(THINK, PromptState.OPEN, syntaxes=WELL_KNOWN_CALLS, tools=[])
    assert splitter.feed("Try:\n```\nx\n</think>" + "y" * MARKER_REACH)[-1] == (Kind.ANSWER, "y" * MARKER_REACH, None)


def random_line(rng):
    def phrase():
        ticks, words = "`" * rng.choice([1, 1, 2]), rng.choice([HOLE, "word", f"a {HOLE} b"])
        return rng.choice([words, words, ticks + words + ticks, f"``a ` {words}``"])

    return "So " + " ".join(phrase() for _ in range(rng.randint(1, 3)))


def random_block(rng, depth=0):
    lines = [random_line(rng) for _ in range(rng.randint(1, 2))]
    kind = rng.randrange(6 if depth < 2 else 4)
    if kind == 1:
        run = rng.choice("`~") * rng.randint(3, 4)
        inside = [*lines, rng.choice(["", run[:-1], "    " + run, "- " + HOLE])]
        return [run + rng.choice(["", "py"]), *inside, run + rng.choice(["", run[0], " "])]
    if kind == 2:
        return ["    " + line for line in lines]
    if kind == 3:
        return ["## " + lines[0]]
    if kind > 3:
        bullet = rng.choice(["- ", "1. ", "* "])
        inside = [lines[0], *rng.choice([[], [""]]), *random_block(rng, depth + 1)]
        return [(" " * len(bullet) if place else bullet) + line for place, line in enumerate(inside)]
    return lines


def test_it_agrees_with_commonmark():
    rng, parser = random.Random(0), MarkdownIt()
    for _ in range(400):
        lines = [line for _ in range(rng.randint(1, 4)) for line in (*random_block(rng), *rng.choice([[], [""]]))]
        parts = "\n".join([*lines, "", "The end."]).split(HOLE)
        text = parts[0] + "".join(f"<{number}>{part}" for number, part in enumerate(parts[1:]))
        tokens = [child for token in parser.parse(text) for child in token.children or [token]]
        code = " ".join(token.content for token in tokens if token.type in ("fence", "code_block", "code_inline"))
        markdown, position = Markdown(), 0
        for markup in (f"<{number}>" for number in range(len(parts) - 1)):
            while position < text.index(markup):
                size = min(rng.randint(1, 9), text.index(markup) - position)
                markdown.feed(text[position : position + size])
                position += size
            assert markdown.encloses("", text, position, True, len(text)) == (markup in code), f"{markup} in\n{text}"
