"""Learning a model's ways from a template that nobody has seen."""

import json

import pytest
from pydantic import TypeAdapter

from support import CORPUS, TEMPLATE, source_of
from support.rendering import renderer
from thinkproxy.parsers import Dialect, PromptState, Splitter, read_prompt
from thinkproxy.templates import probes, sources
from thinkproxy.templates.messages import sketch
from thinkproxy.templates.profile import Profile, discover
from thinkproxy.templates.template import ChatTemplate

MARKERS = [
    ("[PLAN]", "[/PLAN]"),
    ("⟦思⟧", "⟦終⟧"),
    ("<|zig|>", "<|zag|>"),
    ("@@muse@@", "@@/muse@@"),
    ("NOTES:", "MY REPLY:"),
]
TURNS = "{% for m in messages %}<|{{ m.role }}|>\n{{ PAST }}{{ m.content }}<|stop|>\n{% endfor %}"
SHAPES = {
    "history and a switch": ("m.musing and S ~ m.musing ~ E or ''", "S if zork | default(true) else S ~ E"),
    "history, always open": ("m.role == 'assistant' and S ~ m.thinking ~ '\n' ~ E ~ '\n' or ''", "S"),
    "history, nothing prefilled": ("m.reasoning and S ~ '\n' ~ m.reasoning ~ E or ''", "''"),
    "open or closed": ("''", "S if zork else S ~ '\n' ~ E"),
    "open or a lone end": ("''", "S if ponder else E"),
    "undecided or closed": ("''", "S ~ '\n\n' ~ E if zork is false else ''"),
}


def template(past, prefill, start="", end=""):
    head = f"{{% set S = {json.dumps(start[:2])} ~ {json.dumps(start[2:])} %}}{{% set E = {json.dumps(end)} %}}"
    return (
        head
        + TURNS.replace("PAST", past)
        + f"{{% if add_generation_prompt %}}<|assistant|>\n{{{{ {prefill} }}}}{{% endif %}}"
    )


def profile_of(source, with_source=True, **options):
    compiled = ChatTemplate(sources.Checkpoint("test", source))
    return discover(renderer(compiled), compiled.clues if with_source else None, **options)


@pytest.mark.parametrize("markers", MARKERS, ids=lambda markers: markers[0])
@pytest.mark.parametrize("shape", SHAPES)
def test_unseen_markers_built_at_render_time(shape, markers):
    profile = profile_of(template(*SHAPES[shape], *markers))
    assert (profile.dialect.start, profile.dialect.end) == markers
    if "zork" in SHAPES[shape][1]:
        assert (profile.switch.on.kwargs, profile.switch.off.kwargs) == ({"zork": True}, {"zork": False})


def test_the_history_field_and_the_wrapper():
    profile = profile_of(template("m.musing and '[PLAN]' ~ m.musing ~ '[/PLAN]\n[SAY]' or ''", "''"))
    assert (profile.history, profile.dialect.answer_starts, profile.closing) == ("musing", ("[SAY]",), "[/PLAN]\n[SAY]")


@pytest.mark.parametrize(
    ("prefill", "on", "off"),
    [
        ("S ~ E if quick else S", {"quick": False}, {"quick": True}),
        ("S if gear == 'deep' else S ~ E if gear == 'fast' else ''", {"gear": "deep"}, {"gear": "fast"}),
        ("S ~ E if ration | default(-1) == 0 else ''", {"ration": -1}, {"ration": 0}),
    ],
)
def test_switches_of_every_type(prefill, on, off):
    switch = profile_of(template("''", prefill, *MARKERS[0])).switch
    assert json.dumps([switch.on.kwargs, switch.off.kwargs]) == json.dumps([on, off])


def test_a_text_switch_keeps_the_conversation_whole():
    source = source_of("demo-text-switch").replace("/no_think", "#quick").replace("/think", "#deep")
    profile = profile_of(source.replace("think>", "plan>"))
    assert (profile.dialect.start, profile.switch.on.text, profile.switch.off.text) == ("<plan>", "#deep", "#quick")
    assert not profile.shortens


