"""One client request, from start to end: plan, send, drive the pipeline, continue where it paused, and count."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from ...templates.prefill import Prefill
from ..adapters import Adapter
from ..adapters.reading import Count, Decode, FindPrompt, Question, Spell
from ..errors import ApiError, Headers, broken_reply, upstream_error
from ..jsonio import Json, Verbatim, dumps
from ..models.model import Model, Prompt
from ..models.upstreams import Upstream, give_way
from ..planning.intent import Intent
from ..planning.plan import Plan
from ..planning.planner import make_plan
from ..planning.upstream_request import UpstreamRequest, kind_of_request, may_be_our_doing, prepare_request, unprepared
from ..transport.base import redirected
from ..transport.lookups import Lookups, Unavailable
from ..transport.reply import Reply
from .accounting import account
from .choice import Choice
from .events import Encoder, Ending
from .pipeline import Pipeline
from .reader import Observer
from .recording import RecordingPipeline
from .relay import Relay
from .runtime import Runtime

MAX_REPLY = 256 << 20
_MAX_ERROR = 1 << 20
_WAIT_FOR_USAGE = 0.5


class Sink(Protocol):
    """Where the client's bytes go."""

    async def begin(self) -> None:
        """The upstream has begun a stream."""

    async def send(self, data: bytes) -> None: ...

    @property
    def send_now(self) -> Callable[[bytes], bool] | None:
        """A way to send without waiting, where the server has one. It returns False if the client is not ready."""


