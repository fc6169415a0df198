"""`thinkproxy replay`: explain one captured generation."""

import json
from pathlib import Path

from ..captures.reports import NoCapture, explain, explain_file
from ..errors import SetupError
from ..jsonio import Json
from ..logs import printable

_PROMPT_SHOWN = 400


def replay(name: str, folder: Path | None, *, as_json: bool) -> None:
    """`name` is a request's id, or a capture's file."""
    is_file = name.endswith(".json") or folder is None
    try:
        if is_file and Path(name).is_file():
            report = explain_file(Path(name))
        elif folder is None:
            raise NoCapture(f"{name} is not a file. To find a capture by its id, name the folder with --capture DIR")
        elif not folder.is_dir():
            raise NoCapture(f"--capture: there is no folder {folder}")
        else:
            report = explain(folder, name)
    except NoCapture as error:
        raise SetupError(str(error)) from None
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)


def _show(report: Json) -> None:
    print(printable("  ".join(f"{key} {report[key]}" for key in ("id", "time", "api", "model", "server", "status"))))
    if prompt := report["prompt"]:
        _section(f"The prompt's end ({prompt['state']}, {prompt['source']})", prompt["ending"][-_PROMPT_SHOWN:])
    _section("Decisions", "\n".join(report["decisions"]))
    for number, choice in enumerate(report["choices"]):
        if number:
            _section(f"Decisions for choice {choice['index']}", "\n".join(choice["decisions"]))
        for run in choice["raw_fields"]:
            _section(f"Raw text, in {run['field']}", run["text"])
        _show_fields(choice, "")
        _show_fields(choice["changed"], ", as it was delivered at the time")
    if error := report["error"]:
        _section(f"Error {error['status']} ({error['cause']})", error["message"])


def _show_fields(fields: Json, remark: str) -> None:
    for key in "reasoning", "content", "tool_calls", "finish":
        value = fields.get(key)
        if key == "tool_calls" and value:
            value = "\n".join(f"{call['name']} {call['arguments']}" for call in value)
        is_compared = remark and key in fields
        if value or is_compared:
            _section(key.replace("_", " ").capitalize() + remark, value or "(none)")


def _section(title: str, text: str) -> None:
    if text:
        print(f"\n{printable(title)}")
        for line in text.split("\n"):
            print(f"  | {printable(line)}")
