"""Count what a turn did, and sum it up for the log. This runs once the client has its reply."""

import time
from collections import Counter
from collections.abc import Collection

from ..generation.choice import Choice
from ..generation.pipeline import Pipeline
from ..generation.stages.misreads import SIGNS
from ..generation.turn import Turn
from ..jsonio import Json
from ..metrics import Metrics
from .call_outcomes import Outcome, has_tried_calls, outcomes_of
from .spending import tokens_spent

_CURE = "If this is common, the server renders another prompt: see `thinkproxy doctor` and --template-kwargs"
_USUAL_FINISHES = ("stop", "tool_calls", "length", "content_filter")
_ENDINGS = (*_USUAL_FINISHES, "length_in_thought", "other", "client_left", "broken")
_MAX_FINISH = 32


def account(metrics: Metrics, turn: Turn, *, caller: str, arrived: float, client_left: bool) -> Json:
    """Returns the fields for the request's log line."""
    if (pipeline := turn.pipeline) is None:
        return {}
    pipeline.catch_up()
    name, choices = turn.model.name, pipeline.choices
    summary: Json = {"model": name} if name == turn.adapter.facts.card.id else {}  # else the client's name stays
    if prompt := pipeline.prompt:
        summary["prompt"], summary["rendered"] = str(prompt.state), prompt.source
        metrics.prompt_states(summary["prompt"], prompt.source).inc()
    if pipeline.readers:
        summary["source"] = str(pipeline.readers[0].reading.source)
    for kind, count in tokens_spent(pipeline).items():
        metrics.tokens(name, caller, kind).inc(count)
        summary[f"{kind}_tokens"] = count
    if not (choices or client_left):
        return summary
    metrics.begin_at_zero(name, _ENDINGS, Outcome)
    metrics.duration(name).observe(time.monotonic() - arrived)
    if turn.plan.streams:  # a whole reply's first token comes with its last
        summary |= _waits(metrics, name, choices, arrived)
    summary |= _endings(metrics, name, choices, client_left)
    if any(map(has_tried_calls, choices)):
        summary |= _calls(metrics, turn, choices)
    return summary | _repairs(metrics, turn, pipeline)


def _waits(metrics: Metrics, model: str, choices: Collection[Choice], arrived: float) -> Json:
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


def _endings(metrics: Metrics, model: str, choices: Collection[Choice], client_left: bool) -> dict[str, str]:
    finishes, endings = [], [] if choices else ["client_left"]  # before the first word
    for choice in choices:
        endings.append(_ending_of(choice, client_left))
        if choice.finish:
            finishes.append(str(choice.finish)[:_MAX_FINISH])
    for ending in endings:
        metrics.endings(model, ending).inc()
    fields = {"finish": ",".join(dict.fromkeys(finishes))} if finishes else {}
    return fields | {"ending": ",".join(dict.fromkeys(endings))}


def _ending_of(choice: Choice, client_left: bool) -> str:
    if not choice.finish:
        return "client_left" if client_left else "broken"
    if choice.finish == "length" and choice.record.is_in_thought:
        return "length_in_thought"
    return choice.finish if choice.finish in _USUAL_FINISHES else "other"


def _calls(metrics: Metrics, turn: Turn, choices: Collection[Choice]) -> Json:
    counts = Counter(outcome.value for outcome in outcomes_of(choices, turn.plan))
    for outcome, count in counts.items():
        metrics.tool_calls(turn.model.name, outcome).inc(count)
    return {"calls": dict(counts)} if counts else {}


def _repairs(metrics: Metrics, turn: Turn, pipeline: Pipeline) -> Json:
    """With the signs of a misread prompt."""
    model, repairs, signs = turn.model, set(), set()
    for choice in pipeline.choices:
        repairs |= choice.repairs
        if choice.misreads and choice.misreads.sign:
            signs.add(choice.misreads.sign)
    fields: Json = {"repairs": sorted(repairs)} if repairs else {}
    for kind in repairs:
        metrics.repairs(model.name, kind).inc()
    for sign in signs:
        fields["misread"] = sign
        metrics.misreads(model.name, sign).inc()
        if pipeline.prompt and pipeline.prompt.source == "local":
            model.warn_once("misread", f"{SIGNS[sign]}. {_CURE}")
    return fields
