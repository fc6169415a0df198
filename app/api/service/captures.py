"""The inspector page's view of --capture. The operator sees every capture, and any other caller its own."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...captures.reports import NoCapture, explain, recent
from ...errors import ApiError
from ...jsonio import Json, dumps
from ...settings import is_loopback
from ..access import is_operator, owner_of
from ..runtime import Runtime

_LISTED = 50
_SHOWN = ("id", "api", "model", "server", "status", "error", "request", "prompt", "readings", "decisions", "choices")
_NOT_CAPTURING = "This proxy keeps no captures. Start it with --capture DIR to have them."
_SIGNS_OF_A_PROXY = ("forwarded", "via", "x-real-ip", "x-forwarded-")
_ONLY_LOCAL = (
    "Without --api-key, captures are shown only on the proxy's own machine, and not through another proxy. "
    "The key of --admin-key opens them from anywhere."
)


def capture_routes(runtime: Runtime) -> APIRouter:
    """The caller checks the API key, if there is one."""
    router, settings = APIRouter(), runtime.settings

    @router.get("/captures")
    def captures(request: Request, request_id: Annotated[str | None, Query(alias="id")] = None) -> Response:
        """It reads files, so it is not async, and runs in a thread."""
        if (folder := settings.capture) is None:
            return _reply(404, ApiError(404, _NOT_CAPTURING, "no_capture").body)
        is_on_this_machine = is_loopback(settings.host) and _is_local(request)
        if is_operator(request.headers.raw, settings):
            owner = None
        elif runtime.needs_key or is_on_this_machine:
            owner = owner_of(request.headers.raw, runtime)
        else:
            return _reply(403, ApiError(403, _ONLY_LOCAL, "not_local").body)
        try:
            if request_id is None:
                return _reply(200, {"recent": recent(folder, _LISTED, owner), "only_own": owner is not None})
            report = explain(folder, request_id, owner)
        except (NoCapture, OSError) as error:
            return _reply(404, ApiError(404, str(error), "no_capture").body)
        return _reply(200, {key: report[key] for key in _SHOWN})

    return router


def _is_local(request: Request) -> bool:
    """A web site can point its own name at 127.0.0.1, and a proxy in front makes every visitor a local one."""
    if not (request.client and is_loopback(request.client.host)):
        return False
    # By default, nginx shows itself only by speaking HTTP/1.0.
    if request.scope["http_version"] == "1.0" or any(name.startswith(_SIGNS_OF_A_PROXY) for name in request.headers):
        return False
    host = request.headers.get("host", "")
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


def _reply(status: int, body: Json) -> Response:
    return Response(dumps(body), status, {"cache-control": "no-store"}, "application/json")
