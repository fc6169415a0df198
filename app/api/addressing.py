"""Where a relayed request goes: to the servers of the model that it names, under their name for it."""

import contextlib
import re
from collections.abc import Callable

from ..generation.runtime import Runtime
from ..jsonio import dumps, loads
from ..models.upstreams import Upstream
from .client_request import ClientRequest

# The default model stands in only where a model is used. On a route that deletes or unloads one, it must not.
_USES_A_MODEL = re.compile(
    r".*/(completions|responses|messages|count_tokens|input_tokens|embeddings|(de)?tokenize|rerank|score)/?"
)
_JSON_OBJECT = re.compile(rb"\s*\{")
_FORM_FIELD = re.compile(rb'form-data; *name="?model"?\r\n(?:[^\r\n]+\r\n){0,4}\r\n([^\r\n]{1,512})\r\n--')


async def address(runtime: Runtime, client: ClientRequest) -> tuple[list[Upstream], bytes]:
    """The servers to try in turn, and the body to send."""
    upstreams, aliases, body = runtime.upstreams, runtime.config.aliases, await client.body()
    if not (upstreams.several or aliases or runtime.settings.default_model):
        return upstreams.all, body
    given, renamed = _named_model(client, body)
    if not given:
        return [upstreams.first], body
    headers, name = client.forwarded_headers(same_body=False), given
    if _USES_A_MODEL.fullmatch(client.path):
        name = str(await upstreams.or_default(name, headers))
    if name in aliases:
        name = aliases[name].model
    found = upstreams.listing(name)
    if upstreams.several and not found:
        found = await upstreams.search(name, headers, upstreams.all)
    return found or [upstreams.first], body if name == given else renamed(name)


def _named_model(client: ClientRequest, body: bytes) -> tuple[str, Callable[[str], bytes]]:
    """The model's name or "", and a way to write the body with another."""
    if _JSON_OBJECT.match(body):
        with contextlib.suppress(ValueError):
            if isinstance(name := loads(body).get("model"), str):
                return name, lambda other: dumps(loads(body) | {"model": other})
    elif client.header(b"content-type").lower().startswith(b"multipart/") and (field := _FORM_FIELD.search(body)):
        start, end = field.span(1)
        return field[1].decode(errors="replace"), lambda other: body[:start] + other.encode() + body[end:]
    base, _, name = client.path.partition("/models/")
    return name if base in ("/v1", "") else "", lambda _: body