class Turn:
    """`prepare`, then `run`. `headers` and `query` go upstream, and `verbatim` if nothing in it has to change."""

    model: Model
    ask: Lookups
    plan: Plan
    #: The model's adapter as it was when the plan was made. Requests are prepared and read by the same facts.
    adapter: Adapter

    def __init__(
        self, runtime: Runtime, intent: Intent, headers: Headers, query: bytes = b"", verbatim: Verbatim | None = None
    ) -> None:
        self._runtime, self.intent, self._headers, self._verbatim = runtime, intent, headers, verbatim
        self._upstreams = runtime.upstreams  # a reload leaves this turn with what it began with
        #: The servers that list the model and have not been found down. The first is the one in use.
        self._servers: list[Upstream] = []
        self._query = b"?" + query if query else b""
        self._arrived = time.monotonic()
        self._pipeline: Pipeline | None = None
        self._reply: Reply | None = None
        self._has_begun = False  # a server has answered 200
        self._interruption: ApiError | None = None
        #: Those of the upstream's first reply.
        self.upstream_headers: Headers = []
        #: For the log line, once it has run.
        self.summary: Json = {}
        self.recording: RecordingPipeline | None = None

    @property
    def upstream(self) -> Upstream | None:
        return self._servers[0] if self._servers else None

    @property
    def ignored(self) -> tuple[str, ...]:
        """The client's fields that are known by now to have no effect."""
        return self.plan.ignored_after(self._pipeline.prompt) if self._pipeline else ()

    async def prepare(self, intent_for: Callable[[Model], Awaitable[Intent]] | None = None) -> Plan:
        """`intent_for` has the last word on the intent, once the model is known."""
        name = self.intent.request.get("model")
        self._servers = self._servers or await self._upstreams.serving(name, self._headers)
        ask = self._servers[0].lookups_for(self._headers)
        self.model = await self._servers[0].catalog.model(name, ask)
        self.ask = ask.under(self.model.facts.prefix)
        if intent_for:
            self.intent = await intent_for(self.model)
        self.plan = await make_plan(self.intent, self.model, self.ask, self._runtime.settings)
        self.adapter = self.model.adapter
        return self.plan

    def pipeline_for(self, encoder: Encoder, observer: Observer | None = None) -> Pipeline:
        settings, adapter = self._runtime.settings, self.adapter
        if settings.capture is None:
            return Pipeline(self.plan, adapter, encoder, observer)
        # Half of a capture is left for the request, and for the reply to grow as JSON.
        recording = RecordingPipeline(self.plan, adapter, encoder, observer, room=settings.largest_capture // 2)
        if self.recording:  # an earlier try was refused
            recording.trips += [trip for trip in self.recording.trips if trip.status != 200]
        self.recording = recording
        return recording

    def fall_back(self, error: ApiError) -> bool:
        """Turn to the model's next server, if there is one and none has begun. Then `prepare` again."""
        if self._has_begun or not self._servers or not (others := give_way(self._servers, error)):
            return False
        self._servers = others
        return True

    async def run(self, pipeline: Pipeline, sink: Sink) -> None:
        """Raises ApiError, after the sink has had all the text that arrived."""
        plan, self._pipeline = self.plan, pipeline
        try:
            with self._servers[0].catalog.generating:
                await self._generate(pipeline, sink, plan.continuation or plan.body, plan.prefill)
                for choice in pipeline.choices:
                    if choice.ending is Ending.PAUSED:
                        await self._go_on_to_answer(pipeline, sink, choice)
            await self._deliver(pipeline, sink, pipeline.close())
        finally:
            self.summary = account(self._runtime.metrics, self.model, pipeline, self._arrived)

    def interrupt(self, error: ApiError) -> None:
        """End the turn with `error`, flushing what it holds."""
        self._interruption = error
        if self._reply:
            self._reply.fail(error)

    async def _go_on_to_answer(self, pipeline: Pipeline, sink: Sink, choice: Choice) -> None:
        plan = self.plan
        if plan.max_tokens and choice.tokens >= plan.max_tokens:
            await self._deliver(pipeline, sink, pipeline.end_paused(choice, "length"))
            return
        prefill = plan.prefill_after(str(choice.record.thought))
        try:
            body = await self.model.continue_turn(self.ask, plan.rest_after(choice.tokens), prefill)
        except Unavailable:
            body = None
        if body is None:
            raise broken_reply("could not continue from the thought into the answer")
        await self._generate(pipeline, sink, body, prefill, choice)

    async def _generate(
        self, pipeline: Pipeline, sink: Sink, body: Json, prefill: Prefill | None, continued: Choice | None = None
    ) -> None:
        request = prepare_request(self.plan, self.adapter, body, prefill)
        prompt = Prompt(prefill.state, self.model.profile.dialect, "prefill") if prefill else self.plan.prompt
        rendering, reply = None, None
        if prompt is None and request.reading.prompt_key is None:
            rendering = asyncio.create_task(self.model.prompt(self.ask, body))  # beside the generation, not before it
        try:
            request, reply = await self._post_one_way_or_another(request, body)
            pipeline.begin(request, await rendering if rendering else prompt, continued)
            if _is_stream(reply, request):
                await self._follow(pipeline, sink, reply)
            else:
                await self._deliver(pipeline, sink, pipeline.feed_whole(await reply.read_all(MAX_REPLY)))
                reply.close(reuse=True)
        finally:
            if rendering:
                rendering.cancel()
            if reply:
                reply.abandon()

    async def _post_one_way_or_another(self, request: UpstreamRequest, body: Json) -> tuple[UpstreamRequest, Reply]:
        """If the server refuses what the proxy has added to `body`, nothing was generated. So send it without."""
        try:
            return request, await self._post(request)
        except ApiError as refusal:
            if not may_be_our_doing(refusal, request, body):
                raise
        request = unprepared(self.adapter, body)
        reply = await self._post(request)
        self.model.note_refusal(kind_of_request(body))
        return request, reply

    async def _post(self, request: UpstreamRequest) -> Reply:
        """Raises ApiError, also for any status but 200."""
        upstream = self._servers[0]
        if self._interruption:
            raise self._interruption
        target = request.reading.route.encode() + self._query
        try:
            reply = self._reply = await upstream.direct.post(
                target, upstream.authorize(self._headers), *self._written(request.body)
            )
            # A whole response is silent however well it is going, so it may take as long as the server is up.
            await reply.wait_for_head(None if request.body.get("stream") else upstream.catalog.is_up)
        except ApiError:
            if self.recording:
                self.recording.refused(request, 0, b"")
            raise
        if reply.status != 200:
            try:
                refusal = await reply.read_all(_MAX_ERROR)
            finally:
                reply.close()
            if self.recording:
                self.recording.refused(request, reply.status, refusal)
            if 300 <= reply.status < 400:
                raise redirected(dict(reply.headers).get(b"location", b"").decode("latin-1"))
            raise upstream_error(reply.status, refusal, reply.headers)
        self.upstream_headers, self._has_begun = self.upstream_headers or reply.headers, True
        return reply

    def _written(self, body: Json) -> tuple[bytes | memoryview, ...]:
        verbatim, self._verbatim = self._verbatim, None  # it would take up memory for as long as the reply lasts
        return (verbatim and verbatim.extended_to(body)) or (dumps(body),)

    async def _follow(self, pipeline: Pipeline, sink: Sink, reply: Reply) -> None:
        if pipeline.prompt or not self.plan.expected:  # else the headers wait, since they may have to name the switch
            await sink.begin()
        awaits_usage = False
        while not pipeline.over:
            try:
                data = await Relay(pipeline, sink.send_now).run(reply) if sink.send_now else None
                data = pipeline.feed(await reply.read()) if data is None else data
            except ApiError as error:
                data = pipeline.break_off(error)
            await self._deliver(pipeline, sink, data)
            if self.plan.intervenes and not (pipeline.over or awaits_usage) and pipeline.cut_short:
                awaits_usage = True
                asyncio.get_running_loop().call_later(_WAIT_FOR_USAGE, reply.fail, broken_reply("was cut off"))
        reply.close(reuse=self.adapter.traits.reuses_connections and not pipeline.cut_short)

    async def _deliver(self, pipeline: Pipeline, sink: Sink, data: bytes) -> None:
        """Send `data`, and whatever the pipeline has once its questions are answered."""
        await sink.send(data)
        while pipeline.question:
            await sink.send(pipeline.answer(await self._look_up(pipeline.question)))
        if pipeline.error:
            raise pipeline.error

    async def _look_up(self, question: Question) -> Any:
        adapter = self.adapter
        try:
            match question:
                case FindPrompt():
                    return await self.model.prompt(self.ask, self.plan.body)
                case Spell(tokens):
                    return await adapter.spelling.learn(tokens, partial(adapter.decode, self.ask))
                case Decode(runs):
                    return await adapter.decode(self.ask, runs)
                case Count(text):
                    return None if (found := await adapter.encode(self.ask, text)) is None else len(found)
        except Unavailable:
            return None


def _is_stream(reply: Reply, request: UpstreamRequest) -> bool:
    """Some servers answer a stream request whole, and some name no type."""
    kind = reply.header(b"content-type")
    return b"event-stream" in kind or (bool(request.body.get("stream")) and b"json" not in kind and b"html" not in kind)
