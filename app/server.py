"""The ASGI application: guards each request, routes it, and accounts for it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from .api.access import guard
from .api.admission import Admission
from .api.client_request import ClientRequest, reply_headers
from .api.records import Records
from .api.reloading import reload
from .api.routes import Route, Router
from .api.runtime import Runtime
from .api.service import routes as service
from .errors import ApiError, SetupError, as_api_error
from .logs import log, request_id
from .settings import Settings


class Proxy:
    """Creating one raises SetupError. `on_start` runs in the event loop, before the first request."""

    def __init__(self, settings: Settings, on_start: Callable[["Proxy"], None] | None = None) -> None:
        self.settings, self._on_start = settings, on_start
        self.runtime = Runtime(settings)
        self.admission = Admission(settings.max_streams, self.runtime.metrics.open_streams)
        self._service = service.service_routes(self.runtime, self.admission, self._lifespan)
        self._router = Router(self.runtime, self.admission)
        self._records = Records(self.runtime)
        self._in_flight: set[ClientRequest] = set()
        self._reloading = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._service(scope, receive, send)
        client = ClientRequest(scope, receive, send, self.settings.max_body)
        self._in_flight.add(client)
        try:
            return await self._serve(client, scope)
        finally:
            self._in_flight.remove(client)

    async def _serve(self, client: ClientRequest, scope: Scope) -> None:
        route = self._router.route(client)
        is_service = route is self._router.others and f"{client.path}/".startswith(f"{service.PREFIX}/")
        error = service.refusal_of(client.path, client.headers, self.runtime) if is_service else None
        if is_service and not error:
            return await self._service(scope, client.receive, client.send)
        request_id.set(client.id)
        try:
            error = error or await self._follow(route, client)
        except Exception as problem:
            error = as_api_error(problem)
        if error and not client.status:
            headers = reply_headers(error.headers, same_body=False)
            await client.respond(error.status, route.form.error_body(error), headers)
        return self._records.add(client, route.api, error)

    async def _follow(self, route: Route, client: ClientRequest) -> ApiError | None:
        guard(client, self.runtime)
        if route.generates:
            self._records.begin_span(client)
        return await route.serve(client)

    async def reload(self) -> None:
        """Read the config file and the templates again. If one is bad, nothing changes."""
        async with self._reloading:
            try:
                retired = await reload(self.runtime)
            except SetupError as error:
                log.error("not reloaded, so the last good set-up stays: %s", "; ".join(str(error).splitlines()))
                return
            log.info("reloaded")
        earlier = self._in_flight.copy()
        try:
            while earlier := earlier & self._in_flight:
                await asyncio.sleep(0.5)
        finally:
            await retired.close()

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        self.runtime.upstreams.watch()
        if self._on_start:
            self._on_start(self)
        try:
            yield
        finally:
            await self._records.close()
            await self.runtime.close()
