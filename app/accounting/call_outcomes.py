"""What became of each tool call. This only observes: an invalid call is delivered like any other."""

from collections.abc import Collection
from enum import StrEnum

from ...parsers.tool_calls import CallSplitter
from ...parsers.tool_calls.schema import Tools
from ..generation.calls import MadeCall
from ..generation.choice import Choice
from ..generation.sources.text import ENDED_BY_MODEL
from ..jsonio import object_in
from ..planning.plan import Plan
from .argument_check import ArgumentCheck


class Outcome(StrEnum):
    VALID = "valid"
    #: Valid, once the proxy had forgiven a flaw in its markup.
    REPAIRED = "repaired"
    INVALID_ARGUMENTS = "invalid_arguments"
    UNKNOWN_TOOL = "unknown_tool"
    #: It began as a call, and was delivered as text.
    UNREADABLE = "unreadable"


def has_tried_calls(choice: Choice) -> bool:
    return bool(choice.record.calls or _unreadable_in(choice))


def outcomes_of(choices: Collection[Choice], plan: Plan) -> list[Outcome]:
    tools, check = Tools(plan.calls.tools if plan.calls else plan.body.get("tools")), ArgumentCheck()
    return [outcome for choice in choices for outcome in _of_choice(choice, tools, check)]


def _of_choice(choice: Choice, tools: Tools, check: ArgumentCheck) -> list[Outcome]:
    """The delivered calls in order, and then those that were lost. A call that was cut off has no outcome."""
    calls, lost = list(choice.record.calls.values()), _unreadable_in(choice)
    if lost:  # a long call that broke while it was streamed has been delivered all the same
        lost -= sum(not _is_whole(call) for call in calls)
    may_be_cut_off = calls and choice.finish not in ENDED_BY_MODEL
    if may_be_cut_off and not _is_whole(calls[-1]):
        calls.pop()
    return [_of_call(call, tools, check) for call in calls if call.name] + [Outcome.UNREADABLE] * lost


def _unreadable_in(choice: Choice) -> int:
    splitter = choice.decoder.splitter
    return splitter.unreadable_calls if isinstance(splitter, CallSplitter) else 0


def _of_call(call: MadeCall, tools: Tools, check: ArgumentCheck) -> Outcome:
    if call.name not in tools.parameters:
        return Outcome.UNKNOWN_TOOL
    text = call.arguments.strip() or "{}"  # some servers give nothing for a call without arguments
    if (arguments := object_in(text)) is None or check.breaks(arguments, text, tools.parameters[call.name]):
        return Outcome.INVALID_ARGUMENTS
    return Outcome.REPAIRED if call.repairs else Outcome.VALID


def _is_whole(call: MadeCall) -> bool:
    return object_in(call.arguments) is not None
