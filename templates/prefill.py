"""The beginning of a turn that the model is to go on from."""

from dataclasses import dataclass
from enum import IntEnum

from ..parsers import PromptState, read_prompt
from .profile import Profile


class Fit(IntEnum):
    """How well a rendered prompt stands for a prefill."""

    NONE = 0
    WITHOUT_THOUGHT = 1
    WITH_THOUGHT = 2
    EXACT = 3


@dataclass(frozen=True)
class Prefill:
    reasoning: str = ""
    answer: str = ""
    #: The thought is over, or is not to begin.
    closed: bool = False
    #: `answer` is the beginning of a tool call, which the client has not seen.
    opens_call: bool = False

    @property
    def state(self) -> PromptState:
        return PromptState.CLOSED if self.closed else PromptState.OPEN

    @property
    def is_midway(self) -> bool:
        """Whether it ends inside a thought or an answer of which the client has the beginning."""
        return not self.opens_call and bool(self.answer if self.closed else self.reasoning)

    def text(self, prompt: str, profile: Profile) -> str:
        """What to add to `prompt`, markers and all."""
        state, dialect = read_prompt(prompt, profile.dialect)
        if dialect is None:
            return self.answer
        own = dialect is profile.dialect
        opening, closing = (profile.opening, profile.closing) if own else (dialect.start, dialect.end)
        if own and self.opens_call:
            closing = profile.closing_before_call
        if state is PromptState.OPEN:
            # Where one template has several pairs of markers, the prompt has picked one.
            for start, end in zip(dialect.starts, dialect.ends, strict=False):
                closing = closing.replace(dialect.end, end) if prompt.rstrip().endswith(start) else closing
            opening = ""
        if not self.closed:
            return opening + self.reasoning
        is_only_answer = self.answer and not self.reasoning
        writes_block = state is PromptState.UNDECIDED and not is_only_answer
        if state is PromptState.OPEN or writes_block:
            return opening + self.reasoning + closing + self.answer
        needs_wrapper = dialect.answer_starts and not prompt.rstrip().endswith(dialect.answer_starts)
        wrapper = next((w for w in dialect.answer_starts if w in closing), "") if needs_wrapper else ""
        return wrapper + self.answer

    def fit(self, rendered: str, profile: Profile) -> Fit:
        """How well a prompt that is not exact would serve."""
        last = (self.answer if self.closed else self.reasoning).strip()
        if not rendered or not rendered.rstrip().endswith(last):
            return Fit.NONE
        before = rendered.rstrip().removesuffix(last)
        state, dialect = read_prompt(before, profile.dialect)
        skips_thought = self.answer and state is PromptState.UNDECIDED
        if state is not self.state and not skips_thought:
            return Fit.NONE
        if dialect and not self.closed:
            before_block = before.rstrip().removesuffix(dialect.start)
            if read_prompt(before_block)[0] is PromptState.CLOSED:
                return Fit.WITHOUT_THOUGHT  # a second block, after one that the template closed
        return Fit.WITH_THOUGHT if self.reasoning.strip() in rendered else Fit.WITHOUT_THOUGHT
