"""Turn a client's chat request into what is sent, and into what the proxy itself must do about it."""

from dataclasses import dataclass, field

from ..parsers import PromptState
from ..templates.switches import Setting
from . import constraints
from .controls import BUDGET_FIELDS, OWN_FIELDS, SWITCH_FIELDS, Controls
from .history import paused_turn, rewrite_history
from .jsonio import Json, dig
from .lookups import Lookups, Unavailable
from .model import Model, Prompt
from .prefill import Prefill
from .settings import Settings

_MAX_STOP = 4096  # longer stop strings are left to the server


@dataclass
class Plan:
    model: Model
    ask: Lookups
    #: The request for the turn from its beginning.
    body: Json
    streams: bool
    wants_usage: bool
    hidden: bool
    promotes: bool
    #: Where the model is to go on from, and the request that makes it.
    prefill: Prefill | None = None
    continuation: Json | None = None
    #: Set once it is known. Usually it is found beside the generation instead.
    prompt: Prompt | None = None
    #: What the switch should have made of the prompt, and the field that asked for that.
    expected: tuple[bool, str] | None = None
    stops: tuple[str, ...] = ()
    #: The tokens after which the proxy ends the thought.
    budget: int | None = None
    #: A constraint that is held back until the thought is over.
    answer_constraint: Json = field(default_factory=dict)
    #: The client's fields that have no effect.
    ignored: list[str] = field(default_factory=list)

    @property
    def max_tokens(self) -> int | None:
        limit = self.body.get("max_completion_tokens") or self.body.get("max_tokens")
        return limit if isinstance(limit, int) and limit > 0 else None

    @property
    def intervenes(self) -> bool:
        """Whether the proxy may cut the generation short."""
        return bool(self.stops or self.budget is not None or self.answer_constraint)

    async def find_prompt(self) -> Prompt:
        if self.prompt is None:
            self.prompt = await self.model.prompt(self.ask, self.body)
        return self.prompt

    def ignore(self, name: str) -> None:
        if name and name not in self.ignored:
            self.ignored.append(name)

    def verify_switch(self, prompt: Prompt) -> None:
        """Message text or a tool result can defeat a switch."""
        if self.expected and prompt.source != "none" and (prompt.state is PromptState.CLOSED) == self.expected[0]:
            self.ignore(self.expected[1])


async def make_plan(
    request: Json, controls: Controls, model: Model, ask: Lookups, settings: Settings, *, hidden: bool
) -> Plan:
    streams = request.get("stream") is True
    plan = Plan(
        model,
        ask.under(model.upstream.prefix),
        body=dict(request),
        streams=streams,
        wants_usage=not streams or bool(dig(request, "stream_options", "include_usage")),
        hidden=hidden,
        promotes=settings.unclosed == "content" and not hidden,
    )
    await _Planner(plan, controls, settings).run()
    return plan


