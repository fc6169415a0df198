"""What a server says of itself on /health. One whose engine has died may still list its models."""

import time

from msgspec.structs import replace

from ..transport.general import GeneralTransport
from ..transport.lookups import Lookups, Unavailable

_FRESH = 1.0
_PATIENCE = 30.0  # SGLang takes 20 s to find that it is stuck
_REST_FACTOR = 10  # some servers generate a token to answer, so a slow answer is asked for less often


class Health:
    """Only the server's own word makes it bad. A route that is missing, locked or slow says nothing."""

    def __init__(self) -> None:
        self.is_bad = False
        self._was_ever_good = False
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return self.is_bad or time.monotonic() >= self._due_at

    async def check(self, lookups: Lookups) -> None:
        began = time.monotonic()
        status = await _status_of_health(lookups)
        self._was_ever_good |= status == 200
        if status:  # a gateway may answer 500 or 502 for every route that it does not know
            self.is_bad = status == 503 or (status >= 500 and self._was_ever_good)
        now = time.monotonic()
        self._due_at = now + max(_FRESH, _REST_FACTOR * (now - began) if status == 200 else 0)


async def _status_of_health(lookups: Lookups) -> int:
    """On a new connection: an old one may lead to a process that gets no new requests. 0 if there is no answer."""
    transport = GeneralTransport(lookups.transport.endpoint)
    try:
        return (await replace(lookups, transport=transport, timeout=_PATIENCE).fetch("GET", "/health")).status_code
    except Unavailable as problem:
        return problem.status
    finally:
        await transport.close()
