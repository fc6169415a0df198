"""Translate a request's controls into what this template and this server take, step by step."""

from ..models.model import Model
from ..settings import Settings
from ..transport.lookups import Lookups, Unavailable
from . import grammar, history, interventions, prefills, switching, tools
from .draft import Draft
from .intent import Intent
from .plan import Means, Plan

# Each step, with the client's fields that go unheeded if it cannot have a look-up. The others still run.
_STEPS = (
    (history.fit_to_template, ()),
    (interventions.drop_unread_constraints, ()),
    (tools.read_calls, ()),
    (switching.set_switch, ("think",)),
    (switching.set_effort, ("effort",)),
    (prefills.choose_prefill, ("think",)),
    (grammar.bind, ()),
    (tools.force_call, ("tool_choice",)),
    (grammar.name_unbound_tools, ()),
    (interventions.defer_constraint, ("think",)),
    (interventions.take_over_stops, ()),
    (interventions.limit_thought, ("budget",)),
    (interventions.watch_for_loops, ()),
    (interventions.pass_on_budget, ()),
)
# The others would find nothing to do in a plain request.
_STEPS_IF_PLAIN = ((history.fit_to_template, ()), (interventions.watch_for_loops, ()))


async def make_plan(
    intent: Intent, model: Model, lookups: Lookups, settings: Settings, ruled_out: Means = Means.NONE
) -> Plan:
    draft = Draft(intent.for_template(model.profile), model, lookups, settings, ruled_out)
    prefills.take_paused_turn(draft)
    switching.decide(draft, budget := interventions.wanted_budget(draft))
    for step, wishes in _STEPS_IF_PLAIN if draft.is_plain and not budget else _STEPS:
        try:
            await step(draft)
        except Unavailable:
            for wish in wishes:
                draft.ignore(draft.field_of(wish))
    prefills.leave_continuation_to_server(draft)
    switching.leave_controls_to_server(draft)
    return draft.finish()
