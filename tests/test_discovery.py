"""Learning a model's ways from a template that nobody has seen."""

import json

import pytest

from support import CORPUS, source_of
from thinkproxy.parsers import PromptState, Splitter, read_prompt
from thinkproxy.templates import probes, sources
from thinkproxy.templates.errors import RenderError
from thinkproxy.templates.messages import sketch
from thinkproxy.templates.profile import discover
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


def renderer(compiled):
    def render(request):
        try:
            return compiled.render(request)
        except RenderError:
            return None

    return render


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
    padded = "x " * 600 + "/no_think" + " x" * 600
    loop = probes.tool_turn(probes.assistant("") | {"reasoning_content": "Hm."}) * 10
    chat = [probes.user(padded), probes.assistant()] * 8
    for messages in (
        [probes.system(padded), probes.user(), *loop],
        [*chat, probes.user()],
        [*chat, probes.user(), *loop],
    ):
        for kwargs in {json.dumps(prompt["kwargs"]) for prompt in entry["prompts"]}:
            request = {"messages": messages, "tools": probes.TOOLS * 2, "chat_template_kwargs": json.loads(kwargs)}
            if (whole := render(request)) is not None:
                short = render(sketch(request, shorten=profile.shortens))
                assert read_prompt(short, profile.dialect) == read_prompt(whole, profile.dialect)
                assert len(short) < len(whole) or not profile.shortens
