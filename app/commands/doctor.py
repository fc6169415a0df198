"""`thinkproxy doctor`: try a server alone and through the proxy, and say what to change."""

import asyncio
import json
import logging
from dataclasses import asdict, dataclass

import httpx
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from ...parsers import PromptState
from ...parsers.dialects import candidates
from ..generation.runtime import Runtime
from ..jsonio import Json
from ..logs import log, printable
from ..models.discovery import disagreements
from ..models.model import Model, Prompt
from ..server import Proxy
from ..settings import Settings
from ..transport.lookups import Lookups, Unavailable
from .asking import Seen, ask, side_by_side
from .serve import serving
from .trials import Trial, Verdict, judge, trials

# Doctor judges the split itself, whatever the operator does with it afterwards.
_PLAIN = {"api_key": None, "reasoning_field": "reasoning_content", "thinking": None, "answer_reserve": 0}


@dataclass
class Result:
    trial: Trial
    stream: bool
    prompt: Prompt
    alone: Seen
    proxied: Seen
    alone_verdict: Verdict
    proxied_verdict: Verdict

    @property
    def fails(self) -> bool:
        """The proxy gives no clean output, or refuses what the server alone serves."""
        refused = self.proxied_verdict is Verdict.REFUSED and self.alone_verdict is not Verdict.REFUSED
        return refused or self.breaks or self.proxied_verdict.is_fault

    @property
    def breaks(self) -> bool:
        """The server itself fails. It may refuse tools and schemas, which not every set-up has."""
        is_optional = not {"tools", "response_format"}.isdisjoint(self.trial.request)
        return bool(self.alone.error) and not (is_optional and self.alone.status)


class _Stop(Exception):
    """No trial can be made."""


def doctor(settings: Settings, model_name: str | None, *, as_json: bool) -> int:
    """Returns the exit status."""
    log.setLevel(logging.ERROR)  # the report says it better
    try:
        report, results = asyncio.run(_examine(settings.model_copy(update=_PLAIN), model_name))
    except _Stop as stop:
        problem, cure = stop.args
        report, results = {"ok": False, "upstream": settings.upstream, "findings": [_finding(problem, cure)]}, []
    if as_json:
        print(json.dumps(report | {"trials": list(map(_as_json, results))}, indent=2))
    else:
        _show(report, results)
    return 0 if report["ok"] else 1


async def _examine(settings: Settings, model_name: str | None) -> tuple[Json, list[Result]]:
    proxy = Proxy(settings)
    async with serving(proxy) as url:
        try:
            model = await _find_model(proxy.runtime, model_name)
            lookups = proxy.runtime.upstream.catalog.background.under(model.facts.prefix)
            results = await _run_trials(proxy.runtime, url, model, lookups)
            return await _report(settings, model, lookups, results), results
        except Unavailable as error:
            cure = (
                "give its key with --lookup-api-key" if error.needs_key else "start the server, or correct --upstream"
            )
            raise _Stop(str(error), cure) from None


async def _find_model(runtime: Runtime, name: str | None) -> Model:
    catalog = runtime.upstream.catalog
    await catalog.refresh(catalog.background)
    if catalog.problem:
        raise catalog.problem
    name = alias.model if (alias := runtime.config.aliases.get(name or "")) else name
    if len(catalog.cards) > 1 and name is None:  # the first, or else one that is not loaded for our sake
        name = next((card.id for card in catalog.cards.values() if not card.on_demand), None)
        name = None if catalog.kind.traits.loads_on_demand else name
    if len(catalog.cards) > 1 and name not in catalog.cards:
        raise _Stop("The upstream has several models.", f"pick one with --model: {', '.join(catalog.cards)}")
    model = await catalog.model(name, catalog.background)
    if model.setback:
        raise model.setback
    return model


async def _run_trials(runtime: Runtime, url: str, model: Model, lookups: Lookups) -> list[Result]:
    settings, results = runtime.settings, []
    cases = [(trial, stream) for trial in trials(model) for stream in (False, True)]
    client = httpx.AsyncClient(
        headers=lookups.credentials,
        verify=runtime.upstream.endpoint.tls or False,  # only the upstream can be https
        timeout=settings.silence_timeout,
        limits=httpx.Limits(max_keepalive_connections=0),
        trust_env=False,
    )
    async with client:
        with Progress(console=Console(stderr=True), transient=True) as progress:
            task = progress.add_task("", total=len(cases))
            for trial, stream in cases:
                progress.update(task, description=_title(trial, stream))
                request, prompt = trial.request | {"stream": stream}, await model.prompt(lookups, trial.request)
                alone, proxied = await ask(client, settings.upstream, request), await ask(client, url, request)
                sides = (alone, proxied), (proxied, alone)
                verdicts = (judge(trial, *side, prompt.state, candidates(prompt.dialect)) for side in sides)
                results.append(Result(trial, stream, prompt, alone, proxied, *verdicts))
                progress.advance(task)
    return results


