"""A plan in the making. Each step of the planner changes it, and nothing outside planning sees it."""

from collections.abc import Iterable
from typing import cast

from ...parsers import PromptState
from ...parsers.tool_calls.grammars import Binding
from ...templates.chat import Message
from ...templates.prefill import Prefill
from ...templates.request import ChatRequest, Kwargs, kwargs_of
from ..adapters import Ability, Adapter, constraints, fields
from ..models.model import Model
from ..models.prompt import Prompt
from ..settings import Settings
from ..transport.lookups import Lookups
from .controls import CONTROL_FIELDS
from .intent import Intent
from .plan import CallPlan, Expectation, Means, Plan

_PLANNED_FIELDS = frozenset(("chat_template_kwargs", "tools", "stop", *constraints.FIELDS))


class Draft:
    def __init__(self, intent: Intent, model: Model, lookups: Lookups, settings: Settings, ruled_out: Means) -> None:
        self.ruled_out = ruled_out
        self.intent, self.model, self.lookups, self.settings = intent, model, lookups, settings
        self.controls, self.profile = intent.controls, model.profile
        self.body = intent.request.copy()
        if given := CONTROL_FIELDS.intersection(self.body):
            self.drop(given.difference(self.controls.unreadable))
        self.own_kwargs = kwargs_of(self.body)
        self.default_kwargs = model.default_kwargs | intent.controls.preset_kwargs
        if self.default_kwargs:
            self.body["chat_template_kwargs"] = self.default_kwargs | self.own_kwargs

        #: What the final assistant message says that the model has written so far, if it is to be continued.
        self.paused: Prefill | None = None
        #: Whether the model is to think, and the client's field that says so. None leaves it to the template.
        self.think: bool | None = None
        self.think_field = ""

        # These become the plan's fields of the same names.
        self.prefill: Prefill | None = None
        self.expected: Expectation | None = None
        self.stops: tuple[str, ...] = ()
        self.budget: int | None = None
        self.breaks_loops = False
        self.calls: CallPlan | None = None
        self.binding: Binding | None = None
        self.awaits_call = False
        self.call_opening = ""
        self.answer_constraint: ChatRequest = {}
        self.ignored = list(dict.fromkeys(self.controls.unreadable))
        self._prompt: Prompt | None = None

    @property
    def adapter(self) -> Adapter:
        return self.model.adapter

    @property
    def resumes_thought(self) -> bool:
        return bool(self.paused and self.paused.reasoning)

    @property
    def is_plain(self) -> bool:
        """Nobody has said how the model is to think, where it is to go on or stop, or what it may write."""
        return self.think is None and self.paused is None and _PLANNED_FIELDS.isdisjoint(self.body)

    def ignore(self, field: str) -> None:
        """Tell the client that a field has no effect. An operator's default has no field."""
        if field and field not in self.ignored:
            self.ignored.append(field)

    def field_of(self, wish: str) -> str:
        """The field in which the client has made a wish."""
        controls = self.controls
        return {"think": self.think_field, "effort": controls.effort_field, "budget": controls.budget_field}.get(
            wish, wish
        )

    def is_switched_by(self, kwargs: Kwargs) -> bool:
        return bool(self.profile.switch and self.profile.switch.names & kwargs.keys())

    def drop(self, names: Iterable[str]) -> ChatRequest:
        """Takes these fields out of the request, and gives those that it had."""
        body = cast(dict[str, object], self.body)
        return cast(ChatRequest, {name: body.pop(name) for name in names if name in body})

    def set_messages(self, messages: list[Message]) -> None:
        self.body["messages"], self._prompt = messages, None

    async def add_kwargs(self, kwargs: Kwargs) -> bool:
        """False if the server takes none."""
        if not await self.model.can(self.lookups, Ability.TAKES_KWARGS):
            return False
        self.body["chat_template_kwargs"] = kwargs_of(self.body) | kwargs
        self._prompt = None
        return True

    async def prompt_state(self) -> PromptState:
        """Renders the prompt before the generation, so ask only when the plan depends on it."""
        if self._prompt is None:
            self._prompt = await self.model.prompt(self.lookups, self.body)
        return self._prompt.state

    async def can_cut_in(self) -> bool:
        """Whether the proxy could stop the generation, and have the model go on from text of the proxy's."""
        server_continues_turn = fields.ends_with_assistant(self.body)
        if server_continues_turn or Means.PREFILL in self.ruled_out:
            return False
        return self.adapter.can_stream(self.body) and await self.model.can_continue(self.lookups, self.body)

    async def can_close_thought(self) -> bool:
        return self.profile.dialect is not None and await self.can_cut_in()

    def finish(self) -> Plan:
        intent, wants_usage = self.intent, self.intent.wants_usage
        return Plan(
            body=self.body,
            dialect=self.profile.dialect,
            streams=intent.streams,
            wants_usage=wants_usage,
            counts_thought=wants_usage and self.adapter.counts_tokens,
            hidden=intent.hidden,
            promotes=self.settings.unclosed == "content" and not intent.hidden,
            resumes=self.controls.resume,
            prefill=self.prefill,
            prompt=self._prompt,
            expected=self.expected,
            stops=self.stops,
            keeps_stop_string=fields.keeps_stop_string(self.body),
            min_tokens=least if type(least := self.body.get("min_tokens")) is int else 0,
            max_tokens=fields.max_tokens_of(self.body),
            budget=self.budget,
            breaks_loops=self.breaks_loops,
            last_words=self.settings.budget_message or "",
            calls=self.calls,
            binding=self.binding,
            awaits_call=self.awaits_call,
            call_opening=self.call_opening,
            answer_constraint=self.answer_constraint,
            ignored=tuple(self.ignored),
        )
