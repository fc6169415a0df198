"""The inspector page's own route: one chat request, streamed together with what the proxy saw on the way."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator

from sse_starlette import EventSourceResponse

from ....parsers.splitter import CALL
from ....templates.messages import text_of
from ...captures.decisions import reading_report
from ...captures.reports import prompt_report
from ...errors import ApiError, as_api_error
from ...generation.events import Encoder, Event, Update
from ...generation.pipeline import Pipeline
from ...generation.reader import Observer
from ...jsonio import Json, dig
from ...models.model import Model
from ...models.prompt import Prompt
from ...transport.sse import named_event
from ..chat.reply import Chat
from ..client_request import ClientRequest
from ..exchange import turn_for
from ..runtime import Runtime

_FAREWELL_SECONDS = 1.0  # at shutdown, sse-starlette would cut the stream before its last event


class Inspection(Encoder, Observer):
    """Runs a turn as an `Exchange` does. It also observes the pipeline, and makes the page's events of both."""

    _pipeline: Pipeline

    def __init__(self, runtime: Runtime, client: ClientRequest, body: Json) -> None:
        streamed = body | {"stream": True, "stream_options": {"include_usage": True}, "n": 1}
        self.turn = turn_for(runtime, client, Chat(streamed, runtime.settings))
        self.error: ApiError | None = None
        self._client = client
        self._began = time.monotonic()
        self._unsent: list[bytes] = []
        # Each item is one write, and None is the end. It holds one, so that a slow page holds the upstream back.
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue(1)

    async def run(self) -> None:
        """Raises ApiError while that can still be the reply."""
        running = asyncio.create_task(self._run_turn(await self._prepare()))
        try:
            response = EventSourceResponse(self._writes(), sep="\n", shutdown_grace_period=_FAREWELL_SECONDS)
            await self._client.respond_with(response)
        finally:
            running.cancel()

    async def _prepare(self) -> Pipeline:
        plan, model = await self.turn.prepare(), self.turn.model
        self._emit(
            "plan",
            facts=_facts_of(model),
            has_template=model.profile.rendered,
            hidden=plan.hidden,
            ignored=plan.ignored,
            overruled=self.turn.intent.overruled,
        )
        self._pipeline = self.turn.pipeline_for(encoder=self, observer=self)
        return self._pipeline

    async def _run_turn(self, pipeline: Pipeline) -> None:
        try:
            pipeline = await self._run_on_some_replica(pipeline)
            self._emit("done", repairs=sorted({kind for choice in pipeline.choices for kind in choice.repairs}))
        except Exception as error:
            self.error = as_api_error(error)
            self._emit("error", status=self.error.status, message=self.error.message)
        await self.send()
        await self._outbox.put(None)

    async def _run_on_some_replica(self, pipeline: Pipeline) -> Pipeline:
        await self.send()  # the plan, before the upstream has said a word
        try:
            await self.turn.run(pipeline, self)
        except ApiError as error:
            if not self.turn.fall_back(error):
                raise
            return await self._run_on_some_replica(await self._prepare())
        return pipeline

    async def _writes(self) -> AsyncIterator[bytes]:
        while (data := await self._outbox.get()) is not None:
            yield data

    # As the turn's sink

    send_now = None

    async def begin(self) -> None:
        """The page's stream has begun already."""

    async def send(self, data: bytes = b"") -> None:
        """All the events at hand go in one write."""
        if self._unsent:
            events, self._unsent = self._unsent, []
            await self._outbox.put(b"".join(events))

    # As the pipeline's observer and encoder

    def see_prompt(self, prompt: Prompt) -> None:
        """Each upstream reply begins with this. A later one's prompt only adds the thought, which may be hidden."""
        *earlier, reader = self._pipeline.readers
        if not earlier:  # the prompt may show that a switch has failed
            self._emit("prompt", **prompt_report(prompt), ignored=self.turn.ignored)
        self._emit("reading", **reading_report(reader.reading), continues=bool(earlier))

    def see_chunk(self, chunk: Json) -> None:
        if not self.turn.intent.hidden:
            for field, text in _texts_in(dig(chunk, "choices", 0)):
                if text:
                    self._emit("raw", field=field, text=text)

    def encode(self, events: list[Event]) -> bytes:
        """The events wait for `send`, so there are no bytes."""
        for event in events:
            if isinstance(event, Update):
                self._show(event)
            elif tokens := dig(event.envelope, "usage", "completion_tokens"):
                self._emit("usage", tokens=tokens)
        return b""

    def _show(self, update: Update) -> None:
        for kind, text, call in update.pieces:
            if kind is CALL:
                name, arguments = _name_and_arguments(call.fields)
                self._emit("call", number=call.number, name=name, text=arguments, repairs=call.repairs)
            else:
                self._emit(kind.value, text=text)
        if update.finish:
            self._emit("finish", reason=update.finish)

    def _emit(self, kind: str, **fields: object) -> None:
        self._unsent.append(named_event({"type": kind, "ms": round((time.monotonic() - self._began) * 1000), **fields}))


def _facts_of(model: Model) -> dict[str, str]:
    dialect = model.profile.dialect
    markers = f"{dialect.start} … {dialect.end}" if dialect else "any well-known pair"
    origin = os.path.basename(model.origin) if os.path.isabs(model.origin) else model.origin  # any caller sees this
    return {"server": model.adapter.traits.name, "template": origin, "markers": markers}


def _texts_in(choice: object) -> Iterator[tuple[str, str]]:
    """Each text of one of the upstream's choices, and what the upstream filed it as."""
    message = dig(choice, "delta") or dig(choice, "message")
    yield "reasoning", text_of(dig(message, "reasoning_content") or dig(message, "reasoning"))
    yield "content", text_of(dig(message, "content") or dig(choice, "text"))
    for call in calls if isinstance(calls := dig(message, "tool_calls"), list) else ():
        for text in _name_and_arguments(call):
            yield "call", text


def _name_and_arguments(call: object) -> tuple[str, str]:
    return text_of(dig(call, "function", "name")), text_of(dig(call, "function", "arguments"))
