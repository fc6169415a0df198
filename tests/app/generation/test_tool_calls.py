"""Tool calls through the whole proxy: unseen tags, forced choices on each API, and the operator's options."""

import json
from pathlib import Path

import pytest

from support import CALL, OFF, ROOT, TOOLS, both_ways, proxy, source_of
from support.rigs import llama, standin
from thinkproxy.app.config import load_config
from thinkproxy.app.errors import SetupError

OSLO = ("weather", {"city": "Oslo"})
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "properties": {}}}}
FUNCTIONS = [tool["function"] for tool in (*TOOLS, CLOCK)]

# No model has these tags, and the stand-in's own parser leaves them in the text.
UNSEEN_CALL = "<|act|>weather\n<|slot|>city<|is|>Oslo<|ok|><|done|>"
SPECIAL = ("<|act|>", "<|slot|>", "<|is|>", "<|ok|>", "<|done|>")
TURNS = """
{%- if tools %}<|system|>{{ tools | tojson }}<|end|>{% endif %}
{%- for message in messages %}<|{{ message.role }}|>
  {%- if message.reasoning_content %}THOUGHT{% endif %}{{ message.content or "" }}
  {%- for call in message.tool_calls or [] %}CALL{% endfor %}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|>PREFILL{% endif %}"""
TAGGED = """{{ '<|act|>' ~ call.function.name ~ '\\n' }}
{%- for key, value in call.function.arguments.items() %}<|slot|>{{ key }}<|is|>{{ value }}<|ok|>{% endfor %}<|done|>"""


def template(thought="", prefill="", call=TAGGED):
    return TURNS.replace("THOUGHT", thought).replace("PREFILL", prefill).replace("CALL", call)


THINKING = template("<think>{{ message.reasoning_content }}</think>", "<think>")


def calls_on(api, client, text, *, choice=None, parallel=True):
    """`choice` is "required" or a tool's name."""
    is_named = choice not in (None, "required")
    if api == "messages":
        wish = {"type": "tool", "name": choice} if is_named else {"type": "any" if choice else "auto"}
        tools = [{"name": function["name"], "input_schema": function["parameters"]} for function in FUNCTIONS]
        wish |= {"disable_parallel_tool_use": not parallel}
        messages = [{"role": "user", "content": text}]
        reply = client.post("/v1/messages", messages=messages, max_tokens=999, tools=tools, tool_choice=wish).json()
        assert {block["type"] for block in reply["content"]} <= {"thinking", "tool_use"}
        return [(block["name"], block["input"]) for block in reply["content"] if block["type"] == "tool_use"]
    if api == "responses":
        wish = {"type": "function", "name": choice} if is_named else choice or "auto"
        tools = [{"type": "function"} | function for function in FUNCTIONS]
        reply = client.post("/v1/responses", input=text, tools=tools, tool_choice=wish, parallel_tool_calls=parallel)
        items = [item for item in reply.json()["output"] if item["type"] != "reasoning"]
        return [(item["name"], json.loads(item["arguments"])) for item in items]
    wish = {"type": "function", "function": {"name": choice}} if is_named else choice or "auto"
    reply = client.ask(api == "stream", text, tools=[*TOOLS, CLOCK], tool_choice=wish, parallel_tool_calls=parallel)
    assert (reply.content, reply.finish, reply.ignored) == ("", "tool_calls", None)
    return reply.calls


each_api = pytest.mark.parametrize("api", ["whole", "stream", "responses", "messages"])


@both_ways
def test_tags_that_nobody_has_seen_are_read_although_they_are_special_tokens(start, upstream, write, stream):
    client = start(template=write("t.jinja", THINKING))
    upstream.script = standin.Script(f"Maybe {UNSEEN_CALL}?</think>So:{UNSEEN_CALL}", special=SPECIAL)
    reply = client.ask(stream, tools=TOOLS, n=2, choice=1)
    assert (reply.fields, reply.calls, reply.finish) == ((f"Maybe {UNSEEN_CALL}?", "So:"), [OSLO], "tool_calls")
    assert client.metric('repairs_total{kind="read_call"}') > 0


@pytest.mark.parametrize(("source", "thought"), [(THINKING, "Hm.</think>"), (template(), "")], ids=["thinks", "plain"])
def test_a_choice_is_enforced_on_a_server_with_no_parser(start, upstream, write, source, thought):
    def script(request):
        if f"{thought}<|act|>" in (prompt := request["prompt"]).rpartition("assistant")[2]:
            return UNSEEN_CALL.removeprefix(prompt[prompt.rindex("<|act|>") :])
        return thought + (UNSEEN_CALL * 2 if "twice" in prompt else "No need.")

    upstream.script, upstream.template = script, source
    client = start(template=write("t.jinja", source))
    for api in "whole", "stream", "responses", "messages":
        assert calls_on(api, client, "Hello", choice="required") == [OSLO]
        assert calls_on(api, client, "Hello", choice="weather") == [OSLO]
        assert calls_on(api, client, "twice") == [OSLO, OSLO]
        assert calls_on(api, client, "twice", parallel=False) == [OSLO]
    assert client.metric('repairs_total{kind="forced_call"}') == 8


