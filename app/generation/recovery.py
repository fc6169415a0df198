"""Put the text that the model wrote in place of the fields that the server's parsers made of it."""

from ...parsers import Dialect, PromptState
from ...parsers.dialects import THINK, candidates
from ..adapters.exact_text import ExactText
from ..adapters.reading import Asking
from ..jsonio import Json
from ..models.model import Prompt
from .deltas import message_of, take_fields
from .events import ServerParse

_MAX_EARLY = 64  # characters that wait for the server's first word


class Recovery:
    """Follows one choice."""

    def __init__(self, exact: ExactText, prompt: Prompt) -> None:
        self.exact, self._dialect = exact, prompt.dialect
        #: The text could not be had, so from here on the fields must do.
        self.failed = False
        #: After an undecided prompt, the server has filed the output's start as reasoning although no marker opened it.
        self.thought_in: Dialect | None = None
        self._early: str | None = "" if prompt.state is PromptState.UNDECIDED and exact.is_beside_parse else None
        self._first_reasoning: str | None = None
        self._server_spoke = False

    @property
    def is_under_way(self) -> bool:
        return self._early is None and not (self.failed or self._server_spoke)

    def rewrite(self, entry: Json) -> Asking[ServerParse | None]:
        """Returns what the server had made of the text."""
        text = None if self.failed else (yield from self.exact.read(entry))
        message, whole = message_of(entry), "delta" not in entry
        if text is None:
            self.failed = True
            return None
        reasoning, content, calls = take_fields(message)
        if self._first_reasoning is None and (reasoning or content or calls):
            self._first_reasoning = reasoning
        if self._early is not None:
            text = self._hold_start(self._early + text, whole=whole, last=whole or bool(entry.get("finish_reason")))
        message["content"] = text
        if not self.exact.is_beside_parse:
            return None
        if content.isspace() and text.strip():  # whitespace that the server held back, as a call might follow
            content = ""
        # SGLang sends its own text a chunk ahead of the exact text.
        spoke = self._server_spoke or bool(reasoning or content)
        self._server_spoke = spoke and not text
        if not whole:
            return ServerParse(calls, is_silent=not spoke, has_reasoning=bool(reasoning))
        for dialect in candidates(self._dialect):
            content = content.partition(dialect.end)[2] if dialect.end in content else content
        return ServerParse(calls, is_silent=True, has_reasoning=bool(reasoning), answer=content.lstrip("\n"))

    def _hold_start(self, text: str, *, whole: bool, last: bool) -> str:
        """Hold the output's start until the server has filed it, which may show a thought with no start marker."""
        if not last and len(text) < _MAX_EARLY and (self._first_reasoning is None or not text.strip()):
            self._early = text
            return ""
        self._early, dialect = None, self._dialect or THINK
        filed, written = (self._first_reasoning or "").strip(), text.strip()
        is_marked = written.startswith(tuple(marker for d in candidates(self._dialect) for marker in d.markers))
        begins_alike = filed[: len(written)] == written[: len(filed)]
        if filed and begins_alike and not (is_marked or dialect.channels) and (not whole or dialect.end in text):
            self.thought_in = dialect
        return text
