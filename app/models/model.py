"""What the proxy knows of one model."""

from dataclasses import dataclass, field

from ...parsers import Dialect, PromptState, read_prompt
from ...templates.messages import sketch
from ...templates.profile import Profile
from ..adapters import Adapter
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


@dataclass
class Model:
    name: str
    upstream: Adapter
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
    def profile(self) -> Profile:
        return self.upstream.profile

    @property
    def summary(self) -> str:
        dialect = self.profile.dialect
        markers = f"{dialect.start} {dialect.end}" if dialect else "none found, so any well-known pair"
        return f"server {self.upstream.name}, model {self.name}, template {self.origin}, markers {markers}"

    async def prompt(self, ask: Lookups, request: Json) -> Prompt:
        """Never fails: without a prompt, the model is taken to decide."""
        upstream = self.upstream
        if not (upstream.renders or upstream.template):
            return self.read(None, "none")
        drawn = sketch(request, shorten=self.profile.shortens)
        try:
            if upstream.renders and (text := await upstream.render(ask, drawn)) is not None:
                return self.read(text, "upstream")
        except Unavailable:
            pass  # the generation request will report it, or the local template will do
        return self.read(await upstream.template.render(drawn) if upstream.template else None, "local")

    def read(self, text: str | None, source: str) -> Prompt:
        if text is not None:
            return Prompt(*read_prompt(text, self.profile.dialect), source, text[-_ENDING:])
        if self.setback is None:
            problem = "its template failed on a request" if self.profile.rendered else "there is no template"
            self.warn_once("prompt", f"{problem}, so a prefilled marker goes unseen. Give one with --template")
        return Prompt(PromptState.UNDECIDED, self.profile.dialect, "none")

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("model %s: %s", self.name, message)
