"""Count the tokens of a request without generating."""

from ...templates.messages import sketch
from ..errors import ApiError
from ..generation.turn import Turn
from ..memory.locker import Locker
from ..planning.plan import Plan
from ..transport.base import NotConnected
from ..transport.lookups import Unavailable
from .client_request import ClientRequest
from .exchange import turn_for
from .format import Format
from .revision import Revision
from .runtime import Runtime
from .translation import Untranslatable


async def count_tokens(runtime: Runtime, client: ClientRequest, form: Format, locker: Locker) -> int:
    """Counts the prompt that the request would be sent with, media aside."""
    turn = turn_for(runtime, client, form)
    revision = Revision(turn.intent, locker, runtime.settings)
    while True:
        try:
            return await _count(turn, await turn.make_plan(revision.intent_for))
        except Unavailable as problem:
            kind = ApiError if problem.status else NotConnected  # counting generates nothing, so it may be repeated
            if not turn.fall_back(error := kind(problem.status or 502, str(problem), "upstream_error")):
                raise error from None


async def _count(turn: Turn, plan: Plan) -> int:
    adapter = turn.model.adapter
    tokens = await adapter.prompt_tokens(turn.lookups, sketch(plan.body, shorten=False))
    written = plan.prefill.reasoning + plan.prefill.answer if plan.prefill else ""
    if tokens and written:
        tokens += await adapter.encode(turn.lookups, written) or []
    if tokens is None and turn.model.failure:
        raise turn.model.failure
    if tokens is None:
        raise Untranslatable("model", "has no tokenizer to count with")
    return len(tokens)
