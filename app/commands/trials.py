"""The requests that `doctor` sends, and how it judges a reply."""

import json
from dataclasses import dataclass
from enum import StrEnum

from ...parsers import Dialect, PromptState
from ...parsers.dialects import THINK
from ...templates.switches import Setting
from ..jsonio import Json, dig, loads
from ..models.model import Model
from .asking import Seen

SUM = "What is 17 + 25? Answer in a few words."
QUOTE = "Reply with exactly this JSON and nothing else: "
WEATHER = "Use the weather tool to look up Oslo."

_MAX_TOKENS = 1024
_NOTE = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}, "required": ["city"]}
_TOOL = {
    "type": "function",
    "function": {"name": "weather", "description": "Look up the weather.", "parameters": _CITY},
}


class Verdict(StrEnum):
    CLEAN = "clean"
    NOT_SHOWN = "not shown"  # the model did not do what the trial asks
    REFUSED = "refused"
    LEAK = "the thought leaks"
    MISFILED = "the answer is filed as reasoning"
    CUT = "the JSON is cut"
    LOST = "text is lost"

    @property
    def is_fault(self) -> bool:
        return self not in (Verdict.CLEAN, Verdict.NOT_SHOWN, Verdict.REFUSED)


@dataclass(frozen=True)
class Trial:
    name: str
    request: Json
    wants_thought: bool = False


def trials(model: Model) -> list[Trial]:
    """Each uses the template's own switch, so that the server alone is asked fairly."""
    switch, dialect = model.profile.switch, model.profile.dialect or THINK
    on, off = (switch.on, switch.off) if switch else (None, None)

    def request(text: str, setting: Setting | None, **fields: object) -> Json:
        kwargs = model.default_kwargs | dict(setting.kwargs if setting else {})
        messages = [{"role": "user", "content": f"{text} {setting.text if setting else ''}".strip()}]
        body = {"model": model.facts.card.id, "messages": messages, "max_tokens": _MAX_TOKENS, "temperature": 0}
        return body | ({"chat_template_kwargs": kwargs} if kwargs else {}) | fields

    schema = {"type": "json_schema", "json_schema": {"name": "note", "schema": _NOTE}}
    quote = QUOTE + json.dumps({"note": f"a {dialect.start} b"}, ensure_ascii=False)
    switched = [Trial("thinking on", request(SUM, on), wants_thought=True), Trial("thinking off", request(SUM, off))]
    return [
        Trial("default", request(SUM, None), wants_thought=switch is None),
        *(switched if switch else ()),
        Trial("JSON that quotes a marker", request(quote, off, response_format=schema)),
        Trial("a tool call", request(WEATHER, None, tools=[_TOOL])),
    ]


def judge(trial: Trial, seen: Seen, other: Seen, state: PromptState, dialects: tuple[Dialect, ...]) -> Verdict:
    """`other` is the reply on the other side of the proxy, which shows a leak that has lost its markers."""
    if seen.error:
        return Verdict.REFUSED
    content, reasoning = seen.content.strip(), seen.reasoning.strip()
    if "response_format" in trial.request and (verdict := _judge_json(seen, dialects)):
        return verdict
    thought = other.reasoning.strip()
    if any(content.startswith(dialect.starts) or dialect.end in content for dialect in dialects):
        return Verdict.LEAK
    if thought and other.content.strip() not in ("", thought) and not reasoning and content.startswith(thought):
        return Verdict.LEAK
    if state is PromptState.OPEN and content and not reasoning and seen.finish == "length":
        return Verdict.LEAK
    if state is not PromptState.OPEN and reasoning and not (content or seen.calls) and seen.finish == "stop":
        return Verdict.MISFILED
    if "tools" in trial.request:
        return Verdict.CLEAN if seen.calls else Verdict.NOT_SHOWN
    shown = (
        content
        and "response_format" not in trial.request
        and (reasoning not in ("", content) or not trial.wants_thought)
    )
    return Verdict.CLEAN if shown else Verdict.NOT_SHOWN


def _judge_json(seen: Seen, dialects: tuple[Dialect, ...]) -> Verdict | None:
    content, reasoning = seen.content.strip(), seen.reasoning.strip()
    try:
        note = dig(loads(content), "note")
    except ValueError:
        if seen.finish != "stop" or not reasoning.endswith("}"):
            return None
        if content.startswith("{"):
            return Verdict.CUT
        if content or "{" in reasoning[1:]:
            return None
        return Verdict.MISFILED if reasoning.startswith("{") else Verdict.LOST
    return Verdict.CLEAN if any(dialect.start in str(note) for dialect in dialects) else Verdict.NOT_SHOWN
