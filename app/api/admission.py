"""Who may start a generation: not too many, and nobody once the proxy is shutting down."""

import asyncio

from msgspec import Struct
from prometheus_client import Gauge

from ..errors import ApiError
from ..generation.turn import Turn

_RETRY = [(b"retry-after", b"1")]


class Seat(Struct, eq=False):
    """Holds a place for one generation. One that is relayed has no turn."""

    taken: set["Seat"]
    gauge: Gauge
    turn: Turn | None

    def __enter__(self) -> None:
        self.taken.add(self)
        self.gauge.inc()

    def __exit__(self, *_: object) -> None:
        self.taken.remove(self)
        self.gauge.dec()


class Admission:
    def __init__(self, limit: int, gauge: Gauge) -> None:
        self.draining = False
        self._limit, self._gauge = limit, gauge
        self._seats: set[Seat] = set()

    def check(self) -> None:
        if self.draining:
            raise ApiError(503, "The proxy is shutting down.", "shutting_down", headers=_RETRY)
        if len(self._seats) >= self._limit:
            message = f"The proxy is at its limit of {self._limit} generations (--max-streams)."
            raise ApiError(503, message, "too_many_streams", headers=_RETRY)

    def seat(self, turn: Turn | None = None) -> Seat:
        self.check()
        return Seat(self._seats, self._gauge, turn)

    async def drain(self, grace: float) -> None:
        """Let the generations in flight finish, and end with an error those that outlast `grace`."""
        self.draining = True
        deadline = asyncio.get_running_loop().time() + grace
        while self._seats and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.05)
        for turn in [seat.turn for seat in self._seats if seat.turn]:
            turn.sender.interrupt(ApiError(503, "The proxy shut down before the reply was complete.", "shutting_down"))
