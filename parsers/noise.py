"""Special tokens that show in the text only because the proxy asked for the markers among them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from .markers import Markers, search_for

_LONGEST = 48
#: How special tokens tend to look: <|im_end|>, <turn|>, <｜User｜>, [|endofturn|], and a few by name.
SPECIAL_SHAPE = re.compile(
    r"<[|｜][^\s<>\[\]]{1,40}[>\]]|\[[|｜][^\s<>\[\]]{1,40}[>\]]"  # apart, since a literal start is found faster
    r"|<[^\s<>|]{1,40}\|>|<(?:/s|eos|end_of_turn|\w+:eos|SPECIAL_\d+)>|\[e~\["
)
_LAST_TAG = re.compile(r"(?:<[^\s<>]*>?|\[[^\s\[\]]*[\[\]]?)\Z")

_markers = lru_cache(maxsize=64)(Markers)


@dataclass(frozen=True)
class Noise:
    #: Dropped wherever they stand.
    tokens: frozenset[str] = frozenset()
    #: Dropped where they end the output. Elsewhere they may be text.
    turn_ends: tuple[str, ...] = ()
    #: No tokenizer has listed the special tokens, so others are known by their shape.
    is_incomplete: bool = False
    #: What must stay although it may be a special token, or hold one.
    markers: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.tokens or self.is_incomplete)

    @cached_property
    def initials(self) -> frozenset[str]:
        """Text without these characters holds no noise."""
        unlisted = ("<", "[", *self.turn_ends) if self.is_incomplete else ()
        return frozenset(token[0] for token in (*self.tokens, *unlisted) if token)

    @cached_property
    def in_text(self) -> str:
        """A pattern for text that may hold noise. It is empty where none can."""
        return "|".join(map(re.escape, sorted(self.initials)))

    @cached_property
    def may_be_in(self) -> Callable[[str], object]:
        return search_for(self.in_text)

    @cached_property
    def as_token(self) -> str:
        """The same for a text that is known to be one token, so that the `[` in a line of code is passed over."""
        known = (*self.tokens, *self.turn_ends, *(["</s>"] if self.is_incomplete else []))
        return rf"\A(?:{self.in_text}).{{{min(map(len, known)) - 1}}}" if self.initials else ""

    def includes(self, token: str) -> bool:
        """Whether a text that is known to be one token is noise."""
        return token[:1] in self.initials and (token in self.tokens or self.may_be(token))

    def may_be(self, tag: str) -> bool:
        """Whether text that is not listed would be noise if it were one token."""
        looks_special = self.is_incomplete and (tag in self.turn_ends or SPECIAL_SHAPE.fullmatch(tag))
        return bool(looks_special) and not any(tag in marker for marker in self.markers)


class NoiseFinder:
    """Finds noise in text that arrives in pieces. It gives text and noise in turn, with text at both ends."""

    def __init__(self, noise: Noise) -> None:
        self._noise, self._tokens, self._markers = noise, noise.tokens, _markers(noise.tokens)
        self._held = ""

    @property
    def holds_text(self) -> bool:
        return bool(self._held)

    def add(self, token: str) -> None:
        if token not in self._tokens:
            self._tokens |= {token}
            self._markers = _markers(self._tokens)

    def feed(self, text: str, *, final: bool = False, turn_ended: bool = False) -> list[str]:
        """`final` holds nothing back. With `turn_ended`, the text may end in the model's end-of-turn token."""
        text, position, parts = self._held + text, 0, []
        while True:
            found, token = self._markers.search(text, position, final)
            if not token:
                break
            parts += [text[position:found], token]
            position = found + len(token)
        tag = _LAST_TAG.search(text, max(position, len(text) - _LONGEST)) if self._noise.is_incomplete else None
        if tag and final:
            if turn_ended and self._noise.may_be(tag[0]):
                self._held = ""
                return [*parts, text[position : tag.start()], tag[0], ""]
        elif tag:
            is_unfinished = tag[0][-1] not in ">]"
            if is_unfinished or self._noise.may_be(tag[0]):
                found = min(found, tag.start())
        self._held = text[found:]
        return [*parts, text[position:found]]
