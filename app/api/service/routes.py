"""The proxy's own routes, under /thinkproxy/."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import Lifespan

from ...errors import ApiError, Headers
from ..access import key_needed, may_enter, may_scrape
from ..admission import Admission
from ..runtime import Runtime
from .captures import capture_routes

PREFIX = "/thinkproxy"
_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}


def refusal_of(path: str, headers: Headers, runtime: Runtime) -> ApiError | None:
    """The probes and the static page are open to all."""
    if path.startswith(f"{PREFIX}/metrics") and not may_scrape(headers, runtime):
        return key_needed(f"The metrics need the proxy's {'metrics' if runtime.settings.metrics_key else 'API'} key")
    if path.startswith(f"{PREFIX}/captures") and not may_enter(headers, runtime):
        return key_needed("This proxy needs its API key")
    return None


def service_routes(runtime: Runtime, admission: Admission, lifespan: Lifespan[FastAPI]) -> FastAPI:
    app = FastAPI(lifespan=lifespan, openapi_url=None)

    @app.get(f"{PREFIX}/live")
    async def live() -> Response:
        return JSONResponse({"status": "live"})

    @app.get(f"{PREFIX}/ready")
    async def ready() -> Response:
        problem = "The proxy is shutting down." if admission.draining else await runtime.upstreams.readiness()
        return (
            JSONResponse({"status": "not ready", "reason": problem}, 503)
            if problem
            else JSONResponse({"status": "ready"})
        )

    @app.get(f"{PREFIX}/metrics")
    def metrics() -> Response:
        return Response(runtime.metrics.export(), media_type=CONTENT_TYPE_LATEST)

    if runtime.settings.inspector:

        @app.get(f"{PREFIX}/")
        def page() -> Response:
            return Response((_PAGE / "index.html").read_bytes(), media_type="text/html", headers=_PAGE_HEADERS)

        app.mount(f"{PREFIX}/page", StaticFiles(directory=_PAGE, follow_symlink=True))
        app.include_router(capture_routes(runtime), prefix=PREFIX)

    return app
