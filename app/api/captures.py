"""The inspector page's view of --capture. It holds other people's prompts, so it is not for everyone."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ..captures.reports import NoCapture, explain, recent
from ..errors import ApiError
from ..jsonio import Json, dumps
from ..settings import Settings, is_loopback

_LISTED = 50
_SHOWN = ("id", "model", "server", "status", "error", "prompt", "usage", "decisions", "repairs", "changed")
_SHOWN_OF_REPLY = ("raw_fields", "reasoning", "content", "tool_calls", "finish")
_SIGNS_OF_A_PROXY = ("forwarded", "via", "x-real-ip", "x-forwarded-")
_ONLY_LOCAL = "Without --api-key, captures are shown only on the proxy's own machine, and not through another proxy."


def capture_routes(folder: Path, settings: Settings) -> APIRouter:
    """The caller checks the API key, if there is one."""
    router = APIRouter()

    @router.get("/captures")
    def captures(request: Request, request_id: Annotated[str | None, Query(alias="id")] = None) -> Response:
        """It reads files, so it is not async, and runs in a thread."""
        if settings.api_key is None and not (is_loopback(settings.host) and _is_local(request)):
            return _reply(403, ApiError(403, _ONLY_LOCAL, "not_local").body)
        try:
            if request_id is None:
                return _reply(200, {"recent": recent(folder, _LISTED)})
            report = explain(folder, request_id)
        except (NoCapture, OSError) as error:
            return _reply(404, ApiError(404, str(error), "no_capture").body)
        return _reply(200, {key: report[key] for key in _SHOWN + _SHOWN_OF_REPLY})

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
