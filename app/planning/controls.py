"""The many spellings of "think", "don't", "how long" and "don't show me", read into one record.

Servers are lenient about these, so the proxy is too. A value that it cannot read is left for the server to judge.
"""

from msgspec import Struct

from ...templates.probes import EFFORTS
from ...templates.request import ChatRequest, Kwargs
from ..config import Alias
from ..errors import ApiError, bad_field
from ..jsonio import dig

#: The proxy's own spellings. No server knows them.
OWN_FIELDS = ("thinking_forced_off", "thinking_forced_open", "include_reasoning", "continue_final_message")
SWITCH_FIELDS = ("reasoning_effort", "reasoning", "thinking", "think", "enable_thinking")
BUDGET_FIELDS = ("thinking_token_budget", "thinking_budget_tokens")
CONTROL_FIELDS = frozenset(OWN_FIELDS + SWITCH_FIELDS + BUDGET_FIELDS)

_OFF = ("none", "off", "false", "no", "disabled", "no_think", "0")
_ON = ("on", "true", "yes", "enabled", "adaptive", "auto", "1")


class Controls(Struct):
    """None: nobody said. A `*_field` names where the client said it, and is empty for the operator's defaults."""

    think: bool | None = None
    think_field: str = ""
    force_open: bool = False
    effort: str | None = None
    effort_field: str = ""
    #: The effort as the client wrote it, for a server that reads it itself.
    given_effort: object = None
    budget: int | None = None
    budget_field: str = ""
    hide: bool | None = None
    resume: bool = False
    preset_kwargs: Kwargs = {}
    #: The fields whose values mean nothing to the proxy.
    unreadable: list[str] = []

    def switch(self, think: bool | None, name: str = "") -> None:
        """The first to speak wins."""
        if self.think is None and think is not None:
            self.think, self.think_field = think, name

    def level(self, effort: str | float | None, name: str = "") -> None:
        """Any effort turns thinking on, but for those that mean off. Some servers take a number."""
        if effort is None:
            return
        self.switch(truth_of(effort) is not False, name)
        has_level = self.effort or self.effort_field
        if truth_of(effort) is None and not has_level:
            self.effort, self.effort_field = (word if (word := str(effort).lower()) in EFFORTS else None), name

    def apply(self, alias: Alias) -> None:
        """The client's own controls win."""
        would_stop_thinking = self.think and not alias.thinking_budget
        if not (self.budget_field or would_stop_thinking):
            self.budget = alias.thinking_budget
        self.switch(alias.thinking)
        self.level(alias.reasoning_effort)
        self.preset_kwargs = dict(alias.template_kwargs)
        self.hide = alias.hide_reasoning if self.hide is None else self.hide


def read_controls(body: ChatRequest) -> Controls:
    """Raises ApiError for a wrong value in one of the proxy's own fields."""
    controls = Controls()
    if not CONTROL_FIELDS.isdisjoint(body):
        _read_own(body, controls)
        _read_switch(body, controls)
        _read_budget(body, controls)
    return controls


def _read_own(body: ChatRequest, controls: Controls) -> None:
    for name in OWN_FIELDS:
        if (value := body.get(name)) is not None and truth_of(value) is None:
            raise bad_field(name, "true or false")
    forced_off, forced_open, include, resume = (truth_of(body.get(name)) for name in OWN_FIELDS)
    if forced_open and forced_off:
        raise ApiError(400, "`thinking_forced_open` and `thinking_forced_off` exclude each other.")
    controls.force_open, controls.resume = bool(forced_open), bool(resume)
    controls.switch(forced_open or None, "thinking_forced_open")
    controls.switch(False if forced_off else None, "thinking_forced_off")
    controls.hide = _hides(body, include)


def _hides(body: ChatRequest, include: bool | None) -> bool | None:
    """Any wish to hide the thought wins."""
    if include is False or dig(body, "thinking", "display") == "omitted":
        return True
    exclude = truth_of(dig(body, "reasoning", "exclude"))
    return False if include and exclude is None else exclude


def _read_switch(body: ChatRequest, controls: Controls) -> None:
    """An on/off field beats an effort."""
    plain, nested = body.get("reasoning_effort"), dig(body, "reasoning", "effort")
    controls.given_effort = nested if plain is None else plain
    efforts = [("reasoning_effort", plain), ("reasoning", nested), ("thinking", dig(body, "thinking", "effort"))]
    for name, inner in ("enable_thinking", ""), ("think", ""), ("thinking", "type"), ("reasoning", "enabled"):
        value = dig(body, name, inner) if inner and isinstance(body.get(name), dict) else body.get(name)
        if isinstance(value, str) and value in EFFORTS:
            efforts.append((name, value))
        elif value is not None and truth_of(value) is None:
            controls.unreadable.append(name)
        controls.switch(truth_of(value), name)
    for name, effort in efforts:
        if isinstance(effort, str | int | float):
            controls.level(effort, name)
        elif effort is not None:
            controls.unreadable.append(name)


def _read_budget(body: ChatRequest, controls: Controls) -> None:
    for path in ("reasoning", "max_tokens"), ("thinking", "budget_tokens"), *((name,) for name in BUDGET_FIELDS):
        if (value := dig(body, *path)) is None:
            continue
        try:
            tokens = int(str(value).removesuffix(".0"))
        except ValueError:
            controls.unreadable.append(path[0])
            continue
        if not controls.budget_field:
            controls.budget, controls.budget_field = (tokens if tokens >= 0 else None), path[0]  # -1 is no limit


def truth_of(value: object) -> bool | None:
    """What a value says of on and off, if it says that."""
    word = str(value).strip().lower().removesuffix(".0") if isinstance(value, str | int | float) else None
    return False if word in _OFF else True if word in _ON else None
