"""What releases have promised of `thinkproxy.parsers`. Only its public names are used here."""

from thinkproxy.parsers import Dialect, Kind, Piece, PromptState, Splitter, read_prompt

THINK = Dialect(starts=("<think>",), ends=("</think>",))


def split(splitter, text, **ending):
    pieces = splitter.feed(text) + splitter.finish(**ending)
    return tuple("".join(p.text for p in pieces if p.kind is kind) for kind in (Kind.REASONING, Kind.ANSWER))


def test_the_parsers_types():
    assert {state.name: state for state in PromptState} == {
        "OPEN": "open",
        "CLOSED": "closed",
        "UNDECIDED": "undecided",
    }
    assert all(Kind[name.upper()].value == name for name in ("reasoning", "answer", "call", "retraction"))
    kind, text, call = piece = Piece(kind=Kind.ANSWER, text="a")
    assert (piece.kind, piece.text, piece.call) == (kind, text, call) == (Kind.ANSWER, "a", None)
    markers = {"starts": ("a",), "ends": ("b",), "answer_starts": ("c",), "answer_ends": ("d",), "headers": ("e",)}
    dialect = Dialect(**markers, reopens=True, channels=True, begins_open=True, leads_in_after="f")
    assert (dialect.start, dialect.end, dialect.markers) == ("a", "b", tuple("abcde"))


def test_reading_a_prompt():
    assert read_prompt("<think>\n") == (PromptState.OPEN, THINK)
    assert read_prompt(prompt="</think>", dialect=THINK) == (PromptState.CLOSED, THINK)
    assert read_prompt("Hi") == (PromptState.UNDECIDED, None)


def test_splitting():
    assert split(Splitter(), "<think>Hm.</think>Hi") == ("Hm.", "Hi")
    assert split(Splitter(THINK, PromptState.OPEN, constraint="json"), "{}") == ("", "{}")
    assert split(Splitter(THINK, PromptState.OPEN, constraint="other"), "yes") == ("", "yes")
    assert split(Splitter(dialect=THINK, state=PromptState.OPEN), "Hi") == ("Hi", "Hi")
    assert split(Splitter(THINK, PromptState.OPEN, promote=False), "Hi") == ("Hi", "")
    for ending in "complete", "markers_visible":
        assert split(Splitter(THINK, PromptState.OPEN), "Hi", **{ending: False}) == ("Hi", "")


def test_a_splitters_state_and_calls():
    splitter = Splitter(THINK, PromptState.OPEN)
    assert (splitter.thinking, splitter.answering, splitter.dialect) == (True, False, THINK)
    splitter.feed(text="Hm.</think>Hi")
    assert (splitter.thinking, splitter.answering) == (False, True)
    assert splitter.call(call={"id": 1}) == [Piece(Kind.CALL, "", {"id": 1})]


def test_resume():
    thinking, answering = Splitter(THINK), Splitter(THINK)
    thinking.resume(reasoning="First", answer="")
    answering.resume("First", "It")
    assert split(thinking, " this.</think>Hi") == (" this.", "Hi")
    assert split(answering, " is <think>") == ("", " is <think>")


def test_constrain():
    reopening = Dialect(starts=THINK.starts, ends=THINK.ends, reopens=True)
    free, bound = Splitter(reopening), Splitter(reopening)
    bound.constrain()
    assert split(free, "a<think>b</think>") == ("b", "a")
    assert split(bound, "a<think>b</think>") == ("", "a<think>b</think>")
