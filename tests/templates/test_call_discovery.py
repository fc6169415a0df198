"""Learning a call syntax from templates that nobody has seen."""

import pytest

from support.call_reading import BERN, TOOLS, TURNS, any_cut
from support.rendering import renderer
from thinkproxy.parsers import PromptState, read_prompt
from thinkproxy.parsers.tool_calls import CallSyntax, call_opening, new_call_id, write_calls
from thinkproxy.templates.profile import discover
from thinkproxy.templates.sources import Checkpoint
from thinkproxy.templates.template import ChatTemplate

FRAME = """
{%- if tools %}<|system|>INSTRUCTIONS {{ tools | tojson }}<|stop|>{% endif -%}
{%- for m in messages -%}
  <|{{ m.role }}|>{{ m.content }}
  {%- if m.tool_calls %}BEFORE{% for c in m.tool_calls -%}
    {%- set name, args, json = c.function.name, c.function.arguments, c.function.arguments | tojson -%}
    CALL{% if not loop.last %}BETWEEN{% endif -%}
  {%- endfor %}AFTER{% endif -%}
  {{- "STOP" if m.tool_calls else "<|stop|>" -}}
{%- endfor -%}
{%- if add_generation_prompt %}<|assistant|>{% endif -%}
"""
TEXT = "{{ v if v is string else v | tojson }}"


def each(argument, between=""):
    return f"{{% for k, v in args.items() %}}{argument}{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}"


def source(call, before="", between="", after="", stop="<|stop|>", instructions="Tools:"):
    parts = {"INSTRUCTIONS": instructions, "BEFORE": before, "BETWEEN": between, "AFTER": after, "STOP": stop}
    text = FRAME.replace("CALL", call)
    for name, part in parts.items():
        text = text.replace(name, part)
    return text.replace("¶", "{{ '\\n' }}")


