from copy import deepcopy

from thinkproxy.app.generation.calls import CallPart, MadeCall


def made_of(*fragments):
    call = MadeCall()
    for fields in fragments:
        call.add(CallPart(0, fields))
    return call


def test_fragments_add_up_and_are_left_unchanged():
    fragments = [
        {"index": 3, "id": None, "function": {"arguments": None}},
        {"index": 3, "id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x"'}},
        {"index": 3, "type": None, "other": None, "function": {"name": None, "arguments": ": 1}"}},
    ]
    before = deepcopy(fragments)
    function = {"name": "f", "arguments": '{"x": 1}'}
    assert made_of(*fragments).whole(0) == {"index": 0, "id": "a", "type": "function", "function": function}
    assert fragments == before


def test_a_name_that_is_given_again_replaces_the_first():
    call = made_of({"function": {"name": "get"}}, {"function": {"name": "get_time", "arguments": ""}})
    assert (call.name, call.whole(0)) == ("get_time", {"function": {"name": "get_time", "arguments": ""}})


def test_arguments_given_as_an_object_stay_one():
    call = made_of({"function": {"name": "f", "arguments": {"x": 1}}})
    assert (call.whole(0)["function"]["arguments"], call.arguments) == ({"x": 1}, '{"x":1}')


def test_an_object_that_follows_the_name_is_not_lost():
    call = made_of({"function": {"name": "f", "arguments": ""}}, {"function": {"arguments": {"x": 1}}})
    assert call.whole(0)["function"] == {"name": "f", "arguments": '{"x":1}'}


def test_a_call_of_another_type_gains_no_function():
    custom = {"id": "a", "type": "custom", "custom": {"name": "shell", "input": "ls"}}
    assert made_of(custom).whole(0) == custom
