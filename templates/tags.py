"""The shapes that markers tend to have."""

import re
from itertools import takewhile

_BRACKETS = "<> [] {} () ◁▷ «» ‹› ⟦⟧ ⟨⟩ ⟪⟫ 〈〉 《》 【】 〔〕 〖〗 「」 『』"
_TAG = "|".join(
    rf"{o}+[^{o}{c}\n]{{1,60}}{c}+" for o, c in (map(re.escape, brackets) for brackets in _BRACKETS.split())
)
_UNIT = re.compile(rf"{_TAG}|\w+|.", re.S)
# A tag keeps the lower-case name after it and the address before it: <|channel|>final, to=user<|message|>
_PIECE = re.compile(rf"(?:\w+=\w+)?(?:{_TAG})(?:[a-z]+\b(?:{_TAG})?)?|(?:(?!{_TAG})[^\n])+")
_ROLE = re.compile("assistant|model|chatbot|role|header|turn|im_", re.I)
_OPPOSITES = (("start", "end"), ("begin", "end"), ("open", "close"), ("prefix", "suffix"), ("开始", "结束"))
_CLOSING = re.compile(r"/|\\|(?<![a-z])(end|close|stop|suffix|done)(?![a-z])|结束|終", re.I)


def shared_beginning(*texts: str) -> str:
    """The texts' common beginning, which never ends inside a tag or a word."""
    columns = zip(*map(_UNIT.findall, texts), strict=False)
    return "".join(units[0] for units in takewhile(lambda units: len(set(units)) == 1, columns))


def pieces(text: str) -> list[str]:
    """Cut text into what could be single markers: at line breaks and around tags."""
    return [piece for match in _PIECE.finditer(text) if (piece := match[0].strip())]


def last_piece(text: str) -> str:
    """The marker at the end of text that may begin with a role's header."""
    piece = (pieces(text) or [""])[-1]
    last = (_UNIT.findall(piece) or [""])[-1]
    return last if names_role(piece) and re.fullmatch(_TAG, last) else piece


def tags_in(text: str) -> list[str]:
    return re.findall(_TAG, text)


def name_of(marker: str) -> str:
    """A tag up to its attributes."""
    return marker.partition(" ")[0].rstrip(">]")


def names_role(marker: str) -> bool:
    return bool(_ROLE.search(marker))


def looks_closing(marker: str) -> bool:
    return bool(_CLOSING.search(marker))


def closers_of(opener: str) -> list[str]:
    """How the marker that closes `opener` would be spelled, the likeliest first."""
    swapped = [
        opener.replace(case(before), case(after))
        for before, after in _OPPOSITES
        for case in (str.lower, str.upper, str.title)
        if case(before) in opener
    ]
    lead = len(re.split(r"\w", opener, maxsplit=1)[0])
    return swapped + [opener[:i] + "/" + opener[i:] for i in range(min(lead, len(opener) - 1), 0, -1)]


def opener_of(closer: str) -> str | None:
    swapped = [
        closer.replace(case(after), case(before))
        for before, after in _OPPOSITES
        for case in (str.lower, str.upper, str.title)
    ]
    return next((opener for opener in (closer.replace("/", "", 1), *swapped) if closer in closers_of(opener)), None)
