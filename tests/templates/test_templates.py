"""Finding templates, and rendering them as the servers do."""

import contextlib
import copy
import json

import pytest

from support import TEMPLATE, TOOLS, command, source_of
from support.rigs import llama
from thinkproxy.templates import probes, sandbox, sources
from thinkproxy.templates.errors import RenderError, RunawayError, SourceError
from thinkproxy.templates.template import ChatTemplate

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def render(source, request=HELLO, **checkpoint):
    return ChatTemplate(sources.Checkpoint("test", source, **checkpoint)).render(request)


def test_rendering_matches_transformers():
    from transformers.utils.chat_template_utils import render_jinja_template

    source = """{{ bos_token }}{{ strftime_now("%Y") }}
    {% for message in messages %}
        {% if message.role == "tool" %}{% continue %}{% elif loop.index > 3 %}{% break %}{% endif %}
        {% generation %}{% set hidden = 1 %}{{ message | tojson }}{% endgeneration %}{{ hidden }}
    {% endfor %}
    {{ tools | tojson(indent=2) }} {{ dict(a="<é>") | tojson(ensure_ascii=True) }} {{ 2 ** 3 * "ab" }} {{ extra }}
"""
    messages = [{"role": role, "content": "<é>"} for role in ("user", "tool", "assistant", "user")]
    [theirs], _ = render_jinja_template([messages], TOOLS, chat_template=source, bos_token="<s>", extra=1)
    request = {"messages": messages, "tools": TOOLS, "chat_template_kwargs": {"extra": 1}}
    assert render(source, request, named_tokens={"bos_token": "<s>"}) == theirs


def test_messages_are_normalised():
    parts = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {}}, {"type": "text", "text": "b"}]
    messages = [{"role": "developer", "content": parts}, *probes.tool_turn({"role": "assistant", "content": None})]
    source = "{{ messages[0].role }} {{ messages[0].content + messages[1].content }} "
    source += "{{ messages[1].tool_calls[0].function.arguments.key }}"
    assert render(source, {"messages": messages}) == "system a\nb k"


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__.__mro__ }}",
        "{% include 'x' %}",
        "{{ dict.update(messages[0], role='x') }}",
        "{{ dict['a']() }}",
        "{{ namespace(__html__=range) }}",
        "{{ namespace({'_hidden': 1}) }}",
        "{% set n = namespace() %}{% set n.__html__ = range %}",
        "{% set n = namespace() %}{% set n._hidden %}x{% endset %}",
    ],
)
def test_the_sandbox_holds(source):
    with pytest.raises(RenderError):
        render(source)


def test_a_template_may_change_what_it_built():
    source = """{% set n = namespace(queue=[], self=1) %}{% set seen = dict.fromkeys("a", 0) %}
    {%- set _ = n.queue.append("x") %}{% set _ = n.queue.extend("yz") %}{% set _ = seen.update(dict(self=n.self)) %}
    {{- n.queue.pop(0) }} {{ n.queue }} {{ seen }}"""
    template = ChatTemplate(sources.Checkpoint("test", source))
    assert [template.render(HELLO) for _ in range(2)] == ["x ['y', 'z'] {'a': 0, 'self': 1}"] * 2


@pytest.mark.parametrize(
    "source",
    [
        "{{ tools.append(1) }}",
        "{{ tools[0].function.parameters.clear() }}",
        "{{ (tools | list)[0].pop('type') }}",
        "{{ messages[0].notes.sort() }}",
        "{{ extra.update(a=2) }}",
        "{% set extra.a %}2{% endset %}",
        "{{ tools | indent }}",  # the filter begins with +=
    ],
)
def test_a_template_never_changes_the_request(source):
    message = {"role": "user", "content": "Hi", "notes": [2, 1]}
    request = {"messages": [message], "tools": TOOLS, "chat_template_kwargs": {"extra": {"a": 1}}}
    rendered = copy.deepcopy(request)
    with contextlib.suppress(RenderError):
        render(source, rendered)
    assert rendered == request


