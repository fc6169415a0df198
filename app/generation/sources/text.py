"""The event that every source gives, and the reader for replies that have the model's text as text."""

from collections.abc import Mapping

from msgspec import Struct

from ....parsers import Dialect
from ....parsers.filters import EchoFilter
from ....parsers.noise import SPECIAL_SHAPE, NoiseFinder
from ....parsers.prompt import echoes_of
from ...jsonio import Json
from ...models.prompt import Prompt
from ..questions import Asking, Count
from .messages import take_fields
from .request import Reading

ENDED_BY_MODEL = ("stop", "tool_calls", "function_call")
_MAX_TAGS_CHECKED = 16


class SpecialToken(str):
    """One that is no marker. It is dropped, unless it stands inside a call's argument."""


class Delta(Struct):
    """What one chunk brings of one choice."""

    #: What the model wrote. A server that splits has taken `reasoning` and `calls` out of it.
    text: list[str] = []
    reasoning: str = ""
    calls: list[Json] = []
    #: The other fields of the server's delta or message.
    others: Json = {}
    #: It is a whole response's, whose fields have no order.
    is_whole: bool = False
    finish: str | None = None
    #: The model itself has ended its turn, and no limit or stop string.
    ends_turn: bool = False
    stop_string: str | None = None
    #: The server has found a thought here, whether or not its split is used.
    was_split: bool = False
    #: The text turns out to begin inside a thought of this dialect, although the prompt seemed to open none.
    opened_in: Dialect | None = None

    @property
    def is_last(self) -> bool:
        return self.is_whole or bool(self.finish)


class TextReader:
    """Follows one choice through one reply. Reading takes the fields that the proxy owns out of the entry."""

    #: The text of each token, where the reader goes by `token_ids` and not by the server's text.
    spelling: Mapping[int, str] | None = None

    def __init__(self, reading: Reading, prompt: Prompt) -> None:
        self._reading, self._noise = reading, reading.noise
        self._echo = EchoFilter(echoes_of(prompt.ending, prompt.dialect) if reading.echoes else ())
        self._finders = (NoiseFinder(self._noise), NoiseFinder(self._noise)) if self._noise else ()
        self._checked_tags: set[str] = set()
        self._is_holding = bool(self._echo)  # a filter has text, or waits for some

    def unpack(self, entry: Json) -> Delta:
        """The entry as the server has sent it. This changes nothing in the reader."""
        is_whole = "delta" not in entry
        message = entry.pop("message" if is_whole else "delta", None)
        others = message if isinstance(message, dict) else {}
        reasoning, content, calls = take_fields(others)
        return Delta([content] if content else [], reasoning, calls, others, is_whole, was_split=bool(reasoning))

    def read(self, entry: Json, tokens: int | None) -> Asking[Delta]:
        """`tokens` is what the choice has used in this request, where the chunk says so."""
        delta = self.unpack(entry)
        if finish := entry.pop("finish_reason", None):
            is_cut_off = finish == "tool_calls" and self._is_at_limit(tokens)  # older servers hide that
            self._end(delta, entry, "length" if is_cut_off else finish)
        if self._passes_as_it_is(delta):
            return delta
        if self._noise.is_incomplete:
            yield from self._check_tags(delta)
        return self._filtered(delta, is_final=delta.is_last or bool(delta.calls))

    def flush(self) -> Delta:
        """What is still held, where the choice ends before the reply does."""
        return self._filtered(Delta(), is_final=True)

    # For the fast path

    @property
    def notable(self) -> str | None:
        """A pattern for the text that `read` must see. None while it must see all."""
        return None if self._is_holding else self._noise.in_text

    def passed(self, events: int) -> None:
        """So many have gone by unseen."""

    def _passes_as_it_is(self, delta: Delta) -> bool:
        return not (self._is_holding or self._noise.may_be_in("".join((delta.reasoning, *delta.text))))

    def _end(self, delta: Delta, entry: Json, finish: str) -> None:
        stop = entry.get(self._reading.stop_key or "")
        delta.finish, delta.stop_string = finish, stop if isinstance(stop, str) else None
        was_stopped = isinstance(stop, str) or stop in self._reading.stop_tokens
        delta.ends_turn = finish in ENDED_BY_MODEL and not was_stopped

    def _is_at_limit(self, tokens: int | None) -> bool:
        limit = self._reading.max_tokens
        return bool(tokens and limit and tokens >= limit)

    def _filtered(self, delta: Delta, *, is_final: bool) -> Delta:
        content = "".join(delta.text)
        if self._echo:
            content = self._echo.feed(content) + (self._echo.flush() if is_final else "")
        parts = [content]
        if self._finders:
            in_content, in_reasoning = self._finders
            if delta.reasoning or in_reasoning.holds_text:
                ends_turn = delta.ends_turn and not (content or in_content.holds_text)
                found = in_reasoning.feed(delta.reasoning, final=is_final or bool(content), turn_ended=ends_turn)
                delta.reasoning = "".join(found[::2])
            parts = in_content.feed(content, final=is_final, turn_ended=delta.ends_turn)
        delta.text = [SpecialToken(part) if place % 2 else part for place, part in enumerate(parts) if part]
        self._is_holding = bool(self._echo) or any(finder.holds_text for finder in self._finders)
        return delta

    def _check_tags(self, delta: Delta) -> Asking[None]:
        """What looks like a special token is one if the tokenizer makes a single token of it."""
        for text in delta.reasoning, *delta.text:
            for found in SPECIAL_SHAPE.finditer(text):
                is_turns_end = delta.finish and found.end() == len(text)  # the finder knows that by its place
                if not is_turns_end and self._is_unknown(tag := found[0]):
                    self._checked_tags.add(tag)
                    for finder in self._finders if (yield Count(tag)) == 1 else ():
                        finder.add(tag)

    def _is_unknown(self, tag: str) -> bool:
        if tag in self._checked_tags or tag in self._noise.tokens:
            return False
        return self._noise.may_be(tag) and len(self._checked_tags) < _MAX_TAGS_CHECKED
