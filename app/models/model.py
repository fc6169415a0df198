"""What the proxy knows of one model."""

from dataclasses import dataclass, field

from ...parsers import Dialect, PromptState, read_prompt
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ...templates.profile import Profile
from ..adapters import Ability, Adapter, Facts
from ..jsonio import Json
from ..logs import log
from ..transport.lookups import Lookups, Unavailable

_ENDING = 4096


@dataclass(frozen=True)
class Prompt:
    """How one request's prompt ends. `source` is "upstream", "local", "prefill" or "none"."""

    state: PromptState
    dialect: Dialect | None
    source: str
    ending: str = ""

    @classmethod
    def of(cls, text: str, dialect: Dialect | None, source: str) -> "Prompt":
        return cls(*read_prompt(text, dialect), source, text[-_ENDING:])


@dataclass
class Model:
    name: str
    #: Replaced whole whenever something is learned.
    adapter: Adapter
    default_kwargs: Json = field(default_factory=dict)
    #: Where the knowledge of its template comes from.
    origin: str = "none"
    #: The operator gave no template, and the upstream renders its own.
    template_is_servers: bool = False
    identity: object = None
    awaits_files: bool = False
    #: What kept the study from finishing, if anything.
    setback: Unavailable | None = None
    _warned: set[str] = field(default_factory=set)

    @property
    def facts(self) -> Facts:
        return self.adapter.facts

    @property
    def profile(self) -> Profile:
        return self.adapter.facts.profile

    @property
    def summary(self) -> str:
        dialect = self.profile.dialect
        markers = f"{dialect.start} {dialect.end}" if dialect else "none found, so any well-known pair"
        return f"server {self.adapter.traits.name}, model {self.name}, template {self.origin}, markers {markers}"

    async def can(self, ask: Lookups, ability: Ability) -> bool:
        """Probes the server the first time. Raises Unavailable."""
        if ability not in self.facts.abilities:
            self.adapter = await self.adapter.study_ability(ask, ability)
        return self.facts.can(ability)

    async def can_continue(self, ask: Lookups, body: Json) -> bool:
        """Whether a thought of this request can be closed for the model. Raises Unavailable."""
        await self.can(ask, Ability.TAKES_TOKEN_IDS)
        return await self.can(ask, Ability.CONTINUES_WITH_MEDIA if has_media(body["messages"]) else Ability.CONTINUES)

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """A request that makes the model go on from `prefill`, or None. Raises Unavailable."""
        await self.can(ask, Ability.TAKES_TOKEN_IDS)
        return await self.adapter.continue_turn(ask, body, prefill)

    async def prompt(self, ask: Lookups, request: Json) -> Prompt:
        """Never fails: without a prompt, the model is taken to decide."""
        adapter = self.adapter
        if not (adapter.renders or adapter.template):
            return self.read(None, "none")
        drawn = sketch(request, shorten=self.profile.shortens)
        try:
            if adapter.renders and (text := await adapter.render(ask, drawn)) is not None:
                return self.read(text, "upstream")
        except Unavailable:
            pass  # the generation request will report it, or the local template will do
        return self.read(await adapter.template.render(drawn) if adapter.template else None, "local")

    def read(self, text: str | None, source: str) -> Prompt:
        if text is not None:
            return Prompt.of(text, self.profile.dialect, source)
        if self.setback is None:
            problem = "its template failed on a request" if self.profile.rendered else "there is no template"
            self.warn_once("prompt", f"{problem}, so a prefilled marker goes unseen. Give one with --template")
        return Prompt(PromptState.UNDECIDED, self.profile.dialect, "none")

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("model %s: %s", self.name, message)
