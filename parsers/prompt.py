"""What the end of a rendered prompt says about the output that follows it."""

from enum import StrEnum

from .dialects import WELL_KNOWN, Dialect

_ENDING = 2048
_TURN_HEADER = 64  # characters
_WELL_KNOWN_MARKERS = tuple(marker for dialect in WELL_KNOWN for marker in dialect.markers)
_WELL_KNOWN_LEADS = tuple(dialect.leads_in_after for dialect in WELL_KNOWN if dialect.leads_in_after)


class PromptState(StrEnum):
    OPEN = "open"  # the output begins as reasoning
    CLOSED = "closed"  # the output begins as the answer
    UNDECIDED = "undecided"  # the model picks


def read_prompt(prompt: str, dialect: Dialect | None = None) -> tuple[PromptState, Dialect | None]:
    """The prompt's state and the dialect to read the output in. Well-known markers count where `dialect`'s don't."""
    ending = prompt[-_ENDING:].rstrip()
    may_be_well_known = ending.endswith(_WELL_KNOWN_MARKERS) or any(lead in ending for lead in _WELL_KNOWN_LEADS)
    for candidate in (dialect, *(WELL_KNOWN if may_be_well_known else ())):
        if candidate and (state := _state(ending, candidate)):
            return state, candidate
    return PromptState.OPEN if dialect and dialect.begins_open else PromptState.UNDECIDED, dialect


def prefill_of(prompt: str, dialect: Dialect | None = None) -> str:
    """The end of the prompt that the template wrote in the model's place: a marker, or a whole closed block."""
    ending = prompt[-_ENDING:]
    state, dialect = read_prompt(ending, dialect)
    if dialect is None or state is PromptState.UNDECIDED:
        return ""
    start = max(ending.rfind(marker) for marker in dialect.starts)
    if state is PromptState.OPEN:
        is_prefilled = dialect.leads_in_after or ending.rstrip().endswith(dialect.starts)
        return ending[start:] if start >= 0 and is_prefilled else ""
    if start >= 0 and ending.count(dialect.end, start) == 1:
        return ending[start:]
    return ending[max(ending.rfind(marker) for marker in dialect.ends + dialect.answer_starts) :]


def echoes_of(prompt: str, dialect: Dialect | None = None) -> list[str]:
    """What a server may take for the prefill: that, or more of the turn's header, from one of its tags on."""
    if not (prefill := prefill_of(prompt, dialect)):
        return []
    header = prompt[-len(prefill) - _TURN_HEADER : -len(prefill)]
    return [prefill, *(header[start:] + prefill for start, character in enumerate(header) if character in "<[")]


def _state(ending: str, dialect: Dialect) -> PromptState | None:
    if ending.endswith(dialect.starts):
        return PromptState.OPEN
    if dialect.leads_in_after and dialect.leads_in_after in ending:
        turn = ending.rpartition(dialect.leads_in_after)[2].lstrip()
        if turn.startswith(dialect.starts) and not any(end in turn for end in dialect.ends):
            return PromptState.OPEN
    if ending.endswith(dialect.answer_starts):
        return PromptState.CLOSED
    if not dialect.channels:
        return PromptState.CLOSED if ending.endswith(dialect.ends) else None
    # The user's message has the same end marker, so only a whole empty thought closes.
    for markers in dialect.headers, dialect.ends, dialect.starts, dialect.headers:
        marker = next((marker for marker in markers if ending.endswith(marker)), None)
        if marker is None and markers is not dialect.headers:
            return None
        ending = ending.removesuffix(marker or "").rstrip()
    return PromptState.CLOSED if marker else None
