"""JSON by orjson, with the standard library for what orjson refuses or rounds."""

import json
from typing import Any

import orjson

Json = dict[str, Any]

MAX_DEPTH = 254  # orjson writes nothing deeper


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_DEPTH} levels deep")


class _NotFinite(float):
    """orjson would write null for it, but refuses a subclass."""


def loads(data: bytes | str) -> Any:
    """Raises ValueError."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # lone surrogates and NaN, which real clients and servers send
        return loads_exactly(data)


def loads_exactly(data: bytes | str) -> Any:
    try:
        return json.loads(data.decode("utf-8-sig") if isinstance(data, bytes) else data, parse_constant=_NotFinite)
    except RecursionError:
        raise TooDeep from None


def dumps(value: Any) -> bytes:
    """Raises TooDeep."""
    try:
        return orjson.dumps(value)
    except TypeError:
        level = [value]
        for _ in range(MAX_DEPTH + 1):
            containers = [item for item in level if isinstance(item, dict | list)]
            if not containers:
                return json.dumps(value, separators=(",", ":")).encode()
            level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
        raise TooDeep from None


def dig(value: Any, *path: str | int) -> Any:
    """What stands at `path` in JSON of unknown shape, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
            value = value[step]
        else:
            return None
    return value
