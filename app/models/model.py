"""What the proxy knows of one model, and how it learns more."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from ...parsers import Dialect, PromptState
from ...templates.messages import has_media, sketch
from ...templates.profile import Profile
from ...templates.request import ChatRequest, Kwargs
from ..adapters import Ability, Adapter, Facts
from ..adapters.base import Probe
from ..adapters.facts import ShownState
from ..adapters.probes import prompt_state
from ..adapters.probes.prompt_state import PromptSetting
from ..logs import log
from ..transport.lookups import Lookups, Unavailable
from .inquiry import Inquiry
from .prompt import Prompt, PromptSource
from .refusals import Refusals

_MAX_REFUSALS = 64
_MAX_SETTINGS = 64  # clients choose them


@dataclass
class Model:
    name: str
    #: Replaced whole whenever something is learned.
    adapter: Adapter
    default_kwargs: Kwargs = field(default_factory=dict)
    tool_calls: Literal["auto", "server"] = "auto"
    strict_tools: bool = False
    #: Where the knowledge of its template comes from.
    origin: str = "none"
    #: The operator gave no template, and the upstream renders its own.
    template_is_servers: bool = False
    identity: object = None
    #: What kept its template and tokenizer from being found, if anything.
    files_failure: Unavailable | None = None

    def __post_init__(self) -> None:
        #: Finds out what the server does with this model's output.
        self.study = Inquiry(self._study)
        self.refusals = Refusals()
        self._inquiries: dict[str, Inquiry] = {}  # by ability, or by the key of a prompt's setting
        self._answered: set[Probe] = set()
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
    def failure(self) -> Unavailable | None:
        """Why the facts are not all in. A probe that was refused is made again too, but may be refused for good."""
        problem = self.study.problem
        return self.files_failure or (None if problem and problem.status == 400 else problem)

    @property
    def summary(self) -> str:
        dialect = self.profile.dialect
        markers = f"{dialect.start} {dialect.end}" if dialect else "none found, so any well-known pair"
        return f"server {self.adapter.traits.name}, model {self.name}, template {self.origin}, markers {markers}"

    @property
    def shown_states(self) -> str:
        """What probes have shown of the usual settings, in words. Empty where prompts can be rendered."""
        states = {name: self.facts.probed_states.get(setting.key) for name, setting in prompt_state.USUAL.items()}
        return ", ".join(f"{name}: {shown.state}" for name, shown in states.items() if shown)

    async def wait_for(self, inquiry: Inquiry, lookups: Lookups) -> None:
        await inquiry.wait(lookups, goes_first=self.adapter.traits.serves_one_at_a_time)

    async def can(self, lookups: Lookups, ability: Ability) -> bool:
        """Probes the server the first time. Raises Unavailable while there is no answer."""
        if ability in self.facts.abilities:
            return self.facts.abilities[ability]
        if (probe := self.adapter.later_probes.get(ability)) is None:
            return ability in self.adapter.assumed
        inquiry = await self._inquire(lookups, ability, probe)
        if inquiry.problem and ability not in self.facts.abilities:
            raise inquiry.problem.anew()
        return self.facts.can(ability)

    async def can_continue(self, lookups: Lookups, body: ChatRequest) -> bool:
        """Whether this request's turn can be continued from a prefill. Raises Unavailable."""
        if not self.adapter.can_continue(body):
            return False
        await self.can(lookups, Ability.TAKES_TOKEN_IDS)
        has_pictures = has_media(body["messages"])
        return await self.can(lookups, Ability.CONTINUES_WITH_MEDIA if has_pictures else Ability.CONTINUES)

    def note_refused_content(self, content: str, requested_name: str) -> None:
        if len(self.refused_content) >= _MAX_REFUSALS:
            self.refused_content.clear()
        self.refused_content.add((content, requested_name))

    async def prompt(self, lookups: Lookups, request: ChatRequest) -> Prompt:
        """Never fails: without a prompt, the model is taken to decide."""
        adapter, dialect = self.adapter, self.profile.dialect
        if prompt_state.must_be_shown(adapter):
            if prompt_state.is_ended_by_client(request):
                return Prompt(PromptState.UNDECIDED, dialect, "none")
            return await self._shown_prompt(lookups, PromptSetting.of(request))
        drawn = sketch(request, shorten=self.profile.shortens)
        try:
            if adapter.renders and (text := await adapter.render(lookups, drawn)) is not None:
                return Prompt.of(text, dialect, "upstream")
        except Unavailable:
            pass  # the generation request will report it, or the local template will do
        if adapter.template and (text := await adapter.template.render(drawn)) is not None:
            return Prompt.of(text, dialect, "local")
        if self.files_failure is None and not adapter.has_own_switch:
            self.warn_once("prompt", "its template failed on a request, so a prefilled marker goes unseen")
        return Prompt(PromptState.UNDECIDED, dialect, "none")

    def note_open_prompt(self, setting: str, dialect: Dialect) -> None:
        """A reply has closed a thought that it had not opened."""
        corrected = self.facts.corrected_states
        if len(corrected) < _MAX_SETTINGS and setting not in corrected:
            shown = ShownState(PromptState.OPEN, dialect)
            self.adapter = self.adapter.knowing({"corrected_states": {**corrected, setting: shown}})
            log.info("model %s: a reply shows that some prompts open a thought, which %s ends", self.name, dialect.end)

    def note_unclosed_thought(self, setting: str) -> None:
        """So an earlier reply's end marker may have been mere text. What a probe has shown stays."""
        if setting in (corrected := self.facts.corrected_states):
            kept = {key: shown for key, shown in corrected.items() if key != setting}
            self.adapter = self.adapter.knowing({"corrected_states": kept})

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("model %s: %s", self.name, message)

    def cancel_probes(self) -> None:
        for inquiry in self.study, *self._inquiries.values():
            inquiry.cancel()

    async def _shown_prompt(self, lookups: Lookups, setting: PromptSetting) -> Prompt:
        key = setting.key
        if self.adapter.traits.loads_on_demand:
            self.warn_once(
                "prompt", "there is no template, so a prefilled marker goes unseen. Give one with --template"
            )
        elif self._may_probe(key):
            await self._inquire(lookups, key, partial(prompt_state.of_settings, settings=[setting]))
        source: PromptSource = "traffic"
        if (shown := self.facts.corrected_states.get(key)) is None:
            source = "probe" if key in self.facts.probed_states else "none"
            shown = self.facts.probed_states.get(key, ShownState())
        return Prompt(shown.state, shown.dialect or self.profile.dialect, source, setting=key)

    def _may_probe(self, key: str) -> bool:
        if key in self.facts.probed_states or self.failure:
            return False
        return key in self._inquiries or len(self._inquiries) < _MAX_SETTINGS

    async def _inquire(self, lookups: Lookups, topic: str, probe: Probe) -> Inquiry:
        if topic not in self._inquiries:
            self._inquiries[topic] = Inquiry(partial(self._learn, probe))
        await self.wait_for(self._inquiries[topic], lookups)
        return self._inquiries[topic]

    async def _study(self, lookups: Lookups) -> None:
        """A probe that fails does not cancel the others."""
        problem = None
        for probe in [probe for probe in self.adapter.first_probes if probe not in self._answered]:
            try:
                await self._learn(probe, lookups)
            except Unavailable as error:
                if error.needs_key:
                    raise
                problem = problem or error
            if problem is None:  # a later probe may have gone otherwise with what an earlier one shows
                self._answered.add(probe)
        if problem:
            raise problem
        if learned := self.shown_states:
            message = f"there is no template, so its replies had to show how prompts end ({learned})"
            self.warn_once("prompt", f"{message}. Give one with --template")

    async def _learn(self, probe: Probe, lookups: Lookups) -> None:
        findings = await probe(self.adapter, lookups)
        self.adapter = self.adapter.knowing(findings)  # other probes may have ended meanwhile
