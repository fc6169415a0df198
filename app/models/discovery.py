"""Find a model's template, and learn from it."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...parsers import read_prompt
from ...templates import probes, sources
from ...templates.errors import SourceError
from ...templates.profile import discover
from ...templates.renderer import Renderer
from ...templates.request import ChatRequest
from ...templates.sources import Checkpoint
from ...templates.switches import Setting
from ...templates.tags import last_piece
from ...templates.vocabulary import Vocabulary
from ..adapters import Ability, Adapter, Card, Facts, adapter_for
from ..config import Config, ModelConfig
from ..errors import SetupError
from ..settings import Settings
from ..transport.lookups import Lookups, Unavailable
from .model import Model

T = TypeVar("T")

_HUB_PATIENCE = 20.0
_MAX_TEMPLATES = 256


class Discovery:
    """Creating one reads the operator's templates, and raises SetupError."""

    def __init__(self, settings: Settings, config: Config) -> None:
        self._settings, self._config = settings, config
        self._compiled: dict[str, Renderer] = {}
        self._given: dict[str, Checkpoint] = {}
        named = {f'{settings.config}: models."{name}".template': m.template for name, m in config.models.items()}
        for option, source in ({"--template": settings.template} | named).items():
            if source is not None:
                try:
                    self._given[source] = sources.load(source)
                    self._compile(self._given[source])
                except SourceError as error:
                    raise SetupError(f"{option}: {error}") from None

    def knows(self, name: str) -> bool:
        """Whether the operator has said something about a model of this name."""
        return name in self._config.models

    async def describe(
        self, kind: type[Adapter], card: Card, base: Card | None, lookups: Lookups, *, listed: bool
    ) -> Model:
        """Generates nothing. What could not be had leaves a `files_failure`. `base` is a LoRA adapter's model."""
        cards = [card, base] if base else [card]
        names = [name for c in cards for name in (c.id, *c.aliases, c.id.rpartition("/")[2])]
        config = next((self._config.models[name] for name in names if self.knows(name)), ModelConfig())
        model = Model(card.id if listed or self.knows(card.id) else "(unlisted)", kind(Facts(card)))
        model.default_kwargs = self._settings.template_kwargs | config.template_kwargs
        model.tool_calls = config.tool_calls or self._settings.tool_calls
        model.strict_tools = self._settings.strict_tools if config.strict_tools is None else config.strict_tools
        own, places = None, [place for c in cards for place in (c.root, c.id) if place and listed]
        try:
            adapter = model.adapter = await adapter_for(kind, card, lookups)
            lookups = lookups.under(adapter.facts.prefix)
            own = await adapter.own_template(lookups)
            model.identity = await adapter.identity(lookups)
            model.adapter = adapter.knowing(
                {Ability.RENDERS: await adapter.render(lookups, adapter.probe()) is not None}
            )
            places[:0] = filter(None, [await adapter.tokenizer_place(lookups)])
        except Unavailable as failure:
            model.files_failure = failure
        await self._find_files(model, config, own, cards, places)
        try:
            if model.adapter.renders and not await _template_is_trusted(model.adapter, own, lookups):
                await _discover_through_upstream(model, config, lookups)
        except Unavailable as failure:
            model.files_failure = failure
        return model

    async def _find_files(
        self, model: Model, config: ModelConfig, own: Checkpoint | None, cards: list[Card], places: list[str]
    ) -> None:
        given = self._given.get(config.template or self._settings.template or "")
        if given is None and self._settings.templates:
            given = await self._read(model, asyncio.to_thread(_from_folder, self._settings.templates, cards))
        checkpoint, files, template, vocabulary = given or own, None, None, None
        model.template_is_servers = given is None and model.adapter.renders
        has_tokenizer = checkpoint and checkpoint.tokenizer_file
        if places and not has_tokenizer:
            files = await self._read(model, asyncio.to_thread(_from_listing, places, use_hub=checkpoint is None))
        special = None
        if checkpoint := checkpoint or files:
            if files and checkpoint.response_template is None:
                checkpoint = replace(checkpoint, response_template=files.response_template)
            if checkpoint.template:
                template = await self._read(model, asyncio.to_thread(self._compile, checkpoint))
            if tokenizer := checkpoint.tokenizer_file or (files and files.tokenizer_file):
                vocabulary = await self._read(model, asyncio.to_thread(Vocabulary, tokenizer))
            listed = checkpoint.special_tokens or (files and files.special_tokens) or None
            special = {**vocabulary.special, **(listed or {})} if vocabulary else listed
        if template and checkpoint:
            profile, model.origin = await template.profile(config.markers, config.call_syntax), checkpoint.origin
        else:
            metadata = checkpoint and checkpoint.response_template
            profile = discover(
                lambda _: None, response_template=metadata, markers=config.markers, calls=config.call_syntax
            )
        adapter = replace(model.adapter, template=template, vocabulary=vocabulary)
        model.adapter = adapter.knowing({"profile": profile, "special_tokens": special})

    def _compile(self, checkpoint: Checkpoint) -> Renderer:
        """Models that share a template share its discovery."""
        key = repr(replace(checkpoint, origin="", tokenizer_file=None))
        if key not in self._compiled:
            if len(self._compiled) >= _MAX_TEMPLATES:
                self._compiled.clear()
            self._compiled[key] = Renderer(checkpoint)
        return self._compiled[key]

    @staticmethod
    async def _read(model: Model, work: Awaitable[T]) -> T | None:
        try:
            return await asyncio.wait_for(work, _HUB_PATIENCE)
        except (SourceError, OSError) as error:
            if not model.adapter.renders and model.files_failure is None:
                model.warn_once(str(error), str(error) or "reading its files took too long")
                if isinstance(error, TimeoutError):  # the download goes on, and a later study finds it
                    model.files_failure = Unavailable("The model's files are still loading.", slow=True)
            return None


