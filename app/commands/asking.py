"""Ask a server as a client would, and show two replies side by side."""

from dataclasses import dataclass, field

import httpx
from rich import box
from rich.table import Table
from rich.text import Text

from ...templates.chat import function_of
from ...templates.messages import text_of
from ...templates.request import ChatRequest
from ..errors import ApiError, upstream_error
from ..jsonio import Json, dig, loads
from ..logs import printable
from ..transport.lookups import CHAT
from ..transport.sse import DONE, EventReader

_SHOWN = 160


@dataclass
class Seen:
    """A reply as a client sees it."""

    reasoning: str = ""
    content: str = ""
    #: Each call's name, then its arguments.
    calls: list[str] = field(default_factory=list)
    finish: str | None = None
    error: str | None = None
    status: int | None = None  # of an error that the server reported
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def take(self, chunk: Json) -> None:
        if dig(chunk, "error"):
            raise upstream_error(None, chunk)
        choice = dig(chunk, "choices", 0)
        fields = dig(choice, "delta") or dig(choice, "message") or {}
        self.reasoning += text_of(fields.get("reasoning_content") or fields.get("reasoning"))
        self.content += text_of(fields.get("content"))
        for call in fields.get("tool_calls") or ():
            if name := function_of(call).name:
                self.calls.append(f"{name} ")
            if self.calls:
                self.calls[-1] += text_of(function_of(call).arguments)
        self.finish = dig(choice, "finish_reason") or self.finish
        self.prompt_tokens = dig(chunk, "usage", "prompt_tokens") or self.prompt_tokens
        self.completion_tokens = dig(chunk, "usage", "completion_tokens") or self.completion_tokens


async def ask(client: httpx.AsyncClient, url: str, request: ChatRequest) -> Seen:
    seen = Seen()
    try:
        response = await client.post(url + CHAT, json=request)
        if response.status_code != 200:
            raise upstream_error(response.status_code, response.content)
        for payload in EventReader().feed(response.content) if request.get("stream") else [response.content]:
            if payload != DONE:
                seen.take(loads(payload))
    except ApiError as error:
        seen.error, seen.status = f"{error.status}: {error.message}", error.status
    except (httpx.HTTPError, ValueError) as error:
        seen.error = f"{type(error).__name__}: {error}"
    return seen


def side_by_side(title: str, alone: Seen, proxied: Seen) -> Table:
    table = Table(title=Text(title, "bold"), title_justify="left", box=box.ROUNDED, expand=True)
    table.add_column("", style="dim", no_wrap=True)
    for heading in "without the proxy", "with the proxy":
        table.add_column(heading, ratio=1, overflow="fold")
    table.add_row("reasoning", _cell(alone.reasoning), _cell(proxied.reasoning))
    table.add_row("content", _cell(alone.content), _cell(proxied.content))
    if alone.calls or proxied.calls:
        table.add_row("tool calls", _cell(", ".join(alone.calls)), _cell(", ".join(proxied.calls)))
    if alone.error or proxied.error:
        table.add_row("error", _cell(alone.error), _cell(proxied.error))
    return table


def _cell(text: str | None) -> Text:
    """Model text is neither markup nor terminal codes."""
    if not text:
        return Text("(none)", "dim")
    return Text(printable(text if len(text) <= _SHOWN else f"{text[: _SHOWN // 2]} … {text[-_SHOWN // 2 :]}"))
