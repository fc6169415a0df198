"""What the requests of one worker share."""

from ..config import load_config
from ..metrics import Metrics
from ..settings import Settings
from ..transport.direct import DirectTransport
from ..transport.lookups import Client
from .catalog import Catalog
from .discovery import Discovery


class Gateway:
    """Creating one reads the operator's files, and raises SetupError."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.config = load_config(settings.config)
        self.client = Client(settings)
        self.link = DirectTransport(
            settings.upstream, self.client.tls, settings.connect_timeout, settings.silence_timeout
        )
        self.catalog = Catalog(settings, Discovery(settings, self.config), self.client)
        self.metrics = Metrics()

    async def close(self) -> None:
        self.catalog.close()
        self.link.close()
        await self.client.close()
