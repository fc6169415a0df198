"""`thinkproxy doctor`: try a server alone and through the proxy, and say what to change."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import asdict

import httpx

from ...adapters import Ability
from ...adapters.llama_server import deletes_end_marker
from ...api.runtime import Runtime
from ...jsonio import Json
from ...logs import log
from ...models.catalog import Catalog
from ...models.discovery import disagreements
from ...models.model import Model
from ...models.upstreams import Upstream
from ...server import Proxy
from ...settings import Settings
from ...transport.lookups import Unavailable
from ..asking import Seen
from ..serve import serving
from .bench import Bench
from .display import Display
from .findings import Diagnosis, Finding
from .second_turn import SecondTurn, try_second_turn
from .verdicts import Result, Verdict

# Doctor judges the split itself, whatever the operator does with it afterwards, and leaves nothing behind.
_OVERRIDES = {
    "api_key": (),
    "reasoning_field": "reasoning_content",
    "thinking": None,
    "answer_reserve": 0,
    "capture": None,
    "store": "off",
}


class _NoModel(Exception):
    """Its argument is the finding that says why."""


def doctor(settings: Settings, model_name: str | None, *, as_json: bool) -> int:
    """Returns the exit status."""
    log.setLevel(logging.ERROR)  # the report says it better
    report = asyncio.run(_report(settings.model_copy(update=_OVERRIDES), model_name, Display(stderr=as_json)))
    if as_json:
        print(json.dumps(report, indent=2))
    return 0 if report["ok"] else 1


async def _report(settings: Settings, model_name: str | None, display: Display) -> Json:
    proxy = Proxy(settings)
    proxy.runtime.config.callers.clear()  # as with --api-key, this proxy is the doctor's alone
    try:
        async with _bench_for(proxy, model_name) as bench:
            return await _examine(bench, display)
    except _NoModel as stop:
        [finding] = stop.args
    except Unavailable as error:
        finding = Finding(str(error), _cure_for(error))
    display.finding(finding)
    return {"ok": False, "upstream": settings.upstream, "findings": [finding._asdict()], "trials": []}


def _cure_for(error: Unavailable) -> str:
    if error.needs_key:
        return "give its key with --lookup-api-key, or as `lookup_api_key` in the config file"
    return "try again when the server is less busy" if error.slow else "start the server, or correct --upstream"


@contextlib.asynccontextmanager
async def _bench_for(proxy: Proxy, model_name: str | None) -> AsyncIterator[Bench]:
    async with serving(proxy) as proxy_url:
        upstream, model = await _find_model(proxy.runtime, model_name)
        lookups = upstream.catalog.background.under(model.facts.prefix)
        async with httpx.AsyncClient(
            headers=lookups.credentials,
            verify=upstream.endpoint.tls or False,  # only the upstream can be https
            timeout=proxy.settings.silence_timeout,
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
        ) as client:
            yield Bench(proxy.runtime, model, lookups, client, upstream.endpoint.url, proxy_url)


async def _find_model(runtime: Runtime, name: str | None) -> tuple[Upstream, Model]:
    """The model of that name on the server that the proxy would pick, or else the first server's first."""
    upstreams = runtime.upstreams
    name = alias.model if (alias := runtime.config.aliases.get(name or "")) else name
    await asyncio.gather(*(upstream.catalog.refresh(upstream.catalog.background) for upstream in upstreams.all))
    listing = upstreams.listing(name)
    upstream = listing[0] if listing else upstreams.first
    catalog, names = upstream.catalog, [known for upstream in upstreams.all for known in upstream.names]
    may_be_elsewhere = name and names
    if catalog.problem and not may_be_elsewhere:
        raise catalog.problem
    has_several_loaded = len(catalog.cards) > 1 and not catalog.kind.traits.loads_on_demand
    if name is None and has_several_loaded:
        name = next((card.id for card in catalog.cards.values() if not card.on_demand), None)  # load none for our sake
    has_choice = len(catalog.cards) > 1 or (upstreams.several and name is not None)
    if has_choice and not upstreams.listing(name):
        problem = f"No server that answers lists the model {name}." if name else "The upstream has several models."
        raise _NoModel(Finding(problem, f"pick one with --model: {', '.join(dict.fromkeys(names))}"))
    return upstream, await _studied(catalog, name, runtime.settings.silence_timeout)


async def _studied(catalog: Catalog, name: str | None, patience: float) -> Model:
    """A request waits only briefly for the proxy's probes. A verdict must wait for all that its trials depend on."""
    deadline = time.monotonic() + patience
    while True:
        model = await catalog.model(name, catalog.background)
        try:
            if model.failure:
                raise model.failure.anew()
            for ability in Ability.TAKES_KWARGS, Ability.PARSES_CALLS, Ability.ENFORCES_GRAMMARS:
                await model.can(catalog.background.under(model.facts.prefix), ability)
            return model
        except Unavailable as problem:
            if problem.slow and time.monotonic() < deadline:
                await asyncio.sleep(0.2)
            elif model.failure:
                raise
            else:
                return model  # the trials will show what is wrong


async def _examine(bench: Bench, display: Display) -> Json:
    model, began, results = bench.model, time.monotonic(), []
    others = [name for name in dict.fromkeys(bench.runtime.upstreams.names) if name != model.name]
    display.model(model, bench.server_url, others)
    async for result in bench.results():
        display.result(result)
        results.append(result)
    # Where even one turn with tools is refused, a second has nothing to add.
    takes_tools = not any(result.proxied.error for result in results if "tools" in result.trial.request)
    is_given = model.adapter.template is not None and not model.template_is_servers
    diagnosis = Diagnosis(
        model,
        results,
        second_turn=await try_second_turn(bench) if takes_tools else SecondTurn(),
        differing=await disagreements(model.adapter, bench.lookups, with_default=True) if is_given else None,
        deletes_end_marker=await deletes_end_marker(model.adapter, bench.lookups),
    )
    display.diagnosis(diagnosis, bench.allowance.spent, time.monotonic() - began)
    dialect = model.profile.dialect
    return {
        "ok": diagnosis.ok,
        "upstream": bench.server_url,
        "server": model.adapter.traits.name,
        "model": model.name,
        "template": model.origin,
        "shown_states": model.shown_states or None,
        "start": dialect.start if dialect else None,
        "end": dialect.end if dialect else None,
        "parser": diagnosis.parser,
        "template_disagrees": diagnosis.template_disagrees,
        "second_turn": asdict(diagnosis.second_turn),
        "tokens": bench.allowance.spent,
        "findings": [finding._asdict() for finding in diagnosis.findings],
        "trials": list(map(_trial_json, results)),
    }


def _trial_json(result: Result) -> Json:
    return {
        "name": result.trial.name,
        "stream": result.stream,
        "prompt_state": result.prompt.state.value,
        "alone": _reply_json(result.alone, result.alone_verdict),
        "proxied": _reply_json(result.proxied, result.proxied_verdict),
    }


def _reply_json(seen: Seen, verdict: Verdict) -> Json:
    fields = {name: getattr(seen, name) for name in ("reasoning", "content", "finish", "error", "status")}
    return fields | {"calls": len(seen.calls), "verdict": verdict.value}
