"""The transport for generations: HTTP/1.1 straight on an asyncio protocol.

A general client passes each token through several layers, and wakes a task for it. Here the socket's read callback
can hand it on by itself. The interface is `DirectTransport.post`, then the reply's `wait_for_head`, `read`,
`hand_over` and `close`.
"""

import asyncio
import socket
import time
import zlib
from collections.abc import Awaitable, Callable
from typing import cast
from urllib.parse import urlsplit

import httptools

from ..errors import ApiError, Headers, broken_reply
from .base import IDLE_SECONDS, Endpoint, unreachable

_HIGH_WATER = 1 << 17
_MAX_HEAD = 1 << 17
_INFLATED = (b"gzip", b"x-gzip", b"deflate")


class DirectTransport:
    """A pool of connections. It never retries: the upstream may have begun to generate."""

    def __init__(self, endpoint: Endpoint) -> None:
        parts, self._endpoint = urlsplit(endpoint.url), endpoint
        self._address = (parts.hostname or "", parts.port or (443 if endpoint.tls else 80))
        self._prefix, self._host = parts.path.encode(), parts.netloc.encode()
        self._idle: dict[_Connection, asyncio.TimerHandle] = {}

    async def post(self, target: bytes, headers: Headers, body: bytes) -> "Reply":
        """Send a JSON body."""
        connection = self._take_idle() or await self._connect()
        reply = connection.reply = Reply(connection, self._endpoint.silence_timeout)
        head = b"POST %b%b HTTP/1.1\r\nhost: %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n" % (
            self._prefix,
            target,
            self._host,
            len(body),
            b"".join(b"%b: %b\r\n" % header for header in [*headers, (b"accept-encoding", b"identity")]),
        )
        connection.transport.writelines((head, body))
        return reply

    def close(self) -> None:
        while connection := self._take_idle():
            connection.transport.abort()

    def keep(self, connection: "_Connection") -> None:
        connection.idle_since = time.monotonic()
        self._idle[connection] = asyncio.get_running_loop().call_later(IDLE_SECONDS, connection.transport.abort)

    def forget(self, connection: "_Connection") -> None:
        if expiry := self._idle.pop(connection, None):
            expiry.cancel()

    def _take_idle(self) -> "_Connection | None":
        while self._idle:
            connection, expiry = self._idle.popitem()
            expiry.cancel()
            # A busy loop runs its timers late, and sees late that the server has hung up.
            if time.monotonic() - connection.idle_since > IDLE_SECONDS:
                connection.transport.abort()
            elif not connection.transport.is_closing():
                return connection
        return None

    async def _connect(self) -> "_Connection":
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._endpoint.connect_timeout):
                _, connection = await loop.create_connection(
                    lambda: _Connection(self), *self._address, ssl=self._endpoint.tls
                )
        except TimeoutError:
            message = f"The upstream accepted no connection within {self._endpoint.connect_timeout:g} s."
            raise ApiError(504, message, "upstream_timeout") from None
        except OSError as error:
            raise unreachable(error) from error
        return connection


class _Connection(asyncio.Protocol):
    """Hands what arrives to the reply that is using the connection."""

    transport: asyncio.Transport

    def __init__(self, pool: DirectTransport) -> None:
        self.pool = pool
        self.reply: Reply | None = None
        self.idle_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def data_received(self, data: bytes) -> None:
        if self.reply:
            self.reply.receive(data)
        else:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.pool.forget(self)
        if self.reply:
            self.reply.hung_up(cleanly=exc is None)


