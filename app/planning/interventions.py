"""What may make the proxy cut a generation short: a budget, a loop, a constraint that has to wait, stop strings."""

from ...parsers import PromptState
from ...templates.request import ChatRequest, Kwargs, kwargs_of
from ..adapters import Ability, constraints
from ..adapters.fields import max_tokens_of, offers_tools
from .draft import Draft

_MAX_STOP = 4096  # longer stop strings are left to the server
_USUAL_SWITCHES: Kwargs = {"enable_thinking": True, "thinking": True}  # clients send them to any template


def wanted_budget(draft: Draft) -> int | None:
    """The client's own, lowered to leave the operator's reserve for the answer."""
    budget, reserve = draft.controls.budget, draft.settings.answer_reserve
    if not (reserve and draft.profile.reasons):
        return budget
    limit = max_tokens_of(draft.body)
    return min(max(0, limit - reserve), limit if budget is None else budget) if limit else budget


async def limit_thought(draft: Draft) -> None:
    if not (budget := wanted_budget(draft)) or _surely_closed(draft):
        return
    if (limit := max_tokens_of(draft.body)) and budget >= limit:
        return
    # A server's own budget writes a bare end marker, which derails a model that was trained on another ending.
    profile, servers = draft.profile, _for_servers_budget(draft, budget)
    closes_alike = profile.dialect and profile.closing == profile.dialect.end and not draft.settings.budget_message
    prefers_servers = servers and closes_alike and not (draft.prefill or draft.binding)
    if not prefers_servers and await _can_cut_short(draft):
        draft.budget = budget
    elif servers:
        draft.body |= servers
    elif profile.reasons or not profile.rendered:
        draft.ignore(draft.controls.budget_field)


async def watch_for_loops(draft: Draft) -> None:
    if draft.settings.break_loops and not _surely_closed(draft):
        draft.breaks_loops = await _can_cut_short(draft)


async def pass_on_budget(draft: Draft) -> None:
    """Where the server lets a request's budget replace the operator's, it may allow a longer thought."""
    budget = wanted_budget(draft) if draft.model.facts.can(Ability.BUDGETS_EVERY_CHAT) else None
    if budget and await _may_hold_thought(draft):
        draft.body |= _for_servers_budget(draft, budget)


async def drop_unread_constraints(draft: Draft) -> None:
    """A reply that is taken to be under a grammar is the answer from its first word, which would leak the thought."""
    if draft.body.keys().isdisjoint(constraints.GUIDED_FIELDS):
        return
    if not await draft.model.can(draft.lookups, Ability.READS_GUIDED_FIELDS):
        for name, value in draft.drop(constraints.GUIDED_FIELDS).items():
            if value is not None:
                draft.ignore(name)


async def format_forbids_thought(draft: Draft) -> bool:
    """A server without a reasoning parser applies a format from the first token, and leaves no room to think."""
    if not (draft.profile.dialect and constraints.constraint_of(draft.body)):
        return False
    if _surely_closed(draft) or draft.adapter.delays_grammar(draft.body):
        return False
    return _wants_thought(draft) and await _may_hold_thought(draft)


async def defer_constraint(draft: Draft) -> None:
    """Without the proxy's grammar, the thought takes a request of its own."""
    if not await format_forbids_thought(draft):
        return
    has_control = draft.think or draft.prefill or draft.controls.budget
    if draft.model.facts.can(Ability.IGNORES_GRAMMARS) and not has_control:
        return  # the format is no obstacle there, and a template's own switch is no promise of the proxy's
    if await draft.can_close_thought():
        draft.answer_constraint = draft.drop(constraints.FIELDS)
    else:
        draft.ignore(draft.think_field)


async def take_over_stops(draft: Draft) -> None:
    """A server would also match them inside the thought."""
    stop = draft.body.get("stop")
    stops = [stop] if isinstance(stop, str) else stop
    if not (stops and isinstance(stops, list)):
        return
    if not all(isinstance(text, str) and 0 < len(text) <= _MAX_STOP for text in stops):
        return  # the server will say what it makes of them
    must_name_match = draft.intent.translated and draft.adapter.traits.hides_stop_string  # as Messages does
    would_cut_a_call = draft.calls and draft.calls.stops_at_call
    is_ours_anyway = must_name_match or would_cut_a_call
    if is_ours_anyway or await _may_hold_thought(draft):
        draft.stops = tuple(stops)
        del draft.body["stop"]


def _for_servers_budget(draft: Draft, budget: int) -> ChatRequest:
    """The reserve alone is no wish for a longer thought, so it must not replace a budget of the operator's."""
    may_lift_limit = draft.model.facts.can(Ability.BUDGETS_EVERY_CHAT) and draft.controls.budget is None
    return {} if may_lift_limit else draft.adapter.budget_fields(draft.body, budget)


async def _can_cut_short(draft: Draft) -> bool:
    """Where the server's budget always wins, it also counts a thought that is sent back, and would force its ending
    into the answer. So there the answer must be able to leave the chat route."""
    body, calls = draft.body, draft.calls
    if draft.model.facts.can(Ability.OVERRULES_BUDGETS):
        can_bind_calls = calls and calls.covers_tools and constraints.as_binding(body) is not None
        needs_tool_parser = offers_tools(body) and not can_bind_calls
        if needs_tool_parser or draft.adapter.as_completion(body) is None:
            return False
    return await draft.can_close_thought()


def _wants_thought(draft: Draft) -> bool:
    if draft.think is not None or draft.prefill:
        return bool(draft.think or draft.prefill)
    kwargs, switch = kwargs_of(draft.body), draft.profile.switch
    switched_on = _USUAL_SWITCHES | dict(switch.on.kwargs if switch else {})
    return bool(draft.controls.budget) or any(kwargs.get(name) == value for name, value in switched_on.items())


def _surely_closed(draft: Draft) -> bool:
    if draft.prefill:
        return draft.prefill.closed
    return draft.expected is not None and not draft.expected.thinks


async def _may_hold_thought(draft: Draft) -> bool:
    facts = draft.model.facts
    has_thought = any(shown.has_thought for shown in facts.probed_states.values())
    is_known_to_think = draft.profile.reasons or facts.parses or has_thought
    if is_known_to_think:
        state = draft.prefill.state if draft.prefill else await draft.prompt_state()
        return state is not PromptState.CLOSED
    return bool(facts.probed_states) and await draft.prompt_state() is PromptState.OPEN
