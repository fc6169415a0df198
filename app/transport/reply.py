"""One response from the upstream, as it arrives: `wait_for_head`, then `read` or `hand_over`, then `close`."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from time import monotonic

import httptools

from ..errors import ApiError, Headers, broken_reply
from .base import IDLE_SECONDS

_HIGH_WATER = 1 << 17
#: The most of a stream that is handed on in one turn of the event loop, so that a burst holds up no other stream.
_PIECE = 1 << 14
_MAX_HEAD = 1 << 17
_INFLATED = (b"gzip", b"x-gzip", b"deflate")
_READABLE = (b"", b"identity", *_INFLATED)

#: Takes the parts of the body that one read has brought, and says whether it wants the next read's too.
Consumer = Callable[[list[bytes]], bool]


class Reply(asyncio.Protocol):
    """It has the connection until it is closed. If that can serve again then, it goes to `keep`."""

    _timer: asyncio.TimerHandle
    _encoding: bytes

    def __init__(self, silence: float, keep: Callable[[asyncio.Transport], None]) -> None:
        # What each token needs comes first, to lie together in memory.
        self._heard = 0.0
        self._parts: list[bytes] = []
        self._consume: Consumer | None = None
        self.on_body = self._parts.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

        self.status = 0
        self.headers: Headers = []
        self._transport: asyncio.Transport | None = None
        self._silence, self._keep = silence, keep
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._unread = 0
        self._backlog = memoryview(b"")  # taken from the parts, and not yet read
        self._inflater: zlib._Decompress | None = None
        self._error: ApiError | None = None
        self._keep_waiting: Callable[[], Awaitable[bool]] | None = None
        self._complete = self._reusable = self._paused = self._released = self._overdue = False

    def header(self, name: bytes) -> bytes:
        for key, value in self.headers:
            if key == name:
                return value.lower()
        return b""

    async def wait_for_head(self, keep_waiting: Callable[[], Awaitable[bool]] | None = None) -> None:
        """`keep_waiting` is asked whenever the time allowed for silence runs out."""
        self._keep_waiting = keep_waiting
        try:
            while not self.status:
                await (self._give_up_or_go_on() if self._overdue else self._wait())
            encoding = self._encoding
            if self.status == 200 and encoding not in _READABLE:
                raise broken_reply(f"compressed its reply with {encoding.decode('latin-1')}, which was not asked for")
        except BaseException:
            self.close()
            raise
        self._keep_waiting = None

    async def read(self) -> bytes:
        """The next piece of the body, or b"" at the end. A fault is raised after the text before it."""
        if self._backlog:
            await asyncio.sleep(0)
        else:
            self._backlog = memoryview(await self._read_arrived())
        piece, self._backlog = self._backlog[:_PIECE], self._backlog[_PIECE:]
        return bytes(piece)

    async def _read_arrived(self) -> bytes:
        while True:
            if self._parts or self._left_to_inflate:
                if data := self._inflate(self._inflater) if self._inflater else self._take():
                    return data
            elif self._complete:
                return b""
            elif self._overdue:
                await self._give_up_or_go_on()
            else:
                await self._wait()

    async def hand_over(self, consume: Consumer) -> None:
        """Give what arrives straight to `consume`, until that returns False or there is something for `read`."""
        needs_reading = self._parts or self._backlog or self._inflater
        is_ending = self._complete or self._overdue or self._error
        if needs_reading or is_ending:
            return
        self._consume, self._unread = consume, 0
        try:
            await self._wait()
        finally:
            self._consume = None

    async def read_all(self, limit: int) -> bytes:
        parts, size = [], 0
        while data := await self._read_arrived():
            parts.append(data)
            if (size := size + len(data)) > limit:
                raise broken_reply(f"sent a reply of more than {limit} bytes")
        return b"".join(parts)

    def fail(self, error: ApiError) -> None:
        self._error = self._error or error
        self.close()
        self._wake()

    def close(self, *, reuse: bool = False) -> None:
        """Hang up, which cancels the generation. With `reuse` it is over, so the connection may serve again."""
        if (transport := self._transport) is None:
            return
        self._timer.cancel()
        reuse = reuse and not self._paused
        if reuse and not self._complete:  # the body's last bytes are on their way
            self._released, self._timer = True, self._loop.call_later(IDLE_SECONDS, self.close)
            return
        self._transport = self._parser = None
        is_spent = not self._reusable or transport.get_write_buffer_size()
        if reuse and not is_spent:
            self._keep(transport)
        else:
            transport.abort()

    def abandon(self) -> None:
        """Hang up, unless the reply has been closed already."""
        if not self._released:
            self.close()

    # The socket's callbacks

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport, self._heard = transport, monotonic()
        self._timer = self._loop.call_later(self._silence, self._check_silence)

    def data_received(self, data: bytes) -> None:
        if (parser := self._parser) is None:
            return None
        self._heard = monotonic()
        try:
            parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self.fail(broken_reply("sent something that is not HTTP"))
        if (consume := self._consume) is None or len(data) > _PIECE:
            return self._hold(len(data))
        try:
            if not self._parts or consume(self._parts):
                return None
        except Exception as error:  # it belongs to the task that waits, not to the event loop
            if self._waiter and not self._waiter.done():
                self._waiter.set_exception(error)
        finally:
            self._parts.clear()
        return self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._transport is None:
            return
        is_framed = self.header(b"content-length") or self.header(b"transfer-encoding")
        ends_with_connection = self.status and not is_framed
        if ends_with_connection and not exc:
            self._complete = True
        self.fail(broken_reply("closed the connection before its reply was complete"))

    # The parser's callbacks

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
            return
        self.status, self._encoding = status, self.header(b"content-encoding")
        if self._encoding in _INFLATED:  # although we asked for none
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def on_message_complete(self) -> None:
        assert self._parser
        self._complete, self._reusable = bool(self.status), self._parser.should_keep_alive()
        self._consume = None

    def _hold(self, size: int) -> None:
        """`size` bytes have arrived, and are left for `read`."""
        self._unread += size
        needs_no_more = self._complete or self._unread > _HIGH_WATER
        if self._released and needs_no_more:
            return self.close(reuse=self._complete)
        if not self.status and self._unread > _MAX_HEAD:
            return self.fail(broken_reply("sent headers without end"))
        if self._unread > _HIGH_WATER and self._parts:
            self._pause()
        return self._wake()

    def _pause(self) -> None:
        is_reading = not (self._paused or self._complete)
        if is_reading and self._transport:
            self._paused = True
            self._transport.pause_reading()

    @property
    def _left_to_inflate(self) -> bytes:
        return self._inflater.unconsumed_tail if self._inflater else b""

    def _take(self) -> bytes:
        data, self._unread = b"".join(self._parts), 0
        self._parts.clear()
        if self._paused and self._transport:
            self._paused, self._heard = False, monotonic()
            self._transport.resume_reading()
        return data

    def _inflate(self, inflater: "zlib._Decompress") -> bytes:
        try:
            return inflater.decompress(inflater.unconsumed_tail or self._take(), _HIGH_WATER)
        except zlib.error as error:
            raise broken_reply("sent a damaged compressed body") from error

    def _wait(self) -> "asyncio.Future[None]":
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        self._consume = None
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _check_silence(self) -> None:
        """One timer per period, not one per token. While we have paused reading, silence is no timeout."""
        left = self._silence if self._paused or self._parts else self._heard + self._silence - monotonic()
        if left > 0.001:
            self._timer = self._loop.call_later(left, self._check_silence)
        else:
            self._overdue = True
            self._wake()

    async def _give_up_or_go_on(self) -> None:
        self._overdue = False
        if not (self._keep_waiting and await self._keep_waiting()):
            self.fail(ApiError(504, f"The upstream sent nothing for {self._silence:g} s.", "upstream_timeout"))
        elif self._transport:
            self._timer = self._loop.call_later(self._silence, self._check_silence)
