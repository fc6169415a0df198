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
from .api.client_request import ClientRequest, reply_headers
from .api.routes import Router
from .errors import ApiError, as_api_error
from .generation.runtime import Runtime
from .logs import log, request_id
from .settings import Settings

_KEY_HEADERS = (b"authorization", b"x-api-key")
_CLIENT_LEFT = 499


class Proxy:
    """Creating one raises SetupError. `on_start` runs in the event loop, before the first request."""

    def __init__(self, settings: Settings, on_start: Callable[["Proxy"], None] | None = None) -> None:
        self.settings, self._on_start = settings, on_start
        self.runtime = Runtime(settings)
        self.admission = Admission(settings.max_streams, self.runtime.metrics.open_streams)
        self._service = service.service_routes(self.runtime, self.admission, self._lifespan)
        self._router = Router(self.runtime, self.admission)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._service(scope, receive, send)
        client = ClientRequest(scope, receive, send, self.settings.max_body)
        route = self._router.route(client)
        is_service = route is self._router.others and f"{client.path}/".startswith(f"{service.PREFIX}/")
        if is_service and (client.path != f"{service.PREFIX}/metrics" or self._has_key(client)):
            return await self._service(scope, receive, send)
        request_id.set(client.id)
        began = time.monotonic()
        try:
            self._guard(client)
            error = await route.serve(client)
        except Exception as problem:
            error = as_api_error(problem)
        if error and not client.status:
            headers = reply_headers(error.headers, same_body=False)
            await client.respond(error.status, route.form.error_body(error), headers)
        return self._account(client, route.api, error, time.monotonic() - began)

    def _has_key(self, client: ClientRequest) -> bool:
        if self.settings.api_key is None:
            return True
        return any(self._is_key(value) for name, value in client.headers if name in _KEY_HEADERS)

    def _is_key(self, value: bytes) -> bool:
        given = value[7:].strip() if value[:7].lower() == b"bearer " else value
        return hmac.compare_digest(given, (self.settings.api_key or "").encode())

    def _guard(self, client: ClientRequest) -> None:
        if self.settings.api_key is None:
            return
        # Browsers send no credentials with a preflight.
        is_preflight = client.method == "OPTIONS" and client.header(b"access-control-request-method")
        if not (is_preflight or self._has_key(client)):
            message = "This proxy needs its API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            challenge = [(b"www-authenticate", b"Bearer")]
            raise ApiError(401, message, "invalid_api_key", headers=challenge, type="authentication_error")
        client.headers = [h for h in client.headers if not (h[0] in _KEY_HEADERS and self._is_key(h[1]))]

    def _account(self, client: ClientRequest, api: str, error: ApiError | None, seconds: float) -> None:
        metrics, status = self.runtime.metrics, _CLIENT_LEFT if client.left else client.status
        metrics.requests.labels(api, str(status)).inc()
        cause = error.cause if error and not client.left else None
        if cause:
            metrics.errors.labels(api, cause).inc()
        # An error's message may quote the request, so only its cause is logged.
        level = logging.WARNING if error and error.status >= 500 else logging.INFO
        fields = {"status": status, "ms": round(seconds * 1000), "error": cause}
        log.log(level, "%s %s", client.method, client.path[:200], extra={"fields": fields})

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(self.runtime.upstream.catalog.watch())
        if self._on_start:
            self._on_start(self)
        try:
            yield
        finally:
            watching.cancel()
            await self.runtime.close()
