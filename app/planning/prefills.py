"""Begin the model's turn for it: with what it wrote before a pause, or with a thought forced shut or open."""

from dataclasses import replace

from ...templates.prefill import Prefill
from ..jsonio import dig
from .draft import Draft
from .history import paused_turn

_NOTHING_WRITTEN = Prefill()


def take_paused_turn(draft: Draft) -> None:
    last = draft.controls.resume and dig(draft.body, "messages", -1)
    if last and last.get("role") == "assistant" and not last.get("tool_calls"):
        draft.set_messages(draft.body["messages"][:-1])
        draft.body.pop("add_generation_prompt", None)
        draft.paused = paused_turn(last, draft.profile.dialect)


async def choose_prefill(draft: Draft) -> None:
    paused, dialect = draft.paused, draft.profile.dialect
    if paused and paused != _NOTHING_WRITTEN:
        if paused.closed or dialect:
            draft.prefill = replace(paused, closed=True) if draft.think is False else paused
        return
    has_no_switch = draft.profile.switch is None or draft.is_switched_by(draft.own_kwargs)
    shuts = draft.think is False and has_no_switch and dialect is not None and not draft.adapter.has_own_switch
    if not (shuts or (draft.think and draft.controls.force_open)):
        return
    wanted = Prefill(closed=shuts)
    if await draft.prompt_state() is wanted.state:
        return
    if dialect:
        draft.prefill = wanted
    else:
        draft.ignore(draft.think_field)


async def continue_from_prefill(draft: Draft) -> None:
    if draft.prefill:
        draft.continuation = await draft.model.continue_turn(draft.ask, draft.body, draft.prefill)
        if draft.continuation is None and not draft.paused:
            draft.ignore(draft.think_field)


def leave_continuation_to_server(draft: Draft) -> None:
    """Where the proxy has found no exact way, send the final message as it came."""
    if draft.continuation or not draft.controls.resume or draft.paused == _NOTHING_WRITTEN:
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
