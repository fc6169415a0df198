"""A reply that repeats a long prompt, as text and as token ids, is mostly that. Only the text's end is parsed."""

import re

from ..jsonio import Json, dumps, loads_strictly
from ..models.prompt import PROMPT_ENDING
from .events import HOLE

#: Bytes at the text's end that are kept.
KEPT = 4 * PROMPT_ENDING
_MARK = dumps(HOLE)
# Within a string each quotation mark follows a backslash, so none can follow a comma. This is quicker than bytes.find.
_NEXT_MEMBER = re.compile(b',"')


def parse_abridged(data: bytes, unwanted: list[str]) -> Json | None:
    """A chunk, where only the end of each `unwanted` string and nothing of each list of ids is left.

    None if that spares nothing, or if the chunk is not written as expected.
    """
    cuts = sorted(cut for key in unwanted if (cut := _cut_in(data, key)))
    if not cuts:
        return None
    parts, position = [], 0
    for start, end, mark, _ in cuts:
        parts += [data[position:start], mark]
        position = end
    try:
        chunk = loads_strictly(b"".join([*parts, data[position:]]))
        return chunk if all(_is_well_cut(chunk[key]) for *_, key in cuts) else None
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _cut_in(data: bytes, key: str) -> tuple[int, int, bytes, str] | None:
    """Where a cut begins and ends, what is put in its place, and its key."""
    name = b',"%b":' % key.encode()  # only where the server writes no spaces between members
    if (value := data.find(name) + len(name)) < len(name):
        return None
    if data.startswith(b'"', value):
        end = following.start() if (following := _NEXT_MEMBER.search(data, value)) else len(data)
        end = data.rfind(b" ", value, max(0, end - KEPT))  # a space is in no escape and no other character
        return (value, end, _MARK[:-1], key) if end > value else None
    end = data.find(b"]", value) if data.startswith(b"[", value) else -1
    return (value + 1, end, _MARK, key) if end - value > KEPT else None


def _is_well_cut(value: str | list[object]) -> bool:
    """The mark shows that the cut fell in this key, and not in another of the same name deeper down."""
    if isinstance(value, str):
        return value.startswith(HOLE) and len(value) >= len(HOLE) + PROMPT_ENDING
    return value == [HOLE]
