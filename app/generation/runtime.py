"""What the requests of one worker share."""

from ..config import load_config
from ..metrics import Metrics
from ..models.upstreams import Upstream
from ..settings import Settings


class Runtime:
    """Creating one reads the operator's files, and raises SetupError."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.config = load_config(settings.config)
        self.upstream = Upstream(settings, self.config)
        self.metrics = Metrics()

    async def close(self) -> None:
        await self.upstream.close()