def test_only_effort_levels_that_the_template_accepts():
    check = "{% if reasoning_effort | default('low') not in ('low', 'xhigh') %}{{ raise_exception('no') }}{% endif %}"
    profile = profile_of(check + "{{ reasoning_effort }}" + source_of())
    assert [profile.effort(level)["reasoning_effort"] for level in ("minimal", "medium", "high")] == [
        "low",
        "low",
        "xhigh",
    ]


@pytest.mark.parametrize(
    "prefill", ["''", "'<answer>'", "'<|lang|><|' ~ lang ~ '|>' if lang else ''", "'```json' if as_json else ''"]
)
def test_nothing_is_found_in_a_template_that_does_not_reason(prefill):
    assert not profile_of(template("''", prefill)).reasons


@pytest.mark.parametrize(
    "source",
    [
        "Put your plan in <plan></plan>, and <judge>verdicts</judge> last." + template("''", "''"),
        template("''", "''").replace("<|{{ m.role }}|>", "<analyst>").replace("<|assistant|>", "<analyst>"),
        template("''", "''").replace("m.content", "m.content.split('</search>')[-1]"),
        template("m.mood and '<mood>' ~ m.mood ~ '</mood>' or ''", "''"),
        template("''", "'<lang>' ~ lang ~ '</lang>' if lang else ''"),
    ],
    ids=range(5),
)
def test_other_tags_are_not_taken_for_markers(source):
    assert not profile_of(source).reasons


@pytest.mark.parametrize("prefill", ["'<think>\\nOkay, '", "'<think effort=\"' ~ effort | default('low') ~ '\">'"])
def test_a_prompt_is_open_although_more_follows_the_start_marker(prefill):
    source = template("m.reasoning and '<think>' ~ m.reasoning ~ '</think>' or ''", prefill)
    assert profile_of(source).default is PromptState.OPEN


def test_an_unseen_format_of_several_messages():
    past = "m.thinking and '<|ch|>cot<|body|>' ~ m.thinking ~ '<|fin|><|assistant|>\\n<|ch|>reply<|body|>' or ''"
    dialect = profile_of(template(past, "''")).dialect
    splitter = Splitter(dialect)
    pieces = (
        splitter.feed("<|ch|>cot<|body|>Hm.<|fin|><|assistant|>\n<|ch|>reply<|body|>reply soon") + splitter.finish()
    )
    assert [piece.text for piece in pieces] == ["Hm.", "reply soon"]


def test_a_marker_in_a_message_is_no_switch():
    source = "{% for m in messages %}<|begin|>{{ m.role }}{{ m.content }}<|end|>{% endfor %}<|begin|>assistant"
    assert profile_of("{% set unused = '<|begin|>assistant<|think|>' %}" + source).switch is None


def test_a_template_that_insists_on_a_system_message():
    check = "{% if messages[0].role != 'system' %}{{ raise_exception('no') }}{% endif %}"
    assert profile_of(check + source_of()).switch


def test_a_renderer_without_its_source_will_do():
    profile = profile_of(source_of().replace("<think>", "[PLAN]").replace("</think>", "[/PLAN]"), with_source=False)
    assert (profile.dialect.end, profile.switch.off.kwargs) == ("[/PLAN]", {"enable_thinking": False})


def test_response_template_metadata_needs_no_trace_in_the_template():
    fields = {
        "thinking": {"open_pattern": r"\s*<\|hm\|>\n?", "close": ["<|ok|>"]},
        "content": {"open": "<a>", "close": "</a>"},
    }
    dialect = profile_of(template("''", "''"), response_template={"fields": fields}).dialect
    assert dialect.markers == ("<|hm|>", "<|ok|>", "<a>", "</a>")


