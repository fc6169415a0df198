"""A server and a proxy in front of it, and the same request sent to both."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import httpx

from ....templates.request import ChatRequest
from ...adapters.fields import max_tokens_of
from ...api.runtime import Runtime
from ...models.model import Model
from ...transport.lookups import Lookups
from ..asking import Seen, ask
from .trials import Allowance, Trial, trials
from .verdicts import Result


@dataclass
class Bench:
    runtime: Runtime
    model: Model
    lookups: Lookups
    client: httpx.AsyncClient
    server_url: str
    proxy_url: str
    allowance: Allowance = field(default_factory=Allowance)

    async def results(self) -> AsyncIterator[Result]:
        cases = [(trial, stream) for trial in trials(self.model) for stream in (False, True)]
        for done, (trial, stream) in enumerate(cases):
            requests_left = 2 * (len(cases) - done)
            limit = self.allowance.share(requests_left)
            result = await self._try(trial, stream, limit)
            # The first limits are set before the server has shown how quick it is.
            is_cut = "length" in (result.alone.finish, result.proxied.finish)
            if is_cut and (larger := self.allowance.share(requests_left)) > 2 * limit:
                result = await self._try(trial, stream, larger)
            yield result

    async def ask_both(self, request: ChatRequest) -> tuple[Seen, Seen]:
        """One after the other, since some servers run one request at a time."""
        return await self.ask(self.server_url, request), await self.ask(self.proxy_url, request)

    async def ask(self, url: str, request: ChatRequest) -> Seen:
        began = time.monotonic()
        seen = await ask(self.client, url, request)
        if not seen.error:  # a server that counts nothing is taken to have used all it might
            self.allowance.spend(seen.completion_tokens or max_tokens_of(request) or 0, time.monotonic() - began)
        return seen

    async def _try(self, trial: Trial, stream: bool, limit: int) -> Result:
        request = trial.request | {"max_tokens": limit}
        if stream:
            request |= {"stream": True, "stream_options": {"include_usage": True}}
        prompt = await self.model.prompt(self.lookups, trial.request)
        return Result(trial, stream, prompt, self.model.profile, *await self.ask_both(request))
