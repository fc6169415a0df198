"""What the proxy's own grammar binds: calls that must be valid or must be made, and a format that needs room."""

import contextlib
from dataclasses import replace

from msgspec import structs

from ...parsers import PromptState
from ...parsers.tool_calls.grammars import Binding
from ...templates.chat import items_of
from ..adapters import Ability, constraints, fields
from ..jsonio import dumps
from ..transport.lookups import Unavailable
from .draft import Draft
from .interventions import format_forbids_thought
from .plan import CallPlan, Means


async def bind(draft: Draft) -> None:
    """Where this fails, the later steps turn to the server's own grammar, to a prefill or to a second request."""
    if not (draft.body.get("tools") or constraints.has_grammar(draft.body)):
        return
    if draft.model.facts.can(Ability.BUDGETS_EVERY_CHAT):
        await draft.prompt_state()  # a closed prompt takes its grammar to a route without that budget
    if (binding := await _wanted(draft)) and await _can_bind(draft, binding):
        await _adopt(draft, binding)


async def name_unbound_tools(draft: Draft) -> None:
    body, model = draft.body, draft.model
    may_call = draft.calls or fields.offers_tools(body)
    if draft.binding or not may_call:
        return
    if model.strict_tools and not model.facts.can(Ability.BINDS_EVERY_CALL):
        model.warn_once("strict", "--strict-tools cannot bind some of its requests. `thinkproxy doctor` says why")
    tools = draft.calls.tools if draft.calls else items_of(body["tools"])
    if fields.has_strict_tool(tools) and not await _server_binds_strict(draft):
        draft.ignore("strict")


async def _wanted(draft: Draft) -> Binding | None:
    body, calls = draft.body, draft.calls
    if calls and calls.is_forced:
        return _for_calls(draft, calls, Binding())  # a format is about an answer, and there will be none
    if (answer := constraints.as_binding(body)) is None:
        return None  # the client has a grammar of its own
    if calls:
        needs_grammar = answer != Binding() or _are_all_strict(draft) or fields.has_strict_tool(calls.tools)
        return _for_calls(draft, calls, answer) if needs_grammar else None
    if fields.offers_tools(body):
        return None  # the calls are left to the server
    return answer if await format_forbids_thought(draft) else None


def _for_calls(draft: Draft, calls: CallPlan, answer: Binding) -> Binding | None:
    if not calls.covers_tools:
        return None
    return replace(
        answer,
        syntax=calls.syntaxes[0],
        tools=dumps(calls.tools),
        all_strict=_are_all_strict(draft),
        only=(calls.only,) if calls.only else (),
        must_call=calls.is_forced,
        parallel=not calls.just_one,
    )


def _are_all_strict(draft: Draft) -> bool:
    return draft.model.strict_tools or draft.model.facts.can(Ability.BINDS_EVERY_CALL)


async def _can_bind(draft: Draft, binding: Binding) -> bool:
    server_continues_turn = fields.ends_with_assistant(draft.body) or (draft.paused and not draft.prefill)
    if Means.GRAMMAR in draft.ruled_out or server_continues_turn:
        return False
    has_begun_answer = draft.prefill and draft.prefill.answer
    binds_its_start = binding.must_call or binding.has_format
    if has_begun_answer and binds_its_start:
        return False
    if draft.adapter.delays_own_grammar and draft.profile.has_channels:
        return False  # it would begin somewhere between two messages
    return await draft.model.can(draft.lookups, Ability.ENFORCES_GRAMMARS)


async def _adopt(draft: Draft, binding: Binding) -> None:
    adapter, body = draft.adapter, draft.body
    if binding.must_call and adapter.delays_own_grammar:
        # The server waits for the end of a thought, which the model may never begin.
        may_not_think = not draft.prefill and await draft.prompt_state() is PromptState.UNDECIDED
        draft.awaits_call = may_not_think and await draft.can_close_thought()
    if fields.forces_call(body):
        del body["tool_choice"]
    draft.drop(constraints.FIELDS)
    if draft.calls:
        draft.calls = structs.replace(draft.calls, needs_server=False)
    draft.binding = replace(binding, engine=adapter.traits.grammar_engine, dialect=draft.profile.dialect)
    is_rendered_anyway = adapter.renders and adapter.as_completion(body) is not None
    has_known_start = draft.prefill or adapter.delays_own_grammar
    if not (has_known_start or is_rendered_anyway):
        await draft.prompt_state()  # the grammar begins where the prompt ends


async def _server_binds_strict(draft: Draft) -> bool:
    if draft.calls and not draft.calls.needs_server:
        return False
    if constraints.has_grammar(draft.body) and not fields.forces_call(draft.body):
        return False  # a request has room for one grammar
    with contextlib.suppress(Unavailable):
        if not await draft.model.can(draft.lookups, Ability.PARSES_CALLS):
            return False
        await draft.model.can(draft.lookups, Ability.ENFORCES_GRAMMARS)
    return draft.adapter.traits.binds_strict_calls and draft.model.facts.may(Ability.ENFORCES_GRAMMARS)
