"""`doctor`."""

import json
import re
import subprocess
import threading

import pytest

from support import CALL, CHAT, TEMPLATE, THINKPROXY, command, free_port, source_of
from support.rigs import llama, standin
from support.rigs.standin import Script
from thinkproxy.app.commands import doctor as doctor_command
from thinkproxy.app.commands.doctor import second_turn
from thinkproxy.app.commands.doctor.trials import QUOTE, SUM, WEATHER, Allowance
from thinkproxy.app.models import inquiry
from thinkproxy.app.settings import load_settings


def obedient(request, thought="Hm."):
    question = request["messages"][-1]["content"]
    answer = question.removeprefix(QUOTE) if QUOTE in question else CALL if WEATHER in question else "42"
    return answer if request.get("chat_template_kwargs") == {"enable_thinking": False} else f"{thought}</think>{answer}"


@pytest.fixture
def doctor(capsys):
    """Gives the report, and its cures as one text."""

    def run(url, model=None, **options):
        level = doctor_command.log.level
        status = doctor_command.doctor(load_settings({"upstream": url, **options}), model, as_json=True)
        doctor_command.log.setLevel(level)
        report = json.loads(capsys.readouterr().out)
        assert status == (not report["ok"])
        return report, " ".join(finding["cure"] for finding in report["findings"])

    return run


def verdicts(report, side):
    return {trial[side]["verdict"] for trial in report["trials"]}


def refuse(server, condition):
    """Make the stand-in answer 400 to the chat requests that meet `condition`."""

    def script(request):
        refusal = b'HTTP/1.1 400 Bad Request\r\n\r\n{"error": "not here"}'
        return Script(raw=refusal) if condition(request) else obedient(request)

    server.script = script


@pytest.mark.parametrize(
    ("parser", "verdict", "ok", "fault"),
    [
        (None, "off", True, "the thought leaks"),
        ("awaits-opener", "wrong", False, "text is lost"),
        ("starts-inside", "wrong", True, "the answer is filed as reasoning"),
        ("splits-anywhere", "wrong", True, "the JSON is cut"),
    ],
)
def test_wrong_parsers(doctor, parser, verdict, ok, fault):
    with standin.serve(parser=parser) as server:
        server.script = obedient
        report, cures = doctor(server.url, template="demo-lone-closer")
    assert (report["server"], report["parser"], report["ok"]) == ("trtllm-serve", verdict, ok)
    assert fault in verdicts(report, "alone")
    assert ("without --reasoning_parser" in cures) is bool(parser)


@pytest.mark.parametrize(
    ("parser", "warning"), [("splits-anywhere", "trips on JSON"), ("awaits-opener", "throws away")]
)
def test_a_right_parser_gets_only_a_warning_for_a_quoted_marker(doctor, parser, warning):
    def opens_its_own_thought(request):
        text = obedient(request)
        return f"<think>{text}" if "</think>" in text else text

    with standin.serve(parser=parser) as server:
        server.script = opens_its_own_thought
        report, _ = doctor(server.url, template="demo-described-calls")
    assert (report["parser"], report["ok"]) == ("right", True)
    assert warning in report["findings"][0]["problem"]


def test_it_does_not_blame_a_model_that_ignores_it(upstream):
    upstream.script = "[bold]Hi.\x1b[2J"
    result = command("doctor", "--upstream", upstream.url, "--template", TEMPLATE)
    assert (result.returncode, "not shown" in result.stdout, "[bold]Hi.\\x1b[2J" in result.stdout) == (0, True, True)


