"""`thinkproxy serve`: the proxy under uvicorn."""

import asyncio
import contextlib
import contextvars
import errno
import gc
import json
import os
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from ..errors import SetupError
from ..logs import configure_logging, log
from ..memory import new_secret, setup_warnings
from ..memory.local_store import SHARED_FILE
from ..metrics import SHARED_FOLDER
from ..server import Proxy
from ..settings import Settings, is_loopback, load_settings
from .http_protocol import HttpProtocol

_WORKER_SETTINGS = "_THINKPROXY_WORKER_SETTINGS"
_UVICORN: dict[str, Any] = {
    "log_config": None,
    "access_log": False,
    "server_header": False,  # the upstream's passes through
    "proxy_headers": False,
    "http": HttpProtocol,
    "ws": "none",
    "backlog": 4096,
    "timeout_keep_alive": 75,  # longer than clients and load balancers keep idle connections
    "timeout_worker_healthcheck": 60,  # on a busy host, the default would kill each new worker during its imports
}


def serve(settings: Settings) -> None:
    _prepare_process(settings)
    proxy = Proxy(settings, on_start=_handle_signals)  # with workers too, so that a mistake is reported once
    check_address(settings.host, settings.port)
    _allow_many_sockets()
    log.info("listening on %s", url_of(settings.host, settings.port))
    for warning in setup_warnings(settings):
        log.warning("%s", warning)
    lends_keys = any(upstream.api_key for upstream in proxy.runtime.config.upstreams)
    is_guarded = proxy.runtime.needs_key or is_loopback(settings.host)
    if lends_keys and not is_guarded:
        log.warning("anyone who reaches the proxy can use the servers that have an `api_key`. Guard it with --api-key")
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again at the end, but we are done by then
    options: dict[str, Any] = _UVICORN | {
        "host": settings.host,
        "port": settings.port,
        "timeout_graceful_shutdown": settings.grace + 1,
    }
    if settings.workers == 1:
        uvicorn.run(proxy, **options)
        return
    with tempfile.TemporaryDirectory(prefix="thinkproxy-") as folder:
        shared = settings.model_copy(update={"secret": settings.secret or new_secret()})
        store_file = os.path.join(folder, "store.sqlite")
        os.environ |= {SHARED_FOLDER: folder, SHARED_FILE: store_file, _WORKER_SETTINGS: shared.model_dump_json()}
        config = uvicorn.Config(f"{__name__}:worker", factory=True, workers=settings.workers, **options)
        _Supervisor(config, sockets=[config.bind_socket()]).run()


class _Supervisor(Multiprocess):
    def handle_hup(self) -> None:
        """Uvicorn would replace the workers, and with them their streams."""
        if not all(process.is_ready() for process in self.processes):
            self.signal_queue.append(signal.SIGHUP)  # try again: a worker that is starting would miss it, or die of it
            return
        for pid in filter(None, (process.pid for process in self.processes)):
            os.kill(pid, signal.SIGHUP)


def worker() -> Proxy:
    settings = load_settings(json.loads(os.environ[_WORKER_SETTINGS]))
    _prepare_process(settings)
    return Proxy(settings, on_start=_handle_signals)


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


def _prepare_process(settings: Settings) -> None:
    configure_logging(settings.log_format, settings.log_level)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the loop runs; the files are about to be read anyway
    # Chunks die by reference count. Spare the collector from walking them, and all that was imported.
    gc.freeze()
    gc.set_threshold(20_000)
    sys.setswitchinterval(0.0005)  # while a thread computes, the loop waits this long for each of its turns
    # Once glibc has freed so large a block, it keeps the pages of smaller ones, as of a long request, for the next.
    bytes(4 << 20)


def _handle_signals(proxy: Proxy) -> None:
    _drain_on_sigterm(proxy)
    if hasattr(signal, "SIGHUP"):
        _on_signal(signal.SIGHUP, partial(_reload, proxy))


async def _reload(proxy: Proxy) -> None:
    await proxy.reload()
    # The old models hold tokenizers and threads, and the collector seldom runs by itself. Their tasks end first.
    await asyncio.sleep(1)
    gc.collect()


def _drain_on_sigterm(proxy: Proxy) -> None:
    """Uvicorn would close the port at once. Keep it open, and failing readiness, until the streams are done."""
    stop = signal.getsignal(signal.SIGTERM)
    assert callable(stop)

    async def drain() -> None:
        log.info("shutting down; replies in flight have %g s to finish", proxy.settings.grace)
        await proxy.admission.drain(proxy.settings.grace)
        stop(signal.SIGTERM, None)

    _on_signal(signal.SIGTERM, drain)


def _on_signal(number: int, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    loop, running = asyncio.get_running_loop(), set()

    def start() -> None:
        running.add(task := loop.create_task(work()))
        task.add_done_callback(running.discard)

    # Without a context of its own, the work would log under the id of whichever request the signal interrupted.
    signal.signal(number, lambda *_: loop.call_soon_threadsafe(start, context=contextvars.Context()))


def _allow_many_sockets() -> None:
    """A stream takes two, and the usual soft limit is 1,024."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 1 << 16 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
