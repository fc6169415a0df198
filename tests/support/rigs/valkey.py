"""Start a real Valkey that keeps nothing on disk."""

import contextlib
import subprocess

import redis

from support import eventually, free_port, real_server

PASSWORD = "the-stores-password"


@contextlib.contextmanager
def serve(port=None):
    """Yields the process, with its `url`, its `port` and a `client`."""
    port = port or free_port()
    flags = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", PASSWORD]
    server = subprocess.Popen([real_server("valkey/bin/valkey-server"), *flags], stdout=subprocess.DEVNULL)
    server.port, server.url = port, f"redis://:{PASSWORD}@127.0.0.1:{port}"

    def is_up():
        with contextlib.suppress(redis.ConnectionError):
            return server.client.ping()

    try:
        with redis.Redis.from_url(server.url) as server.client:
            eventually(is_up)
            yield server
    finally:
        server.kill()
        server.wait()
