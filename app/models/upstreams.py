"""The server behind the proxy: how to reach it, and its models."""

from ..config import Config
from ..errors import Headers
from ..settings import Settings
from ..transport.base import Endpoint
from ..transport.direct import DirectTransport
from ..transport.general import GeneralTransport
from ..transport.lookups import Lookups
from .catalog import Catalog
from .discovery import Discovery

# These belong to the generation request. vLLM, for one, would take a repeated request id for the same request.
_NOT_FOR_LOOKUPS = (b"x-request-id", b"idempotency-key", b"accept")


class Upstream:
    """Creating one reads the operator's templates and certificates, and raises SetupError."""

    def __init__(self, settings: Settings, config: Config) -> None:
        self.endpoint = Endpoint.of(settings)
        self.direct, self.general = DirectTransport(self.endpoint), GeneralTransport(self.endpoint)
        self.catalog = Catalog(settings, Discovery(settings, config), self.general)

    def lookups_for(self, headers: Headers) -> Lookups:
        """Look-ups on behalf of the client that sent `headers`."""
        return Lookups(self.general, [header for header in headers if header[0] not in _NOT_FOR_LOOKUPS])

    async def close(self) -> None:
        self.catalog.close()
        self.direct.close()
        await self.general.close()
