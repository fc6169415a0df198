"""Which of the proxy's additions a server keeps refusing."""

import time

_MAX_KEPT = 256
_MEMORY_SECONDS = 300.0


class Refusals:
    """One refusal may have had a passing cause. Only a second in a row is acted on, and only for a while."""

    def __init__(self) -> None:
        # By kind of request and route: when to try the additions again, or 0 after a first refusal.
        self._until: dict[tuple[str, str], float] = {}

    def __bool__(self) -> bool:
        return bool(self._until)

    def routes_for(self, kind: str) -> set[str]:
        now = time.monotonic()
        return {route for (other, route), until in self._until.items() if other == kind and until > now}

    def note(self, kind: str, route: str) -> bool:
        """The server has refused the additions, and taken the request without. Whether that has happened before."""
        if len(self._until) >= _MAX_KEPT:
            self._until.clear()
        is_repeated = (kind, route) in self._until
        self._until[kind, route] = time.monotonic() + _MEMORY_SECONDS if is_repeated else 0.0
        return is_repeated

    def forget(self, kind: str, route: str) -> None:
        self._until.pop((kind, route), None)
