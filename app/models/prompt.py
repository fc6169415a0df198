"""How one request's prompt ends, and how that is known."""

from typing import Literal, Self

from msgspec import Struct

from ...parsers import Dialect, PromptState, read_prompt
from ...templates.prefill import Prefill
from ...templates.profile import Profile

#: Characters of a prompt that are kept.
PROMPT_ENDING = 4096

#: Rendered by the upstream or locally, ended by the proxy's prefill, or shown by a probe of the model or by a reply.
PromptSource = Literal["upstream", "local", "prefill", "probe", "traffic", "none"]


class Prompt(Struct, frozen=True):
    state: PromptState
    dialect: Dialect | None
    source: PromptSource
    ending: str = ""
    #: Where nobody can render it: the key of the request's `PromptSetting`, under which its state is learned.
    setting: str = ""
    #: The part of `ending` that the proxy wrote.
    written: str = ""

    @classmethod
    def of(cls, text: str, dialect: Dialect | None, source: PromptSource) -> Self:
        return cls(*read_prompt(text, dialect), source, text[-PROMPT_ENDING:])

    @classmethod
    def after(cls, prefill: Prefill, profile: Profile, before: str) -> Self:
        """`before` is what the template wrote, as far as that is known."""
        written = prefill.text(before, profile)[-PROMPT_ENDING:]
        ending = (before[-PROMPT_ENDING:] + written)[-PROMPT_ENDING:]
        return cls(prefill.state, profile.dialect, "prefill", ending, written=written)

    @property
    def may_be_wrong(self) -> bool:
        return bool(self.setting or (self.source == "local" and self.dialect))

    @property
    def may_be_open(self) -> bool:
        """Nobody has seen it, and nothing has shown yet that it opens a thought."""
        return bool(self.setting) and self.state is PromptState.UNDECIDED
