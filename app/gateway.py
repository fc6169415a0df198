"""What the requests of one worker share."""

from .catalog import Catalog
from .config import load_config
from .examiner import Examiner
from .link import Link
from .lookups import Client
from .metrics import Metrics
from .settings import Settings


class Gateway:
    """Creating one reads the operator's files, and raises SetupError."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.config = load_config(settings.config)
        self.client = Client(settings)
        self.link = Link(settings.upstream, self.client.tls, settings.connect_timeout, settings.silence_timeout)
        self.catalog = Catalog(settings, Examiner(settings, self.config), self.client)
        self.metrics = Metrics()

    async def close(self) -> None:
        self.catalog.close()
        self.link.close()
        await self.client.close()
