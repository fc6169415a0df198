"""Read captures: the recent ones in brief, and one in full. All of it blocks."""

import contextlib
from itertools import groupby
from pathlib import Path

from ...parsers.prompt import prefill_of
from ...templates.sources import read_text
from ..jsonio import Json, dig, loads
from ..models.prompt import Prompt
from . import decisions
from .capture import fields_of
from .folder import find, newest_first
from .migration import from_version_1
from .replay import Replay, Trace
from .schema import VERSION


class NoCapture(LookupError):
    """There is none by that id, or it cannot be read. The message says which."""


def recent(folder: Path, limit: int, owner: str | None = None) -> list[Json]:
    """The summaries, newest first: id, time, model, api, status and repairs, and the rest of the log line."""
    summaries = []
    for path in newest_first(folder, owner)[:limit]:
        # It may have been pruned by now.
        with contextlib.suppress(OSError, ValueError, LookupError), path.open("rb") as file:
            summaries.append(loads(file.readline().rstrip(b",\r\n") + b"}")["summary"])
    return summaries


def explain(folder: Path, request_id: str, owner: str | None = None) -> Json:
    """What `thinkproxy replay --json` prints. Raises NoCapture."""
    try:
        path = find(folder, request_id, owner)
    except OSError as error:
        raise NoCapture(f"{folder} cannot be read: {error.strerror}") from None
    if path is None:
        raise NoCapture(f"no capture has the id {request_id!r}. It may have been pruned, or left out by --capture-when")
    return explain_file(path)


def explain_file(path: Path) -> Json:
    """Raises NoCapture."""
    try:
        capture = loads(read_text(path))
    except OSError as error:
        raise NoCapture(f"{path.name} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise NoCapture(f"{path.name} is not a capture: it is not JSON ({error})") from None
    if type(version := dig(capture, "version")) is not int:
        raise NoCapture(f"{path.name} is not a capture: it has no version")
    if version > VERSION:
        raise NoCapture(f"{path.name} is a capture of version {version}. Upgrade thinkproxy to read it")
    try:
        return _report(from_version_1(capture) if version == 1 else capture)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise NoCapture(f"{path.name} is a damaged capture ({type(error).__name__}: {error})") from error


def prompt_report(prompt: Prompt) -> Json:
    """`prefill` is the part of `ending` that stands in the model's place, and `written` the proxy's part of that."""
    return {
        "ending": prompt.ending,
        "prefill": max(prefill_of(prompt.ending, prompt.dialect), prompt.written, key=len),
        "written": prompt.written,
        "state": prompt.state.value,
        "source": prompt.source,
    }


def _report(capture: Json) -> Json:
    """The first choice's fields stand at the top, and all are under `choices`."""
    report: Json = {key: dig(capture, "summary", key) for key in ("id", "time", "api", "model", "status")}
    report |= {key: capture.get(key) for key in ("server", "error", "request")}
    report |= {"sent": [trip["body"] for trip in capture.get("trips", [])], "prompt": None, "usage": None}
    general = [f"The capture leaves out {part}." for part in capture.get("left_out", [])]
    choices: list[Json] = []
    readings: list[Json] = []
    if "handling" in capture:
        replay = Replay(capture)
        general += decisions.about_turn(capture, replay)
        choices = _choices(replay, {entry["index"]: entry for entry in capture.get("delivered", [])})
        readings = [decisions.reading_report(reader.reading) for reader in replay.pipeline.readers]
        prompt = replay.pipeline.prompt
        report |= {"prompt": prompt and prompt_report(prompt), "usage": replay.usage}
    first: Json = choices[0] if choices else _before_and_after(Trace(), {}) | {"repairs": [], "decisions": []}
    report |= {key: value for key, value in first.items() if key != "index"}
    return report | {"readings": readings, "decisions": general + first["decisions"], "choices": choices}


def _choices(replay: Replay, delivered: dict[int, Json]) -> list[Json]:
    reports = []
    for choice in sorted(replay.pipeline.choices, key=lambda choice: choice.index):
        trace = replay.traces[choice.index]
        report = {"index": choice.index} | _before_and_after(trace, delivered.get(choice.index, {}))
        if replay.plan.streams:
            report["reasoning"] = trace.streamed_reasoning
        report["repairs"] = sorted(choice.repairs)
        report["decisions"] = list(decisions.about_choice(choice, trace, replay))
        reports.append(report)
    return reports


def _before_and_after(trace: Trace, delivered: Json) -> Json:
    """`changed` has what was delivered at the time, for each field that today's pipeline makes otherwise."""
    runs = [
        {"field": name, "text": "".join(text for _, text in run)}
        for name, run in groupby(trace.fed, key=lambda part: part[0])
    ]
    fields = fields_of(trace.outcome)
    changed = {key: delivered[key] for key, value in fields.items() if delivered.get(key, value) != value}
    call_repairs = [list(repairs) for repairs in trace.call_repairs.values()]
    return {"raw": trace.raw, "raw_fields": runs, **fields, "call_repairs": call_repairs, "changed": changed}