@pytest.fixture(scope="module")
def llama_without_parser():
    """It builds no parser for a template that only describes its calls."""
    scripts = {"[none]": "<think>Hm.</think>No need."}
    with llama.serve(scripts, source_of("demo-described-calls")) as url, proxy(url, strict_tools=True) as client:
        yield client


@each_api
def test_a_choice_is_enforced_on_a_real_llama_server(llama_without_parser, api):
    """The model has no call in its script, so the grammar alone writes it."""
    assert calls_on(api, llama_without_parser, "[none]", choice="clock", parallel=False) == [("clock", {})]


PYTHONIC = """<|go|>[{{ call.function.name }}(
{%- for key, value in call.function.arguments.items() %}{{ key }}={{ value | tojson }}{{ ", " if not loop.last }}
{%- endfor %})]<|og|>"""
UNCLOSED = TAGGED.replace("<|ok|>", "")


@pytest.mark.parametrize(
    ("call", "written"),
    [(PYTHONIC, '<|go|>[weather(city="Oslo")]<|og|>'), (UNCLOSED, UNSEEN_CALL.replace("<|ok|>", ""))],
    ids=["fails", "misreads"],
)
def test_a_parser_that_llama_server_has_built_wrongly_is_not_used(call, written):
    with llama.serve({"Hello": written}, template(call=call)) as url, proxy(url) as client:
        for api in "whole", "stream", "responses", "messages":
            assert calls_on(api, client, "Hello") == [OSLO]


def test_a_parser_that_llama_server_has_built_rightly_keeps_its_grammar():
    with llama.serve({"Hello": CALL.replace("weather", "wealth")}, source_of()) as url, proxy(url) as client:
        assert client.post(tools=TOOLS, max_tokens=90, **OFF).json()["choices"][0]["message"]["tool_calls"]


def test_calls_are_left_to_the_server_for_all_models_or_for_one(start, upstream, write):
    upstream.models, upstream.script = ["m", "other"], UNSEEN_CALL
    source = write("t.jinja", template())
    for option, setting, calls in ("auto", "server", ([], [OSLO])), ("server", "auto", ([OSLO], [])):
        config = write("c.toml", f'[models.m]\ntool_calls = "{setting}"')
        client = start(template=source, tool_calls=option, config=config)
        assert tuple(client.ask(model=model, tools=TOOLS).calls for model in ("m", "other")) == calls


def test_the_config_files_syntax_replaces_the_templates(start, upstream, write):
    config = write("c.toml", '[models.m.call_syntax]\nshape = "name-json"\ncall_start = "[USE {name}]"\ncall_end = "."')
    upstream.script = '[USE weather]{"city": "Oslo"}.'
    assert start(config=config).ask(tools=TOOLS, **OFF).calls == [OSLO]


def test_the_manuals_syntax_is_read(start, upstream, write):
    example = (ROOT / "docs/reference/call-syntax.md").read_text().partition("```toml")[2].partition("```")[0]
    upstream.script = '<use><server>sky-2</server><tool>weather</tool><arguments>{"city": "Oslo"}</arguments></use>'
    client = start(config=write("c.toml", example.replace("in-house", "m")))
    assert client.ask(tools=TOOLS, **OFF).calls == [OSLO]


def test_pairs_in_a_syntax_may_be_a_table(write):
    path = write("c.toml", '[models.m.call_syntax]\nshape = "json"\nextra_keys = { id = "{id}" }')
    assert load_config(Path(path)).models["m"].call_syntax.extra_keys == (("id", "{id}"),)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('shape = "xml"', "call_syntax.shape: Input should be 'json', 'name-json'"),
        ('shape = "json"\ncall_strat = "x"', "unknown key call_strat. The keys here are: shape, call_start"),
        ('shape = "name-json"\ncall_start = "<x>"', "call_start and other_starts must hold {name}"),
        ('shape = "json"\nother_starts = "<x>"', "call_syntax.other_starts: give a list"),
        ('shape = "json"\ncall_start = "{id}"', "cannot be read back: 'call00000{"),
    ],
)
def test_a_wrong_syntax_stops_the_start_and_is_explained(write, lines, message):
    with pytest.raises(SetupError) as error:
        load_config(Path(write("c.toml", f"[models.m.call_syntax]\n{lines}")))
    assert message in str(error.value)
