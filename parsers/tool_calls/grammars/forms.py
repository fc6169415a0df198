"""A syntax's forms as expressions."""

import re

from ..syntax import PLACEHOLDER
from .rules import BLANK, Expression, literal, sequence

_FREE = {
    "id": r"[A-Za-z0-9_.:\u002d]{1,64}",
    "index": "[0-9]{1,6}",
    "number": "[0-9]{1,6}",
    "word": "[A-Za-z]{1,16}",
}
# Models vary the whitespace beside a tag, a bracket or a comma, and put some between two tags.
_JOINT = re.compile(r"(?<=[>\[\],])\s+|\s+(?=[<\[\]])|(?<=>)(?=<|\[\Z)|\A(?=<)|\A\s+\Z")


def form(text: str, *, is_exact: bool = False, **values: Expression) -> Expression:
    """A placeholder without a value stands for any that the model picks."""
    parts: list[Expression] = []
    for index, piece in enumerate([text] if is_exact else _JOINT.split(text)):
        parts += [BLANK] if index else []
        for position, part in enumerate(PLACEHOLDER.split(piece)):
            parts.append(values.get(part) or _FREE.get(part, _FREE["id"]) if position % 2 else literal(part))
    return sequence(*parts)


def lead_of(text: str) -> str:
    """The literal text that a form begins with, up to a placeholder or a line's end."""
    return PLACEHOLDER.split(text.strip())[0].partition("\n")[0]
