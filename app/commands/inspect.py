"""`thinkproxy inspect`: what the proxy learns from a template."""

import asyncio
import dataclasses
import json
import os
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...parsers import read_prompt
from ...parsers.prompt import prefill_of
from ...parsers.tool_calls import CallSyntax, write_calls
from ...templates import probes, sources
from ...templates.chat import with_field
from ...templates.errors import RenderError, SourceError
from ...templates.profile import Profile
from ...templates.renderer import Renderer
from ...templates.request import ChatRequest
from ...templates.switches import Setting
from ..config import Config, ModelConfig, load_config
from ..errors import SetupError
from ..jsonio import Json
from ..logs import printable

_ENDING = 48
_VISIBLE = str.maketrans({"\n": "↵", " ": "·", "\t": "→"})


def inspect_template(source: str, config_file: Path | None, model: str | None, *, as_json: bool) -> None:
    config = load_config(config_file)
    if overrides := _overrides_named(source, config):
        source = overrides.template or source
    if model and not (overrides := _overrides_named(model, config)):
        raise SetupError(f"--model: {config_file} has no such model." if config_file else "--model needs --config.")
    try:
        template = Renderer(sources.load(source))
    except SourceError as error:
        raise SetupError(str(error)) from None
    report = asyncio.run(describe(template, overrides or _overrides_with_template(source, config)))
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)


def _overrides_named(name: str, config: Config) -> ModelConfig | None:
    """As in serving, an alias stands for its model, and a table's name may leave out the owner."""
    name = config.aliases[name].model if name in config.aliases else name
    return config.models.get(name) or config.models.get(name.rpartition("/")[2])


def _overrides_with_template(source: str, config: Config) -> ModelConfig | None:
    place = _place_of(source)
    users = {name: model for name, model in config.models.items() if _place_of(model.template or "") == place}
    if len(users) > 1:
        raise SetupError(f"Several models have this template. Choose one with --model: {', '.join(users)}")
    return next(iter(users.values()), None)


def _place_of(source: str) -> str:
    return source and os.path.realpath(os.path.expanduser(source))


async def describe(template: Renderer, overrides: ModelConfig | None = None) -> Json:
    overrides = overrides or ModelConfig()
    profile = await template.profile(overrides.markers, overrides.call_syntax)
    dialect, switch = profile.dialect, profile.switch
    requests = _requests(profile, overrides.template_kwargs)
    return {
        "source": template.checkpoint.origin,
        "start": dialect.start if dialect else None,
        "end": dialect.end if dialect else None,
        "answer_starts": list(dialect.answer_starts if dialect else ()),
        "found_by": profile.found_by or None,
        "switch": {"on": _spelled(switch.on), "off": _spelled(switch.off)} if switch else None,
        "efforts": dict(profile.efforts),
        "history": profile.history,
        "call_syntax": _as_table(profile.calls) if profile.calls else None,
        "call_syntax_found_by": profile.calls_found_by or None,
        "call_example": write_calls(profile.calls, [("NAME", {"KEY": "VALUE"})]) if profile.calls else None,
        "prompts": [await _prompt(template, profile, case, request) for case, request in requests.items()],
    }


def _as_table(syntax: CallSyntax) -> Json:
    """As `call_syntax` in the config file takes it."""
    values = ((field, getattr(syntax, field.name)) for field in dataclasses.fields(syntax))
    return {field.name: value for field, value in values if value != field.default}


def _spelled(setting: Setting) -> Json:
    return {"kwargs": dict(setting.kwargs)} if setting.kwargs else {"text": setting.text}


def _requests(profile: Profile, default_kwargs: Json) -> dict[str, ChatRequest]:
    """A request for each case that the report shows."""

    def request(setting: Setting) -> ChatRequest:
        question = probes.user(f"Hello {setting.text}".strip())
        return {"messages": [question], "chat_template_kwargs": {**default_kwargs, **setting.kwargs}}

    plain, switch = request(Setting(profile.default)), profile.switch
    switched = {"on": request(switch.on), "off": request(switch.off)} if switch else {}
    calling = probes.assistant("")
    if profile.needs_thought_field and profile.history:
        calling = with_field(calling, profile.history, "")
    loop = [*plain["messages"], *probes.tool_turn(calling)]
    return {"default": plain, **switched, "after a tool result": plain | {"messages": loop, "tools": probes.TOOLS}}


async def _prompt(template: Renderer, profile: Profile, case: str, request: ChatRequest) -> Json:
    try:
        prompt = await template.render_or_raise(request)
    except RenderError as error:
        return {"case": case, "state": None, "error": str(error)}
    prefill = prefill_of(prompt, profile.dialect)
    ending = prompt[-(len(prefill) + _ENDING) :].rpartition(probes.RESULT)[2]
    return {"case": case, "state": read_prompt(prompt, profile.dialect)[0].value, "ending": ending, "prefill": prefill}


def _show(report: Json) -> None:
    switch, syntax = report["switch"], report["call_syntax"]
    calls = syntax and f"{syntax['shape']}: " + report["call_example"].replace("\n", "↵")
    facts = {
        "template": report["source"],
        "markers": f"{report['start']} … {report['end']}" if report["start"] else "none; any well-known pair is split",
        "found by": report["found_by"],
        "answer opens with": " or ".join(report["answer_starts"]),
        "thinking on": in_words(switch["on"]) if switch else "no switch",
        "thinking off": switch and in_words(switch["off"]),
        "effort levels": ", ".join(report["efforts"]),
        "past reasoning": report["history"] or "not read",
        "tool calls": calls or "no syntax found; the well-known ones are read",
        "calls found by": report["call_syntax_found_by"],
    }
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    for name, value in facts.items():
        if value:
            grid.add_row(name, Text(printable(value)))
    table = Table("case", "state", box=box.ROUNDED, caption="↵ line break   · space   → tab", caption_justify="left")
    table.add_column("the prompt ends", overflow="fold")
    for prompt in report["prompts"]:
        if prompt["state"] is None:
            table.add_row(prompt["case"], "fails", Text(printable(prompt["error"]), "red"))
            continue
        before, prefill = prompt["ending"].removesuffix(prompt["prefill"]), prompt["prefill"]
        ending = Text.assemble("…", _visible(before), (_visible(prefill), "bold reverse"))
        table.add_row(prompt["case"], prompt["state"], ending)
    Console(highlight=False).print(grid, table)


def in_words(setting: Json) -> str:
    if "kwargs" in setting:
        return ", ".join(f"{name}={json.dumps(value)}" for name, value in setting["kwargs"].items())
    return f"{setting['text']} in a message" if setting["text"] else "the default"


def _visible(text: str) -> str:
    return printable(text.translate(_VISIBLE))
