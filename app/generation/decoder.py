"""One choice's deltas in one upstream reply, turned into pieces: filters, rejoining, the splitter."""

from ...parsers import Piece, Splitter
from ...parsers.filters import EchoFilter, TokenFilter
from ...parsers.prompt import prefill_of
from ...parsers.rejoin import Rejoiner
from ...parsers.splitter import REASONING, Constraint
from ..adapters import Adapter
from ..jsonio import Json
from ..models.model import Prompt
from ..planning.constraints import constraint_of, forces_call
from ..planning.upstream_request import UpstreamRequest
from .events import Update


class Decoder:
    def __init__(self, adapter: Adapter, request: UpstreamRequest, prompt: Prompt, *, promote: bool) -> None:
        body, reading, prefill = request.body, request.reading, request.prefill
        self.constraint: Constraint | None = constraint_of(body) or ("json" if forces_call(body) else None)
        binding = self.constraint if self.constraint and not adapter.delays_grammar(body) else None
        splitter = Splitter(prompt.dialect, prompt.state, constraint=binding, promote=promote)
        if self.constraint:
            splitter.constrain()
        if prefill and (prefill.answer or (prefill.reasoning and not prefill.closed)):
            splitter.resume(prefill.reasoning, prefill.answer)
        self._rejoiner = Rejoiner(splitter, prompt.state, reading.habits, json_expected=self.constraint == "json")
        self._echo = EchoFilter(prefill_of(prompt.ending, prompt.dialect) if reading.echoes else "")
        self._noise, self._reasoning_noise = TokenFilter(reading.exposed), TokenFilter(reading.exposed)
        self.rewriter = adapter.rewriter(body, reading, prompt.dialect, prompt.state, self._noise)
        #: Whether the server has split this reply itself.
        self.server_split = bool(self.rewriter and adapter.facts.parses)

    @property
    def splitter(self) -> Splitter:
        return self._rejoiner.splitter

    @property
    def overruled(self) -> bool:
        """The server's own split was found wrong."""
        return self._rejoiner.overruled

    @property
    def is_direct(self) -> bool:
        """Content would reach the splitter just as it is."""
        return self._rejoiner.is_idle and not (self._echo or self._noise or self.rewriter)

    def feed(self, update: Update, *, whole: bool, last: bool) -> None:
        """Takes the fields that the proxy owns out of the update's message, and gives it pieces in their place."""
        reasoning, content, calls = _take_fields(update.message)
        self.server_split |= bool(reasoning)
        update.server_called, update.was_answering = bool(calls), self.splitter.answering
        reasoning, content = self._filtered(reasoning, content, flush=last or bool(calls))
        update.pieces = (self._rejoiner.feed_whole if whole else self._rejoiner.feed)(reasoning, content)
        for call in calls:
            update.pieces += self._rejoiner.call(call)
        update.thinking = self.splitter.thinking

    def flush(self, *, complete: bool) -> list[Piece]:
        """`complete`: the model itself ended the turn."""
        return self._rejoiner.finish(complete=complete)

    def held_thought(self) -> str:
        """Flush a thought that is being cut off. A call that it holds is left a draft."""
        return "".join(piece.text for piece in self.flush(complete=False) if piece.kind is REASONING)

    def _filtered(self, reasoning: str, content: str, flush: bool) -> tuple[str, str]:
        for content_filter in self._echo, self._noise:
            if content_filter:
                content = content_filter.feed(content) + (content_filter.flush() if flush else "")
        if noise := self._reasoning_noise:
            reasoning = noise.feed(reasoning) + (noise.flush() if flush or content else "")
        return reasoning, content


def _take_fields(message: Json) -> tuple[str, str, list[Json]]:
    message.pop("role", None)
    content = message.pop("content", None) if isinstance(message.get("content"), str | None) else ""
    named = message.pop("reasoning_content", None), message.pop("reasoning", None)
    reasoning = next((text for text in named if text and isinstance(text, str)), "")
    calls = message.pop("tool_calls", None)
    calls = [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    return reasoning, content or "", calls
