"""Discovery: everything that the proxy knows of a model, learned by rendering probes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..parsers import Dialect, PromptState
from .history import INLINE, Sighting, reads_inline, refuses_text_beside, sight_thought
from .markers import Finding, find_markers
from .messages import Json
from .probes import ANSWER, EFFORTS, THOUGHT, Clues, Prober, Render, system
from .switches import Setting, Switch, SwitchFinder


@dataclass(frozen=True)
class Profile:
    #: Whether any prompt could be rendered. If not, only configured markers are known.
    rendered: bool = False
    dialect: Dialect | None = None
    found_by: str = ""
    default: PromptState = PromptState.UNDECIDED
    switch: Switch | None = None
    efforts: Mapping[str, Json] = field(default_factory=dict)
    #: Where the template reads past reasoning: a field's name, `PART`, `INLINE`, or nowhere.
    history: str | None = None
    history_excludes_text: bool = False
    #: What the model writes before its thought, and between that and its answer.
    opening: str = ""
    closing: str = ""
    shortens: bool = True

    @property
    def reasons(self) -> bool:
        return bool(self.dialect or self.switch)

    def setting_for(self, state: PromptState) -> Setting | None:
        """A way to leave a plain prompt in `state`."""
        sides = (self.switch.on, self.switch.off) if self.switch else ()
        return next((setting for setting in (*sides, Setting(self.default)) if setting.state is state), None)

    def effort(self, level: str) -> Json:
        """The kwargs for the accepted level nearest to `level`, the higher of two."""
        wanted = EFFORTS.index(level)
        nearest = min(reversed(list(self.efforts)), key=lambda other: abs(EFFORTS.index(other) - wanted), default=None)
        return self.efforts[nearest] if nearest else {}


def discover(
    render: Render, clues: Clues | None = None, *, response_template: Any = None, markers: Dialect | None = None
) -> Profile:
    """Blocks. `markers` are the operator's, and beat whatever the probes show."""
    prober = Prober(render, clues)
    if prober.prompt() is None:  # some templates insist on a system message
        prober = Prober(lambda request: render(_with_system(request)), clues)
    rendered = prober.prompt() is not None
    if not rendered:
        prober = Prober(lambda _: None, clues)
    sighting = sight_thought(prober)
    finding = Finding(markers, "config file") if markers else find_markers(prober, sighting, response_template)
    dialect = finding.dialect if finding else None
    finder = SwitchFinder(prober, dialect)
    switch = finder.switch()
    is_thought = sighting and dialect and (sighting.is_usual or dialect.end in sighting.prompt.partition(THOUGHT)[2])
    history = sighting.form if sighting and is_thought else None
    if dialect and not history and reads_inline(prober, dialect):
        history = INLINE
    opening, closing = _frame(dialect, sighting) if dialect else ("", "")
    return Profile(
        rendered=rendered,
        dialect=dialect,
        found_by=finding.method if finding else "",
        default=finder.default,
        switch=switch,
        efforts=finder.efforts(switch),
        history=history,
        history_excludes_text=bool(sighting and refuses_text_beside(prober, sighting.form)),
        opening=opening,
        closing=closing,
        shortens=not finder.needs_whole_conversation(),
    )


def _with_system(request: Json) -> Json:
    messages = request["messages"]
    return request if messages[0]["role"] == "system" else request | {"messages": [system("Be helpful."), *messages]}


def _frame(dialect: Dialect, sighting: Sighting | None) -> tuple[str, str]:
    """The markers with the whitespace that the model was trained on, where a past turn shows it."""
    opening = dialect.start
    closing = dialect.end + "".join(dialect.headers[:1] + dialect.answer_starts[:1])
    if sighting:
        before, _, after = sighting.prompt.partition(THOUGHT)
        if before.rstrip().endswith(dialect.start):
            opening += before[len(before.rstrip()) :]
        gap = after.partition(ANSWER)[0] if ANSWER in after else ""
        if gap.lstrip().startswith(dialect.end) and gap.rstrip().endswith(dialect.ends + dialect.answer_starts):
            closing = gap
    return opening, closing
