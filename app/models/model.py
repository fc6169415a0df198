"""What the proxy knows of one model, and how it learns more."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from ...parsers import Dialect, PromptState, read_prompt
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ...templates.profile import Profile
from ..adapters import Ability, Adapter, Facts
from ..jsonio import Json
from ..logs import log
from ..transport.lookups import Lookups, Unavailable
from .probe import Probe

#: Characters of a prompt that are kept.
PROMPT_ENDING = 4096
_MAX_REFUSALS = 64


@dataclass(frozen=True)
class Prompt:
    """How one request's prompt ends. `source` is "upstream", "local", "prefill" or "none"."""

    state: PromptState
    dialect: Dialect | None
    source: str
    ending: str = ""

    @classmethod
    def of(cls, text: str, dialect: Dialect | None, source: str) -> "Prompt":
        return cls(*read_prompt(text, dialect), source, text[-PROMPT_ENDING:])


@dataclass
class Model:
    name: str
    #: Replaced whole whenever something is learned.
    adapter: Adapter
    default_kwargs: Json = field(default_factory=dict)
    tool_calls: Literal["auto", "server"] = "auto"
    #: Where the knowledge of its template comes from.
    origin: str = "none"
    #: The operator gave no template, and the upstream renders its own.
    template_is_servers: bool = False
    identity: object = None
    #: What kept its template and tokenizer from being found, if anything.
    files_setback: Unavailable | None = None

    def __post_init__(self) -> None:
        #: Finds out what the server does with this model's output.
        self.study = Probe(self._study)
        self._probes: dict[Ability, Probe] = {}
        self._lessons_learned: set[str] = set()
        self._warned: set[str] = set()
        #: What the server does not take in a conversation, with the name asked for: unlisted names share one Model.
        self.refused_content: set[tuple[str, str]] = set()

    @property
    def facts(self) -> Facts:
        return self.adapter.facts

    @property
    def profile(self) -> Profile:
        return self.adapter.facts.profile

    @property
    def setback(self) -> Unavailable | None:
        """Why the facts are not all in. A probe that was refused is made again too, but may be refused for good."""
        problem = self.study.problem
        return self.files_setback or (None if problem and problem.status == 400 else problem)

    @property
    def summary(self) -> str:
        dialect = self.profile.dialect
        markers = f"{dialect.start} {dialect.end}" if dialect else "none found, so any well-known pair"
        return f"server {self.adapter.traits.name}, model {self.name}, template {self.origin}, markers {markers}"

    async def wait_for(self, probe: Probe, ask: Lookups) -> None:
        await probe.wait(ask, goes_first=self.adapter.traits.serves_one_at_a_time)

    async def can(self, ask: Lookups, ability: Ability) -> bool:
        """Probes the server the first time. Raises Unavailable while there is no answer."""
        if ability not in self.facts.abilities:
            if ability not in self._probes:
                self._probes[ability] = Probe(lambda ask: self._learn(lambda a: a.study_ability(ask, ability)))
            await self.wait_for(probe := self._probes[ability], ask)
            if probe.problem and ability not in self.facts.abilities:
                raise probe.problem.anew()
        return self.facts.can(ability)

    async def can_continue(self, ask: Lookups, body: Json) -> bool:
        """Whether this request's turn can be continued from a prefill. Raises Unavailable."""
        if not self.adapter.can_continue(body):
            return False
        await self.can(ask, Ability.TAKES_TOKEN_IDS)
        return await self.can(ask, Ability.CONTINUES_WITH_MEDIA if has_media(body["messages"]) else Ability.CONTINUES)

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """A request that makes the model go on from `prefill`, or None. Raises Unavailable."""
        await self.can(ask, Ability.TAKES_TOKEN_IDS)
        return await self.adapter.continue_turn(ask, body, prefill)

    def note_refusal(self, kind_of_request: str) -> None:
        if len(self.facts.refusals) < _MAX_REFUSALS:
            self.adapter = self.adapter.with_facts(refusals=self.facts.refusals | {kind_of_request})
        self.warn_once("refusal", "the server refused a field that the proxy added, so such requests go without")

    def note_refused_content(self, content: str, requested_name: str) -> None:
        if len(self.refused_content) >= _MAX_REFUSALS:
            self.refused_content.clear()
        self.refused_content.add((content, requested_name))

    async def prompt(self, ask: Lookups, request: Json) -> Prompt:
        """Never fails: without a prompt, the model is taken to decide."""
        adapter = self.adapter
        if not (adapter.renders or adapter.template):
            return self._read(None, "none")
        drawn = sketch(request, shorten=self.profile.shortens)
        try:
            if adapter.renders and (text := await adapter.render(ask, drawn)) is not None:
                return self._read(text, "upstream")
        except Unavailable:
            pass  # the generation request will report it, or the local template will do
        return self._read(await adapter.template.render(drawn) if adapter.template else None, "local")

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("model %s: %s", self.name, message)

    def cancel_probes(self) -> None:
        for probe in self.study, *self._probes.values():
            probe.cancel()

    def _read(self, text: str | None, source: str) -> Prompt:
        if text is not None:
            return Prompt.of(text, self.profile.dialect, source)
        if self.files_setback is None and not self.adapter.has_own_switch:
            problem = "its template failed on a request" if self.profile.rendered else "there is no template"
            self.warn_once("prompt", f"{problem}, so a prefilled marker goes unseen. Give one with --template")
        return Prompt(PromptState.UNDECIDED, self.profile.dialect, "none")

    async def _study(self, ask: Lookups) -> None:
        """A lesson that fails does not cancel the others, and is the only one to be repeated."""
        lessons: dict[str, Callable[[Adapter], Awaitable[Adapter]]] = {"routes": lambda a: a.study_routes(ask)}
        if self.profile.rendered and self.profile.dialect:
            lessons["parser"] = lambda adapter: adapter.study_parser(ask)
        lessons["tools"] = lambda adapter: adapter.study_tools(ask)
        problem = None
        for name in [name for name in lessons if name not in self._lessons_learned]:
            try:
                await self._learn(lessons[name])
            except Unavailable as error:
                if error.needs_key:
                    raise
                problem = problem or error
            if problem is None:  # a later lesson may have gone otherwise with what an earlier one shows
                self._lessons_learned.add(name)
        if problem:
            raise problem

    async def _learn(self, lesson: Callable[[Adapter], Awaitable[Adapter]]) -> None:
        before = self.adapter
        after = await lesson(before)
        self.adapter = replace(self.adapter, facts=self.facts.updated(before.facts, after.facts))