async def _report(settings: Settings, model: Model, lookups: Lookups, results: list[Result]) -> Json:
    adapter, dialect, parser = model.adapter, model.profile.dialect, _parser_verdict(model, results)
    is_given = adapter.template is not None and not model.template_is_servers
    differing = await disagreements(adapter, lookups, with_default=True) if is_given else []
    # Where the server renders nothing for us, a leak after a prompt that looked closed shows the same.
    leaks = [r for r in results if r.proxied_verdict is Verdict.LEAK]
    misread = [r.trial.name for r in leaks if r.prompt.source == "local" and r.prompt.state is not PromptState.OPEN]
    vanishing = await adapter.vanishing_markers(lookups)

    findings, advice = [], adapter.traits.advice
    if broken := next((result for result in results if result.breaks), None):
        problem = f"The server alone fails ({_title(broken.trial, broken.stream)}): {broken.alone.error}"
        findings.append(_finding(problem, "look at its log, and check --upstream and --model"))
    if differing:
        problem = f"The local template ends the prompt otherwise than the server does ({', '.join(differing)})."
        findings.append(_finding(problem, "leave out --template: this server renders its own prompts"))
    if misread:
        problem = f"The model thought where the local template leaves no thought open ({misread[0]})."
        findings.append(
            _finding(problem, "give the server's template and defaults with --template and --template-kwargs")
        )
    if any(result.prompt.source == "none" for result in results) and not model.profile.rendered:
        findings.append(
            _finding("There is no template, so a prefilled marker goes unseen.", "give one with --template")
        )
    if vanishing:
        findings.append(
            _finding("The server deletes the end marker, so thought and answer merge.", advice.keep_markers)
        )
    if any(Verdict.LOST in (result.alone_verdict, result.proxied_verdict) for result in results):
        problem = "The server's parser throws away the text before a quoted marker. No proxy can restore it."
        findings.append(_finding(problem, advice.parser_off))
    elif parser == "wrong":
        mended = "" if any(result.fails for result in results) else " The proxy repairs that."
        findings.append(_finding(f"The server's parser is wrong for this model.{mended}", advice.parser_off))
    if parser == "off" and not model.facts.parses and dialect and any(result.alone.calls for result in results):
        problem = "The tool parser also reads the thoughts, so a call that is only drafted there can lose text."
        findings.append(_finding(problem, advice.parser_on))

    compared = is_given and (adapter.renders or misread)
    return {
        "ok": not (vanishing or any(result.fails for result in results)),
        "upstream": settings.upstream,
        "server": adapter.traits.name,
        "model": model.name,
        "template": model.origin,
        "start": dialect.start if dialect else None,
        "end": dialect.end if dialect else None,
        "parser": parser,
        "template_disagrees": bool(differing or misread) if compared else None,
        "findings": findings,
    }


def _parser_verdict(model: Model, results: list[Result]) -> str:
    is_on = model.facts.parses and not model.adapter.traits.parser_is_optional
    if not (is_on or any(result.alone.reasoning for result in results)):
        return "off"
    if any(result.alone_verdict.is_fault for result in results):
        return "wrong"
    split = any(result.alone.reasoning and (result.alone.content or result.alone.calls) for result in results)
    return "right" if split else "not shown"


def _finding(problem: str, cure: str) -> Json:
    return {"problem": problem, "cure": cure}


def _title(trial: Trial, stream: bool) -> str:
    return f"{trial.name}, {'streamed' if stream else 'whole'}"


def _as_json(result: Result) -> Json:
    return {
        "name": result.trial.name,
        "stream": result.stream,
        "prompt_state": result.prompt.state.value,
        "alone": asdict(result.alone) | {"verdict": result.alone_verdict.value},
        "proxied": asdict(result.proxied) | {"verdict": result.proxied_verdict.value},
    }


def _show(report: Json, results: list[Result]) -> None:
    console = Console(highlight=False, markup=False)
    for whole, streamed in zip(results[::2], results[1::2], strict=True):
        same = (whole.alone_verdict, whole.proxied_verdict) == (streamed.alone_verdict, streamed.proxied_verdict)
        for result in (whole,) if same else (whole, streamed):
            title = f"{result.trial.name}, whole and streamed" if same else _title(result.trial, result.stream)
            verdicts = _coloured(result.alone_verdict), _coloured(result.proxied_verdict)
            console.print(
                side_by_side(f"{title} (prompt {result.prompt.state})", result.alone, result.proxied, verdicts)
            )
    if results:
        agreement = {True: "disagrees with the server", False: "agrees with the server", None: "not compared"}
        markers = f"{report['start']} … {report['end']}" if report["start"] else "none found"
        summary = {"server": report["server"], "model": report["model"], "markers": markers, "parser": report["parser"]}
        summary["template"] = f"{report['template']}; a local one: {agreement[report['template_disagrees']]}"
        for name, value in summary.items():
            console.print(Text.assemble((f"{name:10}", "dim"), printable(value)), soft_wrap=True)
    for finding in report["findings"]:
        text = Text.assemble(
            ("\n! ", "yellow"), printable(finding["problem"]), "\n  Cure: ", printable(finding["cure"])
        )
        console.print(text, soft_wrap=True)
    if results:
        outcome = (
            "The proxy gives clean output." if report["ok"] else "The proxy cannot give clean output as things are."
        )
        console.print(f"\n{outcome}", style="bold green" if report["ok"] else "bold red")


def _coloured(verdict: Verdict) -> Text:
    return Text(verdict.value, "red" if verdict.is_fault else "green" if verdict is Verdict.CLEAN else "yellow")
