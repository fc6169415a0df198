"""The folder of captures: one file each, which any number of workers may write and prune."""

import contextlib
import hashlib
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from ..errors import SetupError

_CAPTURE_NAME = re.compile(r"\d{8}T\d{12}-[\w-]*-[0-9a-f]{12}(\.\w+)?\.(json|part)")
_BLOCK = 4096  # the least that a file takes of a disk
_SLACK = 8  # pruning frees this fraction of the folder, so that most writes need no look at it


class Folder:
    """Holds at most `size` bytes, shared by `writers` processes. Creating one raises SetupError."""

    def __init__(self, path: Path, size: int, writers: int = 1) -> None:
        self._path, self._size, self._share = path, size, size // _SLACK // writers
        self._room = 0  # what this process may write before it prunes again
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"--capture: {path} cannot be made a folder: {error.strerror}") from None
        if not os.access(path, os.W_OK | os.X_OK):
            raise SetupError(f"--capture: this user may not write in {path}")

    def add(self, request_id: str, data: bytes, owner: str, *other_ids: str) -> None:
        """Blocks, and raises OSError. The file appears whole or not at all, and each id finds it."""
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)  # someone may have cleared it away
        self._room -= _on_disk(len(data))
        if self._room < 0:
            self._prune(self._size - self._size // _SLACK - _on_disk(len(data)))
            self._room = self._share
        path = self._path / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{_name_for(request_id, *other_ids)}.{owner}.json"
        part = path.with_suffix(".part")
        try:
            with open(part, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(data)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)

    def _prune(self, size: int) -> None:
        for name in _names(self._path):
            with contextlib.suppress(FileNotFoundError):  # another worker was quicker
                size -= _on_disk((self._path / name).stat().st_size)
                if size < 0:
                    (self._path / name).unlink()


def newest_first(folder: Path, owner: str | None = None) -> list[Path]:
    """One owner's captures, or all. No other part of a name can hold a dot, so no client can pose as an owner."""
    return [folder / name for name in _names(folder) if name.endswith(f".{owner}.json" if owner else ".json")]


def find(folder: Path, request_id: str, owner: str | None = None) -> Path | None:
    """The newest capture of this id. A client may use one twice."""
    wanted = f"-{_hash(request_id)}"
    return next((path for path in newest_first(folder, owner) if wanted in path.name), None)


def _names(folder: Path) -> list[str]:
    try:
        return sorted(filter(_CAPTURE_NAME.fullmatch, os.listdir(folder)), reverse=True)
    except FileNotFoundError:
        return []


def _name_for(request_id: str, *other_ids: str) -> str:
    """Others choose the ids, so the name only hints at one, and hashes tell them apart."""
    hint = re.sub(r"[^\w-]", "_", request_id[:64], flags=re.ASCII)
    return "-".join([hint, *map(_hash, (*other_ids, request_id))])


def _hash(request_id: str) -> str:
    return hashlib.sha256(request_id.encode(errors="replace")).hexdigest()[:12]


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK
