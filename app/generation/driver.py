"""Do a pipeline's I/O: feed it the upstream's reply, answer its questions, and take its bytes to the client."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from ..errors import ApiError, broken_reply
from ..models.model import Model
from ..transport.lookups import Unavailable
from ..transport.reply import Reply
from .pipeline import Pipeline
from .questions import Compute, Count, Decode, FindPrompt, Question, Spell
from .relay import Relay
from .sources import Job, UpstreamRequest

_MAX_REPLY = 256 << 20
_WAIT_FOR_USAGE = 0.5


class Sink(Protocol):
    """Where the client's bytes go."""

    async def begin(self) -> None:
        """The upstream has begun a stream."""

    async def send(self, data: bytes) -> None: ...

    @property
    def send_now(self) -> Callable[[bytes], bool] | None:
        """A way to send without waiting, where the server has one. It returns False if the client is not ready."""


class Driver:
    """`job` is the turn's first. Each method raises the pipeline's error, after the sink has had the text before it."""

    def __init__(self, pipeline: Pipeline, sink: Sink, model: Model, job: Job) -> None:
        self.pipeline, self._sink, self._model, self._job = pipeline, sink, model, job

    async def read(self, reply: Reply, request: UpstreamRequest) -> None:
        if _is_stream(reply, request):
            await self._follow(reply)
        else:
            await self.deliver(self.pipeline.feed_whole(await reply.read_all(_MAX_REPLY)))
            reply.close(reuse=True)

    async def deliver(self, data: bytes) -> None:
        """Send `data`, and whatever the pipeline has once its questions are answered."""
        pipeline = self.pipeline
        await self._sink.send(data)
        while pipeline.question:
            await self._sink.send(pipeline.answer(await self._look_up(pipeline.question)))
        if pipeline.error:
            raise pipeline.error

    async def _follow(self, reply: Reply) -> None:
        pipeline, sink = self.pipeline, self._sink
        if pipeline.prompt or not self._job.plan.expected:  # else the headers wait: they may have to name the switch
            await sink.begin()
        awaits_usage = False
        while not pipeline.over:
            try:
                data = await Relay(pipeline, sink.send_now).run(reply) if sink.send_now else None
                data = pipeline.feed(await reply.read()) if data is None else data
            except ApiError as error:
                data = pipeline.break_off(error)
            await self.deliver(data)
            if pipeline.only_usage_is_left and not awaits_usage:
                awaits_usage = True
                asyncio.get_running_loop().call_later(_WAIT_FOR_USAGE, reply.fail, broken_reply("was cut off"))
        reply.close(reuse=self._job.adapter.traits.reuses_connections and not pipeline.cut_short)

    async def _look_up(self, question: Question) -> Any:
        adapter, lookups = self._job.adapter, self._job.lookups
        try:
            match question:
                case FindPrompt():
                    return await self._model.prompt(lookups, self._job.body)
                case Spell(tokens):
                    return await adapter.spelling.learn(tokens, partial(adapter.decode, lookups))
                case Decode(runs):
                    return await adapter.spelling.look_up(runs, partial(adapter.decode, lookups))
                case Compute(work):
                    return await asyncio.to_thread(work)
                case Count(text):
                    return None if (found := await adapter.encode(lookups, text)) is None else len(found)
        except Unavailable:
            return None


def _is_stream(reply: Reply, request: UpstreamRequest) -> bool:
    """Some servers answer a stream request whole, and some name no type."""
    kind = reply.header(b"content-type")
    is_document = b"json" in kind or b"html" in kind
    return b"event-stream" in kind or (request.reading.streams and not is_document)
