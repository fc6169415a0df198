"""Token counts: what each upstream reply says, and what the whole turn adds up to."""

from collections.abc import Collection
from typing import Any

from ...templates.chat import object_at, string_at
from ..jsonio import Json
from .choice import Choice
from .events import Ending
from .questions import Asking, Count
from .sources import Reading


class Meter:
    """Collects the counts in one upstream reply."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        #: The server's own total, and its last running figures.
        self.total: Json | None = None
        self.running: Json | None = None
        #: The chunk without choices that brought the total. It is sent last.
        self.closing: Json | None = None
        #: The latest `timings`, for a choice that the proxy stops before the chunk that would have them.
        self.timings: Json | None = None

    @property
    def of_sole_choice(self) -> int | None:
        """Its tokens, where the total has come by now."""
        return _made(self.total) if self.total and self._reading.choices == 1 else None

    def take(self, chunk: Json, entries: list[Any]) -> int | None:
        """Reads a chunk whose choices are `entries`. Returns the tokens that they have used, if it says."""
        reading, running = self._reading, None
        if reading.counts_key == "timings":
            self.timings = chunk.get("timings")
            running = usage_in(self.timings)
            if not any(string_at(entry, "finish_reason") for entry in entries):  # the last chunk always has them
                self.drop_counts(chunk)
        elif reading.counts_key:
            running = chunk["usage"] if "usage" in chunk and _made(chunk["usage"]) is not None else None
            self.drop_counts(chunk)
        self.running = running or self.running
        if chunk.get("usage"):
            # Such a server has a choice's usage in its last chunk only on the completions route.
            self._add(chunk.pop("usage") if reading.usage_per_choice and reading.streams else chunk["usage"])
        return running["completion_tokens"] if running else None

    def drop_counts(self, chunk: Json) -> bool:
        """Takes out the running counts that only the proxy has asked for. Whether there were any."""
        reading = self._reading
        if reading.fingerprint:
            chunk["system_fingerprint"] = reading.fingerprint
        return bool(reading.counts_key and not reading.shows_counts and chunk.pop(reading.counts_key, None))

    def take_closing(self, chunk: Json) -> bool:
        """Keeps a chunk without choices, if it has the usage."""
        if not isinstance(usage := chunk.get("usage"), dict):
            return False
        self._add(usage)
        self.closing = chunk
        return True

    def _add(self, usage: Json) -> None:
        if self._reading.usage_per_choice and (earlier := _made(self.total)):
            made = earlier + (_made(usage) or 0)
            usage |= {"completion_tokens": made, "total_tokens": usage.get("prompt_tokens", 0) + made}
        self.total = usage


def usage_in(timings: object) -> Json | None:
    """llama-server's `timings`, as usage."""
    if not isinstance(timings, dict):
        return None
    cached = timings.get("cache_n", 0)
    return {
        "prompt_tokens": cached + timings.get("prompt_n", 0),
        "completion_tokens": timings.get("predicted_n", 0),
        "prompt_tokens_details": {"cached_tokens": cached},
    }


def _made(usage: object) -> int | None:
    made = usage.get("completion_tokens") if isinstance(usage, dict) else None
    return made if isinstance(made, int) else None


def turn_usage(first: Meter, choices: Collection[Choice], *, continued: bool) -> Asking[Json | None]:
    """`first` is the meter of the turn's first request, and `continued` says that others followed."""
    usage = first.total
    if continued or Ending.STOPPED in [choice.ending for choice in choices]:
        # The server's total is missing, or counts text that nobody got.
        usage = _counted(first, choices) or (None if continued else usage)
    if not isinstance(usage, dict):
        return None
    if (tokens := (yield from _reasoning_tokens(choices, usage))) is not None:
        details = object_at(usage, "completion_tokens_details")
        usage["completion_tokens_details"] = details | {"reasoning_tokens": tokens}
        if "reasoning_tokens" in usage:  # some servers say it twice
            usage["reasoning_tokens"] = tokens
    return usage


def _counted(first: Meter, choices: Collection[Choice]) -> Json | None:
    if first.running is None:
        return None
    prompt, made = first.running.get("prompt_tokens", 0), sum(choice.tokens for choice in choices)
    kept = {key: value for key, value in first.running.items() if key == "prompt_tokens_details" and value}
    if "reasoning_tokens" in first.running:  # a server that always says it, also where there are none
        kept |= {"reasoning_tokens": 0, "completion_tokens_details": {"reasoning_tokens": 0}}
    return {"prompt_tokens": prompt, "completion_tokens": made, "total_tokens": prompt + made} | kept


def _reasoning_tokens(choices: Collection[Choice], usage: Json) -> Asking[int | None]:
    """None leaves the server's count, or the lack of one."""
    servers = object_at(usage, "completion_tokens_details").get("reasoning_tokens")
    thinkers = [choice for choice in choices if choice.record.thought_length > 0]
    if not thinkers:
        knew_markers = any(choice.decoder.server_split or choice.decoder.splitter.dialect for choice in choices)
        return 0 if servers and knew_markers else None
    if servers:
        return None
    if all(choice.thought_tokens for choice in thinkers):  # not where only the last chunk has a count
        return sum(choice.thought_tokens for choice in thinkers)
    total = 0
    for choice in thinkers:
        if not choice.record.thought or (count := (yield Count(str(choice.record.thought)))) is None:
            return None
        total += count
    limit: int = usage.get("completion_tokens") or total
    return min(total, limit)
