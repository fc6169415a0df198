"""JSON by orjson, with the standard library for what orjson refuses or rounds."""

import json
from collections.abc import Iterator
from itertools import repeat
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


class Verbatim:
    """A JSON object as its sender wrote it. `parsed` may gain and lose members later, but no value may change."""

    def __init__(self, data: bytes, parsed: Json) -> None:
        self._data, self._members = data, dict(parsed)

    def extended_to(self, value: Json) -> tuple[bytes | memoryview, ...] | None:
        """`value` as parts of JSON, if it has only gained members. That spares writing a long conversation again."""
        data, members = self._data, self._members
        if not (members and data.startswith(b"{")) or any(value.get(k, self) is not v for k, v in members.items()):
            return None
        added = {key: value[key] for key in value if key not in members}
        return (memoryview(data)[: data.rindex(b"}")], b"," + dumps(added)[1:]) if added else (data,)


def values_at(objects: list[Json], key: str) -> Iterator[Any]:
    """Each object's value or None. On a long conversation, it is several times quicker than a loop."""
    return map(dict.get, objects, repeat(key))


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
