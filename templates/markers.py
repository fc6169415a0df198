"""Learn a template's markers: from metadata, from the table, or from how it renders the probes."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..parsers.dialects import FAMILIES, WELL_KNOWN, Dialect
from . import tags
from .history import Sighting
from .probes import (
    ABOUT_THINKING,
    ANSWER,
    FOLLOW_UP,
    NAMES_THINKING,
    QUESTION,
    THOUGHT,
    TOOL,
    Prober,
    assistant,
    system,
    user,
)

_MAX_MARKER = 80
_ABOUT_ANSWERS = re.compile("answer|response|reply|output|final|solution", re.I)
_ABOUT_TOOLS = re.compile("tool|call|function|search|result|observ|inform", re.I)
_THOUGHT_FIELDS = ("reasoning_content", "thinking", "reasoning")


@dataclass(frozen=True)
class MarkerFinding:
    dialect: Dialect
    method: str


def find_markers(prober: Prober, sighting: Sighting | None, response_template: Any) -> MarkerFinding | None:
    evidence = _evidence(prober, sighting)
    signed = [f.dialect for f in FAMILIES if f.signs and all(sign in evidence for sign in f.signs)]
    if declared := _declared(response_template):
        return MarkerFinding(_completed(declared, signed), "response_template metadata")
    if signed:
        return MarkerFinding(signed[0], "table of dialects")
    methods: dict[str, Callable[[], Dialect | None]] = {
        "rendering a past thought": lambda: _around_thought(prober, sighting) if sighting else None,
        "comparing prompt endings": lambda: _from_endings(prober),
        "what the template cuts from past turns": lambda: _from_dropped_text(prober),
        "table of dialects": lambda: _well_known_in(evidence),
        "a marker's name": lambda: _by_name(prober),
    }
    for name, method in methods.items():
        if dialect := method():
            return MarkerFinding(_as_prefilled(prober, _completed(dialect)), name)
    return None


def _well_known_in(evidence: str) -> Dialect | None:
    plain = (family.dialect for family in FAMILIES if not family.signs)
    if found := next((d for d in plain if any(marker in evidence for marker in d.starts + d.ends)), None):
        return found
    # Without its signs, a family needs both markers, in any spelling. A channel's end marker is too common to count.
    others = (dialect for dialect in WELL_KNOWN if not dialect.channels)
    return next((d for d in others if all(any(m in evidence for m in side) for side in (d.starts, d.ends))), None)


def _as_prefilled(prober: Prober, dialect: Dialect) -> Dialect:
    """Prompts may give the start marker attributes, or write the thought's first words after it."""
    for ending in _endings(prober):
        last, (header, _, after) = tags.last_piece(ending), ending.partition(dialect.start)
        is_like_start = tags.tags_in(last) and tags.name_of(last) == tags.name_of(dialect.start)
        has_first_words = after and not any(end in after for end in dialect.ends)
        if is_like_start and last not in dialect.markers:
            dialect = replace(dialect, starts=(*dialect.starts, last))
        elif has_first_words and header.strip():
            dialect = replace(dialect, leads_in_after=header.strip())
    return dialect


def _evidence(prober: Prober, sighting: Sighting | None) -> str:
    """All that is known of the template's text. Some markers exist only once it is rendered."""
    prompts = [prober.prompt(kwargs) for kwargs in prober.settings]
    prompts += [
        _past_turn(prober),
        sighting.prompt if sighting else None,
        prober.clues.source if prober.clues else None,
    ]
    return "\0".join(filter(None, prompts))


def _completed(found: Dialect, signed: list[Dialect] | None = None) -> Dialect:
    """The table knows more of a family than its probes show."""
    for known in [*(signed or []), *(family.dialect for family in FAMILIES if family.well_known)]:
        if found.start in known.starts and found.end in known.ends:
            return known if known.answer_starts or not found.answer_starts else replace(found, reopens=known.reopens)
    return found


def _dialect(start: str | None, end: str | None, **wrapper: Any) -> Dialect | None:
    if not (start and end):
        return None
    if max(len(start), len(end)) <= _MAX_MARKER:
        with contextlib.suppress(ValueError):
            return Dialect(starts=(start,), ends=(end,), **wrapper)
    return None


def _declared(response_template: Any) -> Dialect | None:
    fields = response_template.get("fields") if isinstance(response_template, dict) else None
    if not isinstance(fields, dict):
        return None
    thought = next((fields[name] for name in _THOUGHT_FIELDS if name in fields), None)
    starts, ends = _anchors(thought, "open"), _anchors(thought, "close")
    answer_starts = _anchors(fields.get("content"), "open")
    try:
        return Dialect(
            starts=starts,
            ends=ends,
            answer_starts=answer_starts,
            answer_ends=_anchors(fields.get("content"), "close") if answer_starts else (),
            reopens=isinstance(thought, dict) and thought.get("repeats") is True,
        )
    except ValueError:
        return None


