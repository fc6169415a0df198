"""Count what a turn did, and sum it up for the log."""

from ..jsonio import Json, dig
from ..metrics import Metrics
from ..models.model import Model
from .pipeline import Pipeline
from .stages.misreads import SIGNS
from .usage import usage_in

_CURE = "If this is common, the server renders another prompt: see `thinkproxy doctor` and --template-kwargs"


def account(metrics: Metrics, model: Model, pipeline: Pipeline, arrived: float) -> Json:
    """Returns the fields for the request's log line."""
    pipeline.catch_up()
    choices = pipeline.choices
    summary: Json = {"model": model.name} if model.name == model.facts.card.id else {}  # else the client's name stays
    if prompt := pipeline.prompt:
        metrics.prompt_states(prompt.state.value, prompt.source).inc()
        summary["prompt"], summary["rendered"] = prompt.state.value, prompt.source
    if pipeline.readers:
        summary["source"] = pipeline.readers[0].reading.source.value
    for kind, count in _tokens(pipeline).items():
        if type(count) is int and 0 <= count < 1 << 53:
            metrics.tokens(model.name, kind).inc(count)
            summary[f"{kind}_tokens"] = count
    if times := [choice.record.thought_at for choice in choices if choice.record.thought_at]:
        metrics.first_thought.observe(min(times) - arrived)
    if times := [choice.record.answer_at for choice in choices if choice.record.answer_at]:
        metrics.first_answer.observe(min(times) - arrived)
    summary["finish"] = ",".join({str(choice.finish)[:32]: None for choice in choices if choice.finish}) or None
    summary["repairs"] = sorted({kind for choice in choices for kind in choice.repairs})
    for kind in summary["repairs"]:
        metrics.repairs(kind).inc()
    for sign in {choice.misreads.sign for choice in choices if choice.misreads and choice.misreads.sign}:
        metrics.misreads(model.name, sign).inc()
        if prompt and prompt.source == "local":
            model.warn_once("misread", f"{SIGNS[sign]}. {_CURE}")
        summary["misread"] = sign
    return summary


def _tokens(pipeline: Pipeline) -> Json:
    usage = pipeline.usage or _usage_unasked(pipeline)
    if not usage:
        return {}
    return {
        "prompt": usage.get("prompt_tokens"),
        "cached": dig(usage, "prompt_tokens_details", "cached_tokens"),
        "completion": usage.get("completion_tokens"),
        "reasoning": dig(usage, "completion_tokens_details", "reasoning_tokens"),
    }


def _usage_unasked(pipeline: Pipeline) -> Json | None:
    """What the replies happen to say, where the client wanted no usage or the turn ended early."""
    if not pipeline.readers:
        return None
    first = pipeline.readers[0]
    if first.meter.running:
        return first.meter.running | {"completion_tokens": sum(choice.tokens for choice in pipeline.choices)}
    if isinstance(first.meter.total, dict):
        return first.meter.total
    return usage_in(first.envelope.get("timings"))
