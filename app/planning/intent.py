"""What a client asks for, once aliases and the operator's settings have had their say."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from ...templates.profile import Profile
from ...templates.request import ChatRequest, extended, without
from ..adapters.fields import LIMITS
from ..config import Alias, Config
from ..jsonio import Json
from ..settings import Settings
from .controls import BUDGET_FIELDS, SWITCH_FIELDS, Controls, read_controls


class Intent(Struct, frozen=True):
    #: A chat request, for the upstream's own name of the model.
    request: ChatRequest
    controls: Controls
    #: The name that the client used, where that is an alias.
    alias: str | None
    hidden: bool
    #: The request came through another API, whose spellings no chat route is expected to know.
    translated: bool
    #: The alias, where it forces its settings, and the client's fields that have lost to them.
    forced: Alias | None = None
    overruled: tuple[str, ...] = ()

    @property
    def streams(self) -> bool:
        return self.request.get("stream") is True

    @property
    def wants_usage(self) -> bool:
        options = self.request.get("stream_options") or {}
        return not self.streams or bool(options.get("include_usage"))

    def for_template(self, profile: Profile) -> Self:
        """Without the client's kwargs that would undo a forced alias. Only the template tells which those are."""
        if not (self.forced and (own := self.request.get("chat_template_kwargs"))):
            return self
        taken = set(self.forced.template_kwargs)
        if profile.switch and _thinks(self.forced) is not None:
            taken |= profile.switch.names
        if self.forced.reasoning_effort:
            taken.update(*profile.efforts.values())
        kept = {name: value for name, value in own.items() if name not in taken}
        return replace(self, request=self.request | {"chat_template_kwargs": kept})


def read_intent(request: ChatRequest, config: Config, settings: Settings, *, translated: bool = False) -> Intent:
    """Raises ApiError for a control of the wrong type."""
    controls, name = read_controls(request), request.get("model")
    alias = config.aliases.get(name) if isinstance(name, str) else None
    forced, overruled = alias if alias and alias.force else None, []
    if forced:
        overruled = _overrule_controls(controls, forced) + _overruled_sampling(request, forced)
        request = _without_forced_fields(request, forced)
    if alias:
        controls.apply(alias)
        request = _with_presets(request, alias)
    hidden = bool(controls.hide or settings.reasoning_field == "hidden")
    return Intent(request, controls, str(name) if alias else None, hidden, translated, forced, tuple(overruled))


def _with_presets(request: ChatRequest, alias: Alias) -> ChatRequest:
    """The client's own values win."""
    presets = {name: value for name, value in alias.sampling.items() if request.get(name) is None}
    if request.get("max_completion_tokens"):
        presets.pop("max_tokens", None)
    return extended(request, presets) | {"model": alias.model}


def _thinks(alias: Alias) -> bool | None:
    """None where the alias leaves that open."""
    if any((alias.thinking is False, alias.reasoning_effort == "none", alias.thinking_budget == 0)):
        return False
    return True if alias.thinking or alias.reasoning_effort else None


def _overrule_controls(controls: Controls, alias: Alias) -> list[str]:
    """Forget what the client said where the alias speaks. Gives the fields that said otherwise."""
    lost, thinks = [], _thinks(alias)
    if thinks is not None:
        other_effort = alias.reasoning_effort and controls.effort not in (None, alias.reasoning_effort)
        if controls.think not in (None, thinks) or other_effort:
            lost.append(controls.think_field)
        controls.think, controls.think_field, controls.given_effort = None, "", None
        controls.force_open = controls.force_open and thinks
        if alias.reasoning_effort or not thinks:
            controls.effort = None
    budget_disagrees = (controls.budget == 0) is thinks
    overrules_budget = alias.thinking_budget is not None or budget_disagrees
    if controls.budget_field and overrules_budget:
        if controls.budget != alias.thinking_budget:
            lost.append(controls.budget_field)
        controls.budget, controls.budget_field = None, ""
    if alias.hide_reasoning is not None:
        controls.hide = None
    return lost


def _overruled_sampling(request: ChatRequest, alias: Alias) -> list[str]:
    return [name for name, value in _forced_sampling(alias).items() if request.get(name) not in (None, value)]


def _forced_sampling(alias: Alias) -> Json:
    return alias.sampling | (dict.fromkeys(LIMITS, alias.max_tokens) if alias.max_tokens else {})


def _without_forced_fields(request: ChatRequest, alias: Alias) -> ChatRequest:
    """The controls go too, or a server that understands them might be handed them."""
    gone = set(_forced_sampling(alias))
    if _thinks(alias) is not None:
        gone.update(SWITCH_FIELDS)
    if alias.thinking_budget is not None:
        gone.update(BUDGET_FIELDS)
    return without(request, gone)
