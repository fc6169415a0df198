"""How a prompt that nobody can render ends. One short reply has a start marker, a lone end marker, or neither."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from ....parsers import Dialect, PromptState
from ....parsers.dialects import candidates
from ....parsers.evidence import lone_end_marker
from ....templates import probes
from ....templates.chat import SYSTEM_ROLES, Message
from ....templates.messages import text_of
from ....templates.request import ChatRequest, kwargs_of
from ....templates.switches import Setting
from ...jsonio import dumps
from ...transport.lookups import Lookups
from ..base import Adapter, kwargs_for
from ..facts import Ability, Findings, ParserSample, ShownState
from .replies import ProbeReply, generate, generate_all

_QUESTION = f"{probes.QUESTION}. Reply with the word OK."
_ROOM_FOR_A_THOUGHT = 512
_MAX_SETTING = 200  # bytes of one kwarg


@dataclass(frozen=True)
class PromptSetting:
    """What of a request may change how its prompt ends."""

    fields: ChatRequest
    follows_tool: bool = False
    #: The well-known switches, such as `/no_think`, in the system message and in the user's last.
    system_text: str = ""
    user_text: str = ""

    @classmethod
    def of(cls, request: ChatRequest) -> Self:
        kwargs = kwargs_of(request)
        switches = {name: kwargs[name] for name in sorted(kwargs) if _may_be_switch(name, kwargs[name])}
        fields: ChatRequest = {"chat_template_kwargs": switches} if switches else {}
        if _may_be_switch("reasoning_effort", effort := request.get("reasoning_effort")):
            fields["reasoning_effort"] = effort
        messages = request["messages"]
        system = next((message for message in messages[:1] if message.get("role") in SYSTEM_ROLES), None)
        user = next((message for message in reversed(messages) if message.get("role") == "user"), None)
        follows_tool = any(last.get("role") == "tool" for last in messages[-1:])
        return cls(fields, follows_tool, _switches_in(system), _switches_in(user))

    @property
    def key(self) -> str:
        return dumps([self.fields, self.follows_tool, self.system_text, self.user_text]).decode()

    def probe(self, adapter: Adapter) -> ChatRequest:
        """A short question whose prompt ends as those of this setting do."""
        messages = [probes.system(self.system_text)] if self.system_text else []
        messages.append(probes.user(f"{_QUESTION} {self.user_text}".rstrip()))
        request = adapter.probe(messages=messages, temperature=0, max_tokens=_ROOM_FOR_A_THOUGHT) | self.fields
        if self.follows_tool:
            request |= {"messages": messages + probes.tool_turn(probes.assistant("")), "tools": probes.TOOLS}
        if adapter.traits.skips_special_tokens:
            request["skip_special_tokens"] = False  # the markers may be among them
        return request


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


def question_under(adapter: Adapter, setting: Setting | None) -> ChatRequest:
    """For one of the template's settings."""
    return PromptSetting(kwargs_for(setting), user_text=setting.text if setting else "").probe(adapter)


def shown_by(reply: ProbeReply | None, dialect: Dialect | None) -> tuple[Shown, Dialect | None]:
    if reply is None:
        return Shown.NO_THOUGHT, dialect
    content, is_split = reply.content, bool(reply.reasoning)
    if not is_split and (closed := lone_end_marker(content, dialect)):
        return Shown.LONE_END_MARKER, closed
    if content.lstrip().startswith(_start_markers(dialect)):
        return Shown.WHOLE_THOUGHT, dialect
    if is_split and content.strip():
        return Shown.WHOLE_THOUGHT, dialect
    if reply.ran_out:
        return Shown.NO_END, dialect
    return Shown.ONLY_REASONING if is_split else Shown.NO_THOUGHT, dialect


async def of_usual_settings(adapter: Adapter, lookups: Lookups) -> Findings:
    if not must_be_shown(adapter) or adapter.traits.loads_on_demand:
        return {}
    return await of_settings(adapter, lookups, list(USUAL.values()) if adapter.takes_kwargs else [USUAL["default"]])


async def of_settings(adapter: Adapter, lookups: Lookups, settings: list[PromptSetting]) -> Findings:
    replies = await generate_all(adapter, lookups, [setting.probe(adapter) for setting in settings])
    states, samples = {}, list(adapter.facts.parser_samples)
    for setting, reply in zip(settings, replies, strict=True):
        shown, dialect = shown_by(reply, adapter.profile.dialect)
        state = {Shown.LONE_END_MARKER: PromptState.OPEN, Shown.ONLY_REASONING: PromptState.CLOSED}.get(shown)
        states[setting.key] = ShownState(state or PromptState.UNDECIDED, dialect, shown is Shown.WHOLE_THOUGHT)
        if shown is Shown.ONLY_REASONING and not samples:
            samples.append(ParserSample(PromptState.CLOSED, with_kwargs=False, as_reasoning=True))
    return {"probed_states": states, "parser_samples": tuple(samples)}


async def of_unmarked_thoughts(adapter: Adapter, lookups: Lookups) -> Findings:
    """The server's parser may know that the model thinks with no start marker."""
    profile = adapter.profile
    setting = profile.setting_for(PromptState.UNDECIDED) if profile.rendered and not profile.has_channels else None
    if setting is None or adapter.facts.parses is False:
        return {}
    request = question_under(adapter, setting)
    first = await generate(lookups, request | {"max_tokens": 1})
    word = first.reasoning.strip() if first else ""
    if not word or _may_be_start_marker(word, profile.dialect):
        return {}
    shown, _ = shown_by(await generate(lookups, request), profile.dialect)
    return {"parses": True, Ability.FINDS_UNMARKED_THOUGHTS: shown in (Shown.WHOLE_THOUGHT, Shown.NO_END)}


def must_be_shown(adapter: Adapter) -> bool:
    """Whether only the model can tell how its prompts end."""
    return not (adapter.renders or adapter.template or adapter.has_own_switch)


def is_ended_by_client(request: ChatRequest) -> bool:
    """Then no probe's prompt ends as this one does."""
    if request.get("add_generation_prompt") is False:
        return True
    return bool(request.get("continue_final_message") or request.get("chat_template"))


def _start_markers(dialect: Dialect | None) -> tuple[str, ...]:
    return tuple(start for known in candidates(dialect) for start in known.starts)


def _may_be_start_marker(word: str, dialect: Dialect | None) -> bool:
    return any(start.startswith(word) or word.startswith(start) for start in _start_markers(dialect))


def _switches_in(message: Message | None) -> str:
    text = text_of(message and message.get("content"))
    return " ".join(switch for switch in probes.KNOWN_TEXTS if switch in text)


def _may_be_switch(name: str, value: object) -> bool:
    if value is None or len(dumps([name, value])) > _MAX_SETTING:
        return False
    return isinstance(value, bool) or bool(probes.ABOUT_THINKING.search(name))
