"""The proxy's own routes, under /thinkproxy/."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import Lifespan

from ...generation.runtime import Runtime
from ..admission import Admission
from .captures import capture_routes

PREFIX = "/thinkproxy"
#: Paths that begin so need the API key, if there is one.
GUARDED = (f"{PREFIX}/metrics", f"{PREFIX}/captures")
_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}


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
