"""Translate a request's controls into what this template and this server take."""

from dataclasses import replace

from ...parsers import PromptState
from ...templates.prefill import Prefill
from ...templates.switches import Setting
from ..jsonio import Json, dig
from ..models.model import Model
from ..settings import Settings
from ..transport.lookups import Lookups, Unavailable
from . import constraints
from .controls import BUDGET_FIELDS, OWN_FIELDS, SWITCH_FIELDS, Controls
from .history import paused_turn, rewrite_history
from .plan import Plan

_MAX_STOP = 4096  # longer stop strings are left to the server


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
        resumes=controls.resume,
        promotes=settings.unclosed == "content" and not hidden,
    )
    await _Planner(plan, controls, settings).run()
    return plan


class _Planner:
    def __init__(self, plan: Plan, controls: Controls, settings: Settings) -> None:
        self.plan, self.controls, self.settings = plan, controls, settings
        self.body, self.upstream, self.profile = plan.body, plan.model.upstream, plan.model.profile
        self.own_kwargs: Json = self.body.get("chat_template_kwargs") or {}
        self.default_kwargs = plan.model.default_kwargs | controls.preset_kwargs
        self.final_message: Json = dig(self.body, "messages", -1) or {}
        self.paused = self._take_paused_turn()
        self.budget = self._budget()
        #: Whether the model is to think, and the client's field that says so. None leaves it to the template.
        self.think, self.think_field = self._intent()

    async def run(self) -> None:
        plan, body = self.plan, self.body
        spelled = {name: body.pop(name) for name in OWN_FIELDS + SWITCH_FIELDS + BUDGET_FIELDS if name in body}
        if self.default_kwargs:
            body["chat_template_kwargs"] = self.default_kwargs | self.own_kwargs
        if self.controls.translated:
            self.upstream.enforce_tool_choice(body)
        keep = self.settings.history == "keep"
        body["messages"] = rewrite_history(body["messages"], self.profile, self.upstream.history_form(), keep=keep)
        try:
            await self._set_switch()
            await self._set_effort()
            await self._set_prefill()
            await self._defer_constraint()
            await self._take_over_stops()
            await self._continue_from_prefill()
            await self._limit_thought()
        except Unavailable:
            plan.ignore(self.think_field)  # the generation request may well meet the same trouble
            plan.ignore(self.controls.budget_field)
        if plan.continuation is None:
            plan.prefill = None
            if self.controls.resume:
                self._leave_continuation_to_server()
        self._leave_to_server(spelled)

    # The switch

    def _intent(self) -> tuple[bool | None, str]:
        controls = self.controls
        if self._is_switched_by(self.own_kwargs) and self.profile.switch:
            on = self.profile.switch.on.kwargs.values()
            agrees = any(self.own_kwargs.get(name) in on for name in self.profile.switch.names)
            if not (agrees and (controls.think or self.budget == 0)):
                return None, ""
        if self.budget == 0:
            self.plan.ignore(controls.think_field if controls.think else "")
            return False, controls.budget_field
        if controls.think is not None or self._is_switched_by(self.default_kwargs) or self._resumes_thought:
            return controls.think, controls.think_field
        return {"on": True, "off": False, None: None}[self.settings.thinking], ""

    def _is_switched_by(self, kwargs: Json) -> bool:
        return bool(self.profile.switch and self.profile.switch.names & kwargs.keys())

    async def _set_switch(self) -> None:
        switch, plan = self.profile.switch, self.plan
        if self._is_switched_by(self.body.get("chat_template_kwargs") or {}):
            await self.upstream.takes_kwargs(plan.ask)
        if self._is_switched_by(self.own_kwargs):
            return
        if self._resumes_thought:  # that turn began with thinking on, whatever is wanted now
            if switch and (self.think or (await plan.find_prompt()).state is PromptState.CLOSED):
                await self._apply(switch.on)
        elif self.think is None:
            return
        elif switch and await self._apply(switch.on if self.think else switch.off):
            plan.expected = (self.think, self.think_field) if switch.off.state is PromptState.CLOSED else None
        elif switch or not self.profile.rendered or (self.think and not self._may_think()):
            plan.ignore(self.think_field)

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
        kwargs = self.profile.effort(self.controls.effort) if self.think and self.controls.effort else {}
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

    def _take_paused_turn(self) -> Prefill | None:
        last = self.final_message
        if not self.controls.resume or last.get("role") != "assistant" or last.get("tool_calls"):
            return None
        self.body["messages"] = self.body["messages"][:-1]
        self.body.pop("add_generation_prompt", None)
        return paused_turn(last, self.profile.dialect)

    @property
    def _resumes_thought(self) -> bool:
        return bool(self.paused and self.paused.reasoning)

    async def _set_prefill(self) -> None:
        """From a paused turn, or to force a thought shut or open."""
        plan, paused = self.plan, self.paused
        if paused and paused != Prefill():
            if paused.closed or self.profile.dialect:
                plan.prefill = replace(paused, closed=True) if self.think is False else paused
            return
        has_no_switch = self.profile.switch is None or self._is_switched_by(self.own_kwargs)
        shuts = self.think is False and has_no_switch and self.profile.dialect is not None
        if shuts or (self.think and self.controls.force_open):
            wanted, prompt = Prefill(closed=shuts), await plan.find_prompt()
            if prompt.state is not wanted.state and self.profile.dialect:
                plan.prefill = wanted
            elif prompt.state is not wanted.state:
                plan.ignore(self.think_field)

    async def _continue_from_prefill(self) -> None:
        plan = self.plan
        if plan.prefill:
            plan.continuation = await self.upstream.continue_turn(plan.ask, self.body, plan.prefill)
            if plan.continuation is None and not self.paused:
                plan.ignore(self.think_field)

    def _leave_continuation_to_server(self) -> None:
        if self.paused == Prefill():  # nothing was written yet, so this is a turn like any other
            return
        if self.paused:
            self.body["messages"], self.plan.prompt = [*self.body["messages"], self.final_message], None
        fields = self.upstream.continuation_fields
        if fields is not None or self.upstream.is_unknown:
            self.body |= {"continue_final_message": True, "add_generation_prompt": False} if fields is None else fields
        if self.paused or fields is None:
            self.plan.ignore("continue_final_message")

    # Ending the thought

    def _budget(self) -> int | None:
        budget, limit, reserve = self.controls.budget, self.plan.max_tokens, self.settings.answer_reserve
        if reserve and limit and self.profile.reasons:
            budget = min(max(0, limit - reserve), limit if budget is None else budget)
        return budget

    async def _limit_thought(self) -> None:
        plan, budget = self.plan, self.budget
        if not budget or self._surely_closed() or budget >= (plan.max_tokens or budget + 1):
            return
        if self.upstream.set_budget(plan.continuation or self.body, budget):
            return
        if await self._can_close_thought():
            plan.budget = budget
        elif self.profile.reasons or not self.profile.rendered:
            plan.ignore(self.controls.budget_field)

    async def _defer_constraint(self) -> None:
        plan, body = self.plan, self.body
        wants_thought = self.think or plan.prefill or (self.think is None and self.controls.budget)
        if not (wants_thought and self.profile.dialect and constraints.constraint_of(body)):
            return
        if self._surely_closed() or self.upstream.delays_grammar(body):
            return
        if not await self._can_close_thought():
            plan.ignore(self.think_field)
        elif await self._may_hold_thought():
            plan.answer_constraint = {name: body.pop(name) for name in constraints.FIELDS if name in body}

    async def _can_close_thought(self) -> bool:
        body, upstream = self.body, self.upstream
        left_to_server = dig(body, "messages", -1, "role") == "assistant"
        if left_to_server or not (self.profile.dialect and upstream.can_stream(body)):
            return False
        return await upstream.can_continue(self.plan.ask, body)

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
