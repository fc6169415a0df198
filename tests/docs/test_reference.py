"""The reference's tables and examples agree with the code."""

import dataclasses
import re
import tomllib

import pytest
import typer.main

from support import CALL, ROOT, TOOLS
from thinkproxy.app import config
from thinkproxy.app.cli import cli
from thinkproxy.app.metrics import Metrics
from thinkproxy.app.settings import Settings, flag
from thinkproxy.parsers import Kind, PromptState, Splitter
from thinkproxy.parsers.dialects import THINK
from thinkproxy.parsers.tool_calls import CallSplitter, CallSyntax
from thinkproxy.parsers.tool_calls.known import HERMES


def page(name):
    return (ROOT / f"docs/reference/{name}.md").read_text()


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.S)


def rows(name, heading):
    """The cells of the first table under a heading."""
    table = re.search(rf"^## {heading}\n.*?^\|---[^\n]*\n((?:\|[^\n]*\n)+)", page(name), re.M | re.S)[1]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()]


def code_in(text):
    return re.findall("`(.*?)`", text.replace("\\|", "|"))


def default_in(cell):
    """None for one that is told in words."""
    if size := re.fullmatch(r"(\d+) ([MG])iB", cell):
        return str(int(size[1]) << {"M": 20, "G": 30}[size[2]])
    return cell.strip("`") if re.fullmatch(r"`.*`|[\d.]+", cell) else None


def test_options_have_their_arguments_and_defaults():
    shown = {}
    for options, defaults, _ in rows("configuration", "Options"):
        shown |= dict(zip(code_in(options), map(default_in, defaults.split(", ")), strict=True))
    expected = {}
    for name, field in Settings.model_fields.items():
        has_default = bool(field.default) or type(field.default) is int
        usage = f"{flag(name)} {field.json_schema_extra['metavar']}".strip()
        expected[usage] = str(field.default) if has_default else None
    assert shown == expected


def test_commands_have_their_options():
    shown = {
        code_in(usage)[0].split()[0]: set(re.findall("`(--.*?)`", text)) for usage, text in rows("commands", "Options")
    }
    shared = set(map(flag, Settings.model_fields))
    for name, command in typer.main.get_command(cli).commands.items():
        own = {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        assert shown[name] == (own - shared if name in ("serve", "doctor") else own), name


def test_metrics_have_their_labels():
    collectors = Metrics()._registry._collector_to_names
    expected = {each._name + "_total" * (each._type == "counter"): list(each._labelnames) for each in collectors}
    assert {code_in(name)[0]: code_in(labels) for name, labels, _ in rows("metrics", "Metrics")} == expected


def test_every_promised_kind_of_sample_is_listed():
    releases = [tomllib.loads(path.read_text()) for path in (ROOT / "tests/releases").glob("*.toml")]
    samples = " ".join(sample for release in releases for event in release["metrics"].values() for sample in event)
    values = set(re.findall(r'(?:kind|reason|outcome|sign|source|state)="(\w+)"', samples))
    assert values
    assert values - set(code_in(page("metrics"))) == set()


def test_the_config_example_loads(tmp_path):
    [text] = examples("configuration", "toml")
    (tmp_path / "c.toml").write_text(text)
    loaded = config.load_config(tmp_path / "c.toml")
    assert loaded.models["in-house"].markers.end == "[/PLAN]"
    assert loaded.aliases["qwen:think"].sampling == {"temperature": 0.6}


def test_every_key_of_the_config_file_is_shown():
    tables = config.Config, config.UpstreamConfig, config.Caller, config.ModelConfig, config.Alias
    words = set(re.findall(r"\w+", page("configuration").partition("## The config file")[2]))
    assert {key for table in tables for key in table.model_fields} - words == set()
    listed = {key for keys, _ in rows("call-syntax", "Fields") for key in code_in(keys)}
    assert listed == {field.name for field in dataclasses.fields(CallSyntax)}


def test_the_python_examples_run():
    names = {}
    for example in examples("python", "python"):
        exec(example, names)
    assert callable(names["app"])


def text_in(cell):
    return cell.strip("`").replace("↵", "\n").replace("·", " ").replace("CALL", CALL)


def split(splitter, written):
    pieces = splitter.feed(text_in(written)) + splitter.finish()
    texts = {kind: "".join(piece.text for piece in pieces if piece.kind is kind) for kind in Kind}
    has_call = any(piece.kind is Kind.CALL for piece in pieces)
    return texts[Kind.REASONING].removesuffix(texts[Kind.RETRACTION]), texts[Kind.ANSWER], has_call


@pytest.mark.parametrize(("rule", "written", "reasoning", "content"), rows("splitting", "Rules"))
def test_the_rules_of_splitting(rule, written, reasoning, content):
    assert split(Splitter(THINK, PromptState.OPEN), written) == (text_in(reasoning), text_in(content), False), rule


@pytest.mark.parametrize(("written", "reasoning", "content", "delivered"), rows("tool-calls", "Calls in a thought"))
def test_calls_in_a_thought(written, reasoning, content, delivered):
    splitter = CallSplitter(THINK, PromptState.OPEN, syntaxes=[HERMES], tools=TOOLS)
    assert split(splitter, written) == (text_in(reasoning), text_in(content), delivered == "yes")
