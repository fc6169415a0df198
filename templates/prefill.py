"""The beginning of a turn that the model is to go on from."""

from dataclasses import dataclass

from ..parsers import PromptState, read_prompt
from .profile import Profile


@dataclass(frozen=True)
class Prefill:
    reasoning: str = ""
    answer: str = ""
    #: The thought is over, or is not to begin.
    closed: bool = False

    @property
    def state(self) -> PromptState:
        return PromptState.CLOSED if self.closed else PromptState.OPEN

    def text(self, prompt: str, profile: Profile) -> str:
        """What to add to `prompt`, markers and all."""
        state, dialect = read_prompt(prompt, profile.dialect)
        if dialect is None:
            return self.answer
        own = dialect is profile.dialect
        opening, closing = (profile.opening, profile.closing) if own else (dialect.start, dialect.end)
        if state is PromptState.OPEN:
            # Where one template has several pairs of markers, the prompt has picked one.
            for start, end in zip(dialect.starts, dialect.ends, strict=False):
                closing = closing.replace(dialect.end, end) if prompt.rstrip().endswith(start) else closing
            opening = ""
        if not self.closed:
            return opening + self.reasoning
        if state is PromptState.OPEN or (state is PromptState.UNDECIDED and (self.reasoning or not self.answer)):
            return opening + self.reasoning + closing + self.answer
        needs_wrapper = dialect.answer_starts and not prompt.rstrip().endswith(dialect.answer_starts)
        wrapper = next((w for w in dialect.answer_starts if w in closing), "") if needs_wrapper else ""
        return wrapper + self.answer

    def fit(self, rendered: str, profile: Profile) -> int:
        """How well a prompt that is not exact would serve: 0 not at all, 1 without the thought, 2 with it."""
        last = (self.answer if self.closed else self.reasoning).strip()
        if not rendered or not rendered.rstrip().endswith(last):
            return 0
        before = rendered.rstrip().removesuffix(last)
        state, dialect = read_prompt(before, profile.dialect)
        if state is not self.state and not (self.answer and state is PromptState.UNDECIDED):
            return 0
        if (
            dialect
            and not self.closed
            and read_prompt(before.rstrip().removesuffix(dialect.start))[0] is PromptState.CLOSED
        ):
            return 1  # a second block, after one that the template closed
        return 2 if self.reasoning.strip() in rendered else 1
