"""Say in words what the proxy decided between a request and its clean fields."""

import re
from collections.abc import Iterator, Mapping

from ...parsers import Kind, PromptState
from ...parsers.dialects import candidates
from ..errors import CLIENT_LEFT
from ..generation.choice import Choice
from ..generation.events import Ending
from ..generation.sources import Reading, Source
from ..generation.stages.misreads import SIGNS
from ..jsonio import Json, dig, dumps
from ..models.prompt import Prompt
from .replay import Replay, Trace

_QUOTED = 40
_SOURCES = {
    "upstream": "The server rendered the prompt",
    "local": "The proxy rendered the prompt from the template",
    "prefill": "The proxy wrote the start of the model's turn",
    "probe": "Nobody could render the prompt, so a short reply of the model's was used",
    "traffic": "Nobody could render the prompt, so an earlier reply was used",
    "none": "Nobody could render the prompt",
}
_TEXT_SOURCES = {
    Source.RAW: "The server gives the model's text as it was written.",
    Source.TOKENS: "The model's text is read from the reply's token ids.",
    Source.COMPLETION: "The model's text is read from a plain completion.",
    Source.FIELDS: "The model's text is pieced together from the server's own fields.",
}
_GRAMMARS = {
    "proxy": "A grammar of the proxy's binds it.",
    "request": "The server is left to bind it as the request asks.",
    None: "No grammar is asked for.",
}
_STATES = {
    PromptState.OPEN: "it ends inside a thought, so text is reasoning until the end marker",
    PromptState.CLOSED: "its thought is closed, so text is the answer",
    PromptState.UNDECIDED: "a thought is expected only after a start marker",
}
_STEPS: dict[Kind | Ending, str] = {
    Kind.REASONING: "This text goes to reasoning: {}",
    Kind.ANSWER: "This text goes to content: {}",
    Kind.CALL: "A call of {} is delivered.",
    Kind.RETRACTION: "The thought is taken back, to be given as the answer.",
    Ending.FINISHED: "The server ends the reply. The finish reason is {}.",
    Ending.STOPPED: "The proxy ends the reply. The finish reason is {}.",
    Ending.PAUSED: "The proxy closes the thought, to ask for the answer.",
    Ending.BROKEN: "The reply breaks off.",
}
_REPEATED = "The thought has been streamed and cannot be taken back, so it is also given as the answer."
_REPAIRS = {
    "split": "the server did not separate the thought, so the proxy did",
    "server_overruled": "the server's own split contradicted the prompt",
    "unclosed_thought": "the model never closed its thought",
    "draft_call": "a call inside the thought was only a draft",
    "stop_string": "a stop string was matched in the answer alone",
    "budget": "the thought had used its budget",
    "thought_before_schema": "the schema was held back until the thought was over",
    "read_call": "a tool call was read from the model's text",
    "forced_call": "the model was given the opening of the call that the request requires",
    "loop": "the thought had fallen into repetition",
}


def reading_report(reading: Reading) -> Json:
    """Where the text of one upstream reply comes from, and whose grammar binds it, if anyone's."""
    grammar = "proxy" if reading.bound else "request" if reading.grammar else None
    meaning = f"{_TEXT_SOURCES[reading.source]} {_GRAMMARS[grammar]}"
    return {"source": reading.source.value, "grammar": grammar, "meaning": meaning}


