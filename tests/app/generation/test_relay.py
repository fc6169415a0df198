"""The pipeline as the socket's read callback drives it."""

import asyncio
from unittest.mock import Mock

import pytest

from support import events_in, joined
from support.offline import HELLO, chunk, pipeline_for
from thinkproxy.app.generation.fast import FastPath
from thinkproxy.app.generation.reader import ReplyReader
from thinkproxy.app.generation.relay import Relay
from thinkproxy.app.transport.reply import Reply

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
WORDS = [f" word{number}" for number in range(40)]
EVENTS = [*map(chunk, [*WORDS, "</think>", "Yes", *WORDS]), chunk({}, "stop")]


def in_groups(parts, size):
    return [b"".join(parts[start : start + size]) for start in range(0, len(parts), size)]


async def relayed(pipeline, events_per_chunk, chunks_per_read):
    sent, reply = [], Reply(60, keep=Mock())
    reply.connection_made(Mock())
    reply.data_received(HEAD)
    relay = asyncio.create_task(Relay(pipeline, lambda data: not sent.append(data)).run(reply))
    await asyncio.sleep(0)
    chunks = [b"%x\r\n%b\r\n" % (len(data), data) for data in in_groups(EVENTS, events_per_chunk)]
    for data in in_groups(chunks, chunks_per_read):
        reply.data_received(data)
    return events_in(b"".join([*sent, await asyncio.wait_for(relay, 10)]))


@pytest.mark.parametrize("events_per_chunk", [1, 3])
@pytest.mark.parametrize("chunks_per_read", [1, 2, 7, len(EVENTS)])
def test_it_does_not_matter_how_events_are_packed(events_per_chunk, chunks_per_read):
    pipeline, _ = pipeline_for(HELLO)
    events, words = asyncio.run(relayed(pipeline, events_per_chunk, chunks_per_read)), "".join(WORDS)
    assert (joined(events, "reasoning_content"), joined(events, "content")) == (words.lstrip(), f"Yes{words}")
    assert events[-1]["choices"][0]["finish_reason"] == "stop"


def test_a_read_of_several_chunks_is_offered_to_the_fast_path_event_by_event(monkeypatch):
    offered, take = [], FastPath.take
    monkeypatch.setattr(FastPath, "take", lambda self, event: offered.append(event) or take(self, event))
    pipeline, _ = pipeline_for(HELLO)
    asyncio.run(relayed(pipeline, events_per_chunk=1, chunks_per_read=7))
    assert offered == EVENTS[1:]


@pytest.mark.parametrize("events_per_read", [1, len(EVENTS)])
@pytest.mark.parametrize(
    "framing",
    [b"data: %b\r\n\r\n", b"data:%b\n\n", b"event: message\ndata: %b\n\n", b"id: 1\ndata: %b\n\n", b"data: %b\n\n\n"],
)
def test_plain_words_are_not_parsed_however_their_events_are_framed(framing, events_per_read, monkeypatch):
    parsed, read = [], ReplyReader.read
    monkeypatch.setattr(ReplyReader, "read", lambda self, *given: parsed.append(given) or read(self, *given))
    pipeline, _ = pipeline_for(HELLO)
    framed = [framing % event.removeprefix(b"data: ").strip() for event in EVENTS]
    events = events_in(b"".join(map(pipeline.feed, in_groups(framed, events_per_read))))
    assert joined(events, "content") == "Yes" + "".join(WORDS)
    assert len(parsed) < 10


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_an_error_that_follows_a_stop_string_in_the_same_read_is_not_the_clients(line_end):
    pipeline, _ = pipeline_for(HELLO | {"stop": ["END"]})
    read = b"".join([*map(chunk, ["Hm.", "</think>", "Yes", "END"]), b'data: {"error": {"message": "Late."}}\n\n'])
    events = events_in(pipeline.feed(read.replace(b"\n", line_end)))
    assert (joined(events, "content"), pipeline.over, pipeline.error) == ("Yes", True, None)
