"""A chat request is checked only as far as the proxy cannot do without. The rest is for the server to judge."""

from typing import cast

from ....templates.request import ChatRequest
from ...errors import bad_field
from ...jsonio import Json


def checked(body: Json) -> ChatRequest:
    """Raises ApiError."""
    messages = body.get("messages")
    if not isinstance(messages, list) or set(map(type, messages)) - {dict}:
        raise bad_field("messages", "a list of objects")
    for name in "chat_template_kwargs", "stream_options":
        if not isinstance(body.get(name), dict | None):
            raise bad_field(name, "an object")
    if body.get("stream") in (1, "true"):  # lenient servers stream for these too
        body["stream"] = True
    return cast(ChatRequest, body)