def about_turn(capture: Json, replay: Replay) -> Iterator[str]:
    plan = replay.plan
    if ignored := dig(capture, "summary", "ignored"):
        yield f"These fields of the request had no effect: {', '.join(ignored)}."
    if plan.stops:
        yield f"The proxy matches the stop strings {_quote(list(plan.stops))} itself."
    if plan.budget is not None:
        yield f"The proxy ends the thought after {plan.budget} tokens."
    if plan.answer_constraint:
        yield f"Held back until the thought is over: {', '.join(plan.answer_constraint)}."
    if plan.hidden:
        yield "Reasoning is hidden from the client."
    before = capture.get("request") if dig(capture, "summary", "api") == "chat" else plan.body
    for number, trip in enumerate(capture.get("trips", []), 1):
        changes = ", ".join(_changes(before or {}, trip["body"]))
        sent = f"Request {number} goes to {trip['route']}"
        status = trip.get("status", 200)
        yield f"{sent}{f' with {changes}' if changes else ''}, and gets {f'status {status}' if status else 'no reply'}."
        was_read = status == 200 and replay.pipeline.choices
        if trip["reply"] and not was_read:
            yield f"Its reply has no choice that can be read: {_excerpt(trip['reply'])}"
    for reader in replay.pipeline.readers:
        if reader.prompt:
            yield _about(reader.prompt)
        yield reading_report(reader.reading)["meaning"]
    yield from dict.fromkeys(replay.gaps)
    if dig(capture, "summary", "status") == CLIENT_LEFT:
        yield "The client left before the reply was complete."
    elif error := replay.pipeline.error:
        yield f"Reading ends with an error: {error.message}"


def about_choice(choice: Choice, trace: Trace, replay: Replay) -> Iterator[str]:
    prompt = replay.pipeline.prompt
    wording = _STEPS | ({Kind.RETRACTION: _REPEATED} if replay.plan.streams else {})
    markers = [marker for dialect in candidates(prompt.dialect if prompt else None) for marker in dialect.markers]
    undelivered = _undelivered(trace, markers)
    for number, step in enumerate(trace.steps):
        if text := undelivered.get(number):
            yield f"This text goes to neither reasoning nor content: {_excerpt(text)}"
        yield wording[step.kind].format(_excerpt(step.text))
    for number, flaws in trace.call_repairs.items():
        if flaws:
            yield f"Call {number + 1} is repaired: {', '.join(flaws)}."
    for kind in sorted(choice.repairs):
        yield f"Repair {kind}: {_REPAIRS[kind]}." if kind in _REPAIRS else f"Repair {kind}."
    if choice.misreads and choice.misreads.sign:
        yield f"The prompt may have been misread: {SIGNS[choice.misreads.sign]}."


def _undelivered(trace: Trace, markers: list[str]) -> dict[int, str]:
    """The raw text that no step delivers, by the step that follows it. None is given if the proxy wrote text itself."""
    raw, place, gaps = trace.raw, 0, {}
    found = [match for marker in markers for match in re.finditer(re.escape(marker), raw)]
    inside_markers = {inside for match in found for inside in range(match.start() + 1, match.end())}
    first_unplaced = 0  # calls and endings have no text to look for, so what they leave out is told before them
    for number, step in enumerate(trace.steps):
        if step.kind is Kind.RETRACTION:
            place, first_unplaced = max(0, place - len(step.text)), number + 1
        elif step.kind in (Kind.REASONING, Kind.ANSWER):
            start = raw.find(step.text, place)
            while start > place and {start, start + len(step.text)} & inside_markers:
                start = raw.find(step.text, start + 1)
            if start < 0:
                return {}
            gaps[first_unplaced] = raw[place:start]
            place, first_unplaced = start + len(step.text), number + 1
    return gaps | {first_unplaced: raw[place:]}


def _about(prompt: Prompt) -> str:
    dialect = prompt.dialect
    markers = f"The markers are {dialect.start} and {dialect.end}" if dialect else "Any well-known markers count"
    return f"{_SOURCES.get(prompt.source, prompt.source)}: {_STATES[prompt.state]}. {markers}."


def _changes(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[str]:
    for key, value in after.items():
        if key not in before or before[key] != value:
            shown = _quote(value)
            yield f"{key}={shown}" if len(shown) <= 2 * _QUOTED else f"{'other' if key in before else 'added'} {key}"
    yield from (f"no {key}" for key in before if key not in after)


def _excerpt(text: str) -> str:
    if len(text) <= 2 * _QUOTED:
        return _quote(text)
    return f"{_quote(text[:_QUOTED])} … {_quote(text[-_QUOTED:])} ({len(text)} characters)"


def _quote(value: object) -> str:
    return dumps(value).decode()
