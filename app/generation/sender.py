"""Post a turn's requests to the upstream."""

from ...templates.request import ChatRequest
from ..errors import ApiError, Headers, upstream_error
from ..jsonio import Verbatim, dumps
from ..models.upstreams import Upstream
from ..transport.base import redirected
from ..transport.reply import Reply
from .recording import RecordingPipeline
from .sources import UpstreamRequest

_MAX_ERROR = 1 << 20


class Sender:
    """`headers` and `query` go with each request, and `verbatim` with the first if nothing in it has to change."""

    def __init__(self, headers: Headers, query: bytes, verbatim: Verbatim | None) -> None:
        self._headers, self._verbatim = headers, verbatim
        self._query = b"?" + query if query else b""
        self._reply: Reply | None = None
        self._interruption: ApiError | None = None
        #: How many requests have been answered with 200, and the headers of the first such reply.
        self.accepted = 0
        self.reply_headers: Headers = []

    async def post(self, upstream: Upstream, request: UpstreamRequest, recording: RecordingPipeline | None) -> Reply:
        """Raises ApiError, also for any status but 200."""
        if self._interruption:
            raise self._interruption
        target = request.route.encode() + self._query
        try:
            reply = self._reply = await upstream.direct.post(
                target, upstream.authorize(self._next_headers()), *self._written(request.body)
            )
            # A whole response is silent however well it is going, so it may take as long as the server is up.
            await reply.wait_for_head(None if request.body.get("stream") else upstream.catalog.is_up)
        except ApiError:
            if recording:
                recording.refused(request, 0, b"")
            raise
        if reply.status != 200:
            try:
                refusal = await reply.read_all(_MAX_ERROR)
            finally:
                reply.close()
            if recording:
                recording.refused(request, reply.status, refusal)
            if 300 <= reply.status < 400:
                raise redirected(dict(reply.headers).get(b"location", b"").decode("latin-1"))
            raise upstream_error(reply.status, refusal, reply.headers)
        self.accepted += 1
        self.reply_headers = self.reply_headers or reply.headers
        return reply

    def interrupt(self, error: ApiError) -> None:
        """Fail the reply that is under way with `error`, and every later request."""
        self._interruption = error
        if self._reply:
            self._reply.fail(error)

    def _next_headers(self) -> Headers:
        """A later request gets an id of its own, since the server may still be ending the one before."""
        if not self.accepted:
            return self._headers
        suffix = b"-%d" % (self.accepted + 1)
        return [(name, value + suffix if name == b"x-request-id" else value) for name, value in self._headers]

    def _written(self, body: ChatRequest) -> tuple[bytes | memoryview, ...]:
        verbatim, self._verbatim = self._verbatim, None  # it would take up memory for as long as the reply lasts
        return (verbatim and verbatim.extended_to(body)) or (dumps(body),)
