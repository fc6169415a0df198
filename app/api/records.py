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
from ..jsonio import Json
from ..logs import log_request
from .access import owner_of
from .client_request import ClientRequest
from .runtime import Runtime
from .tracing import open_tracer, trace_id_in

if TYPE_CHECKING:
    from .spans import GenerationSpan

_MAX_NAME = 200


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
        if client.left:
            error = None
        if error:
            metrics.errors(api, model, error.cause).inc()
        # An error's message may quote the request, so only its cause is logged.
        fields: Json = {"status": status, "ms": round(seconds * 1000), "error": error and error.cause}
        fields["caller"] = caller or None
        if turn:
            name, alias = turn.intent.request.get("model"), turn.intent.alias
            fields |= {"model": name[:_MAX_NAME] if isinstance(name, str) else None, "alias": alias}
            fields |= account(metrics, turn, caller=caller, arrived=client.arrived, client_left=client.left)
            fields["ignored"] = client.ignored
            if turn.upstream and self._runtime.upstreams.several:
                fields["upstream"] = turn.upstream.address
        fields["upstream_request_id"] = client.upstreams_id
        fields["trace_id"] = trace_id_in(client.header(b"traceparent"))
        known = {name: value for name, value in fields.items() if value not in (None, [])}
        level = logging.WARNING if error and error.status >= 500 else logging.INFO
        path = client.path[:_MAX_NAME].replace(" ", "%20")  # after a space, it could pass for a field
        log_request(level, f"{client.method} {path}", known)
        if self._tracer and (span := self._spans.pop(client, None)):
            reply_id = client.form and client.form.reply_id
            span.end(turn, known | {"api": api, "request_id": client.id, "reply_id": reply_id})
        if self._keeper and client.kept_body:
            self._keeper.offer(self._generation(client, api, error, fields), owner_of(client.headers, self._runtime))

    async def close(self) -> None:
        if self._keeper:
            await self._keeper.close()
        if self._tracer:
            await asyncio.to_thread(self._tracer.close)

    def _generation(self, client: ClientRequest, api: str, error: ApiError | None, fields: Json) -> Generation:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        summary: Json = {"id": client.id, "time": time, "api": api, "model": None, "repairs": []} | fields
        if client.form and isinstance(reply_id := client.form.reply_id, str):
            summary["reply_id"] = reply_id[:_MAX_NAME]
        for name in "upstream", "caller":  # a capture may be handed to strangers
            summary.pop(name, None)
        keys = [*keys_in(client.headers, client.query), *self._runtime.keys]
        return Generation(summary, client.kept_body, client.turn.recording if client.turn else None, error, keys)
