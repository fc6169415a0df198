"""Find delimiters by comparing texts."""

import re
import unicodedata
from itertools import accumulate, takewhile

TAG = re.compile(r"<[^<>\n]+>|\[/?\w+(?:=[^\[\]\n]+)?\]")
_UNIT = re.compile(rf"{TAG.pattern}|\{{\w+\}}|\w+|.", re.S)  # never cut in two


def shared_start(first: str, second: str) -> str:
    return "".join(_shared(_UNIT.findall(first), _UNIT.findall(second)))


def shared_end(first: str, second: str) -> str:
    return "".join(_shared(_UNIT.findall(first)[::-1], _UNIT.findall(second)[::-1])[::-1])


def _shared(first: list[str], second: list[str]) -> list[str]:
    return [unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]


def divide(before: str, between: str, after: str) -> tuple[str, str, str]:
    """Given the texts around two items, cut `between` into an item's end, a separator and an item's start.

    The end is what `after` also begins with, and the start is what `before` also ends with.
    """
    end, start = len(shared_start(between, after)), len(between) - len(shared_end(before, between))
    if end > start:  # both claim the same text, because delimiters resemble each other
        places = [place for place in accumulate(map(len, _UNIT.findall(between)), initial=0) if start <= place <= end]
        natural = [place for place in places if _is_boundary(between, place)]
        if between.startswith(after):  # nothing but an item's end follows the last one
            natural.append(end)
        if between.endswith(before):
            natural.append(start)
        end = start = natural[0] if natural else places[(len(places) - 1) // 2]
    return between[:end], between[end:start], between[start:]


def _is_boundary(text: str, place: int) -> bool:
    if not place:
        return False
    last = text[place - 1]
    is_closing_bracket = last != "}" and unicodedata.category(last) in ("Pe", "Pf")
    ends_tag = last == ">" or is_closing_bracket
    return ends_tag or text[place : place + 1].isspace()


def closers_for(opening: str, text: str) -> tuple[str, str]:
    """Cut `text` after as many tags as `opening` has. What is left can close nothing that it opened."""
    count, found = len(TAG.findall(opening)), list(TAG.finditer(text))
    if len(found) <= count:
        return text.rstrip(), ""
    place = found[count - 1].end() if count else found[0].start()
    return text[:place].rstrip(), text[place:]
