"""How a template takes past reasoning."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..parsers import Dialect
from .chat import Message, text_part, with_field
from .probes import ANSWER, FOLLOW_UP, THOUGHT, Prober, assistant, tool_turn, user

PART, INLINE = "thinking part", "inline"
_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought")
_MAX_SETTINGS = 12
_NOT_A_THOUGHT = {"role", "content", "name", "function_call", "refusal", "recipient"}


@dataclass(frozen=True)
class Sighting:
    """A probe in which the template rendered a past thought."""

    form: str
    prompt: str

    @property
    def is_usual(self) -> bool:
        return self.form in (*_FIELDS, PART)


def carrying(form: str, thought: str, answer: str) -> Message:
    """An assistant message with its thought in a field or a part."""
    if form == PART:
        text = [text_part(answer)] if answer else []
        return {"role": "assistant", "content": [{"type": "thinking", "thinking": thought}, *text]}
    return with_field(assistant(answer), form, thought)


def sight_thought(prober: Prober) -> Sighting | None:
    """Try each form in each kind of turn, under each setting, until the thought shows."""
    for form in _forms(prober):
        for messages, fields in _conversations(carrying(form, THOUGHT, ANSWER), carrying(form, THOUGHT, "")):
            for kwargs in prober.settings[:_MAX_SETTINGS] if form in (*_FIELDS, PART) else [{}]:
                prompt = prober.render(messages, kwargs, **fields) or ""
                # A template that knows no parts prints their Python form.
                if THOUGHT in prompt and not any(q + THOUGHT + q in prompt for q in "'\""):
                    return Sighting(form, prompt)
    return None


def history_form(prober: Prober, sighting: Sighting | None, dialect: Dialect | None) -> str | None:
    """Where the template reads past reasoning. A field with an unusual name must be rendered as a thought."""
    if dialect is None:
        return None
    if sighting:
        is_closed_as_thought = dialect.end in sighting.prompt.partition(THOUGHT)[2]
        if sighting.is_usual or is_closed_as_thought:
            return sighting.form
    return INLINE if _reads_inline(prober, dialect) else None


def _reads_inline(prober: Prober, dialect: Dialect) -> bool:
    """Whether the template knows a leading block for a thought, and keeps it through a tool loop."""
    block = f"{dialect.start}{THOUGHT}{dialect.end}{ANSWER}"
    past, _, loop, _ = (prober.render(m, **fields) or "" for m, fields in _conversations(*[assistant(block)] * 2))
    after_own_block = loop.partition(block)[0].rstrip().endswith(dialect.ends) and block in loop
    kept_in_loop = THOUGHT in loop and not after_own_block
    taken_apart_later = ANSWER in past and block not in past
    return kept_in_loop and taken_apart_later


def respelled_inline(prober: Prober, dialect: Dialect | None) -> str:
    """A prompt in which the template took an inline thought apart and wrote it in its own way, or nothing."""
    if dialect is None:
        return ""
    block = f"{dialect.start}{THOUGHT}{dialect.end}{ANSWER}"
    prompts = (prober.render(m, **fields) or "" for m, fields in _conversations(*[assistant(block)] * 2))
    return next((prompt for prompt in prompts if THOUGHT in prompt and block not in prompt), "")


def refuses_text_beside(prober: Prober, form: str) -> bool:
    """Whether a tool call may carry a thought or text, but not both."""
    without, with_text = (prober.render([user(), *tool_turn(carrying(form, THOUGHT, a))]) for a in ("", ANSWER))
    return without is not None and with_text is None


def required_field(prober: Prober) -> str | None:
    """The reasoning field without which the template refuses a past assistant message, if an empty one will do."""

    def renders(message: Message) -> list[bool]:
        conversations = [user(), message, user(FOLLOW_UP)], [user(), *tool_turn(message)]
        return [prober.render(messages) is not None for messages in conversations]

    without = renders(assistant())
    if all(without):
        return None
    fields = (form for form in _forms(prober) if form != PART)
    return next((field for field in fields if sum(renders(with_field(assistant(), field, ""))) > sum(without)), None)


def _forms(prober: Prober) -> list[str]:
    if prober.clues is None:
        return [*_FIELDS[:3], PART]
    others = (name for name in prober.clues.keys if name not in {*_FIELDS, *_NOT_A_THOUGHT} and "tool" not in name)
    return [*_FIELDS, PART, *others]


def _conversations(answering: Message, calling: Message) -> Iterator[tuple[list[Message], dict[str, Any]]]:
    yield [user(), answering, user(FOLLOW_UP)], {}
    yield [user(), answering], {"add_generation_prompt": False}
    yield [user(), *tool_turn(answering)], {}
    yield [user(), *tool_turn(calling)], {}
