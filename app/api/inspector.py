"""The inspector page's own route: one chat request, streamed together with what the proxy saw on the way."""

import asyncio
import time
from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse, ServerSentEvent

from ...parsers.prompt import prefill_of
from ...parsers.splitter import CALL
from ..errors import ApiError, as_api_error
from ..generation.events import Encoder, Event, Update
from ..generation.pipeline import Pipeline
from ..generation.runtime import Runtime
from ..jsonio import Json, dig, dumps
from ..models.model import Prompt
from .chat import Chat
from .client_request import ClientRequest
from .exchange import turn_for

_SHOWN = 600
_RAW_FIELDS = ("reasoning_content", "reasoning", "content")
_FAREWELL_SECONDS = 1.0  # at shutdown, sse-starlette would cut the stream before its last event


class Inspection(Encoder):
    """Runs a turn as an `Exchange` does. It also observes the pipeline, and makes the page's events of both."""

    def __init__(self, runtime: Runtime, client: ClientRequest, body: Json) -> None:
        streamed = body | {"stream": True, "stream_options": {"include_usage": True}, "n": 1}
        self.turn = turn_for(runtime, client, Chat(streamed, runtime.settings))
        self.error: ApiError | None = None
        self._client = client
        self._began = time.monotonic()
        self._made: list[ServerSentEvent] = []
        # Batches of events, then None. It holds one, so that a slow page holds the upstream back.
        self._outbox: asyncio.Queue[list[ServerSentEvent] | None] = asyncio.Queue(1)
        self._has_begun = False

    async def run(self) -> None:
        """Raises ApiError while that can still be the reply."""
        running = asyncio.create_task(self._run_turn())
        try:
            first = await self._outbox.get()
            if self.error and not self._has_begun:
                raise self.error
            response = EventSourceResponse(self._events(first), sep="\n", shutdown_grace_period=_FAREWELL_SECONDS)
            await self._client.respond_with(response)
        finally:
            running.cancel()

    async def _run_turn(self) -> None:
        try:
            plan = await self.turn.prepare()
            await self.turn.run(Pipeline(plan, self.turn.model.adapter, encoder=self, observer=self), self)
            self._emit("done")
        except Exception as error:
            self.error = as_api_error(error)
            self._emit("error", message=self.error.message)
        await self._outbox.put(self._made)
        await self._outbox.put(None)

    async def _events(self, batch: list[ServerSentEvent] | None) -> AsyncIterator[ServerSentEvent]:
        while batch is not None:
            for event in batch:
                yield event
            batch = await self._outbox.get()

    # As the turn's sink

    async def begin(self) -> None:
        await self.send(b"")

    async def send(self, data: bytes) -> None:
        self._has_begun, batch, self._made = True, self._made, []
        await self._outbox.put(batch)

    # As the pipeline's observer and encoder

    def see_prompt(self, prompt: Prompt) -> None:
        prefill = prefill_of(prompt.ending, prompt.dialect)
        self._emit(
            "prompt",
            state=prompt.state.value,
            source=prompt.source,
            before=prompt.ending.removesuffix(prefill)[-_SHOWN:],
            prefill=prefill,
            summary=self.turn.model.summary,
            ignored=self.turn.ignored,
        )

    def see_chunk(self, chunk: Json) -> None:
        delta = dig(chunk, "choices", 0, "delta")
        for name in _RAW_FIELDS:
            if (text := dig(delta, name)) and not self.turn.intent.hidden:
                self._emit("raw", field=name, text=text)

    def encode(self, events: list[Event]) -> bytes:
        """The events wait for `send`, so there are no bytes."""
        for event in events:
            if not isinstance(event, Update):
                self._emit("usage", usage=event.envelope.get("usage"))
                continue
            for kind, text, call in event.pieces:
                self._emit(kind.value, text=str(call.fields.get("function")) if kind is CALL else text)
            if event.finish:
                self._emit("finish", reason=event.finish)
        return b""

    def _emit(self, kind: str, **fields: object) -> None:
        data = dumps({"type": kind, "ms": round((time.monotonic() - self._began) * 1000), **fields})
        self._made.append(ServerSentEvent(data.decode(), event=kind, sep="\n"))
