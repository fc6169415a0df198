"""Read captures: the recent ones in brief, and one in full. All of it blocks."""

import contextlib
from itertools import groupby
from pathlib import Path

from ...parsers.prompt import prefill_of
from ...templates.sources import read_text
from ..jsonio import Json, dig, loads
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


def _report(capture: Json) -> Json:
    """The first choice's fields stand at the top, and all are under `choices`."""
    report: Json = {key: dig(capture, "summary", key) for key in ("id", "time", "api", "model", "status")}
    report |= {"server": capture.get("server"), "error": capture.get("error"), "request": capture.get("request")}
    report |= {"sent": [trip["body"] for trip in capture.get("trips", [])], "prompt": None, "usage": None}
    general = [f"The capture leaves out {part}." for part in capture.get("left_out", [])]
    choices: list[Json] = []
    if "handling" in capture:
        replay = Replay(capture)
        general += decisions.about_turn(capture, replay)
        delivered = {entry["index"]: entry for entry in capture.get("delivered", [])}
        for choice in sorted(replay.pipeline.choices, key=lambda choice: choice.index):
            trace = replay.traces[choice.index]
            decided = list(decisions.about_choice(choice, trace, replay.pipeline.prompt))
            made = {"repairs": sorted(choice.repairs), "decisions": decided}
            choices.append({"index": choice.index} | _before_and_after(trace, delivered.get(choice.index, {})) | made)
        if prompt := replay.pipeline.prompt:
            report["prompt"] = {"ending": prompt.ending, "state": prompt.state.value, "source": prompt.source}
            report["prompt"]["prefill"] = prefill_of(prompt.ending, prompt.dialect)
        report["usage"] = replay.usage
    first: Json = choices[0] if choices else _before_and_after(Trace(), {}) | {"repairs": [], "decisions": []}
    report |= {key: value for key, value in first.items() if key != "index"}
    return report | {"decisions": general + first["decisions"], "choices": choices}


def _before_and_after(trace: Trace, delivered: Json) -> Json:
    """`changed` has what was delivered at the time, for each field that today's pipeline makes otherwise."""
    runs = [
        {"field": name, "text": "".join(text for _, text in run)}
        for name, run in groupby(trace.fed, key=lambda part: part[0])
    ]
    fields = fields_of(trace.outcome)
    changed = {key: delivered[key] for key, value in fields.items() if delivered.get(key, value) != value}
    return {"raw": trace.raw, "raw_fields": runs} | fields | {"changed": changed}