NESTED = """{%- macro tree(v) -%}
{%- if v is mapping %}{% for k, x in v.items() %}<~{{ k }}>{{ tree(x) }}<~/{{ k }}>{% endfor -%}
{%- elif v is iterable and v is not string %}{% for x in v %}<~li>{{ tree(x) }}<~/li>{% endfor -%}
{%- else %}{{ v if v is string else v | tojson }}{% endif -%}
{%- endmacro -%}"""
LOOSE = """{%- macro loose(v) -%}
{%- if v is mapping %}{{ '{' }}
  {%- for k, x in v.items() %}{{ k }}: {{ loose(x) }}{{ ', ' if not loop.last }}{% endfor %}}
{%- elif v is string %}¦¦{{ v }}¦¦{% else %}{{ v | tojson }}{% endif -%}
{%- endmacro -%}"""
KEYWORDS = "{{ name }}(" + each("{{ k }}={{ v | tojson }}", ", ") + ")"
TEMPLATES = {
    "an object": source('⟦do⟧{"verb": "{{ name }}", "with": {{ json }}}⟦od⟧'),
    "arguments first, and an id": source('@@go@@{"in": {{ json }}, "ref": "{{ c.id }}", "op": "{{ name }}"}@@og@@'),
    "an array, with a stop of its own": source(
        '{"f": "{{ name }}", "a": {{ json }}}', "<|acts|>[", ",", "]", "<|wait|>"
    ),
    "an object in an object": source('<act>{"kind": "fn", "fn": {"name": "{{ name }}", "args": {{ json }}}}</act>'),
    "an object in a fence": source('¶```action¶{"tool": "{{ name }}", "input": {{ json }}}¶```'),
    "no marker": source('{"tool": "{{ name }}", "input": {{ json }}}', "¶", "¶"),
    "arguments as text": source('<x>{"name": "{{ name }}", "arguments": {{ "" + args }}}</x>'),
    "words": source("¶Action: {{ name }}¶Action Input: {{ json }}"),
    "a counter": source("«{{ loop.index }}·{{ name }}»{{ json }}«/»", "«all»", "", "«/all»"),
    "an id first": source("[RUN]{{ c.id }}[OF]{{ name }}[ON]{{ json }}[NUR]"),
    "the name in an attribute": source('<use what="{{ name }}">{{ json }}</use>', "<uses>¶", "¶", "¶</uses>"),
    "the name alone": source("{{ name }}¶{{ json }}", "¶", "¶"),
    "no body without arguments": source(
        "<go>{{ name }}{% if args %}<with>{{ json }}{% endif %}</go>", "<all>", "", "</all>"
    ),
    "no wrapper without arguments": source(
        "<f {{ name }}>{% if args %}<in>" + each("<a {{ k }}>" + TEXT + "</a>") + "</in>{% endif %}</f>"
    ),
    "bare keys": LOOSE + source("<|fn>{{ name }}{{ loose(args) }}<fn|>"),
    "a list of Python calls": source(KEYWORDS, "[", ", ", "]"),
    "lines of Python calls": source(KEYWORDS, "<py>", "¶", "</py>"),
    "a Python call in tags": source("◁run▷" + KEYWORDS + "◁/run▷"),
    "odd brackets": source("⟪{{ name }}⟫" + each("⟨{{ k }}⟩" + TEXT + "⟨/⟩") + "⟪/⟫"),
    "square brackets": source("[[call {{ name }}]]¶" + each("[[set {{ k }}]]¶" + TEXT + "¶[[/set]]¶") + "[[/call]]"),
    "percent signs": source("%%do {{ name }}%%" + each("%%key {{ k }}%%" + TEXT + "%%end%%") + "%%done%%"),
    "the name as a tag": source("<{{ name }}>¶" + each("<{{ k }}>" + TEXT + "</{{ k }}>¶") + "</{{ name }}>", "", "¶"),
    "the name in its own tag": source(
        "<do><what>{{ name }}</what>" + each("<k>{{ k }}</k><v>" + TEXT + "</v>") + "</do>"
    ),
    "nested tags": NESTED + source("<job {{ name }}>{{ tree(args) }}</job>"),
    "a type where it is no string": source(
        "<f {{ name }}>" + each("<a {{ k }}{{ ' json' if v is not string }}>" + TEXT + "</a>") + "</f>"
    ),
    "a type as the tag": source(
        "<f {{ name }}>"
        + each("{% set t = 'str' if v is string else 'val' %}<{{ t }} {{ k }}>" + TEXT + "</{{ t }}>")
        + "</f>"
    ),
    "entities": source(
        '<f n="{{ name }}">' + each('<a n="{{ k }}">{{ (v if v is string else v | tojson) | e }}</a>') + "</f>"
    ),
    "JSON values": source("<f {{ name }}>" + each("<a {{ k }}>{{ v | tojson }}</a>", ";") + "</f>"),
    "keys beside the name": source('<a>{"tool": "{{ name }}"' + each(', "{{ k }}": {{ v | tojson }}') + "}</a>"),
    "a Python dict": source("<a>{'name': '{{ name }}', 'arguments': {{ args }}}</a>"),
    "a name, then a Python dict": source("<a>{{ name }}<b>{{ args }}</a>"),
    "options": source("<sh>{{ name }}" + each(" --{{ k }} {{ v | tojson }}") + "</sh>"),
    "values without a closer": source("<|c|>{{ name }}" + each("¶<|k|>{{ k }}¶" + TEXT) + "¶<|done|>"),
    "only a separator": source("<|c|>{{ name }}<|a|>" + each("{{ k }}<|is|>" + TEXT, "<|and|>") + "<|done|>"),
    "CDATA for each string": source(
        "<f {{ name }}>" + each("<a {{ k }}>{{ '<![CDATA[' ~ v ~ ']]>' if v is string else v | tojson }}</a>") + "</f>"
    ),
    "lines of keys": source("<f>{{ name }}¶" + each("{{ k }} = {{ v | tojson }}¶") + "</f>"),
}


def compiled(text):
    return ChatTemplate(Checkpoint(origin="test", template=text))


def learn(text, **options):
    return discover(renderer(compiled(text)), **options)


