"""The patterns around a call's body, built once for each syntax.

Each delimiter is tried as the syntax spells it, and then loosely. A call's closers carry no information, so the loose
reading does not count them: any run of closers, the syntax's own or made up, ends a call. Nor does its head carry
more than the name, so after the opener any markup may stand around that.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from .patterns import (
    END,
    NEVER,
    SPACE,
    Atoms,
    Pattern,
    ahead,
    any_markup,
    capture,
    either,
    form,
    lead,
    literal,
    loose_form,
    loose_text,
    optional,
    repeated,
    run,
)
from .syntax import PLACEHOLDER, CallSyntax

MAX_CLOSERS = 6  # in a row

_BODY_BEGINS = {"json": "{", "name-json": "{", "pythonic": "("}
_COMMON_OPENER = 2  # prose is full of openers that are no longer than this
_LAST_TAG = re.compile(r"<[^<>]+>\s*\Z")
_CALL_TAG = re.compile(r"<[^<>]*call[^<>]*>")
_BETWEEN_TAGS = re.compile(r"(?<=[>`\]})])\s*(?=<)")
_STRAY_WORDS = run(r"[\w ]{1,32}")
_STRAY_PUNCTUATION = repeated(SPACE + either([run(r"[}\]),;]"), literal("```")]), 4)
ANY_TAG = SPACE + literal("<") + run(r"[^<>=\s]{1,66}+") + literal(">")
_ODD_SIGN = SPACE + run("[.\"'>]")
_ANY_NAME = capture("name", run(r"\w[\w.:/-]{0,127}+"))
_HEAD_WORDS = ("tool", "call", "function", "invoke", "name", "json")


class Start(NamedTuple):
    """One way for markup to begin, up to the first call's body."""

    opener: str  # its first literal text. Empty if it begins with the tool's name
    pattern: Pattern
    header: Pattern | None = None  # the same, whatever follows. None where stray words are allowed in it
    loose: tuple[Pattern, ...] = ()
    is_slip: bool = False  # the section's start is missing, or words follow it

    @property
    def is_bare(self) -> bool:
        """Nothing marks it as a call, so an ordinary answer could begin this way."""
        return self.opener in ("", "{", "[", "```", "```json", "```python")

    @property
    def is_distinct(self) -> bool:
        """Ordinary text is unlikely to hold its opener."""
        return len(self.opener) > _COMMON_OPENER

    @property
    def is_marked(self) -> bool:
        """Its opener is a marker, which shows by itself that a call is meant."""
        return self.is_distinct and not self.is_bare


