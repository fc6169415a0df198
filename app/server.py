"""The ASGI application: guards each request, routes it, and accounts for it."""

import asyncio
import contextlib
import hmac
import logging
import time
from collections.abc import AsyncIterator, Callable

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from .api import service
from .api.admission import Admission
from .api.chat import Chat
from .api.client_request import ClientRequest, reply_headers
from .api.exchange import Exchange, Format
from .api.inspector import Inspection
from .api.messages import Messages, count_tokens
from .api.passthrough import Unrouted, list_models, relay
from .api.responses import Responses
from .api.translation import Untranslatable
from .errors import ApiError, as_api_error
from .logs import log, request_id
from .models.upstreams import Gateway
from .settings import Settings

_COUNT_TOKENS = "/v1/messages/count_tokens"
_FORMATS: dict[str, type[Format]] = {
    "/v1/chat/completions": Chat,
    "/chat/completions": Chat,
    "/v1/responses": Responses,
    "/responses": Responses,
    "/v1/messages": Messages,
    _COUNT_TOKENS: Messages,
}
_KEY_HEADERS = (b"authorization", b"x-api-key")
_CLIENT_LEFT = 499


class Proxy:
    """Creating one raises SetupError. `on_start` runs in the event loop, before the first request."""

    def __init__(self, settings: Settings, on_start: Callable[["Proxy"], None] | None = None) -> None:
        self.settings, self._on_start = settings, on_start
        self.gateway = Gateway(settings)
        self.admission = Admission(settings.max_streams, self.gateway.metrics.open_streams)
        self._own = service.service_routes(self.gateway, self.admission, self._lifespan)
        self._formats = {path: form for path, form in _FORMATS.items() if form.name not in settings.pass_through}
        if settings.inspector:
            self._formats[f"{service.PREFIX}/inspect"] = Inspection

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._own(scope, receive, send)
        call = ClientRequest(scope, receive, send, self.settings.max_body)
        form = self._formats.get(call.path.rstrip("/")) if call.method == "POST" else None
        is_own = form is None and f"{call.path}/".startswith(f"{service.PREFIX}/")
        if is_own and (call.path != f"{service.PREFIX}/metrics" or self._has_key(call)):
            return await self._own(scope, receive, send)
        request_id.set(call.id)
        began, error = time.monotonic(), None
        try:
            self._guard(call)
            error = await self._route(call, form)
        except Exception as problem:
            error = as_api_error(problem)
        if error and not call.status:
            body = (form or Chat).error_body(error)
            await call.respond(error.status, body, reply_headers(error.headers, same_body=False))
        return self._account(call, form.name if form else "other", error, time.monotonic() - began)

    async def _route(self, call: ClientRequest, form: type[Format] | None) -> ApiError | None:
        """Returns the error that ended a stream, if one did."""
        gateway = self.gateway
        if form is None or call.header(b"content-encoding") not in (b"", b"identity"):
            aliases, (route, _, name) = gateway.config.aliases, call.path.partition("/models")
            lists = aliases and call.method == "GET" and route in ("/v1", "") and call.path != route
            await (list_models if lists and name.strip("/") in ("", *aliases) else relay)(gateway, call)
            return None
        self.admission.check()  # before the upload, which must not hold a seat
        body = await call.json()
        with self.admission.seat() as seat:
            try:
                request = form(body, self.settings)
                if call.path.rstrip("/") == _COUNT_TOKENS:
                    await count_tokens(gateway, call, request)
                    return None
            except Untranslatable as reason:
                try:
                    await relay(gateway, call, needs_route=True)
                except Unrouted:
                    message = f"{reason}, and the upstream has no {call.path} of its own to leave the request to."
                    raise ApiError(400, message, param=reason.param) from None
                return None
            call.forget_body()
            exchange = Exchange(gateway, call, request)
            await call.while_connected(exchange.run(seat))
            return exchange.error

    def _has_key(self, call: ClientRequest) -> bool:
        if self.settings.api_key is None:
            return True
        return any(self._is_key(value) for name, value in call.headers if name in _KEY_HEADERS)

    def _is_key(self, value: bytes) -> bool:
        given = value[7:].strip() if value[:7].lower() == b"bearer " else value
        return hmac.compare_digest(given, (self.settings.api_key or "").encode())

    def _guard(self, call: ClientRequest) -> None:
        if self.settings.api_key is None:
            return
        # Browsers send no credentials with a preflight.
        is_preflight = call.method == "OPTIONS" and call.header(b"access-control-request-method")
        if not (is_preflight or self._has_key(call)):
            message = "This proxy needs its API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            challenge = [(b"www-authenticate", b"Bearer")]
            raise ApiError(401, message, "invalid_api_key", headers=challenge, type="authentication_error")
        call.headers = [h for h in call.headers if not (h[0] in _KEY_HEADERS and self._is_key(h[1]))]

    def _account(self, call: ClientRequest, api: str, error: ApiError | None, seconds: float) -> None:
        metrics, status = self.gateway.metrics, _CLIENT_LEFT if call.left else call.status
        metrics.requests.labels(api, str(status)).inc()
        cause = error.cause if error and not call.left else None
        if cause:
            metrics.errors.labels(api, cause).inc()
        # An error's message may quote the request, so only its cause is logged.
        level = logging.WARNING if error and error.status >= 500 else logging.INFO
        fields = {"status": status, "ms": round(seconds * 1000), "error": cause}
        log.log(level, "%s %s", call.method, call.path[:200], extra={"fields": fields})

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(self.gateway.catalog.watch())
        if self._on_start:
            self._on_start(self)
        try:
            yield
        finally:
            watching.cancel()
            await self.gateway.close()
