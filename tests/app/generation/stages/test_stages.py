"""Each stage alone, fed with updates."""

import pytest

from thinkproxy.app.generation.events import Ending, Update
from thinkproxy.app.generation.stages.budget import Budget
from thinkproxy.app.generation.stages.calls import Calls
from thinkproxy.app.generation.stages.deferred_answer import DeferredAnswer
from thinkproxy.app.generation.stages.hiding import Hiding
from thinkproxy.app.generation.stages.misreads import Misreads
from thinkproxy.app.generation.stages.record import Record
from thinkproxy.app.generation.stages.stops import Stops
from thinkproxy.app.models.prompt import Prompt
from thinkproxy.parsers import Kind, Piece, PromptState
from thinkproxy.parsers.dialects import THINK


def thought(text):
    return Piece(Kind.REASONING, text)


def answer(text):
    return Piece(Kind.ANSWER, text)


def call(**fields):
    return Piece(Kind.CALL, "", fields)


def fed(stage, *pieces, choice=None, **state):
    update = Update({}, {"index": 0} | (choice or {}), {}, list(pieces), **state)
    stage.feed(update)
    if update.ending:
        stage.flush(update)
    return update


def test_a_budget_pauses_a_thought_with_the_text_that_was_held_back():
    stage = Budget(3, held_thought=lambda: " </th \n")
    assert fed(stage, thought("a"), thinking=True, thought_tokens=2).ending is None
    assert fed(stage, answer("a"), thought_tokens=3).ending is None
    assert fed(stage, thinking=True, thought_tokens=3, ending=Ending.FINISHED).ending is Ending.FINISHED
    assert stage.repair is None
    update = fed(stage, thought("b"), thinking=True, thought_tokens=3)
    assert (update.pieces, update.ending, stage.repair) == ([thought("b"), thought(" </th")], Ending.PAUSED, "budget")


def test_a_deferred_schema_drops_the_free_answer_and_its_logprobs():
    stage = DeferredAnswer("schema")
    assert fed(stage, thought("Hm.")).ending is None
    update = fed(stage, thought("So"), answer("It"), choice={"logprobs": {}})
    assert (update.pieces, update.choice, update.ending) == ([thought("So")], {"index": 0}, Ending.PAUSED)


def test_a_deferred_schema_goes_on_after_a_silent_stop_but_not_after_a_call_a_limit_or_a_fault():
    update = fed(DeferredAnswer("schema"), finish="stop", ending=Ending.FINISHED)
    assert (update.finish, update.ending) == (None, Ending.PAUSED)
    assert fed(DeferredAnswer("schema"), finish="length", ending=Ending.FINISHED).ending is Ending.FINISHED
    assert fed(DeferredAnswer("schema"), answer("x"), ending=Ending.BROKEN).pieces == [answer("x")]
    fed(stage := DeferredAnswer("schema"), call())
    assert fed(stage, answer("Done")).ending is None


def test_stops_match_across_deltas_in_the_answer_alone():
    stage = Stops(["END"], key="stop_reason")
    assert fed(stage, thought("END"), answer("4 E")).pieces == [thought("END"), answer("4 ")]
    update = fed(stage, answer("ND more"), call())
    assert (update.pieces, update.finish, update.ending) == ([], "stop", Ending.STOPPED)
    assert update.choice["stop_reason"] == "END"


def test_stops_give_up_what_they_hold_before_a_call_and_at_the_end():
    assert fed(Stops(["END"]), answer("E"), call(id="a")).pieces == [answer("E"), call(id="a")]
    assert fed(Stops(["END"]), answer("E"), ending=Ending.BROKEN).pieces == [answer("E")]
    assert fed(Stops(["END"], min_tokens=3), answer("END"), tokens=3).pieces == [answer("END")]


def test_calls_are_numbered_without_gaps_whatever_the_server_does():
    parts = [
        call(index=3, id="a", function={"name": "f"}),
        call(index=3, function={"arguments": "{}"}),
        call(index=3, id="b", function={"name": "g"}),
        call(function={"name": "h"}),
    ]
    assert [piece.call.number for piece in fed(Calls(), *parts).pieces] == [0, 0, 1, 2]