@pytest.mark.parametrize(
    "source",
    [
        "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% set n = namespace(s='ab') %}{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% set l = [1] %}{% for i in l %}{{ l.append(i) or '' }}{% endfor %}",
        "{% set l = [1] %}{% for i in range(99) %}{{ l.extend(l) }}{% endfor %}",
        "{% set l = [1] %}{% for i in range(99) %}{{ l.extend(l | select) }}{% endfor %}",
        "{{ 'a' * 10 ** 12 }}",
        "{{ 10 ** (10 ** 10) }}",
    ],
)
def test_a_runaway_template_is_stopped(source, monkeypatch):
    monkeypatch.setattr(sandbox, "CPU_SECONDS", 0.1)
    with pytest.raises(RunawayError):
        render(source)


def test_a_list_that_grows_in_place_meets_the_size_limit(monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_SIZE", 1000)
    with pytest.raises(RunawayError, match="too large"):
        render("{% set l = [1] %}{% for i in range(12) %}{% set _ = l.extend(l) %}{% endfor %}")


def test_every_local_source(write, tmp_path):
    text = source_of()
    named = [{"name": "tool_use", "template": "T"}, {"name": "default", "template": text}]
    write("new/tokenizer_config.json", {"bos_token": {"content": "<s>"}})
    write("vision/tokenizer_config.json", {"bos_token": "<s>", "chat_template": None})
    llama.write_model(tmp_path / "model.gguf", {"cue": "Hi"}, template=text)
    for source in [
        write("old/tokenizer_config.json", {"chat_template": text, "bos_token": "<s>"}),
        write("several.json", {"chat_template": named, "bos_token": "<s>"}),
        write("new/chat_template.jinja", text).rpartition("/")[0],
        str(tmp_path / "new/tokenizer_config.json"),
        write("vision/processor_config.json", {"chat_template": text}),
        str(tmp_path / "vision"),
        str(tmp_path / "model.gguf"),
    ]:
        found = sources.load(source)
        assert (found.template, found.named_tokens["bos_token"]) == (text, "<s>"), source


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_template_saved_on_windows(write, encoding):
    assert sources.load(write("t.jinja", source_of().replace("\n", "\r\n").encode(encoding))).template == source_of()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jinja", "a\n{% if %}", "line 2"),
        ("t.jinja", "", "empty"),
        ("t.jinja", b"caf\xe9", "save it as UTF-8"),
        ("t.gguf", b"GGUF\x03\0\0\0", "ends in the middle"),
        ("tokenizer_config.json", "{}", "no chat template"),
        ("tokenizer_config.json", "[1", "tokenizer_config.json is not valid JSON .*line 1"),
    ],
)
def test_a_bad_source_is_explained(write, name, content, message):
    with pytest.raises(SourceError, match=message):
        ChatTemplate(sources.load(write(name, content)))


def test_a_model_matches_the_file_named_after_it(write, tmp_path):
    for name in "Qwen3.5-4B.jinja", "org-full.jinja":
        write(name, "x")
    matches = [sources.match_in(tmp_path, model) for model in ("Qwen/Qwen3.5-4B", "org/full", "Qwen3", TEMPLATE)]
    assert [match and match.name for match in matches] == ["Qwen3.5-4B.jinja", "org-full.jinja", None, None]


def test_a_real_hub_download_of_a_model_that_does_not_reason(tmp_path):
    cache = {"HF_HUB_CACHE": str(tmp_path)}
    assert "HF_HUB_OFFLINE is set" in command("inspect", SMOL, env=cache).stderr
    online = command("inspect", SMOL, "--json", env=cache | {"HF_HUB_OFFLINE": "0"})
    if "the hub did not give it" in online.stderr:
        pytest.skip("the Hugging Face hub cannot be reached")
    report = json.loads(online.stdout)
    assert (report["start"], report["switch"]) == (None, None)
    assert report["prompts"][0]["ending"].endswith("<|im_start|>assistant\n")
    assert not list(tmp_path.rglob("*.safetensors"))
    assert command("inspect", SMOL, "--json", env=cache).stdout == online.stdout  # now from the cache
