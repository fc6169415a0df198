"""Run a turn for a client, in whichever format it speaks: streamed or whole, with heartbeats and errors."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial

from ..errors import ApiError, Headers, as_api_error
from ..generation.completion import Completion
from ..generation.events import Encoder
from ..generation.turn import Turn
from ..memory.locker import Locker
from ..planning.intent import read_intent
from .client_request import ClientRequest, reply_headers
from .format import Format
from .revision import Revision
from .runtime import Runtime

_QUIET_SECONDS = 15.0
_STREAM_HEADERS = {
    b"content-type": b"text/event-stream; charset=utf-8",
    b"cache-control": b"no-cache",
    b"x-accel-buffering": b"no",
}
_MAX_IGNORED = 32


def turn_for(runtime: Runtime, client: ClientRequest, form: Format) -> Turn:
    """Raises ApiError for a control of the wrong type."""
    intent = read_intent(form.request, runtime.config, runtime.settings, translated=form.translates)
    form.note_intent(intent)
    headers = form.upstream_headers(client.forwarded_headers(same_body=False))
    if not (client.header(b"x-request-id") or "request_id" in form.request):  # vLLM lets the header overrule the field
        headers = [*headers, (b"x-request-id", client.id.encode())]
    query, verbatim = (b"", None) if form.translates else (client.query, client.verbatim)
    client.turn, client.verbatim = Turn(runtime.settings, runtime.upstreams, intent, headers, query, verbatim), None
    return client.turn


class Exchange:
    """Takes a turn's bytes to its client."""

    def __init__(self, runtime: Runtime, client: ClientRequest, form: Format, locker: Locker) -> None:
        self._client, self._form = client, form
        self.turn, client.form = turn_for(runtime, client, form), form
        self._revision = Revision(self.turn.intent, locker, runtime.settings)
        self._streams = self.turn.intent.streams
        self._opening = form.begin() if self._streams else b""
        self._wrote_at = time.monotonic()
        self._is_beating = False
        self._interval = runtime.settings.heartbeat
        if self._interval is None:
            self._interval = _QUIET_SECONDS if self.turn.intent.hidden or form.always_beats else 0
        self.send_now: Callable[[bytes], bool] | None = None
        #: What ended a stream that had begun.
        self.error: ApiError | None = None

    async def run(self) -> None:
        """Raises ApiError while that can still be the reply."""
        client, form = self._client, self._form
        if not self._streams:
            await self._run_turn(completion := Completion())
            reply = await form.saved_whole(completion)
            await client.respond(200, reply, self._headers(client.ignored))
            return
        beating = asyncio.create_task(self._beat(self._interval)) if self._interval else None
        try:
            await self._run_turn(form)
        except Exception as error:
            if not client.status:
                raise
            self.error = as_api_error(error)
        finally:
            if beating:
                beating.cancel()
        await self.begin()
        if self.error:
            await client.end(form.fail(self.error))
            return
        await client.end(await form.saved_end())

    async def begin(self) -> None:
        if self._streams and not self._client.status:
            passed = [header for header in self._headers(self._ignored()) if header[0] not in _STREAM_HEADERS]
            await self._client.start(200, [*_STREAM_HEADERS.items(), *passed])
            await self.send(self._opening)
            if wire := self._client.wire:
                write = wire.write_now
                self.send_now = partial(self._write_between_beats, write) if self._interval else write

    async def send(self, data: bytes) -> None:
        if not data:
            return
        if not self._client.status:
            await self.begin()
        if self._interval:
            self._wrote_at = time.monotonic()
        await self._client.send({"type": "http.response.body", "body": data, "more_body": True})

    def _write_between_beats(self, write: Callable[[bytes], bool], data: bytes) -> bool:
        self._wrote_at = time.monotonic()
        return not self._is_beating and write(data)

    async def _run_turn(self, encoder: Encoder) -> None:
        turn, revision, pipeline = self.turn, self._revision, None
        try:
            self._form.note_plan(await turn.prepare(revision.intent_for))
            self._form.note_pipeline(pipeline := turn.pipeline_for(encoder))
            await turn.run(pipeline, revision.keeping_thoughts(pipeline, self))
        except ApiError as error:
            was_refused = pipeline is not None and not pipeline.choices
            changed_course = turn.fall_back(error) or (was_refused and revision.should_retry(error, turn.model))
            if not changed_course:
                raise
            await self._run_turn(encoder)
        finally:
            self._client.ignored = self._ignored()

    async def _beat(self, interval: float) -> None:
        while True:
            await asyncio.sleep(self._wrote_at + interval - time.monotonic())
            if time.monotonic() - self._wrote_at >= interval * 0.9:
                self._is_beating = True  # if the beat has to wait for the client, nothing may overtake it
                await self.send(self._form.heartbeat())  # also while the upstream has sent no headers yet
                self._wrote_at, self._is_beating = time.monotonic(), False

    def _headers(self, ignored: list[str]) -> Headers:
        headers = reply_headers(self.turn.sender.reply_headers, same_body=False)
        if ignored:
            headers.append((b"x-thinkproxy-ignored", ", ".join(ignored).encode()))
        return headers

    def _ignored(self) -> list[str]:
        turn = self.turn
        unheeded = [*self._form.ignored, *turn.intent.overruled, *self._revision.ignored, *turn.ignored]
        if not unheeded:
            return []
        names = list(dict.fromkeys(unheeded))[:_MAX_IGNORED]
        return list(dict.fromkeys(re.sub(r"[^\w.-]", "_", name[:64], flags=re.ASCII) for name in names))