def test_each_verdict_reaches_a_pipe_as_it_comes(upstream):
    gate = threading.Event()
    upstream.script = lambda request: Script(obedient(request), gate=gate)  # the first stream waits
    arguments = [*THINKPROXY, "doctor", "--upstream", upstream.url, "--template", TEMPLATE, "--silence-timeout", "60"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        first = next(line for line in process.stdout if line.startswith("thinking off, whole"))
        asked = len(upstream.chats)
        gate.set()
        assert "The proxy gives clean output." in process.stdout.read()
    assert (first.split()[-2:], asked <= 3) == (["clean", "clean"], True)


@pytest.mark.parametrize(("template", "parser"), [(TEMPLATE, None), ("always-open", "starts-inside")])
def test_a_slow_model_gets_800_tokens_and_its_unfinished_thought_is_no_fault(
    doctor, monkeypatch, write, template, parser
):
    monkeypatch.setattr(Allowance, "SECONDS", 0)
    template = write("t.jinja", ALWAYS_OPEN) if template == "always-open" else template
    with standin.serve(parser=parser) as server:
        server.script = lambda request: obedient(request, thought="hm " * 2000)
        report, cures = doctor(server.url, template=template)
    assert 700 < report["tokens"] <= 810
    assert (report["ok"], report["parser"] != "wrong", "reasoning_parser" in cures) == (True, True, False)
    assert verdicts(report, "proxied") <= {"clean", "clean so far", "not shown"}
    assert "clean so far" in verdicts(report, "proxied")


def test_it_outwaits_probes_that_a_request_would_not(doctor, upstream, monkeypatch):
    monkeypatch.setattr(inquiry, "PATIENCE", 0)
    upstream.script = obedient
    report, _ = doctor(upstream.url, template=TEMPLATE)
    assert (report["ok"], len(report["trials"])) == (True, 10)


def test_a_quick_model_may_finish_its_thought(doctor, upstream, monkeypatch, write):
    monkeypatch.setattr(Allowance, "SECONDS", 1e9)
    upstream.script = lambda request: obedient(request, thought="hm " * 300)
    report, _ = doctor(upstream.url, template=write("t.jinja", ALWAYS_OPEN))
    assert "length" not in {trial["proxied"]["finish"] for trial in report["trials"]}


@pytest.mark.parametrize(("template", "disagrees"), [(None, None), ("deepseek-v4", True)])
def test_a_prompt_that_is_unknown_or_misread(doctor, upstream, template, disagrees):
    upstream.script = obedient
    report, cures = doctor(upstream.url, template=template)
    assert (report["ok"], report["template_disagrees"], "--template" in cures) == (False, disagrees, True)


def test_it_fails_where_tools_are_refused_but_not_for_schemas(doctor, upstream):
    refuse(upstream, lambda request: "tools" in request)
    report, cures = doctor(upstream.url, template=TEMPLATE)
    assert (report["ok"], "--tool_parser" in cures) == (False, True)
    refuse(upstream, lambda request: "response_format" in request)
    report, _ = doctor(upstream.url, template=TEMPLATE)
    assert (report["ok"], "refuses a JSON schema" in report["findings"][0]["problem"]) == (True, True)


@pytest.mark.parametrize(("reader", "ok"), [("auto", True), ("server", False)])
def test_a_call_that_arrives_as_text_fails_it_unless_the_proxy_reads_that(doctor, upstream, monkeypatch, reader, ok):
    monkeypatch.setattr(standin, "CALL", re.compile("no tool parser"))
    upstream.script = obedient
    report, cures = doctor(upstream.url, template=TEMPLATE, tool_calls=reader)
    assert "the call arrives as text" in verdicts(report, "alone")
    assert (report["ok"], "--tool-calls auto" in cures) == (ok, not ok)


def test_a_call_in_another_models_syntax_is_no_fault_of_the_set_up(doctor, upstream):
    foreign = '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}'
    upstream.script = lambda request: obedient(request).replace(CALL, foreign)
    report, _ = doctor(upstream.url, template=TEMPLATE)
    calls = {trial["proxied"]["verdict"] for trial in report["trials"] if trial["name"] == "a tool call"}
    assert (report["ok"], calls) == (True, {"not shown"})


def test_a_failure_of_no_known_cause_still_gets_a_finding(doctor, upstream):
    upstream.script = lambda request: obedient(request).replace("</think>42", "</think>4</think>2")
    report, cures = doctor(upstream.url, template=TEMPLATE)
    assert (report["ok"], "--capture" in cures) == (False, True)


def test_it_fails_where_answers_end_in_an_end_of_turn_token(doctor):
    with standin.serve(owner="someone") as server:
        server.script = lambda request: obedient(request) + "<|im_end|>"
        report, cures = doctor(server.url, template=TEMPLATE)
    assert (report["ok"], "the end-of-turn token shows" in verdicts(report, "proxied")) == (False, True)
    assert "stop at that token" in cures


def test_an_upstream_that_is_down_or_locked(doctor, upstream):
    assert "start the server" in doctor(f"http://127.0.0.1:{free_port()}")[1]
    upstream.key, upstream.script = "k", obedient
    assert "--lookup-api-key" in doctor(upstream.url)[1]
    assert doctor(upstream.url, lookup_api_key="k", template=TEMPLATE)[0]["ok"]


def test_it_fails_where_every_answer_is_empty_or_the_server_breaks(doctor, write):
    with standin.serve(parser="starts-inside") as server:
        assert not doctor(server.url, template=write("t.jinja", "{{ messages }}<assistant>"))[0]["ok"]
    with standin.serve() as server:
        server.script = Script(drop_after=0)
        assert "look at its log" in doctor(server.url, template=TEMPLATE)[1]


def test_the_model_picks_the_upstream_and_nothing_is_captured(doctor, upstream, tmp_path):
    down = f"http://127.0.0.1:{free_port()}"
    with standin.serve(["other"]) as second:
        second.script = obedient
        urls = [down, upstream.url, second.url]
        report, _ = doctor(urls, "other", template=TEMPLATE, capture=tmp_path)
        assert (report["ok"], report["upstream"], report["model"]) == (True, second.url, "other")
        assert doctor(urls, "nobody")[1] == "pick one with --model: m, other"
    assert (upstream.chats, list(tmp_path.iterdir())) == ([], [])


def test_it_names_the_models_that_it_does_not_try(upstream):
    upstream.script = obedient
    with standin.serve(["other"]) as second:
        result = command("doctor", "--upstream", upstream.url, "--upstream", second.url, "--template", TEMPLATE)
    assert re.search("model +m\nnot tried +other", result.stdout)


def count_prompts(server, monkeypatch, fields):
    """Make the stand-in count as the prompt the words in these fields of the messages."""

    def usage(made):
        messages = [got for got in server.received if got.path == CHAT][-1].body["messages"]
        words = sum(len(message.get(name, "").split()) for message in messages for name in fields)
        return {"prompt_tokens": words, "completion_tokens": made}

    monkeypatch.setattr(standin, "usage", usage)


@pytest.mark.parametrize("keeps", [True, False])
def test_a_server_that_shows_no_prompt_is_judged_by_its_count(doctor, upstream, monkeypatch, keeps):
    upstream.script = obedient
    count_prompts(upstream, monkeypatch, ["content", "reasoning_content"] if keeps else ["content"])
    report, cures = doctor(upstream.url, template=TEMPLATE)
    assert report["second_turn"] == {"thought_reaches_prompt": keeps, "prompt_extends_first": True, "error": None}
    assert ("keep past thoughts" in cures) is not keeps
    assert any(second_turn.THOUGHT.encode() in got.data for got in upstream.received)


def test_a_template_that_rewrites_the_prompts_start(doctor, upstream, write):
    upstream.script = obedient
    report, cures = doctor(upstream.url, template=write("t.jinja", "{{ messages | length }}" + source_of()))
    assert (report["second_turn"]["prompt_extends_first"], "writes a past turn" in cures) == (False, True)


SCRIPTS = {SUM: "Add.\n</think>\n\n42", WEATHER: f"Look.\n</think>\n\n{CALL}"}
ALWAYS_OPEN = source_of().replace("enable_thinking is defined", "false")


@pytest.mark.parametrize(("flags", "verdict"), [((), "right"), (("--reasoning-format", "none"), "off")])
def test_llama_server(doctor, flags, verdict):
    with llama.serve(SCRIPTS | {QUOTE: 'Hm.</think>{"note": "a <think> b"}'}, ALWAYS_OPEN, *flags) as url:
        report, _ = doctor(url)
        assert (report["server"], report["parser"], report["ok"]) == ("llama-server", verdict, True)
        assert report["second_turn"] == {"thought_reaches_prompt": True, "prompt_extends_first": True, "error": None}
        assert doctor(url, template="deepseek-v4")[0]["template_disagrees"]


def test_a_model_that_thinks_after_a_closed_prompt_is_not_the_parsers_fault(doctor):
    with llama.serve(SCRIPTS | {QUOTE: 'Hm.</think>{"note": "a <think> b"}'}, source_of()) as url:
        report, cures = doctor(url)
    assert (report["parser"], report["ok"], "leave thinking on" in cures) == ("right", False, True)


def test_it_sees_that_llama_server_deletes_a_control_marker(doctor):
    for flags, cured in ((), False), (("--special",), True):
        with llama.serve(SCRIPTS, source_of("demo-text-switch"), *flags, control=("</think>",)) as url:
            assert ("--special" not in doctor(url)[1]) is cured
