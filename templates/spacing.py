"""The whitespace around a thought's markers. A trained model goes astray when a thought is closed otherwise."""

from ..parsers import Dialect
from ..parsers.prompt import prefill_of
from .probes import ANSWER, THOUGHT

# Where nothing shows the template's way. It ends the sentence, and most models write it themselves.
_SAFE_BREAK = "\n"


def find_spacing(dialect: Dialect, past: str, prompts: list[str]) -> tuple[str, str]:
    """What goes before a thought, and between it and the answer.

    `past` is a prompt with a past thought in it, or empty. It beats what `prompts` prefill.
    """
    prefills = [prefill_of(prompt, dialect) for prompt in prompts]
    opened = next((text for text in prefills if text.rstrip() == dialect.start), None)
    closed = next((text for text in prefills if dialect.end in text), None)
    return _opening(dialect, past, opened, closed), _closing(dialect, past, opened, closed)


def _opening(dialect: Dialect, past: str, opened: str | None, closed: str | None) -> str:
    before, thought, _ = past.partition(THOUGHT)
    if thought and before.rstrip().endswith(dialect.start):
        return dialect.start + _last_blank(before)
    if opened:
        return opened
    if closed and closed.startswith(dialect.start):
        return dialect.start + _margins(dialect, closed)[0]
    # The model adds its own whitespace, but a marker that ends in a word must not run into a given thought.
    return dialect.start + (_SAFE_BREAK if dialect.start[-1].isalnum() else "")


def _closing(dialect: Dialect, past: str, opened: str | None, closed: str | None) -> str:
    wrapper = "".join(dialect.headers[:1] + dialect.answer_starts[:1])
    gap, answer, _ = past.partition(THOUGHT)[2].partition(ANSWER)
    if gap.lstrip().startswith(dialect.end):
        is_whole = answer and gap.rstrip().endswith(dialect.ends + dialect.answer_starts)
        return gap if is_whole else _first_blank(gap) + dialect.end + wrapper
    # A thought that begins on a line of its own also ends on one.
    after_start = _last_blank(opened or "")
    if closed is None:
        return ("" if dialect.channels else after_start or _SAFE_BREAK) + dialect.end + wrapper
    rest = closed[closed.index(dialect.end) :]
    if not rest.rstrip().endswith(dialect.answer_starts):
        rest = dialect.end + _first_blank(rest.removeprefix(dialect.end)) + wrapper
    return (_margins(dialect, closed)[1] or after_start) + rest


def _margins(dialect: Dialect, closed: str) -> tuple[str, str]:
    """The whitespace at each side within a closed block. An empty block has both in one run."""
    inside = closed.partition(dialect.end)[0].removeprefix(dialect.start)
    if inside.strip():
        return _first_blank(inside), _last_blank(inside)
    return inside[: (len(inside) + 1) // 2], inside[len(inside) // 2 :]


def _first_blank(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _last_blank(text: str) -> str:
    return text[len(text.rstrip()) :]
