"""Count what a turn did."""

from ..metrics import Metrics
from ..models.model import Model
from .pipeline import Pipeline
from .stages.misreads import SIGNS

_CURE = "If this is common, the server renders another prompt: see `thinkproxy doctor` and --template-kwargs"


def account(metrics: Metrics, model: Model, pipeline: Pipeline, arrived: float) -> None:
    choices = pipeline.choices
    if prompt := pipeline.prompt:
        metrics.prompt_states.labels(prompt.state.value, prompt.source).inc()
    if times := [choice.record.thought_at for choice in choices if choice.record.thought_at]:
        metrics.first_thought.observe(min(times) - arrived)
    if times := [choice.record.answer_at for choice in choices if choice.record.answer_at]:
        metrics.first_answer.observe(min(times) - arrived)
    for kind in {kind for choice in choices for kind in choice.repairs}:
        metrics.repairs.labels(kind).inc()
    for sign in {choice.misreads.sign for choice in choices if choice.misreads and choice.misreads.sign}:
        metrics.misreads.labels(model.name, sign).inc()
        model.warn_once("misread", f"{SIGNS[sign]}. {_CURE}")
