"""What the requests of one worker share."""

from ..config import load_config
from ..memory import Memory
from ..metrics import Metrics
from ..models.upstreams import Upstreams
from ..settings import Settings


class Runtime:
    """Creating one reads the operator's files, and raises SetupError."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        #: A reload replaces these two together.
        self.config = load_config(settings.config)
        self.upstreams = Upstreams(settings, self.config)
        self.metrics = Metrics()
        self.memory = Memory(settings)

    @property
    def needs_key(self) -> bool:
        return bool(self.settings.api_key or self.config.callers)

    @property
    def has_own_keys(self) -> bool:
        return self.needs_key or bool(self.settings.admin_key or self.settings.metrics_key)

    @property
    def keys(self) -> list[str]:
        """All those that the operator has given."""
        keys = [*self.settings.api_key, self.settings.admin_key, self.settings.lookup_api_key, self.settings.secret]
        keys += [self.settings.metrics_key, *(key for caller in self.config.callers.values() for key in caller.keys)]
        keys += [key for entry in self.config.upstreams for key in (entry.api_key, entry.lookup_api_key)]
        return [key for key in keys if key]

    async def close(self) -> None:
        await self.upstreams.close()
        await self.memory.close()
