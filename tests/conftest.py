import contextlib
import gc
import json
import os

import pytest

import support
from support.rigs import standin, valkey


def pytest_collection_finish():
    gc.freeze()  # a pass over all that was imported would stall the proxy's thread for a large part of a second


@pytest.fixture(autouse=True, scope="session")
def _clean_environment():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("THINKPROXY_", "OTEL_"))]:
            patch.delenv(name)
        yield


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def upstream():
    with standin.serve() as server:
        server.script = "Add them.\n</think>\n\nIt is 4."
        yield server


@pytest.fixture
def shared(monkeypatch):
    """A real store for several proxies."""
    monkeypatch.setattr("thinkproxy.app.memory.redis_store._TIMEOUT_SECONDS", 60)  # a busy machine is no outage
    with valkey.serve() as server:
        yield server


@pytest.fixture
def start(stack, upstream):
    """Start a proxy with these options in front of `upstream`."""
    return lambda **options: stack.enter_context(
        support.proxy(upstream.url, **{"template": support.TEMPLATE} | options)
    )


@pytest.fixture
def client(start):
    return start()


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write
