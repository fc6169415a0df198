"""Begin the model's turn for it: with what it wrote before a pause, or with a thought forced shut or open."""

from dataclasses import replace

from ...templates.prefill import Prefill
from ..adapters import Ability, fields
from .draft import Draft
from .history import paused_turn
from .plan import Means

_NOTHING_WRITTEN = Prefill()


def take_paused_turn(draft: Draft) -> None:
    is_resumed = draft.controls.resume and fields.ends_with_assistant(draft.body)
    if is_resumed and not (last := draft.body["messages"][-1]).get("tool_calls"):
        draft.set_messages(draft.body["messages"][:-1])
        draft.body.pop("add_generation_prompt", None)
        draft.paused = paused_turn(last, draft.profile.dialect)


async def choose_prefill(draft: Draft) -> None:
    paused, dialect = draft.paused, draft.profile.dialect
    is_possible = Means.PREFILL not in draft.ruled_out
    if paused and paused != _NOTHING_WRITTEN:
        can_be_written = paused.closed or dialect
        if is_possible and can_be_written:
            draft.prefill = replace(paused, closed=True) if draft.think is False else paused
    elif (wanted := _forced_state(draft)) and await draft.prompt_state() is not wanted.state:
        if is_possible and dialect:
            draft.prefill = wanted
        else:
            draft.ignore(draft.think_field)
    if draft.prefill:
        await draft.model.can(draft.lookups, Ability.TAKES_TOKEN_IDS)


def _forced_state(draft: Draft) -> Prefill | None:
    if draft.think:
        return Prefill() if draft.controls.force_open else None
    could_close = draft.profile.dialect and not draft.adapter.has_own_switch
    if draft.think is None or not could_close:
        return None
    has_no_switch = draft.profile.switch is None or draft.is_switched_by(draft.own_kwargs)
    return Prefill(closed=True) if has_no_switch else None


def leave_continuation_to_server(draft: Draft) -> None:
    """Where the proxy has found no exact way, send the final message as it came."""
    is_to_go_on = draft.controls.resume and draft.paused != _NOTHING_WRITTEN
    if draft.prefill or not is_to_go_on:
        return
    if draft.paused:
        draft.set_messages([*draft.body["messages"], draft.intent.request["messages"][-1]])
    traits = draft.adapter.traits
    if traits.continuation_fields is not None:
        draft.body |= traits.continuation_fields
    elif traits.gets_unknown_controls:
        draft.body |= {"continue_final_message": True, "add_generation_prompt": False}
    if draft.paused or traits.continuation_fields is None:
        draft.ignore("continue_final_message")
