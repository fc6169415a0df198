"""Read the metadata at the head of a GGUF file.

The gguf package would bring in numpy, and builds an array for every token of the vocabulary.
"""

import struct
from pathlib import Path
from typing import Any, BinaryIO

MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_MAX_FIELD = 1 << 26


def read_metadata(path: Path) -> dict[str, Any]:
    """Raises ValueError if the file is damaged."""
    with path.open("rb") as file:
        try:
            magic, version, _tensors, count = _unpack(file, "4sIQQ")
            if magic != MAGIC or version not in (2, 3):
                raise ValueError("it is not a little-endian GGUF file of version 2 or 3")
            return {_value(file, _STRING): _value(file, *_unpack(file, "I")) for _ in range(count)}
        except (KeyError, RecursionError) as error:
            raise ValueError("its metadata is damaged") from error


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return _read(file, *_unpack(file, "Q")).decode(errors="replace")
    if kind != _ARRAY:
        return _unpack(file, _NUMBERS[kind])[0]
    kind, count = _unpack(file, "IQ")
    if kind in _NUMBERS and count <= _MAX_FIELD:
        return _unpack(file, f"{count}{_NUMBERS[kind]}")
    return [_value(file, kind) for _ in range(count)]


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack("<" + layout, _read(file, struct.calcsize("<" + layout)))


def _read(file: BinaryIO, size: int) -> bytes:
    data = file.read(size) if size <= _MAX_FIELD else b""
    if len(data) < size:
        raise ValueError("it ends in the middle of its metadata")
    return data
