"""What a request leaves behind: its count, its log line, and perhaps a span and a capture."""

import asyncio
import logging
from datetime import UTC, datetime
from time import monotonic
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ..accounting.turns import account
from ..captures.capture import Generation
from ..captures.keeper import Keeper
from ..captures.keys import keys_in
from ..errors import CLIENT_LEFT, ApiError
from ..generation.turn import Turn
from ..jsonio import Json
from ..logs import log_request
from .access import owner_of
from .client_request import ClientRequest
from .runtime import Runtime
from .tracing import open_tracer, trace_id_in

if TYPE_CHECKING:
    from .spans import GenerationSpan

_MAX_NAME = 200
#: A log line leaves these out where it has no value. A capture has null.
_ALWAYS_CAPTURED = ("model", "error", "alias", "finish", "misread", "upstream_request_id", "trace_id")


class Records:
    """Creating one raises SetupError."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, settings = runtime, runtime.settings
        self._keeper = Keeper(settings.capture, settings) if settings.capture else None
        self._tracer = open_tracer()
        self._spans: WeakKeyDictionary[ClientRequest, GenerationSpan] = WeakKeyDictionary()

    def begin_span(self, client: ClientRequest) -> None:
        if self._tracer:
            self._spans[client], headers = self._tracer.begin(client.headers)
            client.set_headers(headers)

    def add(self, client: ClientRequest, api: str, error: ApiError | None) -> None:
        metrics, status = self._runtime.metrics, CLIENT_LEFT if client.left else client.status
        turn, caller, seconds = client.turn, client.caller, monotonic() - client.arrived
        model = turn.model_name if turn else ""
        metrics.requests(api, model, caller, str(status)).inc()
        fields: Json = {"status": status, "ms": round(seconds * 1000)}
        if error := None if client.left else error:
            metrics.errors(api, model, error.cause).inc()
            fields["error"] = error.cause  # its message may quote the request
        if caller:
            fields["caller"] = caller
        if turn:
            self._add_turn(fields, client, turn)
        if client.upstreams_id is not None:
            fields["upstream_request_id"] = client.upstreams_id
        if trace_id := trace_id_in(client.header(b"traceparent")):
            fields["trace_id"] = trace_id
        level = logging.WARNING if error and error.status >= 500 else logging.INFO
        path = client.path[:_MAX_NAME].replace(" ", "%20")  # after a space, it could pass for a field
        log_request(level, f"{client.method} {path}", fields)
        if self._tracer and (span := self._spans.pop(client, None)):
            reply_id = client.form and client.form.reply_id
            span.end(turn, fields | {"api": api, "request_id": client.id, "reply_id": reply_id})
        if self._keeper and client.kept_body:
            self._keeper.offer(self._generation(client, api, error, fields), owner_of(client.headers, self._runtime))

    async def close(self) -> None:
        if self._keeper:
            await self._keeper.close()
        if self._tracer:
            await asyncio.to_thread(self._tracer.close)

    def _add_turn(self, fields: Json, client: ClientRequest, turn: Turn) -> None:
        if isinstance(name := turn.intent.request.get("model"), str):
            fields["model"] = name[:_MAX_NAME]
        if turn.intent.alias is not None:
            fields["alias"] = turn.intent.alias
        runtime = self._runtime
        fields |= account(runtime.metrics, turn, caller=client.caller, arrived=client.arrived, client_left=client.left)
        if client.ignored:
            fields["ignored"] = client.ignored
        if runtime.upstreams.several and turn.upstream:
            fields["upstream"] = turn.upstream.address

    def _generation(self, client: ClientRequest, api: str, error: ApiError | None, fields: Json) -> Generation:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        summary: Json = {"id": client.id, "time": time, "api": api}
        summary |= dict.fromkeys(_ALWAYS_CAPTURED) | {"repairs": [], "ignored": []} | fields
        if client.form and isinstance(reply_id := client.form.reply_id, str):
            summary["reply_id"] = reply_id[:_MAX_NAME]
        for name in "upstream", "caller":  # a capture may be handed to strangers
            summary.pop(name, None)
        keys = [*keys_in(client.headers, client.query), *self._runtime.keys]
        return Generation(summary, client.kept_body, client.turn.recording if client.turn else None, error, keys)
