"""Whether the model thinks, and how hard: the client's wish, spelled as the template's own switch."""

from ...parsers import PromptState
from ...templates.chat import SYSTEM_ROLES, Message, with_text
from ...templates.probes import system
from ...templates.profile import nearest_effort
from ...templates.request import kwargs_of, without
from ...templates.switches import Setting
from ..adapters import Ability
from .controls import BUDGET_FIELDS, OWN_FIELDS, SWITCH_FIELDS, truth_of
from .draft import Draft
from .plan import Expectation


def decide(draft: Draft, budget: int | None) -> None:
    """The client's kwargs beat its controls, which beat the operator's defaults. A budget of 0 beats them all."""
    controls, switch = draft.controls, draft.profile.switch
    if switch and draft.is_switched_by(draft.own_kwargs):
        kwargs_say_on = any(draft.own_kwargs.get(name) in switch.on.kwargs.values() for name in switch.names)
        controls_matter = controls.think or budget == 0
        if not (kwargs_say_on and controls_matter):
            return
    is_implied = draft.is_switched_by(draft.default_kwargs) or draft.resumes_thought
    if budget == 0:
        if controls.think:
            draft.ignore(controls.think_field)
        draft.think, draft.think_field = False, controls.budget_field
    elif controls.think is not None or is_implied:
        draft.think, draft.think_field = controls.think, controls.think_field
    elif draft.settings.thinking:
        draft.think = draft.settings.thinking == "on"


async def set_switch(draft: Draft) -> None:
    switch, think = draft.profile.switch, draft.think
    if draft.is_switched_by(kwargs_of(draft.body)):
        await draft.model.can(draft.lookups, Ability.TAKES_KWARGS)  # that probe also shows how its parser reacts
    if draft.is_switched_by(draft.own_kwargs):
        return
    if draft.resumes_thought:  # that turn began with thinking on, whatever is wanted now
        if switch is None:
            return
        if think or await draft.prompt_state() is PromptState.CLOSED:
            await _apply(draft, switch.on)
    elif think is None or draft.adapter.has_own_switch:
        return
    elif switch and await _apply(draft, switch.on if think else switch.off):
        if switch.off.state is PromptState.CLOSED:  # else the prompt cannot show whether it worked
            draft.expected = Expectation(think, draft.think_field)
    elif switch or not _needs_no_switch(draft, think):
        draft.ignore(draft.think_field)


async def set_effort(draft: Draft) -> None:
    controls, traits = draft.controls, draft.adapter.traits
    if not _thinks(draft):
        return
    own_level = controls.effort if draft.adapter.has_own_switch else None
    if draft.think and own_level:
        draft.body["reasoning_effort"] = nearest_effort(own_level, traits.efforts)
        return
    kwargs = draft.profile.effort(controls.effort) if controls.effort else {}
    if kwargs.keys() & draft.own_kwargs.keys():
        return
    is_wanted = kwargs and draft.think
    if not (is_wanted and await draft.add_kwargs(kwargs)):
        draft.ignore(controls.effort_field)
    if draft.think and kwargs.get("reasoning_effort") in traits.efforts:  # servers that render in code read it here
        draft.body["reasoning_effort"] = kwargs["reasoning_effort"]


def leave_controls_to_server(draft: Draft) -> None:
    """What the proxy could not translate the server may still understand, and some act on it beside the template."""
    request = draft.intent.request
    if draft.adapter.traits.gets_unknown_controls and not draft.intent.translated:
        has_translated = draft.profile.reasons or draft.adapter.has_own_switch
        untranslated = draft.ignored if has_translated else SWITCH_FIELDS + BUDGET_FIELDS
        others = request.keys() - untranslated
        draft.body |= without(request, others.union(OWN_FIELDS))
    effort = draft.controls.given_effort
    agrees = effort is not None and _thinks(draft) is (truth_of(effort) is not False)
    if agrees and _reads_effort(draft, effort):
        draft.body.setdefault("reasoning_effort", effort)
    if draft.think is not None and not draft.prefill:
        draft.adapter.note_thinking(draft.body, thinks=draft.think, is_in_prompt=draft.expected is not None)


def _reads_effort(draft: Draft, effort: object) -> bool:
    """Whether the server should get the client's own effort, which the template has no use for."""
    traits, profile = draft.adapter.traits, draft.profile
    if traits.reads_effort and not profile.efforts:
        return effort in traits.efforts or not draft.intent.translated
    if effort not in traits.efforts:
        return False
    if not profile.rendered:
        return True
    template_has_levels = profile.efforts and draft.adapter.takes_kwargs
    return traits.gets_unknown_controls and not template_has_levels


def _thinks(draft: Draft) -> bool | None:
    return draft.controls.think if draft.think is None else draft.think


def _needs_no_switch(draft: Draft, think: bool) -> bool:
    """A prefill turns thinking off, and a model that thinks by default needs nothing."""
    profile = draft.profile
    if not profile.rendered:
        return False
    if not think:
        return True
    return bool(profile.reasons or draft.model.facts.parses) and profile.default is not PromptState.CLOSED


async def _apply(draft: Draft, setting: Setting) -> bool:
    if setting.kwargs:
        return await draft.add_kwargs(dict(setting.kwargs))
    original = draft.body["messages"]
    for messages in [original, *_with_switch_text(original, setting.text)]:  # the first place where it works
        draft.set_messages(messages)
        if await draft.prompt_state() is setting.state:
            return True
    draft.set_messages(original)
    return False


def _with_switch_text(messages: list[Message], text: str) -> list[list[Message]]:
    """The conversation with a switch's text in the last user message, and with it in the system message."""
    if not text:
        return []

    def added(place: int) -> list[Message]:
        return [*messages[:place], with_text(messages[place], text, " "), *messages[place + 1 :]]

    users = [place for place, message in enumerate(messages) if message.get("role") == "user"]
    has_system = messages and messages[0].get("role") in SYSTEM_ROLES
    return [*map(added, users[-1:]), added(0) if has_system else [system(text), *messages]]
