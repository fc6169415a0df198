"""What the proxy's own HTTP server can do beyond ASGI. Each saves a task or a system call, and none is needed."""

from collections.abc import Callable
from typing import Protocol

#: Its key in the ASGI scope.
WIRE = "thinkproxy.wire"


class Wire(Protocol):
    """A client's connection."""

    def write_now(self, data: bytes) -> bool:
        """Write a stream's next bytes without waiting, or say that the client is not ready for them."""

    def join_next_writes(self) -> None:
        """A reply's head is about to be sent, and its body follows at once."""

    def on_hang_up(self, callback: Callable[[], None] | None) -> None:
        """Call `callback` if the client leaves, in place of the one given before."""