def _anchors(field: Any, side: str) -> tuple[str, ...]:
    """A field's literal anchors. A pattern counts if it is a literal with optional whitespace around it."""
    if not isinstance(field, dict):
        return ()
    anchors = field.get(side)
    if isinstance(pattern := field.get(f"{side}_pattern"), str):
        pattern = re.sub(r"^(\\[sn][*+?]?)+|(\\[sn][*+?]?)+$", "", pattern)
        if re.fullmatch(r"(\\\W|[^\\.^$*+?{}\[\]|()])+", pattern):
            anchors = re.sub(r"\\(\W)", r"\1", pattern)
    anchors = anchors if isinstance(anchors, list) else [anchors]
    return tuple(anchor.strip() for anchor in anchors if isinstance(anchor, str) and anchor.strip())


def _past_turn(prober: Prober, text: str = ANSWER) -> str:
    return prober.render([user(), assistant(text), user(FOLLOW_UP)]) or ""


def _between(prompt: str, first: str, last: str) -> str:
    return prompt.rpartition(first)[2].partition(last)[0] if first in prompt and last in prompt else ""


def _ending(prober: Prober, prompt: str | None) -> str:
    """The prompt from the end of the user's message on. Some settings add to that message, which is left out."""
    usual, ending = ((text or "").rpartition(QUESTION)[2].rstrip() for text in (prober.prompt(), prompt))
    boundary = ending.find((tags.pieces(usual) or [""])[0])
    return ending[boundary:] if boundary > 0 and not ending.startswith(usual[:1]) else ending


def _endings(prober: Prober) -> list[str]:
    prompts = [prober.prompt(kwargs) for kwargs in prober.settings]
    prompts += [prober.render([system(text), user()]) for text in prober.texts]
    return list(dict.fromkeys(_ending(prober, prompt) for prompt in prompts if prompt and QUESTION in prompt))


def _prefills(prober: Prober) -> tuple[str, list[str]]:
    """The header that all endings and a past turn share, and what each has beyond it, the shortest first."""
    past = _between(_past_turn(prober), QUESTION, ANSWER).rstrip()
    texts = _endings(prober) + ([past] if past else [])
    header = tags.shared_beginning(*texts)
    return header, sorted(dict.fromkeys(text[len(header) :].strip() for text in texts), key=len)


def _around_thought(prober: Prober, sighting: Sighting) -> Dialect | None:
    """The markers are what stands between the turn's header, the thought and the answer."""
    before, _, after = sighting.prompt.rpartition(QUESTION)[2].partition(THOUGHT)
    gap = re.split(f"{ANSWER}|{TOOL}|{FOLLOW_UP}", after)[0]
    if ANSWER in before or not (following := tags.pieces(gap)):
        return None
    end = following[0]
    wrapper = gap.partition(end)[2].strip() if after.startswith(gap + ANSWER) else ""
    plain = _between(_past_turn(prober), QUESTION, ANSWER)
    start = _start_in(before.rstrip(), end, [*_endings(prober), plain.rstrip()])
    is_named_thought = sighting.is_usual or ABOUT_THINKING.search(f"{sighting.form} {start}")
    if not is_named_thought and start not in "".join(_endings(prober)):
        return None  # some other field of a message
    if not wrapper:
        return _dialect(start, end)
    # A second closer may end the message. After that comes the next turn.
    closers = tags.pieces(after.partition(ANSWER)[2].partition(FOLLOW_UP)[0])
    # In a format of several messages, the turn's header comes again before the answer's own.
    usual = _ending(prober, prober.prompt())
    header = next((wrapper[:n] for n in range(len(wrapper) - 1, 3, -1) if usual.endswith(wrapper[:n])), "")
    opener, headers = wrapper[len(header) :].strip(), (header.strip(),) if header else ()
    return _dialect(start, end, answer_starts=(opener,), answer_ends=tuple(closers[:2]), headers=headers)


def _start_in(before: str, end: str, others: list[str]) -> str:
    """`before` is a header and then the start marker. `others` are renderings of the same header."""
    if (opener := tags.opener_of(end)) and before.endswith(opener):
        return opener
    headers = [other.removesuffix(end).rstrip() for other in others]
    rests = [before[len(header) :] for header in headers if header and before.startswith(header)]
    rests += [header[len(before) :] for header in headers if header.startswith(before)]  # only prompts have it
    return tags.last_piece(min(filter(str.strip, rests), key=len, default=before))


