"""How a prompt that nobody can render ends. One short reply has a start marker, a lone end marker, or neither."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from ....parsers import Dialect, PromptState
from ....parsers.dialects import candidates
from ....parsers.evidence import lone_end_marker
from ....templates import probes
from ....templates.messages import text_of
from ...jsonio import Json, dig, dumps
from ...transport.lookups import Lookups
from ..base import Adapter
from ..facts import Findings, ParserSample, ShownState
from .reasoning_parser import generate_all

_QUESTION = f"{probes.QUESTION}. Reply with the word OK."
_ROOM_FOR_A_THOUGHT = 512
_MAX_SETTING = 200  # bytes of one kwarg


@dataclass(frozen=True)
class PromptSetting:
    """What of a request may change how its prompt ends."""

    fields: Json
    follows_tool: bool = False
    #: The well-known switches, such as `/no_think`, in the system message and in the user's last.
    system_text: str = ""
    user_text: str = ""

    @classmethod
    def of(cls, request: Json) -> Self:
        kwargs = request.get("chat_template_kwargs") or {}
        switches = {name: kwargs[name] for name in sorted(kwargs) if _may_be_switch(name, kwargs[name])}
        fields: Json = {"chat_template_kwargs": switches} if switches else {}
        if _may_be_switch("reasoning_effort", effort := request.get("reasoning_effort")):
            fields["reasoning_effort"] = effort
        messages = request["messages"]
        system: Json = next((message for message in messages[:1] if message.get("role") in ("system", "developer")), {})
        user: Json = next((message for message in reversed(messages) if message.get("role") == "user"), {})
        return cls(fields, dig(messages, -1, "role") == "tool", _switches_in(system), _switches_in(user))

    @property
    def key(self) -> str:
        return dumps([self.fields, self.follows_tool, self.system_text, self.user_text]).decode()


#: These are tried before the model's first request.
USUAL = {
    "default": PromptSetting({}),
    "thinking on": PromptSetting({"chat_template_kwargs": {"enable_thinking": True}}),
    "thinking off": PromptSetting({"chat_template_kwargs": {"enable_thinking": False}}),
}


class Shown(Enum):
    LONE_END_MARKER = auto()
    WHOLE_THOUGHT = auto()  # with its start marker, or split off by the server
    ONLY_REASONING = auto()  # the server has taken the answer for a thought
    NO_THOUGHT = auto()
    NO_END = auto()  # it ran out of room


def short_question(adapter: Adapter, fields: Json, switch_text: str) -> Json:
    request = {"model": adapter.facts.card.id, "messages": [probes.user(f"{_QUESTION} {switch_text}".rstrip())]}
    return request | {"temperature": 0, "max_tokens": _ROOM_FOR_A_THOUGHT} | fields


def shown_by(reply: Json | None, dialect: Dialect | None) -> tuple[Shown, Dialect | None]:
    choice = dig(reply, "choices", 0)
    content = text_of(dig(choice, "message", "content"))
    is_split = bool(dig(choice, "message", "reasoning_content") or dig(choice, "message", "reasoning"))
    if not is_split and (closed := lone_end_marker(content, dialect)):
        return Shown.LONE_END_MARKER, closed
    if content.lstrip().startswith(tuple(start for known in candidates(dialect) for start in known.starts)):
        return Shown.WHOLE_THOUGHT, dialect
    if is_split and content.strip():
        return Shown.WHOLE_THOUGHT, dialect
    if dig(choice, "finish_reason") == "length":
        return Shown.NO_END, dialect
    return Shown.ONLY_REASONING if is_split else Shown.NO_THOUGHT, dialect


async def of_usual_settings(adapter: Adapter, lookups: Lookups) -> Findings:
    if not must_be_shown(adapter) or adapter.traits.loads_on_demand:
        return {}
    return await of_settings(
        adapter, lookups, [each for each in USUAL.values() if adapter.takes_kwargs or not each.fields]
    )


async def of_settings(adapter: Adapter, lookups: Lookups, settings: list[PromptSetting]) -> Findings:
    replies = await generate_all(adapter, lookups, [_request_for(adapter, setting) for setting in settings])
    states, samples = {}, list(adapter.facts.parser_samples)
    for setting, reply in zip(settings, replies, strict=True):
        shown, dialect = shown_by(reply, adapter.profile.dialect)
        state = {Shown.LONE_END_MARKER: PromptState.OPEN, Shown.ONLY_REASONING: PromptState.CLOSED}.get(shown)
        states[setting.key] = ShownState(state or PromptState.UNDECIDED, dialect)
        if shown is Shown.ONLY_REASONING and not samples:
            samples.append(ParserSample(PromptState.CLOSED, with_kwargs=False, as_reasoning=True))
    return {"probed_states": states, "parser_samples": tuple(samples)}


def must_be_shown(adapter: Adapter) -> bool:
    """Whether only the model can tell how its prompts end."""
    return not (adapter.renders or adapter.template or adapter.has_own_switch)


def is_ended_by_client(request: Json) -> bool:
    """Then no probe's prompt ends as this one does."""
    if request.get("add_generation_prompt") is False:
        return True
    return bool(request.get("continue_final_message") or request.get("chat_template"))


def _request_for(adapter: Adapter, setting: PromptSetting) -> Json:
    request = short_question(adapter, setting.fields, setting.user_text)
    if setting.system_text:
        request["messages"].insert(0, probes.system(setting.system_text))
    if setting.follows_tool:
        request |= {"messages": request["messages"] + probes.tool_turn(probes.assistant("")), "tools": probes.TOOLS}
    if adapter.traits.skips_special_tokens:
        request["skip_special_tokens"] = False  # the markers may be among them
    return request


def _switches_in(message: Json) -> str:
    text = text_of(message.get("content"))
    return " ".join(switch for switch in probes.KNOWN_TEXTS if switch in text)


def _may_be_switch(name: str, value: object) -> bool:
    if value is None or len(dumps([name, value])) > _MAX_SETTING:
        return False
    return isinstance(value, bool) or bool(probes.ABOUT_THINKING.search(name))
