"""Read the chunks of one upstream reply into its choices."""

from collections.abc import Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from ..adapters import fields
from ..errors import broken_reply, upstream_error
from ..jsonio import Json
from ..models.prompt import Prompt
from ..planning.plan import Plan
from .choice import Choice
from .events import Aside, Ending, Event, Update
from .questions import Asking, Compute, FindPrompt
from .sources import Delta, Reading, reader_for
from .usage import Meter

_LONG_TEXT = 1 << 13  # dense markup takes microseconds a character
_ending_of = attrgetter("ending")


def reports_error(chunk: Json) -> bool:
    return bool(chunk.get("error")) or (chunk.get("object") == "error" and chunk.get("choices") is None)


def _objects_in(part: Json) -> list[Json]:
    """But for logprobs, which are many, and have a stage that hides them."""
    values = [value for key, value in part.items() if not key.endswith("logprobs")]
    values += [item for value in values if isinstance(value, list) for item in value]
    return [value for value in values if isinstance(value, dict)]


def _without_usage(envelope: Json) -> Json:
    return {key: value for key, value in envelope.items() if key not in ("usage", "choices")}


class Observer:
    """Is shown what the upstream sent, before the proxy changes it."""

    def see_prompt(self, prompt: Prompt) -> None: ...

    def see_chunk(self, chunk: Json) -> None: ...

    def see_delta(self, index: int, delta: Delta) -> None:
        """What a choice's source has made of a chunk."""


class ReplyReader:
    """`continued` is the paused choice that this reply goes on with. A first reply's choices are made as they come."""

    def __init__(
        self,
        plan: Plan,
        reading: Reading,
        prompt: Prompt | None,
        spelling: Mapping[int, str],
        continued: Choice | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.reading, self.prompt = reading, prompt
        self._plan, self._spelling, self._continued, self._observer = plan, spelling, continued, observer
        self.meter = Meter(reading)
        #: By the upstream's index.
        self.choices: dict[int, Choice] = {}
        #: The last chunk that had choices.
        self.envelope: Json = {}
        #: The keys that the client must not see. A later request's prompt holds the thought.
        self.private = reading.private + (fields.PROMPT_IN_REPLY if continued else ())
        self.private += fields.REVEALING if plan.hidden else ()

    @property
    def all_ended(self) -> bool:
        return len(self.choices) >= self.reading.choices and all(map(_ending_of, self.choices.values()))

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
        is_error, entries = reports_error(chunk), chunk.pop("choices", None)
        if is_error:
            raise upstream_error(None, chunk)
        if self.prompt is None and entries:
            self.prompt = self._prompt_in(chunk) or (yield FindPrompt())
        self.drop_private(chunk)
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
                events += self._after_the_end(choice, chunk, entry)
                continue
            delta = yield from choice.reader.read(entry, tokens or self.meter.of_sole_choice)
            self.drop_private(entry)
            if delta.others:
                self.drop_private(delta.others)
            if self._observer:
                self._observer.see_delta(choice.index, delta)
            if len(delta.reasoning) + sum(map(len, delta.text)) > _LONG_TEXT:
                events.append((yield Compute(partial(choice.take, chunk, entry, delta, tokens))))
            else:
                events.append(choice.take(chunk, entry, delta, tokens))
            if self.meter.timings and choice.ending is Ending.STOPPED:
                chunk["timings"] = self.meter.timings

    def flush(self) -> list[Event]:
        """The reply is over, so a choice that has not ended is broken."""
        return [choice.end(_without_usage(self.envelope)) for choice in self.choices.values() if not choice.ending]

    def drop_private(self, part: Json) -> None:
        for key in self.private:
            part.pop(key, None)
        if self._plan.hidden:  # a gateway repeats the server's fields inside one of its own
            for inner in _objects_in(part):
                self.drop_private(inner)

    def _after_the_end(self, choice: Choice, chunk: Json, entry: Json) -> list[Event]:
        """A delta's other fields may follow the finish reason, as SGLang's hidden states do."""
        if choice.ending is not Ending.FINISHED:
            return []
        others = choice.reader.unpack(entry).others
        self.drop_private(others)
        return [Update(_without_usage(chunk), {"index": choice.index}, others, [])] if any(others.values()) else []

    def _prompt_in(self, chunk: Json) -> Prompt | None:
        text = chunk.get(self.reading.prompt_key or "")
        return Prompt.of(text, self._plan.dialect, "upstream") if isinstance(text, str) else None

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
        reader = reader_for(self.reading, prompt, self._spelling, keeps_stop=plan.keeps_stop_string)
        if self._continued is None:
            return Choice(index, plan, self.reading, prompt, reader)
        if self.choices:
            raise broken_reply("sent more choices than it was asked for")
        self._continued.go_on(self.reading, prompt, reader)
        return self._continued
