"""In every syntax, a grammar allows the valid calls, and the reader reads whatever it allows."""

import functools
import json
import random
from dataclasses import replace
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from support import CORPUS
from support.binding import CLOSED, TAGGED, encoded, offered
from support.rigs import grammars
from thinkproxy.parsers.tool_calls import WELL_KNOWN_CALLS, CallSplitter, CallSyntax, write_calls
from thinkproxy.parsers.tool_calls.grammars import Binding, grammar_for
from thinkproxy.parsers.tool_calls.known import HARMONY
from thinkproxy.templates import probes, sources
from thinkproxy.templates.errors import RenderError
from thinkproxy.templates.profile import discover
from thinkproxy.templates.template import ChatTemplate
from thinkproxy.templates.tool_calls.rendered import CallProber, _Variant
from thinkproxy.templates.tool_calls.samples import NAMES, VALUES


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Place(Closed):
    floor: Annotated[int, Field(ge=-2, le=120)]
    zip: Annotated[str, Field(pattern="^[0-9]{4}$")]


class Booking(Closed):
    at: Place | None = None
    days: int
    note: str
    paid: bool = False
    share: Annotated[float, Field(gt=0, le=1)] = 1
    tags: Annotated[list[Literal["a b", "7"]], Field(max_length=2)] = []
    unit: Literal["celsius", "kelvin"]


BOOK, CLOCK = NAMES
MODELS = {BOOK: Booking, CLOCK: Closed}
BOOKING_TOOLS = offered(**{name: model.model_json_schema() for name, model in MODELS.items()})
LEAST = {"days": 3, "note": VALUES[0], "unit": "kelvin"}
MOST = {"at": {"floor": -2, "zip": "3000"}, "paid": True, "share": 0.5, "tags": ["7", "a b"]} | LEAST
VALID = [
    [(BOOK, LEAST)],
    [(BOOK, MOST | {"note": f"{VALUES[0]} if a < b & c[\"k\"]:\n\tsay('\\n')  # `é` 東京"})],
    [(BOOK, LEAST), (CLOCK, {})],
]
FLAWS = {"unit": "F"}, {"days": "three"}, {"city": "Oslo"}, {"paid": "yes"}, {"share": 2}, {"tags": ["c"]}
INVALID = [[(BOOK, LEAST | flaw)] for flaw in (*FLAWS, {"at": {"floor": 1, "zip": "x"}}, {"at": {"floor": 1}})]
INVALID += [[(BOOK, {"note": VALUES[0], "unit": "kelvin"})]]
OWN_SYNTAXES = [
    *(syntax for syntax in WELL_KNOWN_CALLS if syntax is not HARMONY),
    CallSyntax(shape="json", arguments_key="parameters"),
    CallSyntax(shape="json", call_start="```json\n", call_end="\n```", separator="\n", follows_text=True),
    CallSyntax(shape="json", call_start="<c>", call_end="</c>", name_key=""),
    CallSyntax(shape="json", call_start="@@go", call_end="og@@", strings="python", extra_keys=(("ref", "{id}"),)),
    CallSyntax(shape="name-json", call_start="<go>{name}<with>", call_end="</go>", empty_call="<go>{name}</go>"),
    CallSyntax(shape="name-json", call_start="Action: {name}\nInput: ", separator="\n"),
    CallSyntax(shape="pythonic", section_start="[", call_start="{name}", separator=", ", section_end="]"),
    *(replace(TAGGED, strings=strings) for strings in ("xml", "cdata", "json")),
    replace(TAGGED, argument_end=""),
    replace(TAGGED, argument_start="<~{key}>", argument_end="<~/{key}>", item_key="li"),
]
CORPUS_TEMPLATES = sorted(CORPUS.glob("*/*.jinja")) or [
    pytest.param(None, marks=pytest.mark.skip(reason="the template corpus is not beside the checkout"))
]


def check_turns(check, binding, written):
    """`written` gives a turn with calls, or nothing where a template refuses them."""
    right, wrong = ([text for calls in turns if (text := written(calls))] for turns in (VALID, INVALID))
    assert len(right) >= 2 and len(wrong) == len(INVALID)
    for must_call in False, True:
        check(replace(binding, must_call=must_call), right, wrong)


@functools.cache
def check_samples(syntax, dialect):
    """Whatever the grammar allows is read as valid calls. Strings are lured into holding markers."""
    binding = Binding(dialect=dialect, state=CLOSED, syntax=syntax, tools=encoded(BOOKING_TOOLS), must_call=True)
    interpreter, seeded = grammars.Interpreter(grammar_for(binding).text), random.Random(1)
    for _ in range(6):
        text = interpreter.sample(seeded, [*syntax.markers, BOOK, "days", "null"])
        splitter = CallSplitter(dialect, CLOSED, syntaxes=[syntax], tools=BOOKING_TOOLS, streams=False, bound=True)
        pieces = splitter.feed(text) + splitter.finish()
        calls = [piece.call for piece in pieces if piece.call]
        assert calls, text
        for call in calls:
            assert MODELS[call.name].model_validate_json(call.arguments), text


@pytest.mark.parametrize("syntax", OWN_SYNTAXES, ids=lambda syntax: syntax.summary)
def test_every_syntax_is_bound(check, syntax):
    binding = Binding(state=CLOSED, syntax=syntax, tools=encoded(BOOKING_TOOLS))
    check_turns(check, binding, functools.partial(write_calls, syntax))
    check_samples(syntax, None)


@functools.cache
def learned(path):
    """A template's profile, and a function that has it render a turn with calls."""
    template = ChatTemplate(sources.load(str(path)))

    def render(request):
        try:
            return template.render(request)
        except RenderError:
            return None

    profile = discover(render, template.clues)
    call_prober = CallProber(probes.Prober(render, template.clues), profile.dialect)
    variants = [
        *call_prober._usual_variants,
        *(_Variant(call_prober._render_source, spell, None) for spell in (dict, json.dumps)),
    ]
    variant = next((variant for variant in variants if call_prober._learn(variant)), None)

    @functools.cache
    def turn(calls):
        calls = json.loads(calls)
        if variant is None:  # the template only describes its syntax
            return write_calls(profile.calls, calls)
        text = call_prober._without_header(call_prober._turn(variant, calls))[1]
        cut, ends = call_prober._without_ending(variant, text)
        return text if profile.calls.call_end.endswith(ends) else cut

    return profile, lambda calls: turn(json.dumps(calls))


@pytest.mark.parametrize("path", CORPUS_TEMPLATES, ids=lambda path: path and path.stem)
def test_over_the_corpus_a_templates_own_calls_are_bound(check, path):
    profile, written = learned(path)
    binding = Binding(dialect=profile.dialect, state=CLOSED, syntax=profile.calls, tools=encoded(BOOKING_TOOLS))
    if profile.calls is None:
        assert grammar_for(binding) is None
        return
    check_turns(check, binding, written)
    check_samples(profile.calls, profile.dialect)
