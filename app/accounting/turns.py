"""Count what a turn did, and sum it up for the log. This runs once the client has its reply."""

import time
from collections import Counter

from ..generation.choice import Choice
from ..generation.pipeline import Pipeline
from ..generation.stages.misreads import SIGNS
from ..generation.turn import Turn
from ..jsonio import Json
from ..metrics import Metrics
from ..models.model import Model
from .call_outcomes import Outcome, outcomes_of
from .spending import tokens_spent

_CURE = "If this is common, the server renders another prompt: see `thinkproxy doctor` and --template-kwargs"
_USUAL_FINISHES = ("stop", "tool_calls", "length", "content_filter")
_ENDINGS = (*_USUAL_FINISHES, "length_in_thought", "other", "client_left", "broken")


def account(metrics: Metrics, turn: Turn, *, caller: str, arrived: float, client_left: bool) -> Json:
    """Returns the fields for the request's log line."""
    if (pipeline := turn.pipeline) is None:
        return {}
    pipeline.catch_up()
    model, name, choices = turn.model, turn.model.name, pipeline.choices
    summary: Json = {"model": name} if name == model.facts.card.id else {}  # else the client's name stays
    if prompt := pipeline.prompt:
        metrics.prompt_states(prompt.state.value, prompt.source).inc()
        summary["prompt"], summary["rendered"] = prompt.state.value, prompt.source
    if pipeline.readers:
        summary["source"] = pipeline.readers[0].reading.source.value
    for kind, count in tokens_spent(pipeline).items():
        metrics.tokens(name, caller, kind).inc(count)
        summary[f"{kind}_tokens"] = count
    if not (choices or client_left):
        return summary
    metrics.begin_at_zero(name, _ENDINGS, Outcome)
    metrics.duration(name).observe(time.monotonic() - arrived)
    if turn.plan.streams:  # a whole reply's first token comes with its last
        summary |= _waits(metrics, name, choices, arrived)
    endings = [_ending_of(choice, client_left) for choice in choices] or ["client_left"]  # before the first word
    for ending in endings:
        metrics.endings(name, ending).inc()
    summary["finish"] = ",".join({str(choice.finish)[:32]: None for choice in choices if choice.finish}) or None
    summary["ending"] = ",".join(dict.fromkeys(endings))
    if outcomes := [outcome.value for outcome in outcomes_of(choices, turn.plan)]:
        summary["calls"] = dict(Counter(outcomes))
        for outcome in outcomes:
            metrics.tool_calls(name, outcome).inc()
    summary["repairs"] = sorted({kind for choice in choices for kind in choice.repairs})
    for kind in summary["repairs"]:
        metrics.repairs(name, kind).inc()
    summary["misread"] = _misread(metrics, model, pipeline)
    return summary


def _waits(metrics: Metrics, model: str, choices: list[Choice], arrived: float) -> Json:
    fields = {}
    for field, histogram, times in (
        ("first_thought_ms", metrics.first_thought, [choice.record.thought_at for choice in choices]),
        ("first_answer_ms", metrics.first_answer, [choice.record.answer_at for choice in choices]),
    ):
        if any(times):
            wait = min(filter(None, times)) - arrived
            histogram(model).observe(wait)
            fields[field] = round(wait * 1000)
    return fields


def _ending_of(choice: Choice, client_left: bool) -> str:
    if not choice.finish:
        return "client_left" if client_left else "broken"
    if choice.finish == "length" and choice.record.is_in_thought:
        return "length_in_thought"
    return choice.finish if choice.finish in _USUAL_FINISHES else "other"


def _misread(metrics: Metrics, model: Model, pipeline: Pipeline) -> str | None:
    sign = None
    for sign in {choice.misreads.sign for choice in pipeline.choices if choice.misreads and choice.misreads.sign}:
        metrics.misreads(model.name, sign).inc()
        if pipeline.prompt and pipeline.prompt.source == "local":
            model.warn_once("misread", f"{SIGNS[sign]}. {_CURE}")
    return sign
