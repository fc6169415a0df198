"""Replace the config and all that was learned under it, while requests go on."""

import asyncio

from ...templates import sources
from ...templates.errors import SourceError
from ...templates.renderer import Renderer
from ..config import Config, load_config
from ..errors import SetupError
from ..models.upstreams import Upstreams
from .runtime import Runtime

_STUDY_SECONDS = 30.0


async def reload(runtime: Runtime) -> Upstreams:
    """Returns the upstreams that were replaced, to be closed once their requests are over. Raises SetupError."""
    old = runtime.upstreams
    config, new = await asyncio.to_thread(_read_files, runtime, old.names)
    earlier = {upstream.endpoint.url: upstream for upstream in old.all}
    studies = []
    for upstream in new.all:
        if predecessor := earlier.get(upstream.endpoint.url):
            predecessor.hand_over(upstream)
        if not (predecessor and predecessor.is_down):
            studies.append(upstream.catalog.readiness())
    # The old set-up serves until the new one knows as much.
    try:
        await asyncio.wait_for(asyncio.gather(*studies), _STUDY_SECONDS)
    except TimeoutError:
        pass  # the studies go on, and requests wait for them as they do at the start
    except BaseException:
        await new.close()
        raise
    old.stop_watching()
    runtime.config, runtime.upstreams = config, new
    new.watch()
    return old


def _read_files(runtime: Runtime, models: list[str]) -> tuple[Config, Upstreams]:
    settings = runtime.settings
    config = load_config(settings.config)
    will_need_key = settings.api_key or config.callers
    if runtime.needs_key and not will_need_key:
        raise SetupError(f"{settings.config} has no caller left, which would open the proxy to all. To do so, restart")
    # The folder's templates are otherwise read only when a model is studied, which is too late to refuse one.
    try:
        paths = {sources.match_in(settings.templates, name) for name in models} if settings.templates else set()
        for path in filter(None, paths):
            if (checkpoint := sources.load(str(path.absolute()))).template:
                Renderer(checkpoint)
    except (SourceError, OSError) as error:
        raise SetupError(f"--templates: {error}") from None
    return config, Upstreams(settings, config)
