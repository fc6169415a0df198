"""The proxy's frozen values as JSON. They gain and lose fields between releases, and still open."""

from copy import deepcopy
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")


@cache
def _codec(kind: type[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def written(value: object) -> Any:
    kind: type = type(value)
    return _codec(kind).dump_python(value, mode="json")


def read(kind: type[T], data: Any) -> T:
    """A part that is missing, or no longer makes sense, takes its default. Raises ValueError if it has none."""
    codec: TypeAdapter[T] = _codec(kind)  # type: ignore[arg-type]
    while True:
        try:
            return codec.validate_python(data)
        except ValidationError as error:
            data, place = deepcopy(data), error.errors()[0]["loc"]
            if not _remove(data, place):
                raise ValueError(f"its {kind.__name__} cannot be read") from None


def _remove(data: Any, place: tuple[int | str, ...]) -> bool:
    """Removes the deepest part of `data` that lies on the way to `place`."""
    holder: Any = None
    last: int | str = ""
    for step in place:  # some steps only name a member of a union
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, dict) and step in data):
            holder, last, data = data, step, data[step]
    if holder is None:
        return False
    del holder[last]
    return True
