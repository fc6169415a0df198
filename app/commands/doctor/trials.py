"""The requests that `doctor` sends, and how many tokens each may take."""

import json
from dataclasses import dataclass
from enum import Enum, auto

from ....parsers.dialects import THINK
from ....templates.chat import Message
from ....templates.request import ChatRequest, extended
from ....templates.switches import Setting
from ...models.model import Model

SUM = "What is 17 + 25? Answer in a few words."
QUOTE = "Reply with exactly this JSON and nothing else: "
WEATHER = "Use the weather tool to look up Oslo."

_NOTE = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "weather", "description": "Look up the weather.", "parameters": _CITY}}


class Wanted(Enum):
    """What a reply must hold for its trial to show anything."""

    ANSWER = auto()
    THOUGHT = auto()  # and then an answer
    JSON = auto()
    CALL = auto()


@dataclass(frozen=True)
class Trial:
    name: str
    wanted: Wanted
    request: ChatRequest


def trials(model: Model) -> list[Trial]:
    """Those without a thought come first, and leave their unused tokens to the others."""
    switch, dialect = model.profile.switch, model.profile.dialect or THINK
    off = switch.off if switch else None
    schema = {"type": "json_schema", "json_schema": {"name": "note", "schema": _NOTE}}
    quote = QUOTE + json.dumps({"note": f"a {dialect.start} b"}, ensure_ascii=False)
    formats = [
        Trial("JSON that quotes a marker", Wanted.JSON, request_for(model, quote, off, response_format=schema)),
        Trial("a tool call", Wanted.CALL, request_for(model, WEATHER, off, tools=[TOOL])),
    ]
    if switch is None:
        wanted = Wanted.THOUGHT if model.profile.reasons or not model.profile.rendered else Wanted.ANSWER
        return [*formats, Trial("default", wanted, request_for(model, SUM, None))]
    return [
        Trial("thinking off", Wanted.ANSWER, request_for(model, SUM, off)),
        *formats,
        Trial("default", Wanted.ANSWER, request_for(model, SUM, None)),
        Trial("thinking on", Wanted.THOUGHT, request_for(model, SUM, switch.on)),
    ]


def request_for(model: Model, text: str, setting: Setting | None, **fields: object) -> ChatRequest:
    """It uses the template's own switch, so that the server alone is asked fairly."""
    kwargs = model.default_kwargs | dict(setting.kwargs if setting else {})
    messages: list[Message] = [{"role": "user", "content": f"{text} {setting.text if setting else ''}".strip()}]
    body: ChatRequest = {"model": model.facts.card.id, "messages": messages, "temperature": 0}
    if kwargs:
        body["chat_template_kwargs"] = kwargs
    return extended(body, fields)


class Allowance:
    """Shares out among the requests 800 tokens, or as many as the server makes in 90 seconds if that is more."""

    TOKENS, SECONDS = 800, 90.0
    _LEAST, _MOST = 40, 1024  # for one request; a tool call needs about 30

    def __init__(self) -> None:
        self.spent = 0
        self._seconds = 0.0

    def spend(self, tokens: int, seconds: float) -> None:
        self.spent += tokens
        self._seconds += seconds

    def share(self, requests_left: int) -> int:
        pace = self.spent / self._seconds if self._seconds else 0
        left = max(self.TOKENS, pace * self.SECONDS) - self.spent
        return min(self._MOST, max(self._LEAST, int(left / requests_left)))