async def _template_is_trusted(adapter: Adapter, own: Checkpoint | None, lookups: Lookups) -> bool:
    """The upstream's rendering is the authority, so a local template serves only as far as the two agree."""
    if not (adapter.profile.rendered and adapter.template):
        return False
    if own and adapter.template.checkpoint.template == own.template:
        return True
    if adapter.profile.dialect is None or await disagreements(adapter, lookups):
        return False
    # Serving templates often differ from the checkpoint's own in how they write tool calls alone.
    loop = adapter.probe(tools=probes.TOOLS)
    loop["messages"] += probes.tool_turn(probes.assistant(""))
    prompts = await adapter.render(lookups, loop), await adapter.template.render(loop)
    calls = {(prompt or "").partition(probes.QUESTION)[2].partition(probes.RESULT)[0] for prompt in prompts}
    return len(calls) == 1


async def _discover_through_upstream(model: Model, config: ModelConfig, lookups: Lookups) -> None:
    adapter, local, loop = model.adapter, model.profile, asyncio.get_running_loop()

    def render(request: ChatRequest) -> str | None:
        return asyncio.run_coroutine_threadsafe(adapter.render(lookups, request), loop).result(8 * lookups.timeout)

    metadata = adapter.template and adapter.template.checkpoint.response_template
    probe = partial(discover, render, response_template=metadata, calls=config.call_syntax)
    found = await asyncio.to_thread(probe, markers=config.markers)
    if found.dialect is None and local.dialect:
        found = replace(await asyncio.to_thread(probe, markers=local.dialect), found_by=local.found_by)
    model.adapter, model.origin = adapter.knowing({"profile": found}), "rendered by the upstream"


async def disagreements(adapter: Adapter, lookups: Lookups, *, with_default: bool = False) -> list[str]:
    """The settings under which the local template's prompt ends otherwise than the upstream's."""
    if not (adapter.renders and adapter.template):
        return []
    profile = await adapter.template.profile()
    switch = profile.switch
    settings: dict[str, Setting | None] = {"on": switch.on, "off": switch.off} if switch else {}
    if with_default or not switch:  # the server may have defaults of its own
        settings["default"] = None
    differing = []
    for name, setting in settings.items():
        request = adapter.probe(setting)
        prompts = await adapter.render(lookups, request), await adapter.template.render(request)
        # Special tokens before the last marker may be unknown to a lone template file.
        if len({(read_prompt(text or "", profile.dialect)[0], last_piece(text or "")) for text in prompts}) > 1:
            differing.append(name)
    return differing


def _from_folder(folder: Path, cards: list[Card]) -> Checkpoint | None:
    path = next(filter(None, (sources.match_in(folder, card.id) for card in cards)), None)
    return sources.load(str(path.absolute())) if path else None


def _from_listing(places: list[str], *, use_hub: bool) -> Checkpoint | None:
    failure = None
    for place in dict.fromkeys(place for place in places if use_hub or Path(place).is_absolute()):
        try:
            if found := sources.load_listed(place):
                return found
        except SourceError as error:
            failure = failure or error
    if failure:
        raise failure
    return None
