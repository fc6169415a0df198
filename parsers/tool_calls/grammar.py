"""The patterns that a syntax gives, built once for each."""

import re
from functools import lru_cache
from typing import NamedTuple

from .patterns import END, SPACE, Atoms, Pattern, ahead, either, form, lead, literal, optional, run
from .syntax import CallSyntax

_BODY_BEGINS = {"json": "{", "name-json": "{", "pythonic": "("}
_LAST_TAG = re.compile(r"<[^<>]+>\s*\Z")
_STRAY_WORDS = run(r"[\w ]{1,32}")


class Start(NamedTuple):
    """One way for markup to begin, up to the first call's body."""

    opener: str  # its first literal text. Empty if it begins with the tool's name
    pattern: Pattern
    header: Pattern | None = None  # the same, whatever follows. None where stray words are allowed in it

    @property
    def is_bare(self) -> bool:
        """Nothing marks it as a call, so an ordinary answer could begin this way."""
        return self.opener in ("", "{", "[")

    @property
    def is_distinct(self) -> bool:
        """Ordinary text is unlikely to hold its opener."""
        return len(self.opener) > 2


class Grammar:
    def __init__(self, syntax: CallSyntax) -> None:
        self.syntax = syntax
        section, call = syntax.section_start.strip(), syntax.call_start.strip()
        forms = [f"{section} {call}", *syntax.other_starts]
        if section and len(lead(call)) > 2:  # models forget the section's start
            forms.append(call)
        self.starts = [
            Start(self._opener(text), Pattern(self._head(text)), Pattern(form(text, captures=True))) for text in forms
        ]
        if section and call in forms and not syntax.section_per_call:
            stray = form(section) + _STRAY_WORDS + self._head(call)
            self.starts.append(Start(lead(section), Pattern(stray)))

        between = SPACE + optional(form(syntax.separator) or run("[,;]")) + SPACE
        again = optional(form(section) + SPACE) if syntax.section_per_call else []
        self.next_call = Pattern(between + again + self._head(call))

        longest_first = sorted(syntax.turn_ends, key=len, reverse=True)
        turn_end = SPACE + either(map(form, longest_first)) if syntax.turn_ends else run("(?!)")
        output_end = optional(turn_end) + optional(turn_end) + SPACE + END
        section_end = SPACE + form(syntax.section_end)
        if rest := _LAST_TAG.sub("", syntax.section_end).strip():  # the last tag may be what ends the turn
            section_end = SPACE + either([form(syntax.section_end), form(rest) + ahead(output_end)])
        self.call_end = Pattern(SPACE + form(syntax.call_end)) if syntax.call_end.strip() else None
        self.section_end = Pattern(section_end) if syntax.section_end.strip() else None
        self.turn_end = Pattern(turn_end)
        self.output_end = Pattern(output_end)
        shares_section = self.section_end and not syntax.section_per_call
        self.empty_section = Pattern(form(section) + section_end + output_end) if shares_section else None

        #: What may follow a call.
        next_call = between + again + self._head(call, captures=False)
        self.sequel = either([next_call, output_end, *([section_end] if self.section_end else [])])
        self.after_call = Pattern(self.sequel)
        self.after_last_value = either([optional(section_end) + output_end, optional(section_end) + next_call])

    def _opener(self, text: str) -> str:
        return lead(text) if text.strip() else _BODY_BEGINS[self.syntax.shape]

    def _head(self, text: str, *, captures: bool = True) -> Atoms:
        atoms = form(text, captures=captures)
        if begins := _BODY_BEGINS.get(self.syntax.shape):
            return atoms + (SPACE if atoms else []) + ahead(literal(begins))
        if text.rstrip().endswith('">'):  # XML's short form of a call without arguments
            return [*atoms[:-1], *optional(literal("/")), atoms[-1]]
        return atoms


grammar_of = lru_cache(maxsize=256)(Grammar)
