"""The tokens that a turn has spent, for the metrics: as the server counted them, or else by chunks or by length.

A client's `usage` is exact or missing. Here an estimate is better than nothing.
"""

from collections.abc import Collection
from operator import attrgetter

from ...templates.chat import object_at
from ..generation.choice import Choice
from ..generation.pipeline import Pipeline
from ..generation.usage import usage_in
from ..jsonio import Json

_chunks_of = attrgetter("chunks")


def tokens_spent(pipeline: Pipeline) -> dict[str, int]:
    """By kind. A kind that is not known is left out."""
    usage = pipeline.usage or _usage_unasked(pipeline) or {}
    choices = pipeline.choices
    chunks = sum(map(_chunks_of, choices))
    counts = {
        "prompt": usage.get("prompt_tokens"),
        "cached": object_at(usage, "prompt_tokens_details").get("cached_tokens"),
        "completion": usage.get("completion_tokens") if usage else chunks or None,
        "reasoning": object_at(usage, "completion_tokens_details").get("reasoning_tokens"),
    }
    spent = {kind: count for kind, count in counts.items() if type(count) is int and 0 <= count < 1 << 53}
    thinkers = [choice for choice in choices if choice.record.thought_at]
    if not (thinkers or pipeline.usage):
        spent.pop("reasoning", None)  # the server's parser has taken the answer for a thought
    elif thinkers and not spent.get("reasoning"):
        if chunks:
            spent["reasoning"] = _thought_tokens(thinkers, spent.get("completion", 0), chunks)
        elif "completion" in spent:
            spent["reasoning"] = _share_by_length(choices, spent["completion"])
    return spent


def _usage_unasked(pipeline: Pipeline) -> Json | None:
    """What the replies happen to say, where the client wanted no usage or the turn ended early."""
    if not pipeline.readers:
        return None
    first = pipeline.readers[0]
    if first.meter.running:
        return first.meter.running | {"completion_tokens": sum(choice.tokens for choice in pipeline.choices)}
    if len(pipeline.readers) > 1:
        return None
    if isinstance(first.meter.total, dict):
        return first.meter.total
    return usage_in(first.envelope.get("timings"))


def _thought_tokens(thinkers: list[Choice], completion: int, chunks: int) -> int:
    """A chunk may hold several tokens, so the thought gets its chunks' share of them."""
    if counted := sum(choice.thought_tokens for choice in thinkers):
        return counted
    return completion * sum(choice.thought_chunks for choice in thinkers) // chunks


def _share_by_length(choices: Collection[Choice], completion: int) -> int:
    """For the thought of a whole reply, where nobody can tokenize it."""
    thought = rest = 0
    for choice in choices:
        thought += choice.record.thought_length
        rest += choice.record.answer_length + sum(len(call.arguments) for call in choice.record.calls.values())
    return completion * thought // max(1, thought + rest)