@pytest.mark.parametrize("name", ["deepseek-v3.2", "deepseek-v4", "kimi-k3"])
def test_built_in_templates_have_a_switch(name):
    switch = profile_of(source_of(name)).switch
    assert (switch.on.kwargs, switch.on.state, switch.off.state) == (
        {"thinking": True},
        PromptState.OPEN,
        PromptState.CLOSED,
    )


either_way = pytest.mark.parametrize("with_source", [True, False], ids=["source", "rendered only"])
PLAIN = template("''", "''")


def refusing(condition):
    return "{% for m in messages if " + condition + " %}{{ raise_exception('no') }}{% endfor %}"


@either_way
@pytest.mark.parametrize(
    ("head", "name", "on", "off"),
    [
        (
            "{{ {'none': 'A', 'high': 'B'}[reasoning_effort | default('none')] + '' }}",
            "reasoning_effort",
            "high",
            "none",
        ),
        ("Effort: {{ reasoning_effort | default('none') }}", "reasoning_effort", "high", "none"),
        (
            "{{ 'Be quick' if reasoning_effort == 'none' else reasoning_effort or 'low' }}",
            "reasoning_effort",
            "low",
            "none",
        ),
        (
            "{{ 'Ponder' if thinking_mode == 'enabled' else 'Do not' if thinking_mode == 'disabled' }}",
            "thinking_mode",
            "enabled",
            "disabled",
        ),
    ],
    ids=["checked", "printed, off by default", "printed, with a case for off", "a mode"],
)
def test_a_word_switches_although_the_ending_stays(head, name, on, off, with_source):
    switch = profile_of(head + PLAIN, with_source).switch
    assert (switch.on.kwargs, switch.off.kwargs) == ({name: on}, {name: off})


@either_way
@pytest.mark.parametrize(
    "head", ["Effort: {{ reasoning_effort | default('medium') }}", "{{ 'Try hard' if reasoning_effort == 'high' }}"]
)
def test_an_effort_is_no_switch_where_none_is_not_known(head, with_source):
    assert profile_of(head + PLAIN, with_source).switch is None


def test_an_effort_that_renders_as_off_is_no_level():
    head = (
        "{{ 'Ponder' if reasoning_effort == 'high' else 'Do not' if reasoning_effort in ('none', 'low') else 1 / 0 }}"
    )
    assert list(profile_of("{% set reasoning_effort = reasoning_effort or 'none' %}" + head + PLAIN).efforts) == [
        "high"
    ]


def test_a_family_is_known_by_its_other_spelling():
    source = PLAIN.replace("m.content", "m.content.split('<|channel>')[0].replace('<channel|>', '')")
    profile = profile_of(source)
    assert (profile.dialect.end, profile.opening) == ("<channel|>", "<|channel>thought\n")


@pytest.mark.parametrize(
    ("prefill", "opening", "closing"),
    [
        ("S ~ '\n\n' ~ E ~ '\n' if zork is false else ''", "\n", "\n</think>\n"),
        ("S ~ '\n' if zork else S ~ E", "\n", "\n</think>"),
        ("S if zork else S ~ E", "", "</think>"),
        ("S ~ '\n' if zork else E ~ '\n\n'", "\n", "\n</think>\n\n"),
        ("S ~ ' Skip it.\n\n' ~ E ~ ' ' if zork is false else ''", " ", "\n\n</think> "),
        ("S ~ '\n'", "\n", "\n</think>"),
        ("S", "", "\n</think>"),
    ],
)
def test_whitespace_is_learned_from_prefills(prefill, opening, closing):
    profile = profile_of(template("''", prefill, "<think>", "</think>"))
    assert (profile.opening, profile.closing) == ("<think>" + opening, closing)


def test_a_past_thought_shows_whitespace_better_than_a_prefill():
    prefill, markers = "S ~ '\n' if zork else S ~ E", ("<think>", "</think>")
    from_field = template("m.reasoning and S ~ m.reasoning ~ ' ' ~ E ~ '\n' or ''", prefill, *markers)
    from_text = template("''", prefill, *markers).replace("m.content", "m.content.replace(E, ' ' ~ E ~ '\n')")
    for source in from_field, from_text:
        profile = profile_of(source)
        assert (profile.opening, profile.closing) == ("<think>", " </think>\n")


