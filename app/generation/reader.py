"""Read the chunks of one upstream reply into its choices."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from ..adapters import Adapter, fields
from ..adapters.reading import Asking, FindPrompt
from ..errors import broken_reply, upstream_error
from ..jsonio import Json
from ..models.model import Prompt
from ..planning.plan import Plan
from ..planning.upstream_request import UpstreamRequest
from .choice import Choice
from .decoder import Decoder
from .events import Aside, Ending, Event
from .usage import Meter

_ending_of = attrgetter("ending")


class Observer:
    """Is shown what the upstream sent, before the proxy changes it."""

    def see_prompt(self, prompt: Prompt) -> None: ...

    def see_chunk(self, chunk: Json) -> None: ...

    def see_fed(self, index: int, message: Json) -> None:
        """A choice's delta or message as its decoder gets it, with the text that the adapter has recovered."""


class Reader:
    """`continued` is the paused choice that this reply goes on with. A first reply's choices are made as they come."""

    def __init__(
        self,
        plan: Plan,
        adapter: Adapter,
        request: UpstreamRequest,
        prompt: Prompt | None,
        continued: Choice | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.request, self.prompt = request, prompt
        self._plan, self._adapter, self._continued, self._observer = plan, adapter, continued, observer
        self.meter = Meter(adapter, request)
        #: By the upstream's index.
        self.choices: dict[int, Choice] = {}
        #: The last chunk that had choices.
        self.envelope: Json = {}
        #: The keys that the client must not see. A later request's prompt holds the thought.
        self.private = request.reading.private + (fields.PROMPT_IN_REPLY if continued else ())
        self._expected = request.body["n"] if type(request.body.get("n")) is int else 1
        #: A choice's end, put off because its decoder needs the count of tokens in the next chunk.
        self._held_end: Callable[[], Event] | None = None

    @property
    def all_ended(self) -> bool:
        return len(self.choices) >= self._expected and all(map(_ending_of, self.choices.values()))

    @property
    def any_ended(self) -> bool:
        return any(map(_ending_of, self.choices.values()))

    @property
    def has_paused(self) -> bool:
        return Ending.PAUSED in map(_ending_of, self.choices.values())

    def read(self, chunk: Any, events: list[Event]) -> Asking[None]:
        """Adds to `events`. Raises ApiError if the chunk reports an error, or makes no sense."""
        if not isinstance(chunk, dict):
            raise broken_reply("sent an event that is not a JSON object")
        if self._observer:
            self._observer.see_chunk(chunk)
        if self._held_end:
            for choice in self.choices.values():
                yield from choice.decoder.check_count(chunk)
            events += self._release()
        entries = chunk.pop("choices", None)
        if chunk.get("error") or (entries is None and chunk.get("object") == "error"):
            raise upstream_error(None, chunk)
        if self.prompt is None and entries:
            self.prompt = self._prompt_in(chunk) or (yield FindPrompt())
        for key in self.private:
            chunk.pop(key, None)
        if not entries:
            if not self.meter.take_closing(chunk):
                events.append(Aside(chunk))
            return
        if not isinstance(entries, list):
            raise broken_reply("sent choices that are not a list")
        self.envelope, tokens = chunk, self.meter.take(chunk, entries)
        for entry in entries:
            choice = self._choice_of(entry)
            if choice.ending:
                continue
            yield from choice.decoder.prepare(chunk, entry)
            for key in self.private:
                entry.pop(key, None)
            if self._observer and isinstance(message := entry.get("delta") or entry.get("message"), dict):
                self._observer.see_fed(choice.index, message)
            if choice.decoder.awaits_count:
                self._held_end = partial(choice.take, chunk, entry, tokens)
                continue
            events.append(choice.take(chunk, entry, tokens))
            if self.meter.timings and choice.ending is Ending.STOPPED:
                chunk["timings"] = self.meter.timings

    def flush(self) -> list[Event]:
        """The reply is over, so a choice that has not ended is broken."""
        envelope = {key: value for key, value in self.envelope.items() if key not in ("usage", "choices")}
        return self._release() + [choice.end(dict(envelope)) for choice in self.choices.values() if not choice.ending]

    def _release(self) -> list[Event]:
        end, self._held_end = self._held_end, None
        return [end()] if end else []

    def _prompt_in(self, chunk: Json) -> Prompt | None:
        text = chunk.get(self.request.reading.prompt_key or "")
        return Prompt.of(text, self._adapter.profile.dialect, "upstream") if isinstance(text, str) else None

    def _choice_of(self, entry: object) -> Choice:
        index = entry.get("index", 0) if isinstance(entry, dict) else None
        if type(index) is not int:
            raise broken_reply("sent a choice that is not an object with a whole-number index")
        if index not in self.choices:
            self.choices[index] = self._begin(index)
        return self.choices[index]

    def _begin(self, index: int) -> Choice:
        plan, prompt = self._plan, self.prompt
        assert prompt
        if self._observer and not self.choices:
            self._observer.see_prompt(prompt)
        decoder = Decoder(plan, self._adapter, self.request, prompt)
        if self._continued is None:
            return Choice(index, plan, self._adapter, prompt, decoder)
        if self.choices:
            raise broken_reply("sent more choices than it was asked for")
        self._continued.go_on(decoder)
        return self._continued
