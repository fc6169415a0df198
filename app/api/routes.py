"""Which path is served how."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from ..errors import ApiError
from ..jsonio import Json
from ..memory.locker import Locker
from ..memory.responses import StoredResponses
from . import model_list
from .admission import Admission
from .chat.reply import Chat
from .client_request import ClientRequest
from .counting import count_tokens
from .exchange import Exchange
from .format import Format
from .messages.reply import Messages
from .passthrough import Unserved, relay
from .responses.reply import Responses
from .responses.stored import serve_stored
from .runtime import Runtime
from .service.routes import PREFIX
from .translation import LostId, Untranslatable

_GENERATIONS: dict[str, type[Format]] = {
    "/v1/chat/completions": Chat,
    "/chat/completions": Chat,
    "/v1/responses": Responses,
    "/responses": Responses,
    "/v1/messages": Messages,
}
_COUNTS: dict[str, type[Format]] = {
    "/v1/messages/count_tokens": Messages,
    "/v1/responses/input_tokens": Responses,
    "/responses/input_tokens": Responses,
}
_ONE_RESPONSE = re.compile(r"(?:/v1)?/responses/([^/]+)/?")


@dataclass(frozen=True)
class Route:
    #: Its name in metrics.
    api: str
    #: Raises ApiError while that can still be the reply, and returns the error that ended a stream.
    serve: Callable[[ClientRequest], Awaitable[ApiError | None]]
    #: The format in whose shape its errors come.
    form: type[Format] = Chat
    generates: bool = False


class Router:
    def __init__(self, runtime: Runtime, admission: Admission) -> None:
        self._runtime, self._admission = runtime, admission
        self.others = Route("other", self._pass_on)
        self._posts = {
            path: Route(form.name, partial(self._translate, work, form), form, generates=path in _GENERATIONS)
            for paths, work in ((_GENERATIONS, self._generate), (_COUNTS, self._count))
            for path, form in paths.items()
            if form.name not in runtime.settings.pass_through
        }
        passes_responses = Responses.name in runtime.settings.pass_through
        self._stored = self.others if passes_responses else Route(Responses.name, self._recall)
        if runtime.settings.inspector:
            self._posts[f"{PREFIX}/inspect"] = Route("inspector", self._inspect, generates=True)

    def route(self, client: ClientRequest) -> Route:
        if client.method == "POST":
            return self._posts.get(client.path.rstrip("/"), self.others)
        is_stored = client.method in ("GET", "DELETE") and _ONE_RESPONSE.fullmatch(client.path)
        return self._stored if is_stored else self.others

    async def _recall(self, client: ClientRequest) -> None:
        stored = StoredResponses(self._runtime.memory.locker_for(client.headers))
        if not await serve_stored(client, client.path.rstrip("/").rpartition("/")[2], stored):
            await self._pass_on(client)

    async def _pass_on(self, client: ClientRequest) -> None:
        await (model_list.list_models if model_list.is_merged(self._runtime, client) else relay)(self._runtime, client)

    async def _body_of(self, client: ClientRequest) -> Json:
        body, runtime = await client.json(), self._runtime
        if runtime.settings.default_model:
            headers = client.forwarded_headers(same_body=False)
            body["model"] = await runtime.upstreams.or_default(body.get("model"), headers)
        return body

    async def _translate(
        self,
        work: Callable[[ClientRequest, Format, Locker], Awaitable[ApiError | None]],
        form: type[Format],
        client: ClientRequest,
    ) -> ApiError | None:
        """Read the request and do `work` on it. One that the proxy cannot read is left to the upstream."""
        if client.header(b"content-encoding") not in (b"", b"identity"):
            await relay(self._runtime, client)
            return None
        self._admission.check()  # before the upload, which must not hold a seat
        body = await self._body_of(client)
        locker = self._runtime.memory.locker_for(client.headers, body)
        try:
            return await work(client, await form.read(body, self._runtime.settings, locker), locker)
        except Untranslatable as reason:
            try:
                with self._admission.seat():
                    await relay(self._runtime, client, reason)
            except Unserved:
                no_route = f", and the upstream has no {client.path} of its own to leave the request to."
                message = str(reason) + (". Send the whole conversation." if isinstance(reason, LostId) else no_route)
                raise ApiError(400, message, param=reason.param, code=reason.code) from None
            return None

    async def _generate(self, client: ClientRequest, form: Format, locker: Locker) -> ApiError | None:
        client.forget_body(keep_for_capture=bool(self._runtime.settings.capture))
        exchange = Exchange(self._runtime, client, form, locker)
        with self._admission.seat(exchange.turn):
            await client.while_connected(exchange.run())
        return exchange.error

    async def _count(self, client: ClientRequest, form: Format, locker: Locker) -> None:
        with self._admission.seat():
            reply = {"input_tokens": await count_tokens(self._runtime, client, form, locker)}
        kind = {"object": "response.input_tokens"} if isinstance(form, Responses) else {}
        await client.respond(200, kind | reply, [])

    async def _inspect(self, client: ClientRequest) -> ApiError | None:
        from .service.inspector import Inspection  # importing sse-starlette patches uvicorn, so only where it is used

        inspection = Inspection(self._runtime, client, await self._body_of(client))
        client.forget_body(keep_for_capture=bool(self._runtime.settings.capture))
        with self._admission.seat(inspection.turn):
            await client.while_connected(inspection.run())
        return inspection.error