@either_way
@pytest.mark.parametrize("turns", ["m.role == 'assistant'", "m.tool_calls"])
def test_a_template_that_insists_on_a_reasoning_field(turns, with_source):
    source = template("m.reasoning and S ~ m.reasoning ~ E or ''", "''", *MARKERS[0])
    profile = profile_of(refusing(f"{turns} and m.reasoning is undefined") + source, with_source)
    assert (profile.needs_thought_field, profile.history, profile.turn_ends) == (True, "reasoning", ("<|stop|>",))
    assert profile.dialect.markers == MARKERS[0]
    assert not profile_of(refusing(turns) + source, with_source).needs_thought_field


@pytest.mark.parametrize(
    ("source", "several", "late"),
    [
        (PLAIN, True, True),
        (refusing("m.role == 'system' and m is not sameas messages[0]") + PLAIN, False, False),
        (PLAIN.replace("m.content", "m.content if loop.first or m.role != 'system'"), False, False),
        (refusing("m.role == 'tool' and messages[-1].role == 'system'") + PLAIN, True, False),
        (refusing("m.role == 'tool'") + PLAIN, True, True),
        ("{{ raise_exception('never') }}", True, True),
    ],
    ids=["any", "refused", "dropped", "not after a result", "no tools at all", "nothing renders"],
)
def test_which_system_messages_are_taken(source, several, late):
    profile = profile_of(source)
    assert (profile.takes_several_systems, profile.takes_late_system) == (several, late)


def framed(header, closer, call=""):
    turn = header + "{{ m.content }}{% for c in m.tool_calls %}" + call + "{% endfor %}" + closer
    prompt = "{% if add_generation_prompt %}" + header.replace("{{ m.role }}", "assistant") + "{% endif %}"
    return "Never write <|secret|>.{% for m in messages %}" + turn + "{% endfor %}" + prompt


CALLED = "<|call|>{{ c.function.name }}<|call_end|>"


@pytest.mark.parametrize(
    ("source", "ends", "frames"),
    [
        (framed("<|go|>{{ m.role }}<|text|>", "<|stop|>\n", CALLED), ["<|stop|>"], {"<|go|>", "<|text|>"}),
        (framed("<|{{ m.role }}|>", "", CALLED), ["<|user|>", "<|tool|>"], {"<|assistant|>"}),
        (
            framed("<|go|>", "{{ '<|wait|>' if m.tool_calls else '<|stop|>' }}", CALLED),
            ["<|stop|>", "<|wait|>"],
            {"<|go|>"},
        ),
        (framed("<|go|>", "{{ '' if m.tool_calls else '<|stop|>' }}", CALLED), ["<|stop|>"], {"<|go|>"}),
        (framed("<|go|><|to|>", "<|stop|>", "<|to|>{{ c.function.name }}"), ["<|stop|>"], {"<|go|>"}),
        (framed("<{{ m.role }}>[TEXT]", "</{{ m.role }}>"), ["</assistant>"], set()),
        (framed("]g]{{ m.role }}\n", "[s[\n"), ["[s["], set()),
        (framed("### {{ m.role }}:\n", "\n\n"), [], set()),
        (refusing("m.role == 'assistant'") + framed("<|go|>", "<|stop|>"), ["<|stop|>"], {"<|go|>"}),
    ],
    ids=[
        "closed",
        "headers only",
        "own end for calls",
        "no end for calls",
        "shared with calls",
        "markup",
        "odd",
        "prose",
        "one turn",
    ],
)
def test_the_tokens_around_turns(source, ends, frames):
    profile = profile_of(source, with_source=False)
    assert (list(profile.turn_ends), profile.frame_tokens) == (ends, frames)