def output(text, calls, content=""):
    """What a model trained on the template would write, with the token that ends its turn."""
    entries = [
        {"id": f"abcdefgh{i}", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    turn = {"role": "assistant", "content": content, "tool_calls": entries}
    text = text.replace('"" + args', "json")
    return compiled(text).render({"messages": [turn], "add_generation_prompt": False}).removeprefix("<|assistant|>")


@pytest.mark.parametrize("name", TEMPLATES)
def test_an_unseen_syntax_is_learned_without_the_source(name):
    profile = learn(TEMPLATES[name])
    assert (profile.calls_found_by, profile.renders_calls) == ("rendering a past call", True)
    setup = None, PromptState.UNDECIDED, [profile.calls]
    for calls in TURNS:
        text = output(TEMPLATES[name], calls)
        for written in text, text.rpartition("<|")[0], write_calls(profile.calls, calls):
            assert any_cut(written, *setup) == ("", "", calls), written
    assert any_cut(output(TEMPLATES[name], [BERN], "Let me find out."), *setup) == ("", "Let me find out.", [BERN])
    assert write_calls(profile.calls, [BERN]).startswith(call_opening(profile.calls, "find")) or "id" in name


@pytest.mark.parametrize("name", ["an object", "an array, with a stop of its own", "odd brackets"])
def test_a_template_that_takes_one_call_at_a_time(name):
    refusal = "{% for m in messages if m.tool_calls and m.tool_calls[1:] %}{{ raise_exception('One.') }}{% endfor %}"
    syntax = learn(refusal + TEMPLATES[name]).calls
    assert any_cut(output(TEMPLATES[name], TURNS[2]), syntaxes=[syntax]) == ("", "", TURNS[2])


def test_a_server_that_refuses_to_end_on_the_assistant():
    render = renderer(compiled(TEMPLATES["an object"]))
    profile = discover(lambda request: None if request["messages"][-1]["role"] == "assistant" else render(request))
    assert profile.calls == learn(TEMPLATES["an object"]).calls


def test_a_template_that_shows_only_the_calls_that_were_answered():
    profile = learn(TEMPLATES["an object"].replace("if m.tool_calls %}", "if m.tool_calls and not loop.last %}"))
    assert (profile.calls, profile.renders_calls) == (learn(TEMPLATES["an object"]).calls, True)


def test_a_closer_is_not_taken_for_the_token_that_ends_the_turn():
    assert learn(source("<do {{ name }}>{{ json }}</do>", stop="")).calls.call_end == "</do>"


@pytest.mark.parametrize("argument", ['<a n="{{ loop.index }}" k="{{ k }}">{{ v }}</a>', "¶{{ k }}: {{ v }}"])
def test_no_syntax_is_better_than_one_that_would_misread_values(argument):
    assert learn(source("<f {{ name }}>" + each(argument) + "¶</f>")).calls is None


def test_a_template_that_shows_calls_only_beside_a_null_content():
    text = TEMPLATES["an object"].replace("if m.tool_calls %}", "if m.tool_calls and m.content is none %}")
    profile = discover(renderer(compiled(text)), compiled(text).clues)
    assert (profile.calls.call_start, profile.renders_calls) == ("⟦do⟧", False)


def test_a_template_that_leaves_a_lone_call_unended():
    lone = source(
        "<c>{{ name }}<a>{{ json }}</a></c>", "<all>", after="{{ '</all><|stop|>' if m.tool_calls[1:] }}", stop=""
    )
    syntax = learn(lone).calls
    for calls in TURNS:
        assert any_cut(output(lone, calls), syntaxes=[syntax]) == ("", "", calls)


def test_a_template_that_shows_only_the_id_gets_the_name_in_it():
    syntax = learn(source("<|c|>{{ c.id }}<|a|>{{ json }}<|e|>")).calls
    assert any_cut('<|c|>functions.find:7<|a|>{"city": "Bern"}<|e|>', syntaxes=[syntax])[2] == [BERN]
    assert new_call_id(syntax, "find", 8) == "functions.find:8"


@pytest.mark.parametrize(
    ("example", "written"),
    [
        (
            'Answer in <ask></ask> tags:\n<ask>\n{"tool": <the tool>, "input": <an object>}\n</ask>',
            '<ask>{"tool": "find", "input": {"city": "Bern"}}</ask>',
        ),
        (
            '[DO][{"name": "a", "arguments": {"b": 1}}, ...][/DO]',
            '[DO][{"name": "find", "arguments": {"city": "Bern"}}][/DO]',
        ),
        (
            '<use>\n<tool_name>tool name here</tool_name>\n<input>\n{"a": "b"}\n</input>\n</use>',
            '<use><tool_name>find</tool_name><input>{"city": "Bern"}</input></use>',
        ),
        (
            '<run><fn id="$TOOL_NAME"><p id="param-name">value</p><p id="param-name-2">value 2</p>...</fn></run>',
            '<run><fn id="find"><p id="city">Bern</p></fn></run>',
        ),
        ("<do>{'in': <args>, 'op': <tool-name>}</do>", '<do>{"op": "find", "in": {"city": "Bern"}}</do>'),
        ('Say <|do|>[{"name": <it>, "args": {...}}]', '<|do|>[{"name": "find", "args": {"city": "Bern"}}]'),
        ('So:\n%do\n{"name": <it>, "args": {...}}\n%od\nOK?', '%do {"name": "find", "args": {"city": "Bern"}} %od'),
        ("<do>[func_name1(key=value, ...), func_name2(...)]</do>", '<do>[find(city="Bern")]</do>'),
        ("<do=example_tool_name><args-json-object></do>", '<do=find>{"city": "Bern"}</do>'),
        ("[do=TOOL_NAME][set=ARG_NAME]value[/set][/do]", "[do=find][set=city]Bern[/set][/do]"),
        *(
            (form % '<do>{"name": <it>, "args": <them>}</do>', '<do>{"name": "find", "args": {"city": "Bern"}}</do>')
            for form in (
                "<example>%s</example>",
                "<NOTE>Call them like this: %s</NOTE>",
                'A result is <got>{"name": <tool-name>, "content": {...}}</got>, and a call %s',
                'A tool is <def>{"name": <tool-name>, "parameters": <its schema>}</def>, and a call %s',
            )
        ),
    ],
)
def test_the_example_in_the_instructions_counts_where_no_call_is_rendered(example, written):
    profile = learn(source("", instructions="{% raw %}" + example + "{% endraw %}¶"))
    assert (profile.calls_found_by, profile.renders_calls) == ("the template's example", False)
    assert any_cut(written, syntaxes=[profile.calls]) == ("", "", [BERN])


@pytest.mark.parametrize(
    ("field", "written"),
    [
        (
            {"open": "<do>", "close": "</do>", "content": "json"},
            '<do>{"name": "find", "arguments": {"city": "Bern"}}</do>',
        ),
        ({"open": ["<do>"], "close": "</do>", "content": "python-call-list"}, "<do>[find(city='Bern')]</do>"),
        (
            {
                "open_pattern": r"<\|do\|>(?P<name>\w+)",
                "close": "<|od|>",
                "content": "json",
                "content_args": {"unquoted_keys": True, "string_delims": [["~", "~"]]},
            },
            "<|do|>find{city:~Bern~}<|od|>",
        ),
        (
            {
                "open_pattern": r"\s*<do (?P<name>[^>)]+)>",
                "close_pattern": r"</do>\s*",
                "content": "xml-inline",
                "content_args": {"tag_pattern": r"<a (?P<key>\w+)>\s*(?P<value>.*?)\s*</a>"},
            },
            "<do find><a city>\nBern\n</a></do>",
        ),
    ],
)
def test_a_checkpoint_may_declare_the_syntax(field, written):
    profile = learn(TEMPLATES["an object"], response_template={"fields": {"tool_calls": field}})
    assert profile.calls_found_by == "response_template metadata"
    assert any_cut(written, syntaxes=[profile.calls]) == ("", "", [BERN])


@pytest.mark.parametrize(
    "field", [3, {}, {"open_pattern": "(a+)+b", "content": "json"}, {"open": "⟦do⟧", "content": "kv-lines"}]
)
def test_a_declaration_that_is_of_no_use_is_passed_over(field):
    profile = learn(TEMPLATES["an object"], response_template={"fields": {"tool_calls": field}})
    assert profile.calls_found_by == "rendering a past call"


def test_the_operators_syntax_wins():
    own = CallSyntax(shape="json", call_start="<mine>")
    profile = learn(TEMPLATES["an object"], calls=own)
    assert (profile.calls, profile.calls_found_by) == (own, "config file")


def test_a_template_with_no_sign_of_tools_is_not_said_to_ignore_calls():
    for profile in learn("{% for m in messages %}{{ m.content }}{% endfor %}"), discover(lambda _: None):
        assert (profile.calls, profile.calls_found_by, profile.renders_calls) == (None, "", True)


CHANNELS = """
{%- for m in messages -%}
  {%- if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif -%}
  {%- for c in (m.tool_calls or [])[:1] -%}
    <|start|>assistant to=functions.{{ c.function.name }}<|channel|>commentary<|message|>
    {{- c.function.arguments | tojson }}<|call|>
  {%- else -%}
    <|start|>{{ m.role }}{{ "<|channel|>final" if m.role == "assistant" }}<|message|>{{ m.content }}<|end|>
  {%- endfor -%}
{%- endfor -%}
{{- "<|start|>assistant" if add_generation_prompt -}}
"""


def test_a_forced_call_follows_the_thought_as_the_template_has_it():
    profile, template = learn(CHANNELS), compiled(CHANNELS)
    forced = profile.opening + "Hm." + profile.closing_before_call + call_opening(profile.calls, "find")
    turn = {"role": "assistant", "thinking": "Hm.", "tool_calls": [{"function": {"name": "find", "arguments": {}}}]}
    assert forced in template.render({"messages": [turn], "tools": TOOLS})
    state, dialect = read_prompt("<|start|>assistant", profile.dialect)
    assert any_cut(forced + '{"city": "Bern"}', dialect, state, [profile.calls]) == ("Hm.", "", [BERN])


def test_a_header_with_other_names_may_put_its_channel_first_too():
    profile = learn(CHANNELS.replace("functions.", "procs.").replace("<|call|>", "<|go|>"))
    text = '<|channel|>commentary to=procs.find <|constrain|>json<|message|>{"city": "Bern"}<|go|>'
    assert any_cut(text, profile.dialect, PromptState.UNDECIDED, [profile.calls]) == ("", "", [BERN])


def test_learning_takes_few_renderings():
    render, asked = renderer(compiled(TEMPLATES["odd brackets"])), []
    discover(lambda request: asked.append(request) or render(request))
    assert 0 < sum(len(request.get("tools", ())) == 2 for request in asked) <= 7