def _from_endings(prober: Prober) -> Dialect | None:
    """Some setting closes the block, so its ending has the end marker beyond the header that all share."""
    header, prefills = _prefills(prober)
    names, when_off = [], []
    for name, values in prober.kwargs.items():
        endings = {value: _ending(prober, prober.prompt({name: value})) for value in values}
        if len(set(endings.values())) > 1:
            names.append(name)
            when_off += [endings[False]] if endings.get(False, "") not in ("", endings.get(True)) else []
    for start, end, is_block in _pairs(prefills, header):
        if tags.names_role(start) or tags.names_role(end):
            continue
        # Templates prefill other things too, such as a language or an answer's wrapper.
        named = ABOUT_THINKING.search(" ".join([start, end, *names]))
        turns_off = any(ending.endswith(end) for ending in when_off)
        mirrors = tags.closers_of(start)
        holds_text = any(prefill.partition(start)[2].partition(end)[0].strip() for prefill in prefills)
        is_empty_pair = end in mirrors and not holds_text
        closes, may_be_thought = is_block or tags.looks_closing(end), named or turns_off
        closes_thought = closes and may_be_thought
        if is_empty_pair or closes_thought:
            return _dialect(start, end)
        is_thought = named and turns_off
        if is_thought and (dialect := _dialect(start, end)):  # perhaps what opens the answer, not a closer
            return replace(dialect, ends=(end, *mirrors[:1]))
    return None


def _pairs(prefills: list[str], header: str) -> Iterator[tuple[str, str, bool]]:
    """Guesses at the two markers, the best first, and whether they were seen together as a block."""
    texts = list(filter(None, prefills))
    for shorter, longer in itertools.combinations(texts, 2):  # an open prefill, and the same one closed
        if longer.startswith(shorter) and (rest := tags.pieces(longer[len(shorter) :])):
            yield tags.last_piece(shorter), rest[-1], True
    for text in texts:  # an empty block
        for size in range(1, len(text)):
            if text[size:].strip() in tags.closers_of(text[:size].strip()):
                yield text[:size].strip(), text[size:].strip(), True
        if len(parts := tags.pieces(text)) > 1:
            yield parts[0], parts[-1], True
    singles = sorted(map(tags.last_piece, texts), key=tags.looks_closing, reverse=True)
    for end in singles:  # a lone end marker
        for start in filter(None, (tags.opener_of(end), *singles, tags.last_piece(header))):
            if start != end and not tags.looks_closing(start):
                yield start, end, False


def _from_dropped_text(prober: Prober) -> Dialect | None:
    """Templates cut old thoughts off at the end marker, so that is a literal before which text vanishes."""
    for literal in prober.clues.literals if prober.clues else ():
        prompt = _past_turn(prober, f"{THOUGHT}{literal}{ANSWER}")
        cuts_thought = ANSWER in prompt and THOUGHT not in prompt
        if cuts_thought and not _ABOUT_TOOLS.search(literal):
            end = literal.strip()
            starts = [tags.last_piece(prefill.removesuffix(end)) for prefill in _prefills(prober)[1]]
            return _dialect(tags.opener_of(end) or next(filter(None, starts), None), end)
    return None


def _by_name(prober: Prober) -> Dialect | None:
    """The weakest evidence: a prefilled marker that sounds like thinking, or a pair that the template only shows."""
    for prefill in map(tags.last_piece, _prefills(prober)[1]):
        if tags.looks_closing(prefill) or tags.names_role(prefill):
            continue
        if ABOUT_THINKING.search(prefill) and (closers := tags.closers_of(prefill)):
            return _dialect(prefill, closers[0])
    usual = prober.prompt() or ""
    for kwargs in prober.settings:
        prompt, asks_to_think = prober.prompt(kwargs) or "", NAMES_THINKING.search(" ".join(kwargs))
        for start in tags.tags_in(prompt):
            shown = [closer for closer in tags.closers_of(start) if closer in prompt]
            is_new = asks_to_think and start not in usual
            comes_with_thinking = is_new and not _ABOUT_ANSWERS.search(start)
            is_for_thought = NAMES_THINKING.search(start) or comes_with_thinking
            if shown and is_for_thought:
                return _dialect(start, shown[0])
    for start in filter(NAMES_THINKING.search, prober.texts):
        if shown := [closer for closer in tags.closers_of(start) if closer in prober.texts]:
            return _dialect(start, shown[0])
    return None
