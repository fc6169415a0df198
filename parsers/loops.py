"""Notice a thought that has fallen into exact repetition.

A loop is one passage, repeated without a difference up to the text's end. Only the last `WINDOW` characters are
kept, and they are looked at no more than once in `STRIDE`, so the cost per token is bounded.
"""

import re

MIN_REPEATS = 4
MIN_SPAN = 1500  # characters of repetition, for prose
MIN_DATA_SPAN = 12_000  # for tables, code, lists and numbers, which repeat for good reasons
WINDOW = 16_384
STRIDE = 256

_ANCHOR = 64  # characters at the text's end that are searched for earlier in it
# After words that are new, no loop can be complete sooner, since they would be part of it.
_LONG_STRIDE = MIN_SPAN - MIN_SPAN // MIN_REPEATS - _ANCHOR
_MAX_PERIODS = 16  # that are tried in one look
_LETTER = re.compile(r"[^\W\d_]")
_DATA_LINE = re.compile(r"\n(?:[ \t]{2}|\t|\||[-*+] |\d+[.)] )|[{};\[\]]\n")


class LoopWatch:
    def __init__(self) -> None:
        self._text = ""
        self._new: list[str] = []
        #: In characters.
        self.until_next_look = STRIDE
        self._in_fence = False
        self._ticks = ""  # backticks at the very end, which may yet become a fence

    def feed(self, text: str) -> bool:
        """Whether the text so far ends in a loop."""
        self._new.append(text)
        self.until_next_look -= len(text)
        if self.until_next_look > 0:
            return False
        new, self._new = "".join(self._new), []
        self._text = (self._text + new)[-WINDOW:]
        self._count_fences(new)
        has_recurred = self._text[-_ANCHOR:] in self._text[:-1]
        self.until_next_look = STRIDE if has_recurred else _LONG_STRIDE
        return has_recurred and self._ends_in_loop()

    def _count_fences(self, new: str) -> None:
        *fenced, rest = (self._ticks + new).split("```")
        self._in_fence ^= len(fenced) % 2 == 1
        self._ticks = rest[len(rest.rstrip("`")) :]

    def _ends_in_loop(self) -> bool:
        """Each earlier place at which the last words stand suggests a period."""
        text, anchor, end = self._text, self._text[-_ANCHOR:], len(self._text) - 1
        for _ in range(_MAX_PERIODS):
            if (found := text.rfind(anchor, 0, end)) < 0:
                return False
            period, end = len(text) - _ANCHOR - found, found + _ANCHOR - 1
            span = max(MIN_DATA_SPAN if self._is_data(text[-period:] * 3) else MIN_SPAN, MIN_REPEATS * period)
            if span <= len(text) and text[-span:-period] == text[period - span :]:
                return True
        return False

    def _is_data(self, passage: str) -> bool:
        """`passage` holds the period several times, since a period begins in the middle of a line."""
        sample = passage[:STRIDE]
        has_words = " " in sample or not sample.isascii()  # unlike CSV, base64 or DNA
        is_prose = has_words and 2 * len(_LETTER.findall(sample)) > len(sample)
        return self._in_fence or not is_prose or 2 * len(_DATA_LINE.findall(passage)) > passage.count("\n")
