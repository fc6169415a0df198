"""Translate a request's controls into what this template and this server take, step by step."""

from ..models.model import Model
from ..settings import Settings
from ..transport.lookups import Lookups, Unavailable
from . import interventions, prefills, switching
from .draft import Draft
from .history import rewrite_history
from .intent import Intent
from .plan import Plan


async def make_plan(intent: Intent, model: Model, ask: Lookups, settings: Settings) -> Plan:
    draft = Draft(intent.for_template(model.profile), model, ask, settings)
    prefills.take_paused_turn(draft)
    switching.decide(draft, interventions.wanted_budget(draft))
    if intent.translated:
        model.adapter.enforce_tool_choice(draft.body)
    keep = settings.history == "keep"
    draft.set_messages(rewrite_history(draft.body["messages"], draft.profile, model.adapter.history_form(), keep=keep))
    try:
        await switching.set_switch(draft)
        await switching.set_effort(draft)
        await prefills.choose_prefill(draft)
        await interventions.defer_constraint(draft)
        await interventions.take_over_stops(draft)
        await prefills.continue_from_prefill(draft)
        await interventions.limit_thought(draft)
    except Unavailable:
        draft.ignore(draft.think_field)  # the generation request may well meet the same trouble
        draft.ignore(intent.controls.budget_field)
    prefills.leave_continuation_to_server(draft)
    switching.leave_controls_to_server(draft)
    return draft.finish()
