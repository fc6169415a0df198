"""Tell an end marker that the model quotes, as in `</think>`, from one that it means."""

import re

REACH = 64
_TICKS = re.compile("`+")
_TICK_OR_BREAK = re.compile("[`\n]")


class Backticks:
    """Counts the single backticks on the current line of a thought."""

    __slots__ = ("_odd", "_run")

    def __init__(self) -> None:
        self._odd = False
        self._run = 0  # backticks at the very end, which the next piece may extend

    @property
    def unbalanced(self) -> bool:
        return self._odd != (self._run == 1)

    @property
    def at_rest(self) -> bool:
        """Text without a backtick would change nothing."""
        return not (self._odd or self._run)

    def feed(self, text: str) -> None:
        if self.at_rest and "`" not in text:
            return
        if "\n" in text:
            self._odd, self._run, text = False, 0, text[text.rindex("\n") + 1 :]
        # Two backticks stand for any longer run.
        text, self._run = "`" * min(self._run, 2) + text, 0
        for run in _TICKS.finditer(text):
            if run.end() == len(text):
                self._run = len(run[0])
            elif len(run[0]) == 1:
                self._odd = not self._odd


def quote_closes(text: str, position: int, final: bool) -> bool | None:
    """Whether a backtick soon after `position` closes a quotation. None if more text is needed to tell."""
    found = _TICK_OR_BREAK.search(text, position, position + REACH)
    if found is None:
        return False if final or len(text) >= position + REACH else None
    if found[0] == "\n":
        return False
    if found.end() == len(text):
        return True if final else None
    return not text[found.end()].isalnum()
