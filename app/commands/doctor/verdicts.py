"""How `doctor` judges a reply."""

import re
from dataclasses import dataclass
from enum import StrEnum

from ....parsers import Dialect, PromptState
from ....parsers.dialects import candidates
from ....parsers.tool_calls import WELL_KNOWN_CALLS, CallSyntax
from ....templates.profile import Profile
from ...jsonio import dig, loads
from ...models.prompt import Prompt
from ..asking import Seen
from .trials import Trial, Wanted

# No answer to a trial ends in anything of this shape, whether or not the template shows the token.
_SPECIAL_TOKEN = re.compile(r"(<[|｜][^<>\s]+[|｜]>|</s>)$")
# In any syntax: the tool's name, its parameter and the value, set off by markup rather than by words.
_WRITTEN_CALL = re.compile(r"weather.*[^\w\s]\s*city\s*[^\w\s].*Oslo", re.DOTALL)


class Verdict(StrEnum):
    CLEAN = "clean"
    NOT_SHOWN = "not shown"  # the model did not do what the trial asks
    UNFINISHED = "clean so far"  # it was still thinking when its tokens ran out
    REFUSED = "refused"
    LEAK = "the thought leaks"
    MISFILED = "the answer is filed as reasoning"
    CUT = "the JSON is cut"
    LOST = "text is lost"
    END_TOKEN = "the end-of-turn token shows"
    CALL_AS_TEXT = "the call arrives as text"

    @property
    def is_clean(self) -> bool:
        return self in (Verdict.CLEAN, Verdict.UNFINISHED)

    @property
    def is_wrong_split(self) -> bool:
        return self in (Verdict.LEAK, Verdict.MISFILED, Verdict.CUT, Verdict.LOST)

    @property
    def is_fault(self) -> bool:
        return self.is_wrong_split or self in (Verdict.END_TOKEN, Verdict.CALL_AS_TEXT)


@dataclass(frozen=True)
class Result:
    """One trial, whole or streamed, on both sides of the proxy."""

    trial: Trial
    stream: bool
    prompt: Prompt
    profile: Profile
    alone: Seen
    proxied: Seen

    @property
    def title(self) -> str:
        return f"{self.trial.name}, {'streamed' if self.stream else 'whole'}"

    @property
    def alone_verdict(self) -> Verdict:
        return self._judge(self.alone, self.proxied)

    @property
    def proxied_verdict(self) -> Verdict:
        return self._judge(self.proxied, self.alone)

    @property
    def defies_prompt(self) -> bool:
        """The model thought although the server's own prompt had closed the thought, so no parser is to blame."""
        is_surely_closed = self.prompt.source == "upstream" and self.prompt.state is PromptState.CLOSED
        return is_surely_closed and self.alone_verdict is self.proxied_verdict is Verdict.LEAK

    @property
    def server_breaks(self) -> bool:
        """It fails by itself. It may refuse tools and schemas, which not every set-up has."""
        is_optional = self.trial.wanted in (Wanted.JSON, Wanted.CALL)
        return bool(self.alone.error) and not (is_optional and self.alone.status)

    @property
    def fails(self) -> bool:
        """A client of the proxy would suffer. A server that takes no schemas is the one refusal that passes."""
        if self.server_breaks or self.proxied_verdict.is_fault:
            return True
        return bool(self.proxied.error) and not (self.trial.wanted is Wanted.JSON and self.alone.error)

    def _judge(self, seen: Seen, other: Seen) -> Verdict:
        """`other` is the reply on the other side of the proxy, which shows a leak that has lost its markers."""
        if seen.error:
            return Verdict.REFUSED
        wanted, dialects = self.trial.wanted, candidates(self.prompt.dialect)
        if wanted is Wanted.JSON and (verdict := _judge_json(seen, dialects)):
            return verdict
        if self._leaks(seen, other):
            return Verdict.LEAK
        if self._misfiles(seen, other):
            return Verdict.MISFILED
        content, reasoning = seen.content.strip(), seen.reasoning.strip()
        if any(text.endswith(self.profile.turn_ends) or _SPECIAL_TOKEN.search(text) for text in (content, reasoning)):
            return Verdict.END_TOKEN
        if _has_only_thought(seen) and seen.finish == "length":
            return Verdict.UNFINISHED
        if wanted is Wanted.CALL:
            return _judge_call(seen, other, self.profile.calls)
        has_thought = reasoning not in ("", content)
        is_shown = content and (wanted is Wanted.ANSWER or (wanted is Wanted.THOUGHT and has_thought))
        return Verdict.CLEAN if is_shown else Verdict.NOT_SHOWN

    def _leaks(self, seen: Seen, other: Seen) -> bool:
        content, thought = seen.content.strip(), other.reasoning.strip()
        if any(content.startswith(d.starts) or d.end in content for d in candidates(self.prompt.dialect)):
            return True
        if seen.reasoning.strip() or not content:
            return False
        other_has_split = thought and other.content.strip() not in ("", thought)
        if other_has_split and content.startswith(thought):
            return True
        # An open thought has been cut off before its end marker. A grammar may have forbidden it, though.
        was_thinking = self.prompt.state is PromptState.OPEN and (bool(thought) or self.trial.wanted is not Wanted.JSON)
        return was_thinking and seen.finish == "length"

    def _misfiles(self, seen: Seen, other: Seen) -> bool:
        if not _has_only_thought(seen):
            return False
        if seen.finish == "stop":
            return self.prompt.state is not PromptState.OPEN
        return self.prompt.state is PromptState.CLOSED and other.content.strip() == seen.reasoning.strip()


def _has_only_thought(seen: Seen) -> bool:
    return bool(seen.reasoning.strip()) and not (seen.content.strip() or seen.calls)


def _judge_call(seen: Seen, other: Seen, own: CallSyntax | None) -> Verdict:
    if seen.calls:
        return Verdict.CLEAN
    ends_in_silence = seen.finish == "stop" and not seen.content.strip()
    if ends_in_silence and other.calls:
        return Verdict.LOST
    # It is right to leave as text a call that the model shows in a code fence, or writes in another model's syntax.
    foreign = [start for start in map(_start_of, WELL_KNOWN_CALLS) if own and start not in _start_of(own)]
    is_only_text = not other.calls and any(sign in seen.content for sign in ("`", *foreign))
    is_written = _WRITTEN_CALL.search(seen.content) and not is_only_text
    return Verdict.CALL_AS_TEXT if seen.finish == "stop" and is_written else Verdict.NOT_SHOWN


def _start_of(syntax: CallSyntax) -> str:
    return (syntax.section_start + syntax.call_start).partition("{")[0].strip()


def _judge_json(seen: Seen, dialects: tuple[Dialect, ...]) -> Verdict | None:
    content, reasoning = seen.content.strip(), seen.reasoning.strip()
    try:
        note = dig(loads(content), "note")
    except ValueError:
        if seen.finish != "stop" or not reasoning.endswith("}"):
            return None
        if content.startswith("{"):
            return Verdict.CUT
        if content or "{" in reasoning[1:]:
            return None
        return Verdict.MISFILED if reasoning.startswith("{") else Verdict.LOST
    return Verdict.CLEAN if any(dialect.start in str(note) for dialect in dialects) else Verdict.NOT_SHOWN
