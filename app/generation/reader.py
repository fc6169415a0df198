"""One request to the upstream, read into its lanes. A turn has one leg, or more where it is continued."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import orjson

from ...templates.prefill import Prefill
from ..adapters.base import CHAT
from ..errors import ApiError, Headers, broken_reply, upstream_error
from ..jsonio import Json, loads
from ..models.model import Prompt
from ..planning.plan import Plan
from ..transport.direct import Reply
from ..transport.sse import DONE, EventReader
from .choice import Lane
from .decoder import Decoder
from .events import Aside, Event

MAX_REPLY = 256 << 20
_MAX_ERROR = 1 << 20
_PROMPT_KEYS = ("prompt_text", "prompt_token_ids")
_WAIT_FOR_USAGE = 0.5
_BATCH = 128  # a burst is cheaper in parts that stay in the processor's cache

Send = Callable[[str, Json], Awaitable[Reply]]


class Sink(Protocol):
    """Where a turn's events go."""

    async def begin(self, upstream_headers: Headers) -> None: ...

    async def write(self, events: list[Event]) -> None: ...


class Tap(Protocol):
    """Watches a turn from the inside."""

    def prompt(self, prompt: Prompt) -> None: ...

    def chunk(self, chunk: Json) -> None: ...


class Leg:
    def __init__(
        self, plan: Plan, body: Json, prefill: Prefill | None, lanes: dict[int, Lane], tap: Tap | None
    ) -> None:
        """`lanes` are by the upstream's index. A first leg's are made as their choices appear."""
        self.plan, self.lanes, self._prefill, self._tap = plan, lanes, prefill, tap
        self.upstream = upstream = plan.model.upstream
        self.body = body = dict(body)
        self.prompt = Prompt(prefill.state, plan.model.profile.dialect, "prefill") if prefill else plan.prompt
        #: The server's own total, its last running figures, and the chunk that should carry the usage.
        self.usage: Json | None = None
        self.running: Json | None = None
        self.closing: Json | None = None
        self.envelope: Json = {}

        repeats = (prefill or plan.resumes) and upstream.repeats_prefill
        if not plan.streams and (plan.intervenes or repeats) and upstream.can_stream(body):
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        self._reading = upstream.prepare(plan.ask, body, continued=prefill is not None)
        counts_thought = plan.wants_usage and plan.model.profile.reasons and not upstream.counts_tokens
        self.metered = body.get("stream") is True and (plan.intervenes or counts_thought)
        self._private = self._reading.private + _PROMPT_KEYS * bool(lanes)  # a later leg's prompt holds the thought
        self._meter_keys = upstream.request_running_usage(body) if self.metered else ()
        self._not_in_a_token = frozenset(("error", "usage", *self._private))
        self._choices = body["n"] if type(body.get("n")) is int else 1
        self._begun: set[int] = set()
        self._events: list[Event] = []

    async def run(self, send: Send, sink: Sink) -> None:
        """Raises ApiError, after the sink has had all the text that arrived."""
        rendering = None
        if self.prompt is None and self._reading.prompt_key is None:
            rendering = asyncio.create_task(self.plan.find_prompt())  # beside the generation, not before it
        try:
            await self._follow(await send(self._reading.route, self.body), rendering, sink)
        finally:
            if rendering:
                rendering.cancel()

    async def _follow(self, reply: Reply, rendering: Awaitable[Prompt] | None, sink: Sink) -> None:
        reuse = False
        try:
            if reply.status != 200:
                raise upstream_error(reply.status, await reply.read_all(_MAX_ERROR), reply.headers)
            if rendering:
                self.prompt = await rendering
            reuse = await self._read(reply, sink)
        except ApiError:
            await self._flush(sink)
            raise
        finally:
            reply.close(reuse=reuse)
        await self._flush(sink)

    async def _read(self, reply: Reply, sink: Sink) -> bool:
        """Returns whether the connection can serve again."""
        if (encoding := reply.header(b"content-encoding")) not in (b"", b"identity", b"gzip", b"x-gzip", b"deflate"):
            raise broken_reply(f"compressed its reply with {encoding.decode('latin-1')}, which was not asked for")
        if self.prompt:
            self.plan.verify_switch(self.prompt)
        kind = reply.header(b"content-type")
        if b"event-stream" not in kind and (b"json" in kind or b"html" in kind or not self.body.get("stream")):
            await self._take(_parse(await reply.read_all(MAX_REPLY), "a reply", needs_choices=True))
            await sink.begin(reply.headers)
            return True
        await sink.begin(reply.headers)
        try:
            # In a task of its own, a token wakes one coroutine instead of the whole chain of its callers.
            ended = await asyncio.create_task(self._read_stream(reply, sink))
        except ApiError as error:
            if error.cause != "upstream_broken" or not self._all_closed():
                raise
            return False  # every choice had its finish reason
        return ended and self.upstream.reuses_connections

    async def _read_stream(self, reply: Reply, sink: Sink) -> bool:
        """Returns False where the proxy has heard enough, and the generation is to be cancelled."""
        reader, intervenes = EventReader(), self.plan.intervenes
        is_plain = not (self.metered or self._tap)
        while True:
            data = await reply.read()
            for payload in reader.feed(data) if data else reader.flush():
                if payload == DONE:
                    if not self._begun:
                        raise broken_reply("ended its stream without a choice")
                    return True
                try:
                    chunk = orjson.loads(payload)
                except ValueError:
                    if not payload.strip():
                        continue
                    chunk = _parse(payload, "an event")
                if not (is_plain and self._take_token(chunk)):
                    await self._take(chunk)
                if len(self._events) >= _BATCH:
                    await self._write(sink)
            if not data:
                if not self._all_closed():
                    raise broken_reply("ended its stream before the reply was complete")
                return True
            if self._events:
                await self._write(sink)
            if intervenes and self._all_closed() and any(lane.cut_short for lane in self.lanes.values()):
                if self.running or not self.plan.wants_usage or any(lane.paused for lane in self.lanes.values()):
                    return False
                # This server counts only at the end, which may be near.
                intervenes = False
                asyncio.get_running_loop().call_later(_WAIT_FOR_USAGE, reply.fail, broken_reply("was cut off"))

    def _take_token(self, chunk: Any) -> bool:
        """The short way, which nearly every chunk takes: one more token of a choice that is under way."""
        try:
            [choice] = chunk["choices"]
            lane = self.lanes[choice["index"]]
        except (LookupError, TypeError, ValueError):
            return False
        if choice["index"] != lane.index or not self._not_in_a_token.isdisjoint(chunk):
            return False
        if update := lane.take_token(chunk, choice):
            self._events.append(update)
        return update is not None

    async def _take(self, chunk: Any) -> None:
        if not isinstance(chunk, dict):
            raise broken_reply("sent an event that is not a JSON object")
        if self._tap:
            self._tap.chunk(chunk)
        choices = chunk.pop("choices", None)
        if chunk.get("error") or (choices is None and chunk.get("object") == "error"):
            raise upstream_error(None, chunk)
        if self.prompt is None and choices:
            await self._take_prompt(chunk)
        for key in self._private:
            chunk.pop(key, None)
        if not choices:
            return self._take_aside(chunk)
        if not isinstance(choices, list):
            raise broken_reply("sent choices that are not a list")
        self.envelope, running = chunk, None
        if self.metered and (running := self.upstream.running_usage(chunk)):
            self.running = running
        if (usage := chunk.get("usage")) and "usage" not in self._meter_keys:
            self.usage = usage
            if self._reading.route != CHAT:
                del chunk["usage"]  # it covers this leg alone
        for key in self._meter_keys:
            if key != "timings" or not any(isinstance(c, dict) and c.get("finish_reason") for c in choices):
                chunk.pop(key, None)
        for choice in choices:
            lane = self._lane(choice)
            if lane.closed:
                continue
            if lane.decoder.trail:
                await lane.decoder.trail.rewrite(choice)
            for key in self._private:
                choice.pop(key, None)
            choice["index"] = lane.index
            self._events.append(lane.take(chunk, choice, running["completion_tokens"] if running else None))
        return None

    async def _take_prompt(self, chunk: Json) -> None:
        text = chunk.get(self._reading.prompt_key or "")
        self.prompt = self.plan.model.read(text, "upstream") if isinstance(text, str) else await self.plan.find_prompt()
        self.plan.verify_switch(self.prompt)

    def _take_aside(self, chunk: Json) -> None:
        usage = chunk.get("usage")
        if not isinstance(usage, dict):
            self._events.append(Aside(chunk))
            return
        if self.closing and self.usage and self.upstream.usage_per_choice:
            made = usage.get("completion_tokens", 0) + self.usage.get("completion_tokens", 0)
            usage |= {"completion_tokens": made, "total_tokens": usage.get("prompt_tokens", 0) + made}
        self.usage, self.closing = usage, chunk

    def _lane(self, choice: object) -> Lane:
        index = choice.get("index", 0) if isinstance(choice, dict) else None
        if type(index) is not int:
            raise broken_reply("sent a choice that is not an object with a whole-number index")
        if index not in self._begun:
            assert self.prompt
            if self._tap and not self._begun:
                self._tap.prompt(self.prompt)
            self._begun.add(index)
            promote = self.plan.promotes and not self.plan.answer_constraint
            decoder = Decoder(self.upstream, self.body, self._reading, self.prompt, self._prefill, promote)
            if index in self.lanes:
                self.lanes[index].go_on(decoder)
            else:
                self.lanes[index] = Lane(index, self.plan, decoder)
        return self.lanes[index]

    def _all_closed(self) -> bool:
        return len(self._begun) >= self._choices and all(lane.closed for lane in self.lanes.values())

    async def _flush(self, sink: Sink) -> None:
        envelope = {key: value for key, value in self.envelope.items() if key != "usage"}
        self._events += [lane.flush(dict(envelope)) for lane in self.lanes.values() if not lane.closed]
        if self._events:
            await self._write(sink)

    def _write(self, sink: Sink) -> Awaitable[None]:
        events, self._events = self._events, []
        return sink.write(events)


def _parse(data: bytes, what: str, needs_choices: bool = False) -> Json:
    try:
        chunk = loads(data)
    except ValueError:
        chunk = None
    if not isinstance(chunk, dict):
        raise broken_reply(f"sent {what} that is not a JSON object")
    if needs_choices and not (chunk.get("choices") or chunk.get("error") or chunk.get("object") == "error"):
        raise broken_reply(f"sent {what} without choices")
    return chunk
