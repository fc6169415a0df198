"""A syntax as data, and the calls and ids that are written from it."""

import re

import pytest
from pydantic import TypeAdapter

from support.call_reading import BERN, TURNS, any_cut, every_syntax
from support.splitting import (
    UNDECIDED,
)
from thinkproxy.parsers.tool_calls import (
    WELL_KNOWN_CALLS,
    CallSyntax,
    call_opening,
    new_call_id,
    write_calls,
)


@every_syntax
def test_what_is_written_is_read_back(syntax):
    among = WELL_KNOWN_CALLS if syntax in WELL_KNOWN_CALLS else [syntax]
    for calls in TURNS:
        assert any_cut(write_calls(syntax, calls), None, UNDECIDED, among) == ("", "", calls)


@every_syntax
def test_an_opening_is_how_a_call_begins(syntax):
    written = syntax.prefill_lead + write_calls(syntax, [BERN])
    anonymous, named = call_opening(syntax), call_opening(syntax, "find")
    assert written.startswith(named)
    assert named.startswith(anonymous)
    assert "find" in named
    assert "find" not in anonymous


@every_syntax
def test_a_syntax_survives_being_stored(syntax):
    adapter = TypeAdapter(CallSyntax)
    assert {adapter.validate_json(adapter.dump_json(syntax))} == {syntax}


def test_new_ids():
    assert new_call_id(CallSyntax(shape="json", id_form="f.{name}:{index}"), "now", 4) == "f.now:4"
    ids = {new_call_id(None, "now", 0) for _ in range(100)}
    assert len(ids) == 100
    assert all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"shape": "yaml"}, "shape must be"),
        ({"shape": "name-json", "call_start": "<c>"}, "must hold {name}"),
        ({"shape": "tagged", "call_start": "<{name}>"}, "argument_start"),
        ({"shape": "json", "arguments_key": "name"}, "arguments_key"),
        ({"shape": "json", "argument_end": "</a>"}, "belong to the shape tagged"),
        ({"shape": "json", "turn_ends": (" ",)}, "blank"),
    ],
)
def test_a_syntax_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        CallSyntax(**settings)
