"""Templates that the proxy renders itself, kept off the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from ..parsers import Dialect
from ..parsers.tool_calls import CallSyntax
from .errors import RenderError, RunawayError
from .profile import Profile, discover
from .request import ChatRequest
from .sources import Checkpoint


class Renderer:
    """Creating one blocks, and raises SourceError."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from .template import ChatTemplate  # Jinja loads only if some template is local

        self.checkpoint = checkpoint
        self._template = ChatTemplate(checkpoint)
        # Threads of its own, so that a slow template delays no other.
        self._threads = ThreadPoolExecutor(8, thread_name_prefix="template")
        self._profiles: dict[tuple[Dialect | None, CallSyntax | None], asyncio.Future[Profile]] = {}

    async def render(self, request: ChatRequest) -> str | None:
        """None if the template fails on the request, or the request brings a template of its own."""
        if request.get("chat_template"):
            return None
        try:
            return await self.render_or_raise(request)
        except RenderError:
            return None

    async def render_or_raise(self, request: ChatRequest) -> str:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._template.render, request)

    async def profile(self, markers: Dialect | None = None, calls: CallSyntax | None = None) -> Profile:
        """The arguments are the operator's overrides."""
        if (key := (markers, calls)) not in self._profiles:
            self._profiles[key] = asyncio.get_running_loop().run_in_executor(self._threads, self._discover, *key)
        return await asyncio.shield(self._profiles[key])

    def _discover(self, markers: Dialect | None, calls: CallSyntax | None) -> Profile:
        runaways = 0

        def render(request: ChatRequest) -> str | None:
            nonlocal runaways
            try:
                return self._template.render(request) if runaways < 3 else None  # each one costs seconds
            except RenderError as error:
                runaways += isinstance(error, RunawayError)
                return None

        metadata, eos = self.checkpoint.response_template, self.checkpoint.named_tokens.get("eos_token")
        return discover(render, self._template.clues, response_template=metadata, markers=markers, calls=calls, eos=eos)
