"""Learn how a template is told to think, not to think, or how hard."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..parsers import Dialect, PromptState, read_prompt
from .chat import Message
from .messages import sketch
from .probes import (
    ABOUT_THINKING,
    EFFORTS,
    FOLLOW_UP,
    KNOWN_TEXTS,
    QUESTION,
    Prober,
    assistant,
    system,
    tool_turn,
    user,
)
from .request import Kwargs

_OPENNESS = {PromptState.CLOSED: 0, PromptState.UNDECIDED: 1, PromptState.OPEN: 2}
_EFFORT_KWARGS = ("reasoning_effort", "thinking_effort", "reasoning_strength")
_ABOUT_EFFORT = re.compile("effort|strength|(think|reason).*(level|depth)", re.I)
_NEGATED = re.compile("(^|_)(no|not|disable|skip|without|suppress|hide)", re.I)
_ABOUT_HISTORY = re.compile("preserve|keep|clear|drop|truncate|history|retain|strip", re.I)
_OFF_WORDS = ("none", "no_think", "off", "disabled")
_ON_WORDS = ("high", "medium", "low", "on", "enabled")
_NONSENSE = "Ezqx"


@dataclass(frozen=True)
class Setting:
    """One side of a switch: kwargs, or a text in a message. `state` is how it leaves a plain prompt."""

    state: PromptState
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    text: str = ""


@dataclass(frozen=True)
class Switch:
    on: Setting
    off: Setting
    #: Every kwarg that has a say, so that a client's own is not contradicted.
    names: frozenset[str] = frozenset()


class SwitchFinder:
    def __init__(self, prober: Prober, dialect: Dialect | None) -> None:
        self._prober, self._dialect = prober, dialect
        self.default = self._state([user()]) or PromptState.UNDECIDED
        self._texts = self._effective_texts()

    def switch(self) -> Switch | None:
        switches = [s for name, values in self._prober.kwargs.items() if (s := self._by_state(name, values))]
        if not switches:
            return self._by_text() or self._by_instruction() or self._by_word()
        # Where two kwargs switch, one may be a mere default for the other.
        switches.sort(key=lambda switch: _OPENNESS[switch.off.state] - _OPENNESS[switch.on.state])
        best = next((s for s in switches if all(self._overrides(s, other) for other in switches)), switches[0])
        return Switch(best.on, best.off, frozenset().union(*(switch.names for switch in switches)))

    def efforts(self, switch: Switch | None) -> dict[str, Kwargs]:
        """The kwargs for each effort level that the template accepts and that leaves thinking on."""
        on = dict(switch.on.kwargs) if switch else {}
        clues = self._prober.clues
        for name in filter(_ABOUT_EFFORT.search, clues.variables) if clues else _EFFORT_KWARGS:
            prompts = {level: self._prober.prompt(on | {name: level}) for level in EFFORTS}
            if len(set(prompts.values())) > 1:
                levels = [level for level, prompt in prompts.items() if prompt and self._is_on(prompt, switch)]
                if _NONSENSE.lower() in (self._prober.prompt(on | {name: _NONSENSE}) or "").lower():
                    levels = [level for level in levels if level in ("low", "medium", "high")]  # it takes any text
                return {level: {name: level} for level in levels}
            if "low" in name and self._prober.prompt(on | {name: True}) != self._prober.prompt(on | {name: False}):
                return {"low": {name: True}, "medium": {name: False}}
        return {}

    def plain_prompts(self) -> list[str]:
        """The prompt for one question under each kwarg and text that changes it, the default first."""
        prompts = [self._prober.prompt(kwargs) for kwargs in self._prober.settings]
        prompts += [self._prober.render(shape(text)) for text in self._texts for shape in _SHAPES]
        return [prompt for prompt in prompts if prompt]

    def needs_whole_conversation(self) -> bool:
        """Whether shortening could change the state: the template reads the text, or counts."""
        long_text = QUESTION + " ." * 4000
        turns = [user(long_text), *tool_turn(assistant("")), assistant()] * 4
        for messages in [*turns, user(long_text)], [*turns, user(), *tool_turn(assistant("")) * 3]:
            whole = self._state(messages)
            if whole and whole is not self._state(sketch({"messages": messages}, shorten=True)["messages"]):
                return True
        return bool(self._texts)

    def _state(self, messages: list[Message], kwargs: Mapping[str, Any] | None = None) -> PromptState | None:
        prompt = self._prober.render(messages, kwargs)
        return None if prompt is None else read_prompt(prompt, self._dialect)[0]

    def _is_on(self, prompt: str, switch: Switch | None) -> bool:
        if switch is None:
            return True
        if switch.on.state is switch.off.state:
            return prompt != self._prober.prompt(switch.off.kwargs)
        return read_prompt(prompt, self._dialect)[0] is not switch.off.state

    def _by_state(self, name: str, values: list[Any]) -> Switch | None:
        settings = [Setting(self._state([user()], {name: value}) or self.default, {name: value}) for value in values]
        # Of equals, prefer the template's own default, then a plain true or false, unless it wants other values.
        default = self._prober.prompt()
        typed = any(type(value) is int for value in values[:1]) or self._tells_strings_apart(name, values)
        settings.sort(
            key=lambda s: (isinstance(s.kwargs[name], bool) == typed, self._prober.prompt(s.kwargs) != default)
        )
        on = max(settings, key=lambda setting: _OPENNESS[setting.state])
        off = min(settings, key=lambda setting: _OPENNESS[setting.state])
        if on.state is off.state:
            return None
        if off.state is not PromptState.CLOSED:  # the prompt cannot show that it is off, so trust the word
            worded = (s for s in settings if s.kwargs[name] in ("off", "disabled"))
            off = next((s for s in worded if self._prober.prompt(s.kwargs) != default), off)
        return Switch(on, off, frozenset({name}))

    def _tells_strings_apart(self, name: str, values: list[Any]) -> bool:
        return len({self._prober.prompt({name: value}) for value in values if isinstance(value, str)}) > 1

    def _overrides(self, switch: Switch, other: Switch) -> bool:
        return switch is other or self._state([user()], {**other.on.kwargs, **switch.off.kwargs}) is switch.off.state

    def _by_instruction(self) -> Switch | None:
        """A kwarg that leaves the ending alone, and only tells the model to think."""
        for name, values in self._prober.kwargs.items():
            on = not _NEGATED.search(name)
            after_tool = {self._state([user(), *tool_turn(assistant(""))], {name: value}) for value in (on, not on)}
            is_about_thinking = ABOUT_THINKING.search(name) or len(after_tool - {None}) > 1
            if _ABOUT_EFFORT.search(name) or not is_about_thinking:
                continue
            prompts = {self._prober.prompt({name: value}) for value in (on, not on)}
            is_flag = not self._tells_strings_apart(name, values) and not _ABOUT_HISTORY.search(name)
            if is_flag and len(prompts - {None}) == 2:
                return Switch(
                    Setting(self.default, {name: on}), Setting(self.default, {name: not on}), frozenset({name})
                )
        return None

    def _by_word(self) -> Switch | None:
        """A kwarg that leaves the ending alone, and has a word for off, such as the effort "none"."""
        prompt = self._prober.prompt
        for name in self._prober.kwargs:
            is_about_thinking = ABOUT_THINKING.search(name) or _ABOUT_EFFORT.search(name)
            if _ABOUT_HISTORY.search(name) or not is_about_thinking:
                continue
            off = next((word for word in _OFF_WORDS if self._knows_word(name, word)), None)
            if off is None:
                continue
            ons = [word for word in _ON_WORDS if prompt({name: word}) not in (None, prompt({name: off}))]
            ons.sort(key=lambda word: (not self._knows_word(name, word), prompt({name: word}) != prompt()))
            if ons:
                on = ons[0]
                return Switch(Setting(self.default, {name: on}), Setting(self.default, {name: off}), frozenset({name}))
        return None

    def _knows_word(self, name: str, word: str) -> bool:
        """Whether the template has a case for this value. Some ignore unknown ones, and some print any."""
        prompt, unknown = self._prober.prompt({name: word}), self._prober.prompt({name: _NONSENSE})
        if prompt is None or prompt == unknown:
            return False
        is_printed = unknown is not None and prompt.lower() == unknown.lower().replace(_NONSENSE.lower(), word)
        return not is_printed or prompt == self._prober.prompt()

    def _by_text(self) -> Switch | None:
        settings = [Setting(state, text=text) for text, state in self._texts.items()]
        if not settings:
            return None
        # The text that restores the default changes nothing by itself, so it shows only against the other.
        usual = [text for text in self._prober.texts if text not in self._texts]
        changed = system(settings[0].text)
        opposed = [text for text in usual if self._state([changed, user(f"{QUESTION} {text}")]) is self.default]
        settings += [Setting(self.default, text=text) for text in opposed or [""]]
        settings.sort(key=lambda setting: setting.text not in KNOWN_TEXTS)
        on = max(settings, key=lambda setting: _OPENNESS[setting.state])
        return Switch(on, min(settings, key=lambda setting: _OPENNESS[setting.state]))

    def _effective_texts(self) -> dict[str, PromptState]:
        """The texts that change the prompt's state when a message holds them."""
        found = {}
        markers = self._dialect.markers if self._dialect else ()
        for text in self._prober.texts:
            if any(marker in text for marker in markers):  # it would show in the prompt's ending as itself
                continue
            for shape in _SHAPES:
                state, usual = self._state(shape(text)), self._state(shape(_NONSENSE))
                if state and usual not in (None, state):
                    found[text] = state
                    break
        return found


_SHAPES: tuple[Callable[[str], list[Message]], ...] = (
    lambda text: [system(text), user()],
    lambda text: [user(f"{text} {QUESTION} {text} .")],
    lambda text: [user(f"{QUESTION} {text}")],
    lambda text: [user(f"{QUESTION} {text}"), assistant(), user(FOLLOW_UP)],
)
