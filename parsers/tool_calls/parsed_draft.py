"""Give a thought its text back, where a server's parser has taken a call out of it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .syntax import CallSyntax
from .writing import call_opening, write_calls


@dataclass
class ParsedDraft:
    """Collects one call's fragments, which are in OpenAI's form."""

    syntax: CallSyntax
    #: The whitespace between the thought and the call.
    lead: str
    name: str
    fragments: list[str] = field(default_factory=list)

    def write(self) -> str:
        text = "".join(self.fragments)
        with suppress(ValueError, RecursionError):
            if isinstance(arguments := json.loads(text or "{}"), dict):
                return self.lead + write_calls(self.syntax, [(self.name, arguments)])
        return self.lead + call_opening(self.syntax, self.name) + text


def text_in(call: Any, key: str) -> str:
    """The name or the arguments in a fragment."""
    function = call.get("function") if isinstance(call, Mapping) else None
    text = function.get(key) if isinstance(function, Mapping) else None
    return text if isinstance(text, str) else ""
