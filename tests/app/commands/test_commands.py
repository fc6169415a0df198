"""`demo` and `inspect`."""

import json
import re

from support import CALL, TEMPLATE, THINKPROXY, command, eventually, free_port, http, process, source_of
from thinkproxy.app.config import Config
from thinkproxy.parsers.tool_calls import write_calls


def test_demo_shows_each_failure_and_its_repair():
    result = command("demo", "--once", env={"COLUMNS": "300", "THINKPROXY_REASONING_FIELD": "hidden"})
    rows = [
        [cell.strip() for cell in line.split("│")[1:4]] for line in result.stdout.splitlines() if "│ content" in line
    ]
    assert (result.returncode, len(rows), "scripted" in result.stdout) == (0, 6, True)
    assert all(alone != proxied for _, alone, proxied in rows)
    assert [proxied for _, _, proxied in rows[:4]] == ["The capital of France is Paris."] * 4
    assert "<mm:think>" in json.loads(rows[4][2])["tip"]
    assert (rows[5][1].startswith("<tool_call>"), rows[5][2]) == (True, "(none)")
    assert re.search(r'│ tool calls +│ \(none\) +│ weather \{"city": ?"Oslo"\}', result.stdout)


def test_demo_stays_up_and_its_addresses_and_budgets_work():
    url = f"http://127.0.0.1:{(port := free_port())}"
    with process([*THINKPROXY, "demo", "--port", str(port)], f"{url}/thinkproxy/") as demo:
        eventually(lambda: "Ctrl+C" in demo.log())
        address, body = re.search(r"curl (\S+) .* -d '(.*)'", demo.log()).groups()
        models = http.get(re.search(r"upstream alone +(\S+)", demo.log())[1] + "/models").json()["data"]
        assert len(models) == 6
        for model in models:
            reply = http.post(address, json=json.loads(body) | {"model": model["id"]}).json()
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
