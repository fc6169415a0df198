"""The many spellings of "think", "don't", "how long" and "don't show me", read into one record."""

from dataclasses import dataclass, field
from typing import Any

from ...templates.probes import EFFORTS
from ..config import Alias
from ..errors import ApiError, bad_field
from ..jsonio import Json

#: The proxy's own spellings. No server knows them.
OWN_FIELDS = ("thinking_forced_off", "thinking_forced_open", "include_reasoning", "continue_final_message")
SWITCH_FIELDS = ("reasoning_effort", "reasoning", "thinking", "think", "enable_thinking")
BUDGET_FIELDS = ("thinking_token_budget", "thinking_budget_tokens")
CONTROL_FIELDS = frozenset(OWN_FIELDS + SWITCH_FIELDS + BUDGET_FIELDS)
_THINKING_TYPES = {"enabled": True, "adaptive": True, "disabled": False}


@dataclass
class Controls:
    """None: nobody said. A `*_field` names where the client said it, and is empty for the operator's defaults."""

    think: bool | None = None
    think_field: str = ""
    force_open: bool = False
    effort: str | None = None
    budget: int | None = None
    budget_field: str = ""
    hide: bool | None = None
    resume: bool = False
    preset_kwargs: Json = field(default_factory=dict)

    def switch(self, think: bool | None, name: str = "") -> None:
        """The first to speak wins."""
        if self.think is None and think is not None:
            self.think, self.think_field = think, name

    def level(self, effort: str | None, name: str = "") -> None:
        if effort is not None:
            self.switch(effort.lower() != "none", name)
            self.effort = self.effort or (effort.lower() if effort.lower() in EFFORTS else None)

    def apply(self, alias: Alias) -> None:
        """The client's own controls win."""
        if not self.budget_field and (alias.thinking_budget or not self.think):
            self.budget = alias.thinking_budget
        self.switch(alias.thinking)
        self.level(alias.reasoning_effort)
        self.preset_kwargs = alias.template_kwargs
        self.hide = alias.hide_reasoning if self.hide is None else self.hide


def read_controls(body: Json) -> Controls:
    """Raises ApiError for a control of the wrong type."""
    controls = Controls()
    if CONTROL_FIELDS.isdisjoint(body):
        return controls

    def get(path: str, kind: Any, expected: str) -> Any:
        outer, _, inner = path.partition(".")
        value = (body.get(outer) or {}).get(inner) if inner else body.get(outer)
        if value is not None and (not isinstance(value, kind) or (kind is int and isinstance(value, bool))):
            raise bad_field(path, expected)
        return value

    def flag(path: str) -> bool | None:
        value: bool | None = get(path, bool, "true or false")
        return value

    get("reasoning", dict, 'an object such as {"effort": "low"}')
    get("thinking", dict, 'an object such as {"type": "enabled"}')
    kind = get("thinking.type", str, "a string")
    if kind is not None and kind not in _THINKING_TYPES:
        raise bad_field("thinking.type", '"enabled", "adaptive" or "disabled"')
    think = get("think", bool | str, "true, false or an effort level")
    if isinstance(think, str) and think not in EFFORTS:
        raise bad_field("think", "true, false or an effort level")

    controls.force_open, forced_off = bool(flag("thinking_forced_open")), flag("thinking_forced_off")
    if controls.force_open and forced_off:
        raise ApiError(400, "`thinking_forced_open` and `thinking_forced_off` exclude each other.")
    controls.switch(controls.force_open or None, "thinking_forced_open")
    controls.switch(False if forced_off else None, "thinking_forced_off")
    controls.switch(flag("enable_thinking"), "enable_thinking")
    controls.switch(think if think is None else bool(think), "think")
    controls.switch(_THINKING_TYPES.get(kind), "thinking")
    controls.switch(flag("reasoning.enabled"), "reasoning")
    for path in "reasoning_effort", "reasoning.effort", "thinking.effort":
        controls.level(get(path, str, 'a string such as "none", "low" or "high"'), path.partition(".")[0])
    controls.level(think if isinstance(think, str) else None, "think")

    for path in "reasoning.max_tokens", "thinking.budget_tokens", *BUDGET_FIELDS:
        budget = get(path, int, "a whole number of tokens")
        if budget is not None and budget < -1:
            raise bad_field(path, "0 or more, or -1 for no limit")
        if budget is not None and not controls.budget_field:
            controls.budget, controls.budget_field = (budget if budget >= 0 else None), path.partition(".")[0]

    exclude, include = flag("reasoning.exclude"), flag("include_reasoning")
    omitted = get("thinking.display", str, "a string") == "omitted"
    if exclude is not None or include is not None or omitted:
        controls.hide = bool(exclude or include is False or omitted)
    controls.resume = bool(flag("continue_final_message"))
    return controls
