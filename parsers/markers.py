"""Find literal markers in text that arrives in pieces."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

BLANK = " \t\r\n"
MAX_BLANK = 1024  # a longer run of whitespace beside a marker is text

#: Matches nothing. It begins with a literal, since `re` scans text quickly only where each alternative does.
NEVER = "<(?!)"

_BLANK_RUN = re.compile(f"[{BLANK}]{{1,{MAX_BLANK}}}")


@lru_cache(maxsize=512)
def search_for(pattern: str) -> Callable[[str], object]:
    """An empty pattern finds nothing."""
    return re.compile(pattern or NEVER, re.S).search


class Markers:
    """A set of literal strings.

    Both searches give the marker, None when there is none, or "" when the text ends before that can be
    told. With `final`, no more text will come, so they never give "".
    """

    def __init__(self, markers: Iterable[str]) -> None:
        longest_first = sorted(set(markers), key=len, reverse=True)
        self._whole = re.compile("|".join(map(re.escape, longest_first)) or NEVER)
        #: A pattern for the characters that a marker can begin with.
        self.initials = "|".join(sorted({re.escape(marker[0]) for marker in longest_first})) or NEVER
        self._initial = re.compile(self.initials)
        self._beginnings = {marker[:size] for marker in longest_first for size in range(len(marker))}
        self._longest = len(longest_first[0]) if longest_first else 0

    def __bool__(self) -> bool:
        return self._longest > 0

    def none_in(self, text: str) -> bool:
        return self._whole.search(text) is None

    def at(self, text: str, position: int, final: bool) -> str | None:
        may_be_incomplete = not final and len(text) - position < self._longest
        if may_be_incomplete and text[position:] in self._beginnings:
            return ""
        match = self._whole.match(text, position)
        return match[0] if match else None

    def search(self, text: str, position: int, final: bool) -> tuple[int, str | None]:
        """The first marker from `position` on and where it begins, which is the text's length if nowhere."""
        while initial := self._initial.search(text, position):
            position = initial.start()
            if (marker := self.at(text, position, final)) is not None:
                return position, marker
            position += 1
        return len(text), None


def at_end(characters: Iterable[str]) -> str:
    """A pattern for a text's last character. It is quicker than one with a set: see `NEVER`."""
    return "|".join(rf"{re.escape(character)}\Z" for character in characters)


def skip_blank(text: str, position: int) -> int:
    return match.end() if (match := _BLANK_RUN.match(text, position)) else position


def back_over_blank(text: str, floor: int, position: int) -> int:
    if position == floor or text[position - 1] not in BLANK:
        return position
    floor = max(floor, position - MAX_BLANK)
    return floor + len(text[floor:position].rstrip(BLANK))
