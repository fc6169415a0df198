"""Tool calls: whether the proxy reads them, and who enforces the client's choice."""

from msgspec.structs import replace

from ...parsers.tool_calls import CallSyntax, call_opening
from ...parsers.tool_calls.call import can_name_all
from ...templates.chat import Message, function_of
from ...templates.profile import Profile
from ...templates.tags import tags_in
from ..adapters import Ability, constraints, fields
from ..adapters.special_tokens import call_syntaxes
from .draft import Draft
from .plan import CallPlan


async def read_calls(draft: Draft) -> None:
    body, profile = draft.body, draft.profile
    if not (fields.offers_tools(body) and isinstance(body["tools"], list)):
        return
    if draft.model.tool_calls == "server":
        if draft.intent.translated:
            draft.adapter.enforce_tool_choice(body)
        return
    if body.get("tool_choice") not in (None, "auto") and not fields.forces_call(body):
        return  # only the server knows which calls such a choice allows
    named = function_of(body.get("tool_choice")).name
    syntaxes = call_syntaxes(profile)
    stops = fields.stop_strings(body)
    stops_at_call = any(_closes_call(stop, syntax) for stop in stops for syntax in syntaxes)
    tools = body["tools"] + _tools_in(body["messages"])
    draft.calls = CallPlan(
        syntaxes=syntaxes,
        is_learned=profile.calls is not None,
        needs_server=True,  # until the server is known
        tools=tools,
        covers_tools=profile.calls is not None and can_name_all(profile.calls, tools),
        is_forced=fields.forces_call(body),
        only=named or "",
        just_one=body.get("parallel_tool_calls") in (False, "false") or stops_at_call,
        stops_at_call=stops_at_call,
        stop_before_call=_opener_among(stops, syntaxes[0], profile),
        earlier=_count_calls(body["messages"]) if profile.calls and profile.calls.id_form else 0,
    )
    if draft.calls.only and all(function_of(tool).name != named for tool in body["tools"]):
        draft.calls = None  # the server will say what is wrong with that
    elif not await draft.model.can(draft.lookups, Ability.PARSES_CALLS):
        draft.calls = replace(draft.calls, needs_server=False)
        draft.adapter.leave_calls_in_text(body)
    else:
        has_grammar = fields.has_strict_tool(body["tools"]) or draft.model.facts.can(Ability.BINDS_EVERY_CALL)
        draft.calls = replace(draft.calls, needs_server=has_grammar or not draft.calls.covers_tools)


async def force_call(draft: Draft) -> None:
    """Without the proxy's grammar: by the server if it can, else by writing the call's opening after the thought."""
    if draft.binding:
        return
    calls, body, adapter = draft.calls, draft.body, draft.adapter
    if not (calls and calls.is_forced):
        return
    ability = Ability.FORCES_NAMED_CALL if calls.only else Ability.FORCES_A_CALL
    if fields.forces_call(body) and await draft.model.can(draft.lookups, ability):
        draft.calls = replace(calls, needs_server=True)
        adapter.enforce_tool_choice(body)
        return
    asked = body.get("tool_choice")
    if fields.forces_call(body):
        adapter.leave_calls_in_text(body)
    has_begun_answer = draft.paused and draft.paused.answer
    can_open_call = calls.covers_tools and not has_begun_answer
    if can_open_call and await draft.can_cut_in():
        draft.call_opening = call_opening(calls.syntaxes[0], calls.only or _sole_name(calls.tools))
        draft.drop(constraints.FIELDS)  # they are about an answer, and there will be none
        return
    draft.ignore("tool_choice")
    if draft.model.facts.can(Ability.TAKES_NAMED_CHOICE if calls.only else Ability.TAKES_REQUIRED_CHOICE):
        body["tool_choice"] = asked  # it may still sway the model


def _tools_in(messages: list[Message]) -> list[object]:
    """SGLang and some templates take tools in a message too."""
    return [tool for message in messages if isinstance(tools := message.get("tools"), list) for tool in tools]


def _opener_among(stops: list[str], syntax: CallSyntax, profile: Profile) -> str:
    if not stops or profile.has_channels:  # there a call opens as any message does
        return ""
    first_tag = tags_in(syntax.section_start + syntax.call_start)[:1]
    return next((stop for stop in stops if stop.strip() in first_tag), "")


def _closes_call(stop: str, syntax: CallSyntax) -> bool:
    closers = syntax.call_end, syntax.section_end if syntax.section_per_call else ""
    return bool(stop.strip()) and stop.strip() in map(str.strip, closers)


def _sole_name(tools: list[object]) -> str | None:
    """With one tool, the model has no name to choose, and so none to get wrong."""
    return function_of(tools[0]).name if len(tools) == 1 else None


def _count_calls(messages: list[Message]) -> int:
    return sum(len(calls) for message in messages if isinstance(calls := message.get("tool_calls"), list))
