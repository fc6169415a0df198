"""One request's life: plan, send, split, continue where the plan says so, and count."""

import contextlib
import time

from ...templates.prefill import Prefill
from ..errors import ApiError, Headers
from ..jsonio import Json, dig, dumps
from ..models.upstreams import Gateway
from ..planning.controls import read_controls
from ..planning.plan import Plan
from ..planning.planner import make_plan
from ..transport.direct import Reply
from ..transport.lookups import Lookups, Unavailable
from .choice import Lane
from .events import Aside
from .reader import Leg, Sink, Tap
from .stages.hiding import hide_envelope
from .stages.misreads import SIGNS

# These belong to the generation request. vLLM, for one, would take a repeated request id for the same request.
_NOT_FOR_LOOKUPS = (b"x-request-id", b"idempotency-key", b"accept")


class Turn:
    """Creating one checks the request's controls, and raises ApiError."""

    def __init__(
        self, gateway: Gateway, request: Json, headers: Headers, query: bytes, *, translated: bool, tap: Tap | None
    ) -> None:
        self._gateway, self._headers, self._tap = gateway, headers, tap
        self._query = b"?" + query if query else b""
        self._arrived = time.monotonic()
        self._reply: Reply | None = None
        self._interruption: ApiError | None = None
        self.plan: Plan | None = None
        self.controls = read_controls(request)
        self.controls.translated = translated
        #: The name that the client used, where that is an alias.
        self.alias: str | None = None
        name = request.get("model")
        if isinstance(name, str) and (alias := gateway.config.aliases.get(name)):
            self.alias = name
            self.controls.apply(alias)
            request = _with_presets(request, alias.model, alias.sampling)
        self._request = request

    @property
    def hidden(self) -> bool:
        return bool(self.controls.hide or self._gateway.settings.reasoning_field == "hidden")

    async def prepare(self) -> Plan:
        gateway = self._gateway
        ask = Lookups(gateway.client, [header for header in self._headers if header[0] not in _NOT_FOR_LOOKUPS])
        model = await gateway.catalog.model(self._request.get("model"), ask)
        self.plan = await make_plan(self._request, self.controls, model, ask, gateway.settings, hidden=self.hidden)
        return self.plan

    async def run(self, sink: Sink) -> None:
        """Raises ApiError, after the sink has had all the text that arrived."""
        plan = await self.prepare()
        first = Leg(plan, plan.continuation or plan.body, plan.prefill, {}, self._tap)
        try:
            await first.run(self._send, sink)
            later = [await self._answer(plan, first, lane, sink) for lane in first.lanes.values() if lane.paused]
            await self._close(plan, first, [leg for leg in later if leg], sink)
        finally:
            self._record(plan, first)

    def interrupt(self, error: ApiError) -> None:
        """End the turn with `error`, flushing what it holds."""
        self._interruption = error
        if self._reply:
            self._reply.fail(error)

    async def _send(self, route: str, body: Json) -> Reply:
        gateway = self._gateway
        if self._interruption:
            raise self._interruption
        # A whole response is silent however well it is going, so it may take as long as the server is up.
        keep_waiting = None if body.get("stream") else gateway.catalog.is_up
        try:
            self._reply = await gateway.link.post(route.encode() + self._query, self._headers, dumps(body))
            await self._reply.wait_for_head(keep_waiting)
        except ApiError as error:
            if error.cause == "upstream_unreachable":
                gateway.catalog.doubt()
            raise
        return self._reply

    async def _answer(self, plan: Plan, first: Leg, lane: Lane, sink: Sink) -> Leg | None:
        """Close a paused choice's thought, and have the model go on into the answer."""
        if plan.max_tokens and lane.tokens >= plan.max_tokens:
            await sink.write([lane.flush(dict(first.envelope), "length")])
            return None
        body = plan.rest_after(lane.tokens)
        prefill = Prefill((plan.prefill.reasoning if plan.prefill else "") + str(lane.thought), closed=True)
        try:
            continuation = await plan.model.upstream.continue_turn(plan.ask, body, prefill)
        except Unavailable:
            continuation = None
        if continuation is None:
            raise ApiError(502, "The upstream could not continue from the thought into the answer.", "upstream_broken")
        leg = Leg(plan, continuation, prefill, {0: lane}, self._tap)
        await leg.run(self._send, sink)
        return leg

    async def _close(self, plan: Plan, first: Leg, later: list[Leg], sink: Sink) -> None:
        """Usage comes last, and covers all legs."""
        if not plan.wants_usage:
            return
        last, lanes = [first, *later][-1], list(first.lanes.values())
        usage = first.usage
        if later or any(lane.cut_short for lane in lanes):
            usage = _counted_usage(first, lanes) or (None if later else usage)
        if not isinstance(usage, dict):
            return
        if (tokens := await self._reasoning_tokens(plan, first, usage)) is not None:
            details = usage.get("completion_tokens_details")
            usage["completion_tokens_details"] = (details if isinstance(details, dict) else {}) | {
                "reasoning_tokens": tokens
            }
        envelope = last.closing or {key: last.envelope[key] for key in _IDENTITY if key in last.envelope}
        if plan.hidden:
            hide_envelope(envelope)
        await sink.write([Aside(envelope | {"usage": usage})])

    async def _reasoning_tokens(self, plan: Plan, first: Leg, usage: Json) -> int | None:
        """None leaves the server's count, or the lack of one."""
        lanes, upstream = first.lanes.values(), plan.model.upstream
        servers = dig(usage, "completion_tokens_details", "reasoning_tokens")
        if not any(lane.thought for lane in lanes):
            return 0 if servers and any(lane.decoder.trail or lane.decoder.saw_reasoning for lane in lanes) else None
        if servers:
            return None
        if first.running:
            return sum(lane.thought_tokens for lane in lanes if lane.thought)
        with contextlib.suppress(Unavailable):
            counts = [await upstream.encode(plan.ask, str(lane.thought)) for lane in lanes if lane.thought]
            if None not in counts:
                total = sum(len(tokens or ()) for tokens in counts)
                return min(total, usage.get("completion_tokens") or total)
        return None

    def _record(self, plan: Plan, first: Leg) -> None:
        metrics, lanes = self._gateway.metrics, first.lanes.values()
        if first.prompt:
            metrics.prompt_states.labels(first.prompt.state.value, first.prompt.source).inc()
        if times := [lane.thought_at for lane in lanes if lane.thought_at]:
            metrics.first_thought.observe(min(times) - self._arrived)
        if times := [lane.answer_at for lane in lanes if lane.answer_at]:
            metrics.first_answer.observe(min(times) - self._arrived)
        for kind in {kind for lane in lanes for kind in lane.repairs}:
            metrics.repairs.labels(kind).inc()
        for sign in {lane.misreads.sign for lane in lanes if lane.misreads and lane.misreads.sign}:
            metrics.misreads.labels(plan.model.name, sign).inc()
            cure = "If this is common, the server renders another prompt: see `thinkproxy doctor` and --template-kwargs"
            plan.model.warn_once("misread", f"{SIGNS[sign]}. {cure}")


_IDENTITY = ("id", "object", "created", "model", "system_fingerprint")


def _counted_usage(first: Leg, lanes: list[Lane]) -> Json | None:
    """The server's total is missing, or counts text that nobody got."""
    if first.running is None:
        return None
    prompt, made = first.running.get("prompt_tokens", 0), sum(lane.tokens for lane in lanes)
    kept = {key: value for key, value in first.running.items() if key == "prompt_tokens_details" and value}
    return {"prompt_tokens": prompt, "completion_tokens": made, "total_tokens": prompt + made} | kept


def _with_presets(request: Json, model: str, sampling: Json) -> Json:
    """The client's own values win."""
    if request.get("max_completion_tokens"):
        sampling.pop("max_tokens", None)
    request = request | {name: value for name, value in sampling.items() if request.get(name) is None}
    return request | {"model": model}
