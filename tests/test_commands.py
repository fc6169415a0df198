"""`demo`, `inspect` and `doctor`."""

import json
import re

import pytest

from rigs import llama, standin
from support import CALL, TEMPLATE, THINKPROXY, command, eventually, free_port, http, process, source_of
from thinkproxy.app.commands.trials import QUOTE, SUM, WEATHER


def test_demo_shows_each_failure_and_its_repair():
    result = command("demo", "--once", env={"COLUMNS": "300", "THINKPROXY_REASONING_FIELD": "hidden"})
    rows = [
        [cell.strip() for cell in line.split("│")[1:4]] for line in result.stdout.splitlines() if "│ content" in line
    ]
    assert (result.returncode, len(rows), "scripted" in result.stdout) == (0, 5, True)
    assert all(alone != proxied for _, alone, proxied in rows)
    assert [proxied for _, _, proxied in rows[:4]] == ["The capital of France is Paris."] * 4
    assert "<mm:think>" in json.loads(rows[4][2])["tip"]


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


def obedient(request):
    question = request["messages"][-1]["content"]
    answer = question.removeprefix(QUOTE) if QUOTE in question else CALL if WEATHER in question else "42"
    return answer if request.get("chat_template_kwargs") == {"enable_thinking": False} else f"Hm.</think>{answer}"


def doctor(url, *flags):
    result = command("doctor", "--upstream", url, "--json", *flags)
    report = json.loads(result.stdout)
    assert result.returncode == (not report["ok"])
    return report, " ".join(finding["cure"] for finding in report["findings"])


@pytest.mark.parametrize(
    ("parser", "verdict", "ok", "fault"),
    [
        (None, "off", True, "the thought leaks"),
        ("awaits-opener", "wrong", False, "text is lost"),
        ("starts-inside", "wrong", True, "the answer is filed as reasoning"),
        ("splits-anywhere", "wrong", True, "the JSON is cut"),
    ],
)
def test_doctor_on_wrong_parsers(parser, verdict, ok, fault):
    with standin.serve(parser=parser) as server:
        server.script = obedient
        report, cures = doctor(server.url, "--template", "demo-lone-closer")
    assert (report["server"], report["parser"], report["ok"]) == ("trtllm-serve", verdict, ok)
    assert fault in [trial["alone"]["verdict"] for trial in report["trials"]]
    assert "--reasoning_parser" in cures


def test_doctor_does_not_blame_a_model_that_ignores_it(upstream):
    upstream.script = "[bold]Hi.\x1b[2J"
    result = command("doctor", "--upstream", upstream.url, "--template", TEMPLATE)
    assert (result.returncode, "not shown" in result.stdout, "[bold]Hi.\\x1b[2J" in result.stdout) == (0, True, True)


@pytest.mark.parametrize(("flags", "disagrees"), [((), None), (("--template", "deepseek-v4"), True)])
def test_doctor_when_the_prompt_is_unknown_or_misread(upstream, flags, disagrees):
    upstream.script = obedient
    report, cures = doctor(upstream.url, *flags)
    assert (report["ok"], report["template_disagrees"], "--template" in cures) == (False, disagrees, True)


def test_doctor_when_the_upstream_is_down_or_locked(upstream):
    assert "start the server" in doctor(f"http://127.0.0.1:{free_port()}")[1]
    upstream.key, upstream.script = "k", obedient
    assert "--lookup-api-key" in doctor(upstream.url)[1]
    assert doctor(upstream.url, "--lookup-api-key", "k", "--template", TEMPLATE)[0]["ok"]


SCRIPTS = {SUM: "Add.\n</think>\n\n42", WEATHER: f"Look.\n</think>\n\n{CALL}"}
ALWAYS_OPEN = source_of().replace("enable_thinking is defined", "false")


@pytest.mark.parametrize(("flags", "verdict"), [((), "right"), (("--reasoning-format", "none"), "off")])
def test_doctor_on_llama_server(flags, verdict):
    with llama.serve(SCRIPTS | {QUOTE: 'Hm.</think>{"note": "a <think> b"}'}, ALWAYS_OPEN, *flags) as url:
        report, _ = doctor(url)
        assert (report["server"], report["parser"], report["ok"]) == ("llama-server", verdict, True)
        assert doctor(url, "--template", "deepseek-v4")[0]["template_disagrees"]


def test_doctor_sees_that_llama_server_deletes_a_control_marker():
    for flags, cured in ((), False), (("--special",), True):
        with llama.serve(SCRIPTS, source_of("demo-text-switch"), *flags, control=("</think>",)) as url:
            assert ("--special" not in doctor(url)[1]) is cured


def test_doctor_fails_where_every_answer_is_empty_or_the_server_breaks(write):
    with standin.serve(parser="starts-inside") as server:
        assert not doctor(server.url, "--template", write("t.jinja", "{{ messages }}<assistant>"))[0]["ok"]
    with standin.serve() as server:
        server.script = standin.Script(drop_after=0)
        assert "look at its log" in doctor(server.url, "--template", TEMPLATE)[1]
