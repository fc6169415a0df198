"""Special tokens that show in the text only because the proxy asked for the markers among them."""

import re
from dataclasses import dataclass

from .filters import TokenFilter

_LONGEST = 48
#: How special tokens tend to look: <|im_end|>, <turn|>, <｜User｜>, [|endofturn|], and a few by name.
SPECIAL_SHAPE = re.compile(
    r"[<\[][|｜][^\s<>\[\]]{1,40}[>\]]|<[^\s<>|]{1,40}\|>|<(?:/s|eos|end_of_turn|\w+:eos|SPECIAL_\d+)>|\[e~\["
)
_UNFINISHED_TAG = re.compile(r"(?:<[^\s<>]*>?|\[[^\s\[\]]*[\[\]]?)\Z")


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

    def may_be(self, tag: str) -> bool:
        """Whether text that is not listed would be noise if it were one token."""
        looks_special = self.is_incomplete and (tag in self.turn_ends or SPECIAL_SHAPE.fullmatch(tag))
        return bool(looks_special) and not any(tag in marker for marker in self.markers)


class NoiseFilter:
    """Drops noise from text in which the tokens' bounds do not show."""

    def __init__(self, noise: Noise) -> None:
        self._noise, self._listed, self._held = noise, TokenFilter(noise.tokens), ""

    @property
    def initials(self) -> frozenset[str]:
        """While nothing is held, text without these passes unchanged."""
        return self._listed.initials | frozenset("<[" if self._noise.is_incomplete else "")

    @property
    def holds_text(self) -> bool:
        return bool(self._held) or self._listed.holds_text

    def add(self, token: str) -> None:
        self._listed.add(token)

    def feed(self, text: str) -> str:
        text = self._held + self._listed.feed(text)
        tag = _UNFINISHED_TAG.search(text, max(0, len(text) - _LONGEST)) if self._noise.is_incomplete else None
        may_end_turn = tag and (tag[0][-1] not in ">]" or self._noise.may_be(tag[0]))
        safe = tag.start() if tag and may_end_turn else len(text)
        self._held = text[safe:]
        return text[:safe]

    def flush(self, *, turn_ended: bool = False) -> str:
        """With `turn_ended`, the last thing that the model wrote may be its end-of-turn token."""
        text, self._held = self._held + self._listed.flush(), ""
        tag = _UNFINISHED_TAG.search(text) if turn_ended else None
        return text[: tag.start()] if tag and self._noise.may_be(tag[0]) else text
