"""Where a relayed request goes: to the servers of the model that it names, under their name for it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import parse_qs

from ..errors import ApiError, Headers
from ..generation.ids import is_own_id
from ..jsonio import dumps, loads
from ..models.upstreams import Upstream, key_withheld
from ..transport.base import is_credential
from .client_request import ClientRequest
from .runtime import Runtime

# The default model stands in only where a model is used. On a route that deletes or unloads one, it must not.
_USES_A_MODEL = re.compile(
    r".*/(completions|responses|messages|count_tokens|input_tokens|embeddings|(de)?tokenize|rerank|score)/?"
)
_OF_A_RESPONSE = re.compile(r"(?:/v1)?/responses/([^/]+)")
_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_FORM_FIELD = re.compile(rb'form-data; *name="?model"?\r\n(?:[^\r\n]+\r\n){0,4}\r\n([^\r\n]{1,512})\r\n--')


@dataclass(frozen=True)
class Parcel:
    #: To be tried in turn.
    servers: list[Upstream]
    headers: Headers
    body: bytes
    #: The client's key was taken out, since it may be another server's.
    lacks_key: bool = False


async def address(runtime: Runtime, client: ClientRequest) -> Parcel:
    """Raises ApiError where the request is for a model or an id that no server is known to have."""
    upstreams, aliases = runtime.upstreams, runtime.config.aliases
    headers, body = client.forwarded_headers(same_body=True), await client.body()
    may_rename = aliases or runtime.settings.default_model
    if not (upstreams.several or may_rename):
        return Parcel(upstreams.all, headers, body)
    given, renamed = _named_model(client, body)
    name, for_lookups = given, client.forwarded_headers(same_body=False)
    uses_a_model = body and _USES_A_MODEL.fullmatch(client.path)
    if uses_a_model and given is not None:
        name = str(await upstreams.or_default(given, for_lookups))
    if not name:
        return _without_a_model(runtime, client, headers, body, is_readable=given is not None)
    if name in aliases:
        name = aliases[name].model
    return Parcel(await upstreams.serving(name, for_lookups), headers, body if name == given else renamed(name))


def _without_a_model(
    runtime: Runtime, client: ClientRequest, headers: Headers, body: bytes, *, is_readable: bool
) -> Parcel:
    first = runtime.upstreams.first
    if servers := runtime.upstreams.meant_for(headers):
        return Parcel(servers, headers, body)
    if not is_readable:
        message = "With several upstreams, `model` picks the server. Send it as a string, in valid, uncompressed JSON."
        raise ApiError(400, message, param="model")
    response = _OF_A_RESPONSE.match(client.path)
    names_own_response = response and is_own_id(response[1])
    if names_own_response and "responses" not in runtime.settings.pass_through:
        raise ApiError(
            404, "The response is not stored for this key, and no upstream is known to have it.", "not_found"
        )
    if not first.would_see_key_in(headers):
        return Parcel([first], headers, body)
    if body and first.wants_key:  # it would read the text, only to refuse it
        raise key_withheld()
    return Parcel([first], [header for header in headers if not is_credential(header[0])], body, lacks_key=True)


def _named_model(client: ClientRequest, body: bytes) -> tuple[str | None, Callable[[str], bytes]]:
    """The model's name, and a way to write the body with another. "" if it has none, and None if that is unknown."""
    if client.header(b"content-encoding") not in (b"", b"identity"):
        return None, lambda _: body
    if _JSON_OBJECT.match(body):
        try:
            name = loads(body).get("model") or _named_in_url(client)
        except ValueError:
            name = None
        return name if isinstance(name, str) else None, lambda other: dumps(loads(body) | {"model": other})
    if client.header(b"content-type").lower().startswith(b"multipart/") and (field := _FORM_FIELD.search(body)):
        start, end = field.span(1)
        return field[1].decode(errors="replace"), lambda other: body[:start] + other.encode() + body[end:]
    return _named_in_url(client), lambda _: body


def _named_in_url(client: ClientRequest) -> str:
    base, _, name = client.path.partition("/models/")
    if name and base in ("/v1", ""):
        return name
    return parse_qs(client.query.decode("latin-1")).get("model", [""])[0]
