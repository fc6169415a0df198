"""The proxy: everything that touches a socket or a terminal.

`create_app` is public and stays compatible. The submodules are private.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from starlette.types import ASGIApp

__all__ = ["create_app"]


def create_app(**options: Any) -> "ASGIApp":
    """The proxy as an ASGI application, whose lifespan must be run.

    `options` are those of `thinkproxy serve`, spelled with underscores; THINKPROXY_* variables give the rest.
    Raises ValueError, naming the cure, for a bad option, config file or template.
    """
    from .server import Proxy
    from .settings import load_settings

    return Proxy(load_settings(options))