def test_a_servers_id_is_kept_only_where_it_means_something():
    def ids(*given):
        calls = [call(index=index, id=each, function={"name": "f"}) for index, each in enumerate(given)]
        return [piece.call.fields["id"] for piece in fed(Calls(), *calls).pieces]

    assert len({*ids("call_0", "call_0", None), *ids("call_0")} - {"call_0", None}) == 4
    assert ids("functions.f:3", "x" * 80) == ["functions.f:3", "x" * 80]


def test_a_reply_whose_only_call_was_a_draft_ends_with_stop():
    stage = Calls()
    assert (fed(stage, finish="tool_calls", ending=Ending.FINISHED).finish, stage.repair) == ("stop", "draft_call")


def logprobs(*tokens):
    return {"logprobs": {"content": [{"token": token} for token in tokens]}}


def test_hiding_lets_through_only_the_answers_text_and_logprobs():
    stage = Hiding([THINK])
    update = fed(stage, thought("Hi"), choice=logprobs("Hi"), thinking=True)
    assert (update.pieces, update.choice) == ([], {"index": 0, "logprobs": None})
    update = fed(stage, thought("."), answer("Hi"), choice=logprobs(".", "</think>", "Hi"))
    assert (update.pieces, update.choice["logprobs"]) == ([answer("Hi")], {"content": [{"token": "Hi"}]})


def test_logprobs_that_come_before_any_text_wait_to_show_whose_they_are():
    stage = Hiding([THINK])
    assert fed(stage, choice=logprobs("<think>", "Hm")).choice["logprobs"] is None
    update = fed(stage, thought("Hm"), answer("Hi"), choice=logprobs("</think>", "Hi"))
    assert update.choice["logprobs"] == logprobs("Hi")["logprobs"]

    stage = Hiding([THINK])
    assert fed(stage, choice=logprobs("<")).choice["logprobs"] is None
    assert fed(stage, answer("<b>"), choice=logprobs("b>")).choice["logprobs"] == logprobs("<", "b>")["logprobs"]


def test_the_answer_keeps_its_logprobs_where_the_proxy_closed_the_thought():
    stage = Hiding([THINK])
    fed(stage, thought("Hm"), choice=logprobs("<think>", "Hm"), thinking=True, ending=Ending.PAUSED)
    assert fed(stage, answer("Hi"), choice=logprobs("Hi")).choice["logprobs"] == logprobs("Hi")["logprobs"]


@pytest.mark.parametrize("second", [("Hm",), ("Hi", " again")], ids=["other words", "the answer's words"])
def test_logprobs_do_not_spell_a_second_thought_that_was_cut_off(second):
    tokens = logprobs("<think>", ".", "</think>", "Hi", "<think>", *second)
    update = fed(Hiding([THINK]), thought("."), answer("Hi"), thought("".join(second)), choice=tokens)
    assert update.choice["logprobs"] is None


def test_the_record_forgets_a_thought_that_became_the_answer():
    stage = Record(keeps_thought=True)
    fed(stage, thought("Hm. "), thought("Hi"), Piece(Kind.RETRACTION, "Hi"), answer("Hi"))
    assert (str(stage.thought), stage.repair) == ("Hm. ", "unclosed_thought")
    assert 0 < stage.thought_at <= stage.answer_at


def test_misreads_are_seen_across_deltas_and_not_after_a_thought():
    def sign(state, *pieces):
        stage = Misreads(Prompt(state, THINK, "local"))
        for piece in pieces:
            fed(stage, piece)
        fed(stage, ending=Ending.FINISHED)
        return stage.sign

    assert sign(PromptState.CLOSED, answer("Hm.</th"), answer("ink>Hi")) == "end_marker_in_answer"
    assert sign(PromptState.CLOSED, answer('It ends at "</think>", you see.')) is None
    assert sign(PromptState.UNDECIDED, thought("Hm."), answer("Use </think>")) is None
    assert sign(PromptState.OPEN, thought("Hi"), Piece(Kind.RETRACTION, "Hi")) == "never_closed"
