"""JSON that keeps every number whole.

msgspec reads it, because orjson rounds integers beyond 64 bits. orjson writes it, because msgspec turns NaN into null.
What either refuses takes a slower way.
"""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any, Self

import msgspec
import orjson

Json = dict[str, Any]

MAX_DEPTH = 254  # orjson writes nothing deeper

_decode = msgspec.json.Decoder().decode


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_DEPTH} levels deep")


class _NotFinite(float):
    """NaN, or a number too large to hold, such as 1e999. It is written as it was read. orjson refuses a subclass."""

    spelling: str

    @classmethod
    def spelled(cls, text: str) -> Self:
        number = cls(text)
        number.spelling = text
        return number


def loads(data: bytes | str) -> Any:
    """Raises ValueError."""
    try:
        return loads_strictly(data)
    except ValueError:  # lone surrogates and NaN, which real clients and servers send
        text = data.decode("utf-8-sig") if isinstance(data, bytes) else data
    try:
        return json.loads(text, parse_constant=_NotFinite.spelled, parse_float=_float, parse_int=_integer)
    except RecursionError:
        raise TooDeep from None


def loads_strictly(data: bytes | str) -> Any:
    """Raises ValueError, also for all that takes the slower way."""
    try:
        return _decode(data)
    except RecursionError:
        raise TooDeep from None


def object_in(text: object) -> Json | None:
    """None unless `text` is a whole JSON object."""
    try:
        value = loads(text) if isinstance(text, str | bytes) else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _float(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _NotFinite.spelled(text)


def _integer(text: str) -> float:
    try:
        return int(text)
    except ValueError:  # thousands of digits
        return _NotFinite.spelled(text)


def dumps(value: Any, *, any_depth: bool = False) -> bytes:
    """Raises TooDeep. With `any_depth`, only for what `loads` could not have read."""
    try:
        return orjson.dumps(value)
    except TypeError:
        out = bytearray()
    try:
        _write(value, out, sys.maxsize if any_depth else MAX_DEPTH)
    except RecursionError:
        raise TooDeep from None
    return bytes(out)


def as_written(text: str) -> object:
    """A value for which `dumps` writes `text`, which must be JSON."""
    return orjson.Fragment(text.encode(errors="backslashreplace"))


def _write(value: Any, out: bytearray, levels_left: int) -> None:
    if not isinstance(value, dict | list | tuple):
        out += _scalar(value)
        return
    if not levels_left:
        raise TooDeep
    is_object = isinstance(value, dict)
    out += b"{" if is_object else b"["
    for place, member in enumerate(value):
        if place:
            out += b","
        if is_object:
            out += _scalar(str(member)) + b":"
        _write(value[member] if is_object else member, out, levels_left - 1)
    out += b"}" if is_object else b"]"


def _scalar(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        return (value.spelling if isinstance(value, _NotFinite) else json.dumps(value)).encode()


class Verbatim:
    """A JSON object as its sender wrote it. `parsed` may gain and lose members later, but no value may change."""

    def __init__(self, data: bytes, parsed: Json) -> None:
        self._data, self._members = data, dict(parsed)

    def extended_to(self, value: Mapping[str, object]) -> tuple[bytes | memoryview, ...] | None:
        """`value` as parts of JSON, if it has only gained members. That spares writing a long conversation again."""
        data, members = self._data, self._members
        is_extensible = members and data.startswith(b"{")
        if not is_extensible or any(value.get(k, self) is not v for k, v in members.items()):
            return None
        added = {key: value[key] for key in value if key not in members}
        return (memoryview(data)[: data.rindex(b"}")], b"," + dumps(added)[1:]) if added else (data,)


def values_at(objects: list[Any], key: str) -> Iterator[Any]:
    """Each object's value or None. On a long conversation, it is several times quicker than a loop."""
    return map(dict.get, objects, repeat(key))


def dig(value: Any, *path: str | int) -> Any:
    """What stands at `path` in JSON of unknown shape, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int):
            value = value[step] if -len(value) <= step < len(value) else None
        else:
            return None
    return value
