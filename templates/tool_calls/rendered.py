"""Have the template render past calls, and cut out what the model would have written."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from ...parsers import Dialect
from ...parsers.tool_calls import CallSyntax
from ...parsers.tool_calls.delimiters import delimiters_of
from .. import tags
from ..chat import Message, items_of, string_at, tool_call
from ..errors import RenderError
from ..messages import Json
from ..probes import ANSWER, QUESTION, RESULT, Prober, assistant, user
from .delimiters import TAG, shared_end, shared_start
from .inference import infer, with_empty_call
from .samples import CALLS, EMPTY, IDS, NAMES, TOOLS, TYPED, VALUES, Calls, parse, reads
from .values import with_value_spelling


class _Variant(NamedTuple):
    """A way to hand calls to a template."""

    render: Callable[[list[Message]], str | None]
    spell: Callable[[Json], Any] = json.dumps
    content: str | None = ""


class CallProber:
    def __init__(self, prober: Prober, dialect: Dialect | None) -> None:
        self._prober, self._dialect = prober, dialect
        self._prompt = prober.render([user()], tools=TOOLS) or ""

    @property
    def instructions(self) -> str:
        """What offering tools adds to the prompt, without the token that ends its turn."""
        plain = self._prober.prompt() or ""
        usual_lines, end = set(plain.splitlines()), _end_of_question(plain)
        return "\n".join(line.replace(end, "") for line in self._prompt.splitlines() if line not in usual_lines)

    @cached_property
    def ignores_calls(self) -> bool:
        """The template takes a turn with calls, and leaves them out."""
        variants = self._usual_variants
        if any(self._turn(variant, CALLS[:1]) for variant in variants):
            return False
        return any(variant.render(_conversation(variant, CALLS[:1])) for variant in variants)

    def syntax(self) -> CallSyntax | None:
        variants = self._usual_variants
        if self._prober.clues and self.ignores_calls:
            variants = [_Variant(self._render_source, spell, None) for spell in (dict, json.dumps)]
        return next(filter(None, map(self._learn, variants)), None)

    @property
    def _usual_variants(self) -> list[_Variant]:
        # Servers turn the arguments into an object. Encoding them twice reaches a template that wants text.
        return [_Variant(self._render), _Variant(self._render, lambda arguments: json.dumps(json.dumps(arguments)))]

    def _learn(self, variant: _Variant) -> CallSyntax | None:
        one = self._turn(variant, CALLS[:1])
        if not one:
            return None
        lead, one = self._without_header(one)
        start, follows_text = self._find_start(variant, one)

        def markup(calls: Calls) -> str:
            return self._without_header(self._turn(variant, calls))[1][start:]

        for calls in CALLS, CALLS[:1]:  # some templates take one call at a time
            turn, turn_ends = self._without_ending(variant, markup(calls))
            syntax = infer(turn, len(calls))
            if syntax and syntax.shape == "tagged":
                syntax = with_value_spelling(syntax, self._without_ending(variant, markup([(NAMES[0], TYPED)]))[0])
            if syntax and reads(syntax, turn, calls):
                syntax = replace(
                    syntax,
                    turn_ends=tuple(dict.fromkeys(syntax.turn_ends + turn_ends)),
                    prefill_lead=lead,
                    follows_text=follows_text and delimiters_of(syntax).starts[0].is_bare,
                )
                if EMPTY[0] in parse(syntax, empty := markup(EMPTY)):
                    return syntax
                return with_empty_call(syntax, self._without_ending(variant, empty)[0])
        return None

    def _find_start(self, variant: _Variant, turn: str) -> tuple[int, bool]:
        """Where the markup begins in a turn with one call, and whether it can come right after an answer's text."""
        head = turn[: _first_sample(turn)]
        before, answer, after = self._turn(variant._replace(content=ANSWER), CALLS[:1]).partition(ANSWER)
        if not answer or _first_sample(before) < len(before):
            return len(head) - len(head.lstrip()), False
        # What comes after an answer's text and after none alike is the call's own.
        head_after_text = after[: _first_sample(after)]
        own = shared_end(head, head_after_text)
        return len(head) - len(own.lstrip()), head_after_text.strip() == own.strip()

    def _turn(self, variant: _Variant, calls: Calls) -> str:
        """A turn with these calls, from where it parts from the prompt. Empty if it does not show them."""
        text = variant.render(_conversation(variant, calls)) or ""
        text, prompt = text.rpartition(QUESTION)[2], self._prompt.rpartition(QUESTION)[2]
        text = text[len(shared_start(prompt, text)) :]
        if NAMES[0] not in text:  # a template that prints only the id expects the name in it, in this customary form
            for index, (id, name) in enumerate(zip(IDS, NAMES, strict=True)):
                text = text.replace(id, f"functions.{name}:{index}")
        return text if (VALUES[0] if calls[0][1] else NAMES[0]) in text else ""

    def _without_header(self, turn: str) -> tuple[str, str]:
        """Drop an empty thought or answer. Also gives what of it a prefill needs."""
        dialect, head = self._dialect, turn[: _first_sample(turn)]
        if dialect is None:
            return "", turn
        start = max((head.rfind(marker) + len(marker) for marker in dialect.markers if marker in head), default=0)
        if dialect.channels:
            return " " if turn[start:].startswith(" ") else "", turn[start:]
        return next((end for end in dialect.answer_ends if head[:start].endswith(end)), ""), turn[start:]

    def _without_ending(self, variant: _Variant, turn: str) -> tuple[str, tuple[str, ...]]:
        """Cut off what ends the turn, and give its tokens."""
        ending = (variant.render([user(), assistant()]) or "").rpartition(ANSWER)[2].strip()
        turn = turn.rstrip()
        for closer in self._dialect.answer_ends if self._dialect and not turn.endswith(ending) else ():
            ending = ending.removeprefix(closer).lstrip() or ending
        if turn.endswith(ending):
            return turn.removesuffix(ending), tuple(TAG.findall(ending)[:1] or ending.split()[:1])
        # A turn with calls has a last token of its own, or none.
        last = "".join(TAG.findall(turn)[-1:])
        if not (last and turn.endswith(last)):
            return turn, ()
        if (opener := tags.opener_of(last)) and tags.name_of(opener) in turn:  # it closes a part of the call
            return turn, ()
        return turn.removesuffix(last), (last,)

    def _render(self, messages: list[Message]) -> str | None:
        calls = items_of(messages[-1].get("tool_calls"))
        alone = self._prober.render(messages, tools=TOOLS, add_generation_prompt=False)
        turn = (alone or "").rpartition(QUESTION)[2]
        shows_all = not calls or _first_sample(turn) < len(turn)
        if alone and shows_all:
            return alone
        # Some servers refuse a conversation that ends with the assistant, and some templates show only answered calls.
        results: list[Message] = [
            {"role": "tool", "tool_call_id": string_at(call, "id"), "content": RESULT} for call in calls
        ]
        text = self._prober.render([*messages, *(results or [user(RESULT)])], tools=TOOLS) or ""
        return _up_to_next_turn(text.partition(RESULT)[0], self._prompt) or alone

    def _render_source(self, messages: list[Message]) -> str | None:
        """Some templates show calls only beside a null content, which no server hands them."""
        from .. import sandbox  # it loads Jinja, as whoever read the source has done

        assert self._prober.clues
        variables = {"messages": messages, "tools": TOOLS, "bos_token": "", "eos_token": ""}
        try:
            return sandbox.run(sandbox.compile_template(self._prober.clues.source), variables)
        except RenderError:
            return None


def _conversation(variant: _Variant, calls: Calls) -> list[Message]:
    entries = [tool_call(id, name, variant.spell(arguments)) for id, (name, arguments) in zip(IDS, calls, strict=False)]
    return [user(), {"role": "assistant", "content": variant.content, "tool_calls": entries}]


def _first_sample(text: str) -> int:
    """Where the first call's name, id or value stands."""
    return min((text.index(sample) for sample in (NAMES[0], IDS[0], VALUES[0]) if sample in text), default=len(text))


def _end_of_question(prompt: str) -> str:
    """The token that ends the user's turn, if there is one."""
    return "".join(TAG.findall(prompt.rpartition(QUESTION)[2])[:1])


def _up_to_next_turn(text: str, prompt: str) -> str:
    """Drop the next turn's header, if the assistant's turn ends with the same token as the user's."""
    end = _end_of_question(prompt)
    last = max(text.rfind(sample) for sample in (*NAMES, *VALUES, ANSWER))
    return text[: text.index(end, last) + len(end)] if end and end in text[last:] else text