class Reply:
    """One response. The `on_` methods are the parser's callbacks."""

    def __init__(self, connection: _Connection, silence: float) -> None:
        self.status = 0
        self.headers: Headers = []
        self._connection: _Connection | None = connection
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._consume: Callable[[bytes], bool] | None = None
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._unread = 0
        self._inflater: zlib._Decompress | None = None
        self._error: ApiError | None = None
        self._keep_waiting: Callable[[], Awaitable[bool]] | None = None
        self._complete = self._reusable = self._paused = self._released = self._overdue = False
        self._silence = silence
        self._heard = self._loop.time()
        self._timer = self._loop.call_later(silence, self._check_silence)

    def header(self, name: bytes) -> bytes:
        return next((value.lower() for key, value in self.headers if key == name), b"")

    async def wait_for_head(self, keep_waiting: Callable[[], Awaitable[bool]] | None = None) -> None:
        """`keep_waiting` is asked whenever the time allowed for silence runs out."""
        self._keep_waiting = keep_waiting
        try:
            while not self.status:
                await (self._give_up_or_go_on() if self._overdue else self._wait())
            encoding = self.header(b"content-encoding")
            if self.status == 200 and encoding not in (b"", b"identity", *_INFLATED):
                raise broken_reply(f"compressed its reply with {encoding.decode('latin-1')}, which was not asked for")
        except BaseException:
            self.close()
            raise
        self._keep_waiting = None

    async def read(self) -> bytes:
        """What has arrived since the last call, or b"" at the end. A fault is raised after the text before it."""
        while True:
            if self._inflater and (self._parts or self._inflater.unconsumed_tail):
                if data := self._inflate(self._inflater):
                    return data
            elif self._parts:
                return self._take()
            elif self._complete:
                return b""
            elif self._overdue:
                await self._give_up_or_go_on()
            else:
                await self._wait()

    async def hand_over(self, consume: Callable[[bytes], bool]) -> None:
        """Give what arrives straight to `consume`, until that returns False or there is something for `read`."""
        if self._parts or self._complete or self._overdue or self._error or self._inflater:
            return
        self._consume = consume
        try:
            await self._wait()
        finally:
            self._consume = None

    async def read_all(self, limit: int) -> bytes:
        parts, size = [], 0
        while data := await self.read():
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
        connection = self._connection
        self._timer.cancel()
        if connection is None:
            return
        if reuse and not self._complete and not self._paused:  # the body's last bytes are on their way
            self._released, self._timer = True, self._loop.call_later(IDLE_SECONDS, self.close)
            return
        self._connection = self._parser = connection.reply = None
        if reuse and self._reusable and not self._paused and not connection.transport.get_write_buffer_size():
            connection.pool.keep(connection)
        else:
            connection.transport.abort()

    def abandon(self) -> None:
        """Hang up, unless the reply has been closed already."""
        if not self._released:
            self.close()

    def receive(self, data: bytes) -> None:
        assert self._parser and self._connection
        self._heard = self._loop.time()
        self._unread += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self.fail(broken_reply("sent something that is not HTTP"))
        if self._consume and not self._complete:
            return self._pass_on(self._consume)
        if self._released and (self._complete or self._unread > _HIGH_WATER):
            return self.close(reuse=self._complete)
        if not self.status and self._unread > _MAX_HEAD:
            return self.fail(broken_reply("sent headers without end"))
        if self._unread > _HIGH_WATER and self._parts and not (self._paused or self._complete):
            self._paused = True
            self._connection.transport.pause_reading()
        return self._wake()

    def hung_up(self, cleanly: bool) -> None:
        if cleanly and self.status and not (self.header(b"content-length") or self.header(b"transfer-encoding")):
            self._complete = True  # such a body ends with the connection
        self.fail(broken_reply("closed the connection before its reply was complete"))

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
            return
        self.status = status
        if self.header(b"content-encoding") in _INFLATED:  # although we asked for none
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def on_message_complete(self) -> None:
        assert self._parser
        self._complete, self._reusable = bool(self.status), self._parser.should_keep_alive()

    def _pass_on(self, consume: Callable[[bytes], bool]) -> None:
        data, self._unread = b"".join(self._parts), 0
        self._parts.clear()
        try:
            if not data or consume(data):
                return
        except Exception as error:  # it belongs to the task that waits, not to the event loop
            if self._waiter and not self._waiter.done():
                self._waiter.set_exception(error)
        self._wake()

    def _take(self) -> bytes:
        data, self._unread = b"".join(self._parts), 0
        self._parts.clear()
        if self._paused and self._connection:
            self._paused, self._heard = False, self._loop.time()
            self._connection.transport.resume_reading()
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
        left = self._silence if self._paused or self._parts else self._heard + self._silence - self._loop.time()
        if left > 0.001:
            self._timer = self._loop.call_later(left, self._check_silence)
        else:
            self._overdue = True
            self._wake()

    async def _give_up_or_go_on(self) -> None:
        self._overdue = False
        if not (self._keep_waiting and await self._keep_waiting()):
            self.fail(ApiError(504, f"The upstream sent nothing for {self._silence:g} s.", "upstream_timeout"))
        elif self._connection:
            self._timer = self._loop.call_later(self._silence, self._check_silence)