def test_no_part_of_a_marker_is_a_turns_token():
    dialect = Dialect(starts=("<|go|>think",), ends=("<|over|>",), answer_ends=("<|said|>",))
    profile = profile_of(framed("<|go|>{{ m.role }}", "<|said|><|stop|>"), markers=dialect, eos="<|over|>")
    assert (profile.turn_ends, profile.frame_tokens) == (("<|stop|>",), set())


def test_the_eos_token_is_the_checkpoints_or_else_a_usual_one():
    source = framed("{{ m.role }}: ", "{{ eos_token }}")
    assert profile_of(source, eos="<fin>").turn_ends == ("<fin>",)
    assert "</s>" in profile_of(source).turn_ends
    named = ChatTemplate(sources.Checkpoint("test", source, named_tokens={"eos_token": "<fin>"}))
    assert discover(renderer(named), named.clues).turn_ends == ("<fin>",)


@pytest.mark.parametrize("name", [*sources.builtin_names(), TEMPLATE])
def test_a_profile_survives_json(name):
    profile, stored = profile_of(source_of(name)), TypeAdapter(Profile)
    restored = stored.validate_json(stored.dump_json(profile))
    assert restored == profile
    assert restored.default is profile.default
    assert json.dumps(restored.switch.off.kwargs) == json.dumps(profile.switch.off.kwargs)  # False is not 0


def test_shortening_looks_only_at_the_ends_of_a_conversation():
    ends = [probes.system("first"), probes.user(), *probes.tool_turn(probes.assistant()), probes.system("last")]
    untouchable = [None] * 1000
    messages = [ends[0], probes.user("old"), *untouchable, *ends[1:]]
    assert sketch({"messages": messages}, shorten=True) == {"messages": ends}


def corpus():
    if not CORPUS.exists():
        return [
            pytest.param(None, None, marks=pytest.mark.skip(reason="the template corpus is not beside the checkout"))
        ]
    return [
        pytest.param(name, entry, id=name) for name, entry in json.loads((CORPUS / "models.json").read_text()).items()
    ]


@pytest.mark.parametrize(("name", "entry"), corpus())
def test_over_the_corpus_markers_are_right_and_shortening_keeps_the_state(name, entry):
    compiled = ChatTemplate(sources.load(str(CORPUS / "templates" / f"{name}.jinja")))
    render = renderer(compiled)
    profile = discover(render, compiled.clues)
    if entry["end"] is None or entry["end"] in compiled.checkpoint.template:
        assert (profile.dialect and profile.dialect.end) == entry["end"]
    stored = TypeAdapter(Profile)
    assert stored.validate_json(stored.dump_json(profile)) == profile
    if profile.dialect:
        assert profile.opening.startswith(profile.dialect.start)
        assert profile.closing.lstrip().startswith(profile.dialect.end)
    padded = "x " * 600 + "/no_think" + " x" * 600
    loop = probes.tool_turn(probes.assistant("") | {"reasoning_content": "Hm."}) * 10
    chat = [probes.user(padded), probes.assistant()] * 8
    late = probes.system(padded)
    for messages in (
        [probes.system(padded), probes.user(), *loop],
        [*chat, probes.user()],
        [*chat, probes.user(), *loop],
        [*chat, probes.user(), late],
        [*chat, late, probes.user()],
        [*chat, probes.user(), *loop, late],
        [*chat, probes.user(), *loop[:2], late, *loop],
    ):
        for kwargs in {json.dumps(prompt["kwargs"]) for prompt in entry["prompts"]}:
            request = {"messages": messages, "tools": probes.TOOLS * 2, "chat_template_kwargs": json.loads(kwargs)}
            if (whole := render(request)) is not None:
                short = render(sketch(request, shorten=profile.shortens))
                assert read_prompt(short, profile.dialect) == read_prompt(whole, profile.dialect)
                assert len(short) < len(whole) or not profile.shortens
