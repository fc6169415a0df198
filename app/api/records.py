"""What a request leaves behind: its count, its log line, and perhaps a capture."""

import logging
from datetime import UTC, datetime

from ..captures.capture import Generation
from ..captures.keeper import Keeper
from ..captures.keys import keys_in
from ..errors import CLIENT_LEFT, ApiError
from ..generation.runtime import Runtime
from ..jsonio import Json
from ..logs import log_request
from .access import owner_of
from .client_request import ClientRequest

_MAX_NAME = 200


class Records:
    """Creating one raises SetupError."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, settings = runtime, runtime.settings
        self._keeper = Keeper(settings.capture, settings) if settings.capture else None

    def add(self, client: ClientRequest, api: str, error: ApiError | None, seconds: float) -> None:
        metrics, status = self._runtime.metrics, CLIENT_LEFT if client.left else client.status
        metrics.requests(api, str(status)).inc()
        if client.left:
            error = None
        if error:
            metrics.errors(api, error.cause).inc()
        # An error's message may quote the request, so only its cause is logged.
        fields: Json = {"status": status, "ms": round(seconds * 1000), "error": error and error.cause}
        if turn := client.turn:
            name, alias = turn.intent.request.get("model"), turn.intent.alias
            fields |= {"model": name[:_MAX_NAME] if isinstance(name, str) else None, "alias": alias}
            fields |= turn.summary
            fields["ignored"] = client.ignored
            if turn.upstream and self._runtime.upstreams.several:
                fields["upstream"] = turn.upstream.address
        fields["upstream_request_id"] = client.upstreams_id
        level = logging.WARNING if error and error.status >= 500 else logging.INFO
        path = client.path[:_MAX_NAME].replace(" ", "%20")  # after a space, it could pass for a field
        log_request(level, f"{client.method} {path}", {k: v for k, v in fields.items() if v not in (None, [])})
        if self._keeper and client.kept_body:
            self._keeper.offer(self._generation(client, api, error, fields), owner_of(client.headers, self._runtime))

    async def close(self) -> None:
        if self._keeper:
            await self._keeper.close()

    def _generation(self, client: ClientRequest, api: str, error: ApiError | None, fields: Json) -> Generation:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        summary: Json = {"id": client.id, "time": time, "api": api, "model": None, "repairs": []} | fields
        if client.form and isinstance(reply_id := client.form.reply_id, str):
            summary["reply_id"] = reply_id[:_MAX_NAME]
        summary.pop("upstream", None)  # a capture may be handed to strangers
        keys = [*keys_in(client.headers, client.query), *self._runtime.keys]
        return Generation(summary, client.kept_body, client.turn.recording if client.turn else None, error, keys)
