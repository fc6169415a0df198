"""Write a finished generation as a capture."""

import re
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from msgspec.structs import asdict

from ...templates.chat import function_of
from ..errors import ApiError
from ..generation.completion import WholeChoice
from ..generation.questions import Question, Spell
from ..generation.recording import RecordingPipeline, Trip
from ..jsonio import Json, dumps, loads
from ..models.prompt import Prompt
from .keys import Redactor, keys_within
from .schema import VERSION, Handling, PromptEnd, ReplyForm

_RELEASE = version("thinkproxy")
_TOKEN_IDS = re.compile(rb'"token_ids": ?\[([\d, ]*)\]')
_HOLD_THE_PROMPT = ("messages", "prompt", "prompt_token_ids", "input_ids", "kv_transfer_params")
_LONG_TEXT, _LONG_LIST = 2000, 100


@dataclass(frozen=True)
class Generation:
    """One that is over. It has no `pipeline` if it failed before a plan was made."""

    summary: Json
    request: bytes
    pipeline: RecordingPipeline | None
    error: ApiError | None
    #: Every key that the request or the proxy's set-up has.
    keys: list[str]


def encode(generation: Generation, limit: int) -> bytes:
    """One JSON object of at most `limit` bytes, whose first line has the summary. Blocks, and raises ValueError."""
    request, error = loads(generation.request), generation.error
    redactor = Redactor([*generation.keys, *keys_within(request)])
    head = {"version": VERSION, "release": _RELEASE, "summary": redactor.json(generation.summary)}
    rest: Json = {
        "error": error and {"status": error.status, "cause": error.cause, "message": redactor.text(error.message)},
        "request": redactor.json(request),
        "left_out": [],
    }
    if generation.pipeline:
        rest |= _recorded(generation.pipeline, redactor)
    if len(data := _joined(head, rest)) > limit:
        _shorten_requests(rest)
        if len(data := _joined(head, rest)) > limit:
            raise ValueError(f"it has {len(data)} bytes, and --capture-size allows one capture {limit}")
    return data


def fields_of(outcome: WholeChoice) -> Json:
    calls = [{"name": name, "arguments": arguments} for name, arguments, _ in map(function_of, outcome.calls)]
    return {"reasoning": outcome.reasoning, "content": outcome.answer, "tool_calls": calls, "finish": outcome.finish}


def _joined(head: Json, rest: Json) -> bytes:
    return b"%b,\n%b\n" % (dumps(head)[:-1], dumps(rest)[1:])


def _recorded(pipeline: RecordingPipeline, redactor: Redactor) -> Json:
    answers = [_written_answer(*pair) for pair in pipeline.answers if not isinstance(pair[0], Spell)]  # see `spelling`
    delivered = [{"index": index} | fields_of(outcome) for index, outcome in pipeline.deliveries.outcomes.items()]
    known = pipeline.adapter.spelling.texts
    spelling = {token: known[token] for token in _tokens_in(pipeline) if token in known}
    trips = [_written_trip(trip, redactor) for trip in pipeline.trips]
    left_out = ["the end of the reply, for its size"] if pipeline.overflowed else []
    has_tokens = spelling or pipeline.plan.body.get("logprobs") or not all(trip.whole for trip in pipeline.trips)
    if has_tokens and redactor.finds_key_in(dumps(delivered).decode()):  # token by token, it cannot be blanked
        trips, spelling = [trip | {"reply": "", "cuts": []} for trip in trips], {}
        left_out = ["the reply, in which the model repeats a key"]
    return {
        "server": pipeline.adapter.traits.name,
        "chat_request": redactor.json(pipeline.plan.body),
        "handling": redactor.json(Handling.of(pipeline.plan).as_json()),
        "trips": trips,
        "spelling": {str(token): text for token, text in spelling.items()},
        "answers": redactor.json(answers),
        "delivered": redactor.json(delivered),
        "left_out": left_out,
    }


def _written_answer(question: Question, answer: Any) -> Json:
    written = PromptEnd.of(answer).as_json() if isinstance(answer, Prompt) else answer
    return {"question": type(question).__name__, "about": asdict(question), "answer": written}


def _tokens_in(pipeline: RecordingPipeline) -> set[int]:
    lists = (found for trip in pipeline.trips for found in _TOKEN_IDS.findall(b"".join(trip.parts)))
    return {int(token) for found in lists for token in re.findall(rb"\d+", found)}


def _written_trip(trip: Trip, redactor: Redactor) -> Json:
    return {
        "route": trip.request.route,
        "body": redactor.json(trip.request.body),
        "reading": redactor.json(ReplyForm.of(trip.request.reading).as_json()),
        "prompt": trip.prompt and redactor.json(PromptEnd.of(trip.prompt).as_json()),
        "continues": trip.continues,
        "status": trip.status,
        "whole": trip.whole,
        "reply": redactor.text(b"".join(trip.parts).decode(errors="surrogateescape")),
        "cuts": [len(part) for part in trip.parts],
    }


def _shorten_requests(capture: Json) -> None:
    """Reading a reply depends on the tools and the constraints, but not on the history."""
    capture["request"] = _shortened(capture["request"])
    for body in filter(None, [capture.get("chat_request"), *(trip["body"] for trip in capture.get("trips", []))]):
        body |= {key: _shortened(body[key]) for key in _HOLD_THE_PROMPT if key in body}
    capture["left_out"].append("the start of the request's long texts and lists, for their size")


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item) for item in value[-_LONG_LIST:]]
    return value[-_LONG_TEXT:] if isinstance(value, str) else value
