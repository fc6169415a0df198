"""One choice's deltas in one leg, turned into pieces: filters, rejoining, the splitter."""

from ...parsers import Piece, Splitter
from ...parsers.filters import EchoFilter, TokenFilter
from ...parsers.prompt import prefill_of
from ...parsers.rejoin import Rejoiner
from ...parsers.splitter import Constraint
from ...templates.prefill import Prefill
from ..adapters.base import Adapter, Reading, forces_call
from ..jsonio import Json
from ..models.model import Prompt
from ..planning.constraints import constraint_of


class Decoder:
    def __init__(
        self, upstream: Adapter, body: Json, reading: Reading, prompt: Prompt, prefill: Prefill | None, promote: bool
    ) -> None:
        self.prompt = prompt
        self.constraint: Constraint | None = constraint_of(body) or ("json" if forces_call(body) else None)
        self.saw_call = self.saw_reasoning = False
        binding = self.constraint if self.constraint and not upstream.delays_grammar(body) else None
        splitter = Splitter(prompt.dialect, prompt.state, constraint=binding, promote=promote)
        if self.constraint:
            splitter.constrain()
        if prefill and (prefill.answer or (prefill.reasoning and not prefill.closed)):
            splitter.resume(prefill.reasoning, prefill.answer)
        self.rejoiner = Rejoiner(splitter, prompt.state, reading.habits, json_expected=self.constraint == "json")
        self._echo = EchoFilter(prefill_of(prompt.ending, prompt.dialect)) if reading.echoes else None
        self._noise = TokenFilter(reading.exposed) if reading.exposed or reading.trail else None
        self._reasoning_noise = TokenFilter(reading.exposed) if reading.exposed else None
        self.trail = reading.trail(prompt.dialect, prompt.state, self._noise) if reading.trail and self._noise else None

    @property
    def is_direct(self) -> bool:
        """Content would reach the splitter just as it is."""
        return self.rejoiner.is_idle and not (self._echo or self._noise)

    def decode(self, message: Json, *, whole: bool, last: bool) -> list[Piece]:
        """Takes the fields that the proxy owns out of `message`."""
        message.pop("role", None)
        content = message.pop("content", None) if isinstance(message.get("content"), str | None) else ""
        named = message.pop("reasoning_content", None), message.pop("reasoning", None)
        reasoning = next((text for text in named if text and isinstance(text, str)), "")
        calls = message.pop("tool_calls", None)
        calls = [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
        self.saw_call |= bool(calls)
        self.saw_reasoning |= bool(reasoning)
        reasoning, content = self._filtered(reasoning, content or "", flush=last or bool(calls))
        pieces = (self.rejoiner.feed_whole if whole else self.rejoiner.feed)(reasoning, content)
        for call in calls:
            pieces += self.rejoiner.call(call)
        return pieces

    def _filtered(self, reasoning: str, content: str, flush: bool) -> tuple[str, str]:
        for stage in self._echo, self._noise:
            if stage:
                content = stage.feed(content) + (stage.flush() if flush else "")
        if noise := self._reasoning_noise:
            reasoning = noise.feed(reasoning) + (noise.flush() if flush or content else "")
        return reasoning, content
