"""One client request, from start to end: plan it, find a request that is taken, and continue where it paused."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from ...templates.prefill import Prefill
from ...templates.request import ChatRequest, only
from ..adapters import Adapter
from ..errors import ApiError, Headers, broken_reply
from ..jsonio import Verbatim
from ..models.model import Model
from ..models.upstreams import Upstream, Upstreams, give_way
from ..planning.intent import Intent
from ..planning.plan import Means, Plan
from ..planning.planner import make_plan
from ..settings import Settings
from ..transport.lookups import Lookups
from ..transport.reply import Reply
from .choice import Choice
from .driver import Driver, Sink
from .events import Encoder, Ending
from .pipeline import Pipeline
from .reader import Observer
from .recording import RecordingPipeline
from .sender import Sender
from .sources import Job, UpstreamRequest, request_for
from .sources.refusals import kind_of_request, may_be_our_doing

IntentFor = Callable[[Model], Awaitable[Intent]]


class _GrammarRefused(ApiError):
    """No route is left for the proxy's grammar."""


class Turn:
    """`prepare`, then `run`."""

    model: Model
    lookups: Lookups
    plan: Plan
    #: The model's adapter as it was when the plan was made. Requests are prepared and read by the same facts.
    adapter: Adapter
    _first: tuple[Job, UpstreamRequest]

    def __init__(
        self,
        settings: Settings,
        upstreams: Upstreams,
        intent: Intent,
        headers: Headers,
        query: bytes = b"",
        verbatim: Verbatim | None = None,
    ) -> None:
        self._settings, self._upstreams = settings, upstreams  # a reload leaves this turn with what it began with
        self.intent, self._headers = intent, headers
        self.sender = Sender(headers, query, verbatim)
        #: The servers that list the model and have not been found down. The first is the one in use.
        self._servers: list[Upstream] = []
        self.pipeline: Pipeline | None = None
        self._ruled_out = Means.NONE
        #: A plan whose grammar the first request could not carry. The request for the answer may.
        self._bound_plan: Plan | None = None
        #: The kinds of request and the routes on which the server has refused our additions, since it last took one.
        self._refused: list[tuple[str, str]] = []
        #: Empty until the model is known.
        self.model_name = ""
        self.recording: RecordingPipeline | None = None

    @property
    def upstream(self) -> Upstream | None:
        return self._servers[0] if self._servers else None

    @property
    def ignored(self) -> tuple[str, ...]:
        """The client's fields that are known by now to have no effect."""
        return self.plan.ignored_after(self.pipeline.prompt) if self.pipeline else ()

    async def make_plan(self, intent_for: IntentFor | None = None) -> Plan:
        """`intent_for` has the last word on the intent, once the model is known."""
        name = self.intent.request.get("model")
        self._servers = self._servers or await self._upstreams.serving(name, self._headers)
        lookups = self._servers[0].lookups_for(self._headers)
        self.model = await self._servers[0].catalog.model(name, lookups)
        self.lookups, self.model_name = lookups.under(self.model.facts.prefix), self.model.name
        if intent_for:
            self.intent = await intent_for(self.model)
        self.plan = await make_plan(self.intent, self.model, self.lookups, self._settings, self._ruled_out)
        self.adapter = self.model.adapter
        return self.plan

    async def prepare(self, intent_for: IntentFor | None = None) -> Plan:
        """Make a plan, and its first request."""
        plan = await self.make_plan(intent_for)
        job = self._job(plan, plan.body, plan.prefill)
        if request := await self._request_for(job):
            self._first = job, request
            return plan
        unbound = replace(job, plan=replace(plan, binding=None))
        self._bound_plan = plan if plan.binding and await self._request_for(unbound) else None
        self._ruled_out |= Means.GRAMMAR if self._bound_plan else Means.PREFILL
        return await self.prepare(intent_for)

    def pipeline_for(self, encoder: Encoder, observer: Observer | None = None) -> Pipeline:
        settings, adapter = self._settings, self.adapter
        if settings.capture is None:
            return Pipeline(self.plan, adapter.spelling.texts, encoder, observer)
        # Half of a capture is left for the request, and for the reply to grow as JSON.
        recording = RecordingPipeline(self.plan, adapter, encoder, observer, room=settings.largest_capture // 2)
        if self.recording:  # an earlier try was refused
            recording.trips += [trip for trip in self.recording.trips if trip.status != 200]
        self.recording = recording
        return recording

    def fall_back(self, error: ApiError) -> bool:
        """Do without a grammar that was refused, or turn to the model's next server. Then `prepare` again."""
        if self.sender.accepted or not self._servers:
            return False
        if isinstance(error, _GrammarRefused):
            self._ruled_out |= Means.GRAMMAR
            return True
        if others := give_way(self._servers, error):
            self._servers, self._refused, self._ruled_out, self._bound_plan = others, [], Means.NONE, None
        return bool(others)

    async def run(self, pipeline: Pipeline, sink: Sink) -> None:
        """Raises ApiError, after the sink has had all the text that arrived."""
        self.pipeline, (job, request) = pipeline, self._first
        driver = Driver(pipeline, sink, self.model, job)
        with self._servers[0].catalog.generating:
            await self._generate(driver, job, request)
            for choice in pipeline.choices:
                if choice.ending is Ending.PAUSED:
                    await self._go_on_to_answer(driver, choice)
        await driver.deliver(pipeline.close())
        self._learn_from(pipeline)

    async def _go_on_to_answer(self, driver: Driver, choice: Choice) -> None:
        if self.plan.max_tokens and choice.tokens >= self.plan.max_tokens:
            await driver.deliver(driver.pipeline.end_paused(choice, "length"))
            return
        plans, thought = [self.plan], str(choice.record.thought)
        if bound := self._bound_plan:  # with the tools of the first request, so that the prompt stays the same
            plans.insert(0, replace(bound, body=bound.body | only(self.plan.body, ("tools",))))
        jobs = [self._job(plan, plan.rest_after(choice.tokens), plan.prefill_after(thought)) for plan in plans]
        # The thought has been delivered, so a route that has no tool parser is better than none.
        for job in *jobs, jobs[-1].without_tool_parser():
            if request := await self._request_for(job):
                with contextlib.suppress(_GrammarRefused):
                    await self._generate(driver, job, request, choice)
                    return
        raise broken_reply("could not continue from the thought into the answer")

    def _job(self, plan: Plan, body: ChatRequest, prefill: Prefill | None) -> Job:
        return Job(plan, self.adapter, self.lookups, body, prefill)

    async def _request_for(self, job: Job, *refused: str) -> UpstreamRequest | None:
        refusals = self.model.refusals
        return await request_for(job, {*refused, *refusals.routes_for(kind_of_request(job))} if refusals else refused)

    async def _generate(
        self, driver: Driver, job: Job, request: UpstreamRequest, continued: Choice | None = None
    ) -> None:
        rendering, reply = None, None
        if request.prompt is None and request.reading.prompt_key is None:
            rendering = asyncio.create_task(self.model.prompt(self.lookups, job.body))  # beside the generation
            if self.adapter.traits.serves_one_at_a_time and not self.adapter.template:
                await rendering  # it may take a probe
        try:
            request, reply = await self._post_one_way_or_another(job, request)
            driver.pipeline.begin(request, await rendering if rendering else request.prompt, continued)
            await driver.read(reply, request)
        finally:
            if rendering:
                rendering.cancel()
            if reply:
                reply.abandon()

    async def _post_one_way_or_another(self, job: Job, request: UpstreamRequest) -> tuple[UpstreamRequest, Reply]:
        """If the server refuses what the proxy has added, nothing was generated. So send the request without."""
        refused: list[str] = []
        while True:
            try:
                reply = await self.sender.post(self._servers[0], request, self.recording)
            except ApiError as refusal:
                if request.route in refused or not may_be_our_doing(refusal, request, job.body):
                    raise
                refused.append(request.route)
                self._refused.append((kind_of_request(job), request.route))
                if other := await self._request_for(job, *refused):
                    request = other
                elif job.plan.binding:
                    raise _GrammarRefused(refusal.status, refusal.message, refusal.cause) from refusal
                else:
                    raise
            else:
                self._note_refusals(job, request, refused)
                return request, reply

    def _note_refusals(self, job: Job, taken: UpstreamRequest, refused: list[str]) -> None:
        refusals = self.model.refusals
        took_additions = taken.body is not job.body and taken.route not in refused
        if refusals and took_additions:
            refusals.forget(kind_of_request(job), taken.route)
        while self._refused:
            if refusals.note(*self._refused.pop()):
                self.model.warn_once("refusal", "the server refuses what the proxy adds, so such requests go without")

    def _learn_from(self, pipeline: Pipeline) -> None:
        """Where nobody can render the prompt, a reply may show how it ends."""
        if not (pipeline.prompt and (setting := pipeline.prompt.setting)):
            return
        for choice in pipeline.choices:
            misreads = choice.misreads
            if dialect := choice.decoder.opened_in or (misreads and misreads.closed_in):
                self.model.note_open_prompt(setting, dialect)
            elif misreads and misreads.sign == "never_closed":
                self.model.note_unclosed_thought(setting)
