"""Prometheus metrics. No label takes its value from a request, and one that is empty is absent to Prometheus."""

import os
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # where workers pool their values
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200)
_KEPT_SERIES = 4096  # of one metric, at hand without the look-up that `labels` makes under a lock


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._begun: set[str] = set()

        def counter(name: str, text: str, *labels: str) -> Callable[..., Counter]:
            """Called with the labels' values, it gives their counter."""
            return lru_cache(_KEPT_SERIES)(Counter(f"thinkproxy_{name}", text, labels, registry=registry).labels)

        def seconds(name: str, text: str) -> Callable[[str], Histogram]:
            """Called with a model's name, it gives its histogram."""
            histogram = Histogram(f"thinkproxy_{name}_seconds", text, ["model"], buckets=_SECONDS, registry=registry)
            return lru_cache(_KEPT_SERIES)(histogram.labels)

        self.requests = counter("requests", "Requests that have ended.", "api", "model", "caller", "status")
        self.errors = counter("errors", "Requests that failed, before or during their stream.", "api", "model", "cause")
        self.prompt_states = counter("prompt_states", "How prompts ended, and who rendered them.", "state", "source")
        self.repairs = counter("repairs", "Replies that the proxy changed.", "model", "kind")
        self.misreads = counter("misreads", "Replies that contradict a locally rendered prompt.", "model", "sign")
        self.tokens = counter("tokens", "Tokens that were read and generated.", "model", "caller", "kind")
        self.tool_calls = counter("tool_calls", "Tool calls, by what became of them.", "model", "outcome")
        self.endings = counter("endings", "Choices, by why they ended.", "model", "reason")
        self.first_thought = seconds("first_thought", "From a streamed request's arrival to its first reasoning.")
        self.first_answer = seconds("first_answer", "From a streamed request's arrival to its first answer or call.")
        self.duration = seconds("duration", "From a request's arrival to the end of its generation.")
        self.open_streams = Gauge(
            "thinkproxy_open_streams", "Generations in flight.", registry=registry, multiprocess_mode="livesum"
        )

    def begin_at_zero(self, model: str, endings: Iterable[str], outcomes: Iterable[str]) -> None:
        """Prometheus sees no rise in a series that is born at 1, so it would miss the first of a rare event."""
        if model not in self._begun:
            self._begun.add(model)
            for ending in endings:
                self.endings(model, ending)
            for outcome in outcomes:
                self.tool_calls(model, outcome)

    def export(self) -> bytes:
        if not (folder := os.environ.get(SHARED_FOLDER)):
            return generate_latest(self._registry)
        for path in Path(folder).glob("gauge_livesum_*.db"):
            if not _is_running(int(path.stem.rpartition("_")[2])):
                path.unlink(missing_ok=True)  # a worker that died has no open streams
        pooled = CollectorRegistry()
        multiprocess.MultiProcessCollector(pooled, folder)  # type: ignore[no-untyped-call]
        return generate_latest(pooled)


def _is_running(process: int) -> bool:
    if os.name != "posix":  # elsewhere, signal 0 is no mere question
        return True
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True
