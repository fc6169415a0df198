"""The transport for generations: HTTP/1.1 straight on asyncio's sockets.

A general client passes each token through several layers, and wakes a task for it. Here the socket's read callback
can hand it on by itself.
"""

import asyncio
import socket
import time
from collections import deque
from urllib.parse import urlsplit

from ..errors import Headers
from .base import IDLE_SECONDS, Endpoint, no_connection_within, unreachable
from .reply import Reply

_JOINED = 1 << 16  # up to so many bytes, a copy costs less than `writelines`


class DirectTransport:
    """A pool of connections. It never retries: the upstream may have begun to generate."""

    def __init__(self, endpoint: Endpoint) -> None:
        parts, self._endpoint = urlsplit(endpoint.url), endpoint
        self._address = (parts.hostname or "", parts.port or (443 if endpoint.tls else 80))
        self._prefix, self._host = parts.path.encode(), parts.netloc.encode()
        self._idle: deque[tuple[asyncio.Transport, float]] = deque()  # each with when it expires, the oldest first
        self._sweep: asyncio.TimerHandle | None = None

    async def post(self, target: bytes, headers: Headers, *body: bytes | memoryview) -> Reply:
        """Send a JSON body, which may come in parts."""
        reply = Reply(self._endpoint.silence_timeout, self._keep)
        if transport := self._take_idle():
            transport.set_protocol(reply)
            reply.connection_made(transport)
        else:
            try:
                transport = await self._connect(reply)
            except BaseException:
                reply.close()  # uvloop may have given it the connection, and would not tell it of the end
                raise
        size = sum(map(len, body))
        head = (
            b"POST %b%b HTTP/1.1\r\nhost: %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
            b"%baccept-encoding: identity\r\n\r\n"
        ) % (self._prefix, target, self._host, size, b"".join(map(b"%b: %b\r\n".__mod__, headers)))
        if transport.is_closing():
            return reply  # which has the error
        if size > _JOINED:
            transport.writelines((head, *body))
        else:
            transport.write(b"".join((head, *body)))
        return reply

    def close(self) -> None:
        while transport := self._take_idle():
            transport.abort()

    def _keep(self, transport: asyncio.Transport) -> None:
        transport.set_protocol(_Idle(transport))
        self._idle.append((transport, time.monotonic() + IDLE_SECONDS))
        if self._sweep is None:
            self._drop_expired()

    def _drop_expired(self) -> None:
        idle, now = self._idle, time.monotonic()
        while idle and idle[0][1] <= now:
            idle.popleft()[0].abort()
        self._sweep = asyncio.get_running_loop().call_later(IDLE_SECONDS / 2, self._drop_expired) if idle else None

    def _take_idle(self) -> asyncio.Transport | None:
        while self._idle:
            transport, expiry = self._idle.pop()
            if expiry <= time.monotonic():  # a busy loop sees late that the server has hung up
                transport.abort()
            elif not transport.is_closing():
                return transport
        return None

    async def _connect(self, reply: Reply) -> asyncio.Transport:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._endpoint.connect_timeout):
                transport, _ = await loop.create_connection(lambda: reply, *self._address, ssl=self._endpoint.tls)
        except TimeoutError:
            raise no_connection_within(self._endpoint.connect_timeout) from None
        except OSError as error:
            raise unreachable(error) from error
        if not transport.is_closing():
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return transport


class _Idle(asyncio.Protocol):
    """Has a connection between two replies, when the server has nothing to say."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._transport.abort()
