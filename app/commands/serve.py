"""`thinkproxy serve`: the proxy under uvicorn."""

import asyncio
import contextlib
import errno
import gc
import json
import os
import signal
import socket
import tempfile
from collections.abc import AsyncIterator
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from ..errors import SetupError
from ..logs import configure_logging, log
from ..metrics import SHARED_FOLDER
from ..server import Proxy
from ..settings import Settings, load_settings
from .http_protocol import DecliningUpgrades

_HANDOVER = "_THINKPROXY_WORKER_SETTINGS"
_UVICORN: dict[str, Any] = {
    "log_config": None,
    "access_log": False,
    "server_header": False,  # the upstream's passes through
    "proxy_headers": False,
    "http": DecliningUpgrades,
    "ws": "none",
    "backlog": 4096,
    "timeout_keep_alive": 75,  # longer than clients and load balancers keep idle connections
}


def serve(settings: Settings) -> None:
    configure_logging(settings.log_format, settings.log_level)
    proxy = Proxy(settings, on_start=_settle_in)  # with workers too, so that a mistake is reported once
    check_address(settings.host, settings.port)
    _allow_many_sockets()
    log.info("listening on %s", url_of(settings.host, settings.port))
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again at the end, but we are done by then
    options: dict[str, Any] = _UVICORN | {
        "host": settings.host,
        "port": settings.port,
        "timeout_graceful_shutdown": settings.grace + 1,
    }
    if settings.workers == 1:
        uvicorn.run(proxy, **options)
        return
    with tempfile.TemporaryDirectory(prefix="thinkproxy-metrics-") as folder:
        os.environ |= {SHARED_FOLDER: folder, _HANDOVER: settings.model_dump_json()}
        uvicorn.run(f"{__name__}:worker", factory=True, workers=settings.workers, **options)


def worker() -> Proxy:
    settings = load_settings(json.loads(os.environ[_HANDOVER]))
    configure_logging(settings.log_format, settings.log_level)
    return Proxy(settings, on_start=_settle_in)


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cure = "Pick another with --port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "Check --host"
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise SetupError(f"cannot listen on {host}:{port}: {reason}. {cure}") from None


@contextlib.asynccontextmanager
async def serving(app: ASGIApp, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Serve `app` within the running event loop, and give its URL."""
    server = _QuietServer(uvicorn.Config(app, host=host, port=port, timeout_graceful_shutdown=1, **_UVICORN))
    running = asyncio.create_task(server.serve())
    try:
        while not server.started:
            await asyncio.wait([running], timeout=0.01)
            if running.done():
                raise SetupError(f"cannot listen on {host}:{port}")
        yield url_of(host, server.servers[0].sockets[0].getsockname()[1])
    finally:
        server.should_exit = True
        await running


class _QuietServer(uvicorn.Server):
    def capture_signals(self) -> Any:
        return contextlib.nullcontext()  # they belong to the command


def _settle_in(proxy: Proxy) -> None:
    _drain_on_sigterm(proxy)
    # Chunks die by reference count. Spare the collector from walking them, and all that was imported.
    gc.freeze()
    gc.set_threshold(20_000)


def _drain_on_sigterm(proxy: Proxy) -> None:
    """Uvicorn would close the port at once. Keep it open, and failing readiness, until the streams are done."""
    stop, loop, tasks = signal.getsignal(signal.SIGTERM), asyncio.get_running_loop(), []
    assert callable(stop)

    async def drain() -> None:
        log.info("shutting down; replies in flight have %g s to finish", proxy.settings.grace)
        await proxy.admission.drain(proxy.settings.grace)
        stop(signal.SIGTERM, None)

    def on_signal(_number: int, _frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(drain())))

    signal.signal(signal.SIGTERM, on_signal)


def _allow_many_sockets() -> None:
    """A stream takes two, and the usual soft limit is 1,024."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 1 << 16 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
