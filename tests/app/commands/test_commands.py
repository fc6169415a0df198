"""`demo` and `inspect`."""

import json
import re
from pathlib import Path

import pytest

from support import CALL, TEMPLATE, THINKPROXY, command, eventually, free_port, http, process, source_of
from thinkproxy.app.commands.inspect import inspect_template
from thinkproxy.app.config import Config
from thinkproxy.app.errors import SetupError
from thinkproxy.parsers.tool_calls import write_calls


def test_demo_shows_each_failure_and_its_repair():
    result = command("demo", "--once", env={"COLUMNS": "300", "THINKPROXY_REASONING_FIELD": "hidden"})
    rows = [
        [cell.strip() for cell in line.split("│")[1:4]] for line in result.stdout.splitlines() if "│ content" in line
    ]
    assert (result.returncode, len(rows), "scripted" in result.stdout) == (0, 7, True)
    assert all(alone != proxied for _, alone, proxied in rows)
    assert [proxied for _, _, proxied in rows[:4]] == ["The capital of France is Paris."] * 4
    assert "<mm:think>" in json.loads(rows[4][2])["tip"]
    assert (rows[5][1].startswith("<tool_call>"), rows[5][2]) == (True, "(none)")
    assert re.search(r'│ tool calls +│ \(none\) +│ weather \{"city": ?"Oslo"\}', result.stdout)
    assert "fahrenheit" in rows[6][1]
    assert re.search(r'│ weather \{"city": ?"Oslo", ?"unit": ?"celsius"\}', result.stdout)


def test_demo_stays_up_and_its_addresses_and_budgets_work():
    url = f"http://127.0.0.1:{(port := free_port())}"
    with process([*THINKPROXY, "demo", "--port", str(port)], f"{url}/thinkproxy/") as demo:
        eventually(lambda: "curl" in demo.log())
        address, body = re.search(r"curl (\S+) .* -d '(.*)'\n\Z", demo.log()).groups()
        budgeted = json.loads(body) | {"thinking_token_budget": 8}
        models = http.get(re.search(r"upstream alone +(\S+)", demo.log())[1] + "/models").json()["data"]
        assert len(models) == 6
        for model in models:
            reply = http.post(address, json=budgeted | {"model": model["id"]}).json()
            message = reply["choices"][0]["message"]
            assert message["reasoning_content"] in (
                "They ask for the capital of France.",
                "They ask for the capital of France",
            )
            assert message["content"] == "The capital of France is Paris."


def test_inspect():
    report = json.loads(command("inspect", TEMPLATE, "--json").stdout)
    assert (report["start"], report["end"], report["history"]) == ("<think>", "</think>", "reasoning_content")
    assert [prompt["state"] for prompt in report["prompts"]] == ["open", "open", "closed", "open"]
    shown = command("inspect", TEMPLATE).stdout
    assert all(text in shown for text in ("<think>↵↵</think>↵↵", "enable_thinking=false", "rendering a past thought"))
    assert "Give a .jinja file" in command("inspect", "gone.jinja").stderr


def test_inspect_shows_markers_as_text_and_a_case_that_fails(write):
    source = "{% if tools %}{{ raise_exception('no tools') }}{% endif %}" + source_of()
    shown = command(
        "inspect", write("t.jinja", source.replace("<think>", "[red]").replace("</think>", "[/red]"))
    ).stdout
    assert all(text in shown for text in ("[red] … [/red]", "no tools"))


def test_inspect_shows_the_call_syntax_as_the_config_file_takes_it():
    report = json.loads(command("inspect", TEMPLATE, "--json").stdout)
    syntax = Config.model_validate({"models": {"m": {"call_syntax": report["call_syntax"]}}}).models["m"].call_syntax
    assert write_calls(syntax, [("weather", {"city": "Oslo"})]) == CALL
    shown = command("inspect", "demo-described-calls").stdout
    assert 'json: <tool_call>↵{"name": "NAME"' in shown
    assert "the template's example" in shown


def test_inspect_renders_a_tool_turn_for_a_template_that_needs_a_thought_in_it(write):
    check = "{%- if message.role == 'assistant' and message.reasoning_content is undefined -%}"
    loop = "{%- for message in messages -%}"
    source = source_of().replace(loop, loop + check + "{{ raise_exception('no thought') }}{%- endif -%}")
    report = json.loads(command("inspect", write("t.jinja", source), "--json").stdout)
    assert report["prompts"][-1]["state"] == "open"


OVERRIDES = """
[models.planner]
template = "t.jinja"
start = "[PLAN]"
end = "[/PLAN]"
call_syntax = { shape = "json", call_start = "[CALL]", call_end = "[/CALL]" }

[models.quick]
template_kwargs = { enable_thinking = false }

[aliases.fast]
model = "acme/quick"
"""


@pytest.mark.parametrize("by_name", [True, False])
def test_inspect_applies_the_config_files_markers_and_call_syntax(write, by_name):
    template, config = write("t.jinja", source_of()), write("c.toml", OVERRIDES)
    result = command("inspect", "planner" if by_name else template, "--json", env={"THINKPROXY_CONFIG": str(config)})
    report = json.loads(result.stdout)
    assert (report["start"], report["found_by"]) == ("[PLAN]", "config file")
    assert (report["call_syntax"]["call_start"], report["call_syntax_found_by"]) == ("[CALL]", "config file")


def test_inspect_applies_the_kwargs_of_the_model_that_an_alias_names(write):
    result = command("inspect", TEMPLATE, "--json", "--config", write("c.toml", OVERRIDES), "--model", "fast")
    assert [prompt["state"] for prompt in json.loads(result.stdout)["prompts"]] == [
        "closed",
        "open",
        "closed",
        "closed",
    ]


@pytest.mark.parametrize(
    ("text", "model", "message"),
    [
        (OVERRIDES, "other", "c.toml has no such model"),
        (OVERRIDES + '[models.twin]\ntemplate = "t.jinja"', None, "Choose one with --model: planner, twin"),
        ("[models.m]\nstrat = 1", None, "Did you mean start?"),
    ],
)
def test_inspect_says_why_it_cannot_use_the_config_file(write, text, model, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        inspect_template(str(write("t.jinja", source_of())), Path(write("c.toml", text)), model, as_json=True)
