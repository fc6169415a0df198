"""Whether a call's arguments fit its tool's JSON Schema.

A schema is the client's input, and the validator cannot be interrupted. So it gets a copy that has no references and
whose cost is known. What does not fit in that copy goes unchecked, and can never make a call invalid.
"""

import math
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from ..jsonio import Json, dig, dumps, loads

if TYPE_CHECKING:
    from jsonschema_rs import Draft202012Validator

_MAX_SCHEMA_BYTES = 1 << 16
# A schema's weight is the bytes of its copy, with a surcharge for what is slow.
_MAX_WEIGHT, _SUBSCHEMA_WEIGHT, _SLOW_WEIGHT = 1 << 16, 32, 1 << 12
_MAX_WORK = 1 << 22  # its weight times the values in the arguments, summed over a reply's calls
_COMPILATION_SIZE, _FRACTION_SIZE = 32, 32  # in values
_MAX_DEPTH, _MAX_RECURSION = 32, 3
_MAX_PATTERN, _MAX_COMPILED_PATTERN = 256, 1 << 14
_MAX_SHORT_CALL = 1 << 10  # only so much is matched with patterns, or searched for equal items, which can be quadratic
_SLOW_TO_COMPILE = re.compile(r"\\[pP]|\(\?(?!:)")

_PLAIN = {
    *("type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
}
_SLOW = {"multipleOf", "uniqueItems"}
_ONE_SUBSCHEMA = {"items", "additionalProperties", "propertyNames", "not", "if", "then", "else"}
_LISTED_SUBSCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED_SUBSCHEMAS = {"properties", "patternProperties", "dependentSchemas"}
#: A gap inside one of these could refuse what the whole schema allows.
_ALL_OR_NOTHING = {"oneOf", "not", "if"}
#: The second applies to what the first leaves over, so it cannot be checked alone.
_LEFT_OVER = {"prefixItems": "items", "properties": "additionalProperties", "patternProperties": "additionalProperties"}
_UNSUPPORTED = {"unevaluatedItems", "unevaluatedProperties", "contains", "dependencies", "$dynamicRef"}


class _Compiled(NamedTuple):
    validator: "Draft202012Validator | None"
    weight: int


class _Gap(Exception):
    """A keyword cannot be checked."""


class ArgumentCheck:
    """The calls of one reply share one allowance of work, however many they are."""

    def __init__(self) -> None:
        self._work_left = _MAX_WORK
        self._compiled: dict[tuple[int, bool], _Compiled] = {}

    def breaks(self, arguments: Json, text: str, schema: object) -> bool:
        """`text` is `arguments` as JSON. `schema` must outlive this object, which knows it by its identity."""
        if self._work_left <= 0:
            return False
        try:
            validator, weight = self._compile_once(schema, is_short=len(text) <= _MAX_SHORT_CALL)
            if validator is None:
                return False
            size = _size_of(arguments, self._work_left // weight) + len(text) // 256  # a long string counts as several
            self._work_left -= weight * size
            return self._work_left >= 0 and not validator.is_valid(arguments)
        except ValueError:  # as for a lone surrogate
            return False

    def _compile_once(self, schema: object, *, is_short: bool) -> _Compiled:
        if (key := (id(schema), is_short)) not in self._compiled:
            source = dumps(schema)
            compiled = _compile(source, is_short=is_short) if len(source) <= _MAX_SCHEMA_BYTES else _Compiled(None, 0)
            self._compiled[key] = compiled
            self._work_left -= compiled.weight * _COMPILATION_SIZE
        return self._compiled[key]


def _size_of(value: object, limit: int) -> int:
    """The values in it, counted until they pass `limit`. Numbers are compared exactly, so most count as many."""
    size, values = 0, [value]
    for member in values:
        if (size := size + 1) > limit:
            break
        if isinstance(member, dict | list):
            values += member.values() if isinstance(member, dict) else member
        elif isinstance(member, float):
            size += _FRACTION_SIZE + 8 * abs(math.frexp(member)[1])
        elif isinstance(member, int) and member.bit_length() > 63:
            size += 8 * member.bit_length()
    return size


@lru_cache(maxsize=128)
def _compile(source: bytes, *, is_short: bool) -> _Compiled:
    copier = _Copier(root := loads(source), is_short)
    try:
        return _Compiled(_validator(copier.copy(root, ())), copier.weight)
    except ValueError:  # it is no JSON Schema
        return _Compiled(None, copier.weight)


def _validator(schema: Json | bool) -> "Draft202012Validator":
    from jsonschema_rs import Draft202012Validator, RegexOptions  # 10 MB, which a proxy that sees no calls can save

    linear_time = RegexOptions(size_limit=_MAX_COMPILED_PATTERN, dfa_size_limit=_MAX_COMPILED_PATTERN)
    return Draft202012Validator(schema, pattern_options=linear_time)


class _Copier:
    """Copies the keywords that it knows, and puts each reference's target in its place."""

    def __init__(self, root: object, is_short: bool) -> None:
        self._root, self._is_short = root, is_short
        self.weight = self._gaps = 0

    def copy(self, schema: object, ancestors: tuple[int, ...]) -> Json | bool:
        self.weight += _SUBSCHEMA_WEIGHT
        if not isinstance(schema, dict):
            return schema is not False
        self.weight += len(schema)
        copied: Json = {}
        for keyword, value in schema.items():
            try:
                self._add(copied, keyword, value, (*ancestors, id(schema)))
            except _Gap:
                self._gaps += 1
        for first, rest in _LEFT_OVER.items():
            if first in schema and first not in copied:
                copied.pop(rest, None)
        return {"anyOf": [{"type": "null"}, copied]} if schema.get("nullable") is True else copied

    def _add(self, copied: Json, keyword: str, value: Any, ancestors: tuple[int, ...]) -> None:
        gaps_before = self._gaps
        is_too_slow = keyword == "uniqueItems" and not self._is_short
        if is_too_slow or keyword in _UNSUPPORTED:
            raise _Gap
        if self.weight > _MAX_WEIGHT or len(ancestors) > _MAX_DEPTH:
            raise _Gap
        if keyword == "$ref":
            keyword, value = "allOf", [self._target(value, ancestors)]
        if (kept := self._copy_value(keyword, value, ancestors)) is None and keyword != "const":
            return
        if keyword in _ALL_OR_NOTHING and self._gaps > gaps_before:
            raise _Gap
        copied[keyword] = copied.get(keyword, []) + kept if keyword == "allOf" else kept

    def _copy_value(self, keyword: str, value: Any, ancestors: tuple[int, ...]) -> Any:
        """None for a keyword that demands nothing, such as a description."""
        if keyword in _PLAIN:
            self.weight += len(dumps(value)) + _size_of(value, _MAX_WORK) + (_SLOW_WEIGHT if keyword in _SLOW else 0)
            return value
        if keyword == "pattern":
            return self._pattern(value)
        if keyword in _ONE_SUBSCHEMA:
            if isinstance(value, list):  # an earlier draft's tuple
                raise _Gap
            return self.copy(value, ancestors)
        if keyword in _LISTED_SUBSCHEMAS and isinstance(value, list):
            return [self.copy(part, ancestors) for part in value]
        if keyword in _NAMED_SUBSCHEMAS and isinstance(value, dict):
            self.weight += sum(map(len, value))
            key = self._pattern if keyword == "patternProperties" else str
            return {key(name): self.copy(part, ancestors) for name, part in value.items()}
        return None

    def _target(self, reference: object, ancestors: tuple[int, ...]) -> object:
        if not (isinstance(reference, str) and f"{reference}/".startswith("#/")):
            raise _Gap
        self.weight += len(reference)
        target = self._root
        for step in unquote(reference).split("/")[1:]:
            is_index = isinstance(target, list) and re.fullmatch("[0-9]{1,6}", step)
            target = dig(target, int(step) if is_index else step.replace("~1", "/").replace("~0", "~"))
        if target is None or ancestors.count(id(target)) >= _MAX_RECURSION:
            raise _Gap
        return target

    def _pattern(self, pattern: object) -> str:
        if not (self._is_short and isinstance(pattern, str)):
            raise _Gap
        if len(pattern) > _MAX_PATTERN or _SLOW_TO_COMPILE.search(pattern):
            raise _Gap
        if self.weight > _MAX_WEIGHT // 2:  # the rest is kept for the other keywords
            raise _Gap
        self.weight += _SLOW_WEIGHT
        try:
            _validator({"pattern": pattern})
        except ValueError:
            raise _Gap from None
        return pattern
