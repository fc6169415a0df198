"""Discovery: everything that the proxy knows of a model, learned by rendering probes."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..parsers import Dialect, PromptState
from ..parsers.tool_calls import CallSyntax
from . import turns
from .chat import with_field
from .history import history_form, refuses_text_beside, required_field, respelled_inline, sight_thought
from .markers import MarkerFinding, find_markers
from .probes import EFFORTS, Clues, Prober, Render, system
from .request import ChatRequest, Kwargs
from .spacing import find_spacing
from .switches import Setting, Switch, SwitchFinder
from .tool_calls import find_calls


@dataclass(frozen=True)
class Profile:
    #: Whether any prompt could be rendered. If not, only configured markers are known.
    rendered: bool = False
    dialect: Dialect | None = None
    found_by: str = ""
    default: PromptState = PromptState.UNDECIDED
    switch: Switch | None = None
    efforts: Mapping[str, Kwargs] = field(default_factory=dict)
    #: Where the template reads past reasoning: a field's name, `PART`, `INLINE`, or nowhere.
    history: str | None = None
    history_excludes_text: bool = False
    #: The template refuses a past assistant message without the `history` field. An empty one will do.
    needs_thought_field: bool = False
    #: Such system messages are neither refused nor dropped. A late one follows a message of another role.
    takes_several_systems: bool = True
    takes_late_system: bool = True
    #: A late one stays in its place, so that the prompt before it can be reused, and a turn is begun after it.
    places_late_system: bool = True
    takes_developer: bool = True
    refused_openings: tuple[turns.Opening, ...] = ()
    #: Tokens that end an assistant's turn, or begin the next. Text may hold one too, such as </s>.
    turn_ends: tuple[str, ...] = ()
    #: The other tags around turns, if no ordinary text has their shape. Neither field holds a part of a marker.
    frame_tokens: frozenset[str] = frozenset()
    #: What the model writes before its thought, and between that and its answer.
    opening: str = ""
    closing: str = ""
    shortens: bool = True
    #: How the model writes tool calls. Where that is unknown, the well-known syntaxes count.
    calls: CallSyntax | None = None
    calls_found_by: str = ""
    #: False where the template knows tools, but ignores a past turn's `tool_calls`.
    renders_calls: bool = True

    @property
    def reasons(self) -> bool:
        return bool(self.dialect or self.switch)

    @property
    def closing_before_call(self) -> str:
        """What the model writes between its thought and `call_opening`. It opens no answer that stays open."""
        if self.dialect is None:
            return self.closing
        if self.calls and self.calls.prefill_lead in self.dialect.answer_ends:
            return self.closing
        opener = next((start for start in self.dialect.answer_starts if start in self.closing), None)
        return self.closing.rpartition(opener)[0].rstrip(" ") if opener else self.closing

    @property
    def settings(self) -> tuple[Setting, ...]:
        """The default, and each side of the switch."""
        return Setting(self.default), *((self.switch.on, self.switch.off) if self.switch else ())

    def setting_for(self, state: PromptState) -> Setting | None:
        """A way to leave a plain prompt in `state`."""
        sides = (self.switch.on, self.switch.off) if self.switch else ()
        return next((setting for setting in (*sides, Setting(self.default)) if setting.state is state), None)

    @property
    def thinking_setting(self) -> Setting | None:
        """One under which the model may think."""
        return self.setting_for(PromptState.OPEN) or self.setting_for(PromptState.UNDECIDED)

    @property
    def has_channels(self) -> bool:
        """Whether the model writes messages with headers, as gpt-oss does."""
        return bool(self.dialect and self.dialect.channels)

    @property
    def marker_pair(self) -> Dialect | None:
        """The dialect, if it is one of plain start and end markers."""
        return None if self.has_channels else self.dialect

    def effort(self, level: str) -> Kwargs:
        """The kwargs for the accepted level nearest to `level`."""
        return self.efforts[nearest] if (nearest := nearest_effort(level, self.efforts)) else {}


def nearest_effort(level: str, accepted: Container[str]) -> str | None:
    """The higher of two that are as near."""
    levels = [other for other in reversed(EFFORTS) if other in accepted]
    return min(levels, key=lambda other: abs(EFFORTS.index(other) - EFFORTS.index(level)), default=None)


def discover(
    render: Render,
    clues: Clues | None = None,
    *,
    response_template: Any = None,
    markers: Dialect | None = None,
    calls: CallSyntax | None = None,
    eos: str | None = None,
) -> Profile:
    """Blocks. `markers` and `calls` are the operator's, and beat whatever the probes show. `eos` is the EOS token."""
    prober, required = _obliging_prober(render, clues)
    rendered = prober.prompt() is not None
    sighting = sight_thought(prober)
    finding = MarkerFinding(markers, "config file") if markers else find_markers(prober, sighting, response_template)
    dialect = finding.dialect if finding else None
    finder = SwitchFinder(prober, dialect)
    switch = finder.switch()
    past = sighting.prompt if sighting else respelled_inline(prober, dialect)
    opening, closing = find_spacing(dialect, past, finder.plain_prompts()) if dialect else ("", "")
    turn_ends = turns.find_turn_ends(prober, dialect, eos)
    calling = find_calls(prober, dialect, response_template, calls)
    return Profile(
        rendered=rendered,
        dialect=dialect,
        found_by=finding.method if finding else "",
        default=finder.default,
        switch=switch,
        efforts=finder.efforts(switch),
        history=required or history_form(prober, sighting, dialect),
        history_excludes_text=bool(sighting and refuses_text_beside(prober, sighting.form)),
        needs_thought_field=required is not None,
        takes_several_systems=not rendered or turns.takes_several_systems(prober),
        takes_late_system=not rendered or turns.takes_late_system(prober),
        places_late_system=not rendered or turns.places_late_system(prober),
        takes_developer=not rendered or turns.takes_developer(prober),
        refused_openings=turns.refused_openings(prober) if rendered else (),
        turn_ends=turn_ends,
        frame_tokens=turns.find_frame_tokens(prober, dialect, turn_ends),
        opening=opening,
        closing=closing,
        shortens=not finder.needs_whole_conversation(),
        calls=calling.syntax,
        calls_found_by=calling.method,
        renders_calls=calling.renders_calls,
    )


def _obliging_prober(render: Render, clues: Clues | None) -> tuple[Prober, str | None]:
    """A prober that adds what the template insists on: a system message, and the reasoning field that is returned."""
    for adapted in render, lambda request: render(_with_system(request)):
        prober = Prober(adapted, clues)
        if prober.prompt() is not None:
            break
    else:
        return Prober(lambda _: None, clues), None
    if (name := required_field(prober)) is None:
        return prober, None
    return Prober(lambda request: adapted(_with_field(request, name)), clues), name


def _with_system(request: ChatRequest) -> ChatRequest:
    messages = request["messages"]
    return request if messages[0]["role"] == "system" else request | {"messages": [system("Be helpful."), *messages]}


def _with_field(request: ChatRequest, name: str) -> ChatRequest:
    messages = [
        with_field(m, name, "") if m["role"] == "assistant" and name not in m else m for m in request["messages"]
    ]
    return request | {"messages": messages}
