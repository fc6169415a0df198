"""The pool of connections to the upstream, on both event loops."""

import asyncio
import contextlib
import gc
from itertools import pairwise

import pytest
import uvloop

from thinkproxy.app.errors import ApiError
from thinkproxy.app.transport import direct
from thinkproxy.app.transport.base import Endpoint
from thinkproxy.app.transport.reply import Reply

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"

both_loops = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


@contextlib.asynccontextmanager
async def pool_and_peers(answers=True):
    """A pool, and for each connection that it has opened the server's writer and the task that ends with it."""
    peers = []

    async def serve(reader, writer):
        peers.append((writer, asyncio.current_task()))
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while answers and await reader.readuntil(b"{}"):
                writer.write(OK)

    async with asyncio.timeout(60), await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        endpoint = Endpoint(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", None, 60, 60)
        with contextlib.closing(direct.DirectTransport(endpoint)) as pool:
            yield pool, peers


async def ask(pool):
    reply = await pool.post(b"/", [], b"{", memoryview(b"}"))
    await reply.wait_for_head()
    assert await reply.read_all(100) == b"{}"
    reply.close(reuse=True)


@both_loops
def test_a_connection_serves_again(run, monkeypatch):
    async def main():
        async with pool_and_peers() as (pool, peers):
            for _ in range(3):
                await asyncio.gather(ask(pool), ask(pool))
            assert len(peers) == 2

    monkeypatch.setattr(direct, "IDLE_SECONDS", 60)
    run(main())


@both_loops
def test_idle_connections_are_closed_each_time(run, monkeypatch):
    async def main():
        async with pool_and_peers() as (pool, peers):
            for _ in range(2):
                await asyncio.gather(ask(pool), ask(pool))
                await asyncio.gather(*(ended for _, ended in peers))
            assert len(peers) == 4

    monkeypatch.setattr(direct, "IDLE_SECONDS", 0.05)
    run(main())


@both_loops
@pytest.mark.parametrize("misdeed", [lambda writer: writer.write_eof(), lambda writer: writer.write(OK)])
def test_an_idle_connection_that_ends_or_speaks_is_not_used(run, misdeed, monkeypatch):
    async def main():
        async with pool_and_peers() as (pool, peers):
            await ask(pool)
            [(writer, ended)] = peers
            misdeed(writer)
            await ended
            await ask(pool)
            assert len(peers) == 2

    monkeypatch.setattr(direct, "IDLE_SECONDS", 600)
    run(main())


@both_loops
def test_a_request_that_is_cancelled_while_it_connects_leaves_no_reply_behind(run):
    def replies():
        gc.collect()
        return sum(type(thing) is Reply for thing in gc.get_objects())

    async def main():
        async with pool_and_peers() as (pool, _):
            before = replies()
            for steps in range(8):
                asking = asyncio.create_task(ask(pool))
                for _ in range(steps):
                    await asyncio.sleep(0)
                asking.cancel()
                await asyncio.wait([asking])
            del asking
            await asyncio.sleep(0.01)
            assert replies() <= before

    run(main())


@both_loops
def test_a_server_that_hangs_up_at_once_is_an_error(run):
    async def main():
        async with pool_and_peers(answers=False) as (pool, _):
            with pytest.raises(ApiError, match="closed the connection"):
                await ask(pool)

    run(main())


@both_loops
def test_a_burst_is_handed_on_in_pieces_with_others_turns_between(run):
    body = bytes(range(256)) * 4096

    async def main():
        async with pool_and_peers() as (pool, peers):
            await ask(pool)
            reply, pieces, turns = await pool.post(b"/", []), [], []
            peers[0][0].write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

            async def neighbour():
                while True:
                    turns.append(sum(map(len, pieces)))
                    await asyncio.sleep(0)

            beside = asyncio.create_task(neighbour())
            await reply.wait_for_head()
            while sum(map(len, pieces)) < len(body):
                await reply.hand_over(lambda parts: pieces.extend(parts) or True)
                pieces.append(await reply.read())
            beside.cancel()
            reply.close()
            assert b"".join(pieces) == body
            assert max(later - earlier for earlier, later in pairwise([*turns, len(body)])) <= 1 << 16

    run(main())