class Delimiters:
    def __init__(self, syntax: CallSyntax) -> None:
        self.syntax = syntax
        section, call = syntax.section_start.strip(), syntax.call_start.strip()
        empty_calls = [syntax.empty_call] if syntax.empty_call else []
        if syntax.shape == "tagged" and call.endswith(('">', "={name}>")):  # XML's short form
            empty_calls.append(call[:-1] + "/>")
        has_distinct_opener = len(lead(call)) > _COMMON_OPENER
        is_enclosed = has_distinct_opener and syntax.call_end.strip()
        if syntax.shape == "name-json" and is_enclosed:
            empty_calls.append(f"{call} {syntax.call_end}")
        heads = [*((text, True) for text in empty_calls), (call, False)]  # each with whether it is the whole call

        self.starts = [self._start(f"{section} {text}", is_whole) for text, is_whole in heads]
        self.starts += [self._start(text, False, is_own=False) for text in syntax.other_starts]
        if section and has_distinct_opener:  # models forget the section's start, or chat after it
            self.starts += [self._start(text, is_whole)._replace(is_slip=True) for text, is_whole in heads]
            if not syntax.section_per_call:
                chatty = Pattern(form(section) + _STRAY_WORDS + self._head(call))
                self.starts.append(Start(lead(section), chatty, is_slip=True))

        between = SPACE + optional(form(syntax.separator) or run("[,;]")) + SPACE
        between += optional(form(section) + SPACE) if syntax.section_per_call else []
        self.next_calls = [Pattern(between + self._head(text, is_whole)) for text, is_whole in heads]
        loosely_between = _STRAY_PUNCTUATION + optional(loose_form(section))
        self.loose_next_call = Pattern(loosely_between + self._loose_head(call, captures=True))
        exact_calls = (between + self._head(text, is_whole, captures=False) for text, is_whole in heads)
        next_call = either([*exact_calls, loosely_between + self._loose_head(call, captures=False)])
        is_object_in_tags = syntax.shape == "json" and call and syntax.name_key
        #: Another call's object, inside the same pair of tags.
        self.next_object = Pattern(
            _STRAY_PUNCTUATION + SPACE + ahead(form(f'{{"{syntax.name_key}"')) if is_object_in_tags else NEVER
        )
        has_marked_keys = len(lead(syntax.argument_start)) > _COMMON_OPENER
        self.argument = Pattern(SPACE + self._argument() if has_marked_keys else NEVER)
        #: Arguments in JSON or in Python, where tags were due.
        has_tags = syntax.shape == "tagged" and not syntax.argument_start.strip().startswith(("{", "("))
        self.other_body = Pattern(SPACE + ahead(run("[{(]")) if has_tags else NEVER)

        longest_first = sorted(syntax.turn_ends, key=len, reverse=True)
        turn_end = SPACE + either(map(form, longest_first)) if longest_first else NEVER
        output_end = optional(turn_end) + optional(turn_end) + SPACE + END
        self.turn_end, self.output_end = Pattern(turn_end), Pattern(output_end)

        section_end = SPACE + form(syntax.section_end)
        if rest := _LAST_TAG.sub("", syntax.section_end).strip():  # the last tag may be what ends the turn
            section_end = SPACE + either([form(syntax.section_end), form(rest) + ahead(output_end)])
        self.call_end = Pattern(SPACE + form(syntax.call_end)) if syntax.call_end.strip() else None
        self.section_end = Pattern(section_end) if syntax.section_end.strip() else None
        shares_section = self.section_end and not syntax.section_per_call
        self.empty_section = Pattern(form(section) + section_end + output_end) if shares_section else None

        #: Any closer of a call or a section.
        self.closer = _STRAY_PUNCTUATION + loose_closer([syntax.call_end, syntax.section_end], "func tool call invoke")
        opener_as_closer = optional(SPACE + literal(self.starts[0].opener)) if self.starts[0].is_distinct else []
        leftovers = _STRAY_PUNCTUATION + opener_as_closer + ahead(output_end)
        self.stray_closer, self.leftovers = Pattern(self.closer), Pattern(leftovers)
        #: A tag or a sign that passes for a closer only because of what follows.
        odd_tag, odd_sign = ANY_TAG + ahead(either([self.closer, output_end])), _ODD_SIGN + ahead(self.closer)
        self.odd_ending = Pattern(either([odd_tag, odd_sign]))

        #: What shows for certain that a call is over.
        self.sequel = either([output_end, next_call])
        #: The same, or a section's end.
        self.likely_sequel = either([self.sequel, *([section_end] if self.section_end else [])])
        self.after_call = Pattern(repeated(self.closer, MAX_CLOSERS) + self.likely_sequel)

    def _start(self, text: str, is_whole: bool, *, is_own: bool = True) -> Start:
        """Without `is_own`, its opener may also begin other things, as a channel's marker does."""
        opener = lead(text) if text.strip() else _BODY_BEGINS[self.syntax.shape]
        if is_own and (tag := _CALL_TAG.match(opener)):  # a word after it may be missing
            opener = tag[0]
        start = Start(opener, Pattern(self._head(text, is_whole)), Pattern(form(text, captures=True)))
        if is_whole or not start.is_marked:
            return start
        heads = self._any_head(opener, "" if is_own else text), self._loose_head(text, captures=True)
        return start._replace(loose=tuple(map(Pattern, heads)))

    def _head(self, text: str, is_whole: bool = False, *, captures: bool = True) -> Atoms:
        """A call up to its body. A match has the group `whole` if no body follows."""
        atoms = form(text, captures=captures)
        if is_whole:
            return (capture("whole", []) if captures else []) + atoms
        if begins := _BODY_BEGINS.get(self.syntax.shape):
            return atoms + (SPACE if atoms else []) + ahead(literal(begins))
        followers = lead(self.syntax.argument_start), lead(self.syntax.call_end)
        ends_in_captured_name = captures and text.endswith("{name}")
        if ends_in_captured_name and all(followers):  # or else it takes a relative's head for a name
            return atoms + ahead(SPACE + either([*map(literal, followers), END]))
        return atoms

    def _any_head(self, opener: str, exact: str) -> Atoms:
        """The opener, the name and the body's flawless beginning, with any markup between.

        A form given as `exact` must be there up to the name.
        """
        syntax = self.syntax
        forms = " ".join((syntax.section_start, syntax.call_start, *syntax.other_starts, syntax.argument_end))
        words = (*_HEAD_WORDS, *re.findall("[A-Za-z]+", PLACEHOLDER.sub(" ", forms)))
        if syntax.shape == "json":
            unopened = SPACE + ahead(form(f'"{syntax.name_key}":')) if syntax.name_key else NEVER
            return literal(opener) + either([unopened, any_markup(words) + ahead(literal("{"))])
        if syntax.shape == "name-json" and not lead(syntax.call_start).startswith(opener):
            opener += lead(syntax.call_start)  # a section alone does not show where its calls begin
        before, name, _ = exact.partition("{name}")
        named = form(before + name, captures=True) if exact else literal(opener) + any_markup(words) + _ANY_NAME
        return named + any_markup(words, but=":") + ahead(self._argument() or run("[{(]"))  # a colon would end a key

    def _argument(self) -> Atoms:
        return form(self.syntax.argument_start, types=dict(self.syntax.type_names).values())

    def _loose_head(self, text: str, *, captures: bool) -> Atoms:
        """What follows the name may be missing, since the body shows where it begins."""
        before, name, after = text.replace("{name}:{index}", "{name}").rpartition("{name}")
        if name and len(lead(text)) <= _COMMON_OPENER:  # almost any word would do
            return self._head(text, captures=captures)
        atoms = loose_form(before + name, captures=captures) + optional(loose_form(after)) if name else loose_form(text)
        if self.syntax.shape == "tagged":
            return atoms + ahead(SPACE + run(r"[^\w\s]"))
        wrapping = optional(SPACE + literal("```json")) + optional(SPACE + literal("[")) if not name else []
        return atoms + wrapping + SPACE + ahead(literal(_BODY_BEGINS[self.syntax.shape]))


def loose_closer(forms: Iterable[str], stems: str) -> Atoms:
    """One tag of these forms, perhaps misspelt or short of a bracket. Or a made-up one that holds one of `stems`."""
    letters = run(r"[^<>\s]{0,24}")
    options = [SPACE + literal("</") + letters + either(map(literal, stems.split())) + letters + literal(">")]
    for tag in (tag.strip() for text in forms for tag in _BETWEEN_TAGS.split(text)):
        if PLACEHOLDER.search(tag):
            options.append(SPACE + form(tag))
        elif len(tag.strip("`")) > _COMMON_OPENER:
            options += [SPACE + literal(tag[0]) + loose_text(tag[1:-1]) + optional(SPACE + literal(tag[-1]))]
            options += [loose_text(tag[1:])] if not tag[-1].isalnum() else []
    return either(options)


delimiters_of = lru_cache(maxsize=256)(Delimiters)
