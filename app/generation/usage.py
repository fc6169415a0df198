"""Token counts: what each upstream reply says, and what the whole turn adds up to."""

from collections.abc import Collection
from typing import Any

from ..adapters import Adapter
from ..adapters.reading import CHAT, Asking, Count
from ..jsonio import Json, dig
from ..planning.upstream_request import UpstreamRequest
from .choice import Choice
from .events import Ending


class Meter:
    """Collects the counts in one upstream reply."""

    def __init__(self, adapter: Adapter, request: UpstreamRequest) -> None:
        self._adapter, self._request = adapter, request
        #: The server's own total, and its last running figures.
        self.total: Json | None = None
        self.running: Json | None = None
        #: The chunk without choices that brought the total. It is sent last.
        self.closing: Json | None = None
        #: The latest `timings`, for a choice that the proxy stops before the chunk that would have them.
        self.timings: Json | None = None

    def take(self, chunk: Json, entries: list[Any]) -> int | None:
        """Reads a chunk whose choices are `entries`. Returns the tokens that they have used, if it says."""
        request, running = self._request, None
        if request.metered:
            self.timings = chunk.get("timings")
            is_last = any(dig(entry, "finish_reason") for entry in entries)
            running = self._adapter.take_running_usage(chunk, request.meter_keys, is_last=is_last)
            self.running = running or self.running
        if usage := chunk.get("usage"):
            self.total = usage
            if request.reading.route != CHAT:
                del chunk["usage"]  # it covers this request alone, not the turn
        return running["completion_tokens"] if running else None

    def take_closing(self, chunk: Json) -> bool:
        """Keeps a chunk without choices, if it has the usage."""
        if not isinstance(usage := chunk.get("usage"), dict):
            return False
        if self.closing and self.total and self._adapter.traits.usage_per_choice:
            made = usage.get("completion_tokens", 0) + self.total.get("completion_tokens", 0)
            usage |= {"completion_tokens": made, "total_tokens": usage.get("prompt_tokens", 0) + made}
        self.total, self.closing = usage, chunk
        return True


def turn_usage(first: Meter, choices: Collection[Choice], *, continued: bool) -> Asking[Json | None]:
    """`first` is the meter of the turn's first request, and `continued` says that others followed."""
    usage = first.total
    if continued or any(choice.ending is Ending.STOPPED for choice in choices):
        # The server's total is missing, or counts text that nobody got.
        usage = _counted(first, choices) or (None if continued else usage)
    if not isinstance(usage, dict):
        return None
    if (tokens := (yield from _reasoning_tokens(first, choices, usage))) is not None:
        details = usage.get("completion_tokens_details")
        usage["completion_tokens_details"] = (details if isinstance(details, dict) else {}) | {
            "reasoning_tokens": tokens
        }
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


def _reasoning_tokens(first: Meter, choices: Collection[Choice], usage: Json) -> Asking[int | None]:
    """None leaves the server's count, or the lack of one."""
    servers = dig(usage, "completion_tokens_details", "reasoning_tokens")
    thinkers = [choice for choice in choices if choice.record.thought]
    if not thinkers:
        knew_markers = any(choice.decoder.server_split or choice.decoder.splitter.dialect for choice in choices)
        return 0 if servers and knew_markers else None
    if servers:
        return None
    if first.running:
        return sum(choice.thought_tokens for choice in thinkers)
    total = 0
    for choice in thinkers:
        if (count := (yield Count(str(choice.record.thought)))) is None:
            return None
        total += count
    limit: int = usage.get("completion_tokens") or total
    return min(total, limit)
