"""Count the tokens of a request without generating."""

from ..errors import ApiError
from ..generation.runtime import Runtime
from ..memory.locker import Locker
from ..transport.lookups import Unavailable
from .client_request import ClientRequest
from .exchange import turn_for
from .format import Format
from .revision import Revision
from .translation import Untranslatable


async def count_tokens(runtime: Runtime, client: ClientRequest, form: Format, locker: Locker) -> int:
    """Counts the prompt that the request would be sent with, media aside."""
    turn = turn_for(runtime, client, form)
    plan = await turn.prepare(Revision(turn.intent, locker, runtime.settings).intent_for)
    adapter = turn.model.adapter
    try:
        tokens = await adapter.prompt_tokens(turn.ask, plan.body)
        if tokens and plan.prefill and (written := plan.prefill.reasoning + plan.prefill.answer):
            tokens += await adapter.encode(turn.ask, written) or []
        if tokens is None and turn.model.setback:
            raise turn.model.setback
    except Unavailable as error:
        raise ApiError(error.status or 502, str(error), "upstream_error") from None
    if tokens is None:
        raise Untranslatable("model", "has no tokenizer to count with")
    return len(tokens)
