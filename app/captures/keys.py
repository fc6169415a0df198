"""Keep keys out of a capture.

It holds no header, no query string and no server's address. But a request's body may carry credentials for a tool or
an image, and an upstream's error may quote the key that it refused.
"""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from ..errors import Headers

_NAMES_A_KEY = re.compile("auth|key|token|secret|cookie|password|sig", re.I)
_CREDENTIAL_FIELD = re.compile("authorization(_token)?|(x.)?api.?key|access_token|client_secret|password", re.I)
_URL = re.compile(r"(https?://)(?:[^/?#]*@)?([^?#]*).*", re.I | re.S)
_SHORTEST = 8  # a shorter key is a placeholder such as "EMPTY", and blanking it would damage ordinary text
_BLANK = "***"


def keys_in(headers: Headers, query: bytes) -> list[str]:
    named = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
    named += parse_qsl(query.decode("latin-1"))
    values = [value for name, value in named if _NAMES_A_KEY.search(name)]
    return [re.sub("^(bearer|basic) +", "", value, flags=re.I) for value in values]


class Redactor:
    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = sorted({key for key in keys if len(key) >= _SHORTEST}, key=len, reverse=True)

    def text(self, text: str) -> str:
        """Keeps the length in bytes, so that a reply's cuts stay where they were."""
        for key in self._keys:
            text = text.replace(key, "*" * len(key.encode()))
        return text

    def json(self, value: Any, name: str = "") -> Any:
        """A copy of `value`, which stands in a field called `name`."""
        if isinstance(value, dict):
            if name == "headers":  # for a remote tool
                value = {key: _BLANK if isinstance(item, str) else item for key, item in value.items()}
            return {key: self.json(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.json(item, name) for item in value]
        if not isinstance(value, str):
            return value
        if _CREDENTIAL_FIELD.fullmatch(name):
            return _BLANK
        if name.endswith("url") and (url := _URL.fullmatch(value)):
            value = url[1] + url[2]
        return self.text(value)
