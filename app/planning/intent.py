"""What a client asks for, once aliases and the operator's settings have had their say."""

from dataclasses import dataclass

from ..config import Alias, Config
from ..jsonio import Json
from ..settings import Settings
from .controls import Controls, read_controls


@dataclass(frozen=True)
class Intent:
    #: A chat request, for the upstream's own name of the model.
    request: Json
    controls: Controls
    #: The name that the client used, where that is an alias.
    alias: str | None
    hidden: bool
    #: The request came through another API, whose spellings no chat route is expected to know.
    translated: bool

    @property
    def streams(self) -> bool:
        return self.request.get("stream") is True


def read_intent(request: Json, config: Config, settings: Settings, *, translated: bool = False) -> Intent:
    """Raises ApiError for a control of the wrong type."""
    controls, name = read_controls(request), request.get("model")
    alias = config.aliases.get(name) if isinstance(name, str) else None
    if alias:
        controls.apply(alias)
        request = _with_presets(request, alias)
    hidden = bool(controls.hide or settings.reasoning_field == "hidden")
    return Intent(request, controls, name if alias else None, hidden, translated)


def _with_presets(request: Json, alias: Alias) -> Json:
    """The client's own values win."""
    presets = {name: value for name, value in alias.sampling.items() if request.get(name) is None}
    if request.get("max_completion_tokens"):
        presets.pop("max_tokens", None)
    return request | presets | {"model": alias.model}
