"""The conversations that discovery renders, and the kwargs that it tries."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .chat import Message, tool_call
from .request import ChatRequest, Kwargs, extended

#: Renders a chat request; None if the template refuses it.
Render = Callable[[ChatRequest], str | None]

# Sentinels: texts that no template holds.
QUESTION, THOUGHT, ANSWER, FOLLOW_UP, RESULT, TOOL = "Qzqx", "Tzqx", "Azqx", "Fzqx", "Rzqx", "fzqx"

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
NAMES_THINKING = re.compile("think|thought|reason|思|推理", re.I)
_LIKE_THINKING = "reflect|deliberat|ponder|scratch|(?<![a-z])(plan|planning|analysis|cot)(?![a-z])"
ABOUT_THINKING = re.compile(f"{NAMES_THINKING.pattern}|{_LIKE_THINKING}", re.I)

_BOTH = (True, False)
# In order of preference, and the values too.
KNOWN_KWARGS: Mapping[str, tuple[Any, ...]] = {
    "enable_thinking": _BOTH,
    "thinking": _BOTH,
    "reasoning": _BOTH,
    "thinking_mode": ("enabled", "disabled", "on", "off", "thinking", "chat"),
    "reasoning_effort": ("high", "none", "no_think", "medium", "low", "minimal"),
    "thinking_budget": (-1, 0),
    "think": _BOTH,
    "enable_reasoning": _BOTH,
    "reasoning_mode": ("enabled", "disabled", "on", "off"),
}
KNOWN_TEXTS = ("/think", "/no_think", "/nothink", "detailed thinking on", "detailed thinking off")
_MAX_VALUES = 40

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": TOOL,
            "description": "Look up.",
            "parameters": {
                "type": "object",
                "properties": {"key": {"type": "string", "description": "Which."}},
                "required": ["key"],
            },
        },
    }
]


@dataclass(frozen=True)
class Clues:
    """What a template's source suggests trying."""

    source: str
    variables: Mapping[str, tuple[Any, ...]]  # each with the constants that it meets
    compared: tuple[str, ...]
    literals: tuple[str, ...]
    keys: tuple[str, ...]  # that it reads from messages and other objects


def user(text: str = QUESTION) -> Message:
    return {"role": "user", "content": text}


def system(text: str) -> Message:
    return {"role": "system", "content": text}


def assistant(text: str = ANSWER) -> Message:
    return {"role": "assistant", "content": text}


def tool_turn(message: Message) -> list[Message]:
    """`message` with a tool call, and the call's result."""
    call = tool_call("call00001", TOOL, '{"key": "k"}')
    return [message | {"tool_calls": [call]}, {"role": "tool", "tool_call_id": "call00001", "content": RESULT}]


class Prober:
    """Renders each probe once."""

    def __init__(self, render: Render, clues: Clues | None) -> None:
        self.clues = clues
        self._render = render
        self._rendered: dict[str, str | None] = {}

    def render(self, messages: list[Message], kwargs: Mapping[str, Any] | None = None, **fields: Any) -> str | None:
        request = extended({"messages": messages}, fields)
        if kwargs:
            request["chat_template_kwargs"] = dict(kwargs)
        if any("tool_calls" in message for message in messages):
            request.setdefault("tools", TOOLS)
        key = json.dumps(request)
        if key not in self._rendered:
            self._rendered[key] = self._render(request)
        return self._rendered[key]

    def prompt(self, kwargs: Mapping[str, Any] | None = None) -> str | None:
        return self.render([user()], kwargs)

    @property
    def texts(self) -> tuple[str, ...]:
        """What a message might hold to work as a switch."""
        return self.clues.literals if self.clues else KNOWN_TEXTS

    @cached_property
    def kwargs(self) -> dict[str, list[Any]]:
        """Each kwarg that changes the prompt, with the values that the template accepts for it."""
        found = {}
        for name, values in self._candidates().items():
            prompts = [(value, prompt) for value in values if (prompt := self.prompt({name: value})) is not None]
            if any(prompt != self.prompt() for _, prompt in prompts):
                found[name] = [value for value, _ in prompts]
        return found

    @property
    def settings(self) -> list[Kwargs]:
        """One set of kwargs for each distinct prompt, the default first."""
        tried: list[Kwargs] = [{name: value} for name, values in self.kwargs.items() for value in values]
        distinct: dict[str | None, Kwargs] = {}
        for kwargs in [{}, *tried]:
            distinct.setdefault(self.prompt(kwargs), kwargs)
        return list(distinct.values())

    def _candidates(self) -> dict[str, list[Any]]:
        if self.clues is None:
            return {name: list(values) for name, values in KNOWN_KWARGS.items()}
        variables = self.clues.variables
        names = [name for name in KNOWN_KWARGS if name in variables]
        names += sorted(set(variables) - set(names), key=lambda name: (not ABOUT_THINKING.search(name), name))
        candidates = {}
        for name in names:
            known, met = KNOWN_KWARGS.get(name, ()), variables[name]
            if known is _BOTH and not any(isinstance(value, str) for value in met):
                values: list[Any] = list(_BOTH)
            else:  # the variable may be compared under another name, so the other strings come last
                values = [*(v for v in known if v in met), *met, *known, *_BOTH, *self.clues.compared]
            candidates[name] = list({repr(value): value for value in values}.values())[:_MAX_VALUES]
        return candidates
