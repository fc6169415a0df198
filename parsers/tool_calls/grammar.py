"""The patterns that a syntax gives, built once for each."""

import re
from functools import lru_cache
from typing import NamedTuple

from .patterns import END, SPACE, Atoms, Pattern, ahead, capture, either, form, lead, literal, optional, run
from .syntax import CallSyntax

_BODY_BEGINS = {"json": "{", "name-json": "{", "pythonic": "("}
_COMMON_OPENER = 2  # prose is full of openers that are no longer than this
_LAST_TAG = re.compile(r"<[^<>]+>\s*\Z")
_STRAY_WORDS = run(r"[\w ]{1,32}")


class Start(NamedTuple):
    """One way for markup to begin, up to the first call's body."""

    opener: str  # its first literal text. Empty if it begins with the tool's name
    pattern: Pattern
    header: Pattern | None = None  # the same, whatever follows. None where stray words are allowed in it
    is_slip: bool = False  # the section's start is missing, or words follow it

    @property
    def is_bare(self) -> bool:
        """Nothing marks it as a call, so an ordinary answer could begin this way."""
        return self.opener in ("", "{", "[", "```", "```json", "```python")

    @property
    def is_distinct(self) -> bool:
        """Ordinary text is unlikely to hold its opener."""
        return len(self.opener) > _COMMON_OPENER


class Grammar:
    def __init__(self, syntax: CallSyntax) -> None:
        self.syntax = syntax
        section, call = syntax.section_start.strip(), syntax.call_start.strip()
        empty_calls = [syntax.empty_call] if syntax.empty_call else []
        if syntax.shape == "tagged" and call.endswith('">'):  # XML's short form
            empty_calls.append(call[:-1] + "/>")
        heads = [*((text, True) for text in empty_calls), (call, False)]  # each with whether it is the whole call

        self.starts = [self._start(f"{section} {text}", is_whole) for text, is_whole in heads]
        self.starts += [self._start(text, False) for text in syntax.other_starts]
        if section and len(lead(call)) > _COMMON_OPENER:  # models forget the section's start, or chat after it
            self.starts += [self._start(text, is_whole)._replace(is_slip=True) for text, is_whole in heads]
            if not syntax.section_per_call:
                chatty = Pattern(form(section) + _STRAY_WORDS + self._head(call))
                self.starts.append(Start(lead(section), chatty, is_slip=True))

        between = SPACE + optional(form(syntax.separator) or run("[,;]")) + SPACE
        between += optional(form(section) + SPACE) if syntax.section_per_call else []
        self.next_calls = [Pattern(between + self._head(text, is_whole)) for text, is_whole in heads]
        next_call = between + either(self._head(text, is_whole, captures=False) for text, is_whole in heads)

        longest_first = sorted(syntax.turn_ends, key=len, reverse=True)
        turn_end = SPACE + either(map(form, longest_first)) if longest_first else run("(?!)")
        output_end = optional(turn_end) + optional(turn_end) + SPACE + END
        self.turn_end, self.output_end = Pattern(turn_end), Pattern(output_end)

        section_end = SPACE + form(syntax.section_end)
        if rest := _LAST_TAG.sub("", syntax.section_end).strip():  # the last tag may be what ends the turn
            section_end = SPACE + either([form(syntax.section_end), form(rest) + ahead(output_end)])
        self.call_end = Pattern(SPACE + form(syntax.call_end)) if syntax.call_end.strip() else None
        self.section_end = Pattern(section_end) if syntax.section_end.strip() else None
        shares_section = self.section_end and not syntax.section_per_call
        self.empty_section = Pattern(form(section) + section_end + output_end) if shares_section else None

        #: What may follow a call.
        self.sequel = either([next_call, output_end, *([section_end] if self.section_end else [])])
        self.after_call = Pattern(self.sequel)
        #: The same, but a section's end alone is too little.
        self.certain_sequel = optional(section_end) + either([output_end, next_call])

    def _start(self, text: str, is_whole: bool) -> Start:
        opener = lead(text) if text.strip() else _BODY_BEGINS[self.syntax.shape]
        return Start(opener, Pattern(self._head(text, is_whole)), Pattern(form(text, captures=True)))

    def _head(self, text: str, is_whole: bool = False, *, captures: bool = True) -> Atoms:
        """A call up to its body. A match has the group `whole` if no body follows."""
        atoms = form(text, captures=captures)
        if is_whole:
            return (capture("whole", []) if captures else []) + atoms
        if begins := _BODY_BEGINS.get(self.syntax.shape):
            return atoms + (SPACE if atoms else []) + ahead(literal(begins))
        return atoms


grammar_of = lru_cache(maxsize=256)(Grammar)
