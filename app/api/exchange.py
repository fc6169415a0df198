"""Run a turn for a client, in whichever format it speaks: streamed or whole, with heartbeats and errors."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from typing import ClassVar

from ..errors import ApiError, Headers, as_api_error
from ..generation.events import Completion, Event
from ..generation.reader import Tap
from ..generation.turn import Turn
from ..jsonio import Json
from ..models.upstreams import Gateway
from ..settings import Settings
from .admission import Seat
from .client_request import ClientRequest, reply_headers

_QUIET_SECONDS = 15.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_MAX_IGNORED = 32


class Format(ABC):
    """One request in a client's format. Creating one reads it into `request`, a chat request."""

    name: ClassVar[str]
    #: The format has pings of its own, so quiet streams get them by default.
    always_beats: ClassVar[bool] = False
    #: The client did not write the chat request, so nothing in it is there for the upstream's sake.
    translates: ClassVar[bool] = False
    request: Json
    tap: Tap | None = None
    turn: Turn

    def __init__(self, body: Json, settings: Settings) -> None:
        self.settings = settings
        #: What the translation had to leave out.
        self.ignored: list[str] = []

    @staticmethod
    def error_body(error: ApiError) -> Json:
        return error.body

    @staticmethod
    def upstream_headers(headers: Headers) -> Headers:
        return headers

    @abstractmethod
    def whole(self, completion: Completion) -> Json: ...

    # Each of the rest gives a stream's next bytes.

    def begin(self) -> bytes:
        return b""

    @abstractmethod
    def encode(self, events: list[Event]) -> bytes: ...

    @abstractmethod
    def heartbeat(self) -> bytes: ...

    @abstractmethod
    def end(self) -> bytes: ...

    @abstractmethod
    def fail(self, error: ApiError) -> bytes: ...


def turn_for(gateway: Gateway, call: ClientRequest, form: Format) -> Turn:
    headers = form.upstream_headers(call.forwarded_headers(same_body=False))
    query = b"" if form.translates else call.query
    return Turn(gateway, form.request, headers, query, translated=form.translates, tap=form.tap)


class Exchange:
    """A turn's sink."""

    def __init__(self, gateway: Gateway, call: ClientRequest, form: Format) -> None:
        self._call, self._form = call, form
        self.turn = form.turn = turn_for(gateway, call, form)
        self._completion = None if form.request.get("stream") is True else Completion()
        self._upstream_headers: Headers = []
        self._wrote_at = time.monotonic()
        self._interval = gateway.settings.heartbeat
        if self._interval is None:
            self._interval = _QUIET_SECONDS if self.turn.hidden or form.always_beats else 0
        #: What ended a stream that had begun.
        self.error: ApiError | None = None

    async def run(self, seat: Seat) -> None:
        """Raises ApiError while that can still be the reply."""
        seat.turn = self.turn
        call, form = self._call, self._form
        beating = asyncio.create_task(self._beat(self._interval)) if self._interval and not self._completion else None
        try:
            await self.turn.run(self)
        except Exception as error:
            if not call.status:
                raise
            self.error = as_api_error(error)
        finally:
            if beating:
                beating.cancel()
        if self._completion:
            await call.respond(200, form.whole(self._completion), self._headers())
        else:
            await call.end(form.fail(self.error) if self.error else form.end())

    async def begin(self, upstream_headers: Headers) -> None:
        self._upstream_headers = self._upstream_headers or upstream_headers
        if not (self._completion or self._call.status):
            own = {name for name, _ in _STREAM_HEADERS}
            await self._call.start(200, _STREAM_HEADERS + [h for h in self._headers() if h[0] not in own])
            await self._send(self._form.begin())

    async def write(self, events: list[Event]) -> None:
        if self._completion:
            for event in events:
                self._completion.add(event)
        elif data := self._form.encode(events):
            if self._interval:
                self._wrote_at = time.monotonic()
            await self._call.send({"type": "http.response.body", "body": data, "more_body": True})

    async def _send(self, data: bytes) -> None:
        self._wrote_at = time.monotonic()
        if data:
            await self._call.send({"type": "http.response.body", "body": data, "more_body": True})

    async def _beat(self, interval: float) -> None:
        while True:
            await asyncio.sleep(self._wrote_at + interval - time.monotonic())
            if time.monotonic() - self._wrote_at >= interval * 0.9:
                await self.begin([])  # some servers send no headers before their first token
                await self._send(self._form.heartbeat())

    def _headers(self) -> Headers:
        headers = reply_headers(self._upstream_headers, same_body=False)
        if ignored := self._form.ignored + (self.turn.plan.ignored if self.turn.plan else []):
            names = dict.fromkeys(re.sub(r"[^\w.-]", "_", name[:64], flags=re.ASCII) for name in ignored[:_MAX_IGNORED])
            headers.append((b"x-thinkproxy-ignored", ", ".join(names).encode()))
        return headers
