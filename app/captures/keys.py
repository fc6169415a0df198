"""Keep keys out of a capture.

It holds no header and no query string. But a request's body may carry credentials for a tool or
an image, and an upstream's error may quote the key that it refused.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl

from ..errors import Headers

_NAMES_A_KEY = re.compile("auth|key|token|secret|cookie|password|sig", re.I)
_CREDENTIAL_FIELD = re.compile("authorization(_token)?|(x.)?api.?key|access_token|client_secret|password", re.I)
_SCHEME = re.compile("^(bearer|basic) +", re.I)
_URL = re.compile(r"https?://(?:([^/?#]*)@)?[^?#]*(?:\?([^#]*))?", re.I)  # its user and password, and its query
_SHORTEST = 8  # a shorter key is a placeholder such as "EMPTY", and blanking it would damage ordinary text
_SURELY_A_KEY = 16  # a key of this length is in a text by no accident
_MAX_KEYS = 500


def keys_in(headers: Headers, query: bytes) -> list[str]:
    named = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
    named += parse_qsl(query.decode("latin-1"))
    named += re.findall("([^&=]+)=([^&]*)", query.decode("latin-1"))  # an error may quote it as it was sent
    values = [value for name, value in named if _NAMES_A_KEY.search(name)]
    return [_SCHEME.sub("", value) for value in values]


def keys_within(value: Any, name: str = "") -> Iterator[str]:
    """The credentials in a request's body, or in a part of it that stands in a field called `name`."""
    if isinstance(value, dict):
        if "server_url" in value and isinstance(headers := value.get("headers"), dict):  # a remote tool
            yield from (_SCHEME.sub("", item) for item in headers.values() if isinstance(item, str))
        for key, item in value.items():
            yield from keys_within(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from keys_within(item, name)
    elif isinstance(value, str):
        if _CREDENTIAL_FIELD.fullmatch(name):
            yield _SCHEME.sub("", value)
        elif name.endswith("url") and (url := _URL.match(value)):
            yield from filter(None, url.groups())


class Redactor:
    """Blanks `keys` wherever they stand. Lengths in bytes are kept, so that a reply's cuts stay where they were."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = sorted({key for key in keys if len(key) >= _SHORTEST}, key=len, reverse=True)
        if len(self._keys) > _MAX_KEYS:  # each is looked for in every text
            raise ValueError(f"its request holds more than {_MAX_KEYS} credentials")

    def finds_key_in(self, text: str) -> bool:
        return any(key in text for key in self._keys if len(key) >= _SURELY_A_KEY)

    def text(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "*" * len(key.encode(errors="replace")))
        return text

    def json(self, value: Any) -> Any:
        """A copy of `value`."""
        if isinstance(value, dict):
            return {key: self.json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