class _Planner:
    def __init__(self, plan: Plan, controls: Controls, settings: Settings) -> None:
        self.plan, self.controls, self.settings = plan, controls, settings
        self.body, self.upstream, self.profile = plan.body, plan.model.upstream, plan.model.profile
        self.own_kwargs: Json = self.body.get("chat_template_kwargs") or {}
        self.asked_to_think = False

    async def run(self) -> None:
        plan, body = self.plan, self.body
        spelled = {name: body.pop(name) for name in OWN_FIELDS + SWITCH_FIELDS + BUDGET_FIELDS if name in body}
        if plan.model.default_kwargs:
            body["chat_template_kwargs"] = plan.model.default_kwargs | self.own_kwargs
        if self.controls.translated:
            self.upstream.enforce_tool_choice(body)
        paused = self._take_paused_turn()
        keep = self.settings.history == "keep"
        body["messages"] = rewrite_history(body["messages"], self.profile, self.upstream.history_form(), keep=keep)
        budget = self._budget()
        try:
            await self._set_switch(off=budget == 0)
            await self._set_effort()
            if paused:
                await self._resume(paused[0])
            else:
                await self._force_by_prefill()
            await self._limit_thought(budget)
            await self._defer_constraint()
        except Unavailable:
            plan.ignore(self.controls.think_field)  # the generation request may well meet the same trouble
            plan.ignore(self.controls.budget_field)
        if self.controls.resume and plan.prefill is None:
            self._leave_continuation_to_server(paused)
        self._leave_to_server(spelled)
        await self._take_over_stops()

    # The switch

    async def _set_switch(self, off: bool) -> None:
        controls, switch = self.controls, self.profile.switch
        if off:
            controls.think, controls.think_field, controls.force_open = False, controls.budget_field, False
        if switch and switch.names & (self.body.get("chat_template_kwargs") or {}).keys():
            await self.upstream.takes_kwargs(self.plan.ask)
        if switch and switch.names & self.own_kwargs.keys():
            agrees = any(self.own_kwargs.get(name) in switch.on.kwargs.values() for name in switch.names)
            self.asked_to_think = agrees and bool(controls.think)
            return
        if not (switch and switch.names & self.plan.model.default_kwargs.keys()):
            controls.switch({"on": True, "off": False, None: None}[self.settings.thinking])
        if controls.think is None:
            return
        self.asked_to_think = controls.think
        if switch and await self._apply(switch.on if controls.think else switch.off):
            if switch.off.state is PromptState.CLOSED:
                self.plan.expected = (controls.think, controls.think_field)
        elif switch or not self.profile.rendered or (controls.think and not self._may_think()):
            self.plan.ignore(controls.think_field)

    def _may_think(self) -> bool:
        return bool(self.profile.reasons or self.upstream.parses) and self.profile.default is not PromptState.CLOSED

    async def _apply(self, setting: Setting) -> bool:
        if setting.kwargs:
            return await self._add_kwargs(dict(setting.kwargs))
        original = self.body["messages"]
        for messages in [original, *_with_text(original, setting.text)]:  # the first place where it works
            self.body["messages"], self.plan.prompt = messages, None
            if (await self.plan.find_prompt()).state is setting.state:
                return True
        self.body["messages"], self.plan.prompt = original, None
        return False

    async def _set_effort(self) -> None:
        kwargs = self.profile.effort(self.controls.effort) if self.asked_to_think and self.controls.effort else {}
        if not kwargs or kwargs.keys() & self.own_kwargs.keys():
            return
        await self._add_kwargs(kwargs)
        if kwargs.get("reasoning_effort") in self.upstream.efforts:  # servers that render in code read it here
            self.body["reasoning_effort"] = kwargs["reasoning_effort"]

    async def _add_kwargs(self, kwargs: Json) -> bool:
        if not await self.upstream.takes_kwargs(self.plan.ask):
            return False
        self.body["chat_template_kwargs"] = (self.body.get("chat_template_kwargs") or {}) | kwargs
        self.plan.prompt = None
        return True

    def _leave_to_server(self, spelled: Json) -> None:
        """What the proxy could not translate, the server may still understand."""
        upstream, effort = self.upstream, spelled.get("reasoning_effort") or dig(spelled, "reasoning", "effort")
        if upstream.is_unknown and not self.controls.translated:
            untranslated = SWITCH_FIELDS + BUDGET_FIELDS if not self.profile.reasons else self.plan.ignored
            self.body |= {name: spelled[name] for name in untranslated if name in spelled and name not in OWN_FIELDS}
        if effort in upstream.efforts and (
            not self.profile.rendered or (upstream.is_unknown and not self.profile.efforts)
        ):
            agrees = self.controls.think is (effort != "none")
            self.body |= {"reasoning_effort": effort} if agrees else {}

    # Prefills

    def _take_paused_turn(self) -> tuple[Prefill, Json] | None:
        messages = self.body["messages"]
        last = messages[-1] if messages else {}
        if not self.controls.resume or last.get("role") != "assistant" or last.get("tool_calls"):
            return None
        self.body["messages"] = messages[:-1]
        self.body.pop("add_generation_prompt", None)
        return paused_turn(last, self.profile.dialect), last

    async def _resume(self, prefill: Prefill) -> None:
        if not (prefill.reasoning or prefill.answer or prefill.closed):  # nothing was written yet
            self.controls.resume = False
            await self._force_by_prefill()
            return
        switch = self.profile.switch
        is_closed = prefill.reasoning and (await self.plan.find_prompt()).state is PromptState.CLOSED
        if is_closed and switch and self.controls.think is None:  # the turn began with thinking on
            await self._apply(switch.on)
        await self._begin_with(prefill)

    async def _force_by_prefill(self) -> None:
        controls, switch = self.controls, self.profile.switch
        shuts = controls.think is False and switch is None and self.profile.dialect is not None
        if not (shuts or controls.force_open) or (switch and not self.asked_to_think):
            return
        prefill, prompt = Prefill(closed=shuts), await self.plan.find_prompt()
        if prompt.state is not prefill.state and not (prompt.dialect and await self._begin_with(prefill)):
            self.plan.ignore(controls.think_field)

    async def _begin_with(self, prefill: Prefill) -> bool:
        plan = self.plan
        if prefill.closed or self.profile.dialect:
            plan.continuation = await self.upstream.continue_turn(plan.ask, self.body, prefill)
        if plan.continuation:
            plan.prefill, plan.expected = prefill, None
        return plan.prefill is not None

    def _leave_continuation_to_server(self, paused: tuple[Prefill, Json] | None) -> None:
        if paused:
            self.body["messages"], self.plan.prompt = [*self.body["messages"], paused[1]], None
        fields = self.upstream.continuation_fields
        if fields is not None or self.upstream.is_unknown:
            self.body |= {"continue_final_message": True, "add_generation_prompt": False} if fields is None else fields
        if paused or fields is None:
            self.plan.ignore("continue_final_message")

    # Ending the thought

    def _budget(self) -> int | None:
        budget, limit, reserve = self.controls.budget, self.plan.max_tokens, self.settings.answer_reserve
        if reserve and limit and self.profile.reasons:
            budget = min(max(0, limit - reserve), limit if budget is None else budget)
        return budget

    async def _limit_thought(self, budget: int | None) -> None:
        plan = self.plan
        if not budget or self._surely_closed() or budget >= (plan.max_tokens or budget + 1):
            return
        if self.upstream.set_budget(self.body, budget):
            if plan.continuation:
                self.upstream.set_budget(plan.continuation, budget)
        elif self.profile.dialect and await self.upstream.can_continue(plan.ask, self.body):
            plan.budget = budget
        elif self.profile.reasons or not self.profile.rendered:
            plan.ignore(self.controls.budget_field)

    async def _defer_constraint(self) -> None:
        plan, body = self.plan, self.body
        if not (self.asked_to_think and self.profile.dialect and constraints.constraint_of(body)):
            return
        if self._surely_closed() or self.upstream.delays_grammar(body):
            return
        if not await self.upstream.can_continue(plan.ask, body):
            plan.ignore(self.controls.think_field)
        elif plan.prefill or (await plan.find_prompt()).state is not PromptState.CLOSED:
            plan.answer_constraint = {name: body.pop(name) for name in constraints.FIELDS if name in body}
            for name in plan.answer_constraint:
                (plan.continuation or {}).pop(name, None)

    def _surely_closed(self) -> bool:
        prefill, expected = self.plan.prefill, self.plan.expected
        return prefill.closed if prefill else expected is not None and not expected[0]

    async def _take_over_stops(self) -> None:
        """A server would also match them inside the thought."""
        plan, stop = self.plan, self.body.get("stop")
        stops = [stop] if isinstance(stop, str) else stop
        if not (stops and isinstance(stops, list)):
            return
        if not all(isinstance(text, str) and 0 < len(text) <= _MAX_STOP for text in stops):
            return  # the server will say what it makes of them
        # The Messages API names the string that matched, and some servers do not tell.
        untold = self.controls.translated and not (self.upstream.stop_key or self.upstream.is_unknown)
        if untold or await self._may_hold_thought():
            plan.stops = tuple(stops)
            del self.body["stop"]
            (plan.continuation or {}).pop("stop", None)

    async def _may_hold_thought(self) -> bool:
        if not (self.profile.reasons or self.upstream.parses):
            return False
        return (self.plan.prefill or await self.plan.find_prompt()).state is not PromptState.CLOSED


def _with_text(messages: list[Json], text: str) -> list[list[Json]]:
    """The conversation with a switch's text in the last user message, and with it in the system message."""
    if not text:
        return []

    def added(place: int) -> list[Json]:
        content = messages[place].get("content")
        longer = [*content, {"type": "text", "text": text}] if isinstance(content, list) else f"{content or ''} {text}"
        return [*messages[:place], messages[place] | {"content": longer}, *messages[place + 1 :]]

    users = [place for place, message in enumerate(messages) if message.get("role") == "user"]
    has_system = dig(messages, 0, "role") in ("system", "developer")
    in_system = added(0) if has_system else [{"role": "system", "content": text}, *messages]
    return [*map(added, users[-1:]), in_system]
