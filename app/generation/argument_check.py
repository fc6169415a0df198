"""Whether a call's arguments fit its tool's JSON Schema.

A schema is the client's input, and the validator cannot be interrupted. So it gets a copy that has no references and
whose cost is known. What does not fit in that copy goes unchecked, and can never make a call invalid.
"""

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
_MAX_WORK = 1 << 21  # its weight times the values in the arguments
_MAX_DEPTH, _MAX_RECURSION = 32, 3
_MAX_PATTERN, _MAX_COMPILED_PATTERN, _MAX_MATCHED = 256, 1 << 14, 1 << 10
_SLOW_TO_COMPILE = re.compile(r"\\[pP]|\(\?(?!:)")

_PLAIN = {
    *("type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
}
_ONE_SUBSCHEMA = {"items", "additionalProperties", "propertyNames", "not", "if", "then", "else"}
_LISTED_SUBSCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED_SUBSCHEMAS = {"properties", "patternProperties", "dependentSchemas"}
#: A gap inside one of these could refuse what the whole schema allows.
_ALL_OR_NOTHING = {"oneOf", "not", "if"}
#: The second applies to what the first leaves over, so it cannot be checked alone.
_LEFT_OVER = {"prefixItems": "items", "properties": "additionalProperties", "patternProperties": "additionalProperties"}
_UNSUPPORTED = {"unevaluatedItems", "unevaluatedProperties", "contains", "dependencies", "$dynamicRef"}


class _Compiled(NamedTuple):
    validator: "Draft202012Validator"
    weight: int


class _Gap(Exception):
    """A keyword cannot be checked."""


def breaks_schema(arguments: Json, text: str, schema: object) -> bool:
    """`text` is `arguments` as JSON."""
    try:
        source = dumps(schema)
        compiled = len(source) <= _MAX_SCHEMA_BYTES and _compile(source, with_patterns=len(text) <= _MAX_MATCHED)
        most_values = 1 + text.count(",") + len(text) // 256  # a long string counts as several
        if not compiled or compiled.weight * most_values > _MAX_WORK:
            return False
        return not compiled.validator.is_valid(arguments)
    except ValueError:  # as for a lone surrogate
        return False


@lru_cache(maxsize=128)
def _compile(source: bytes, *, with_patterns: bool) -> _Compiled | None:
    copier = _Copier(root := loads(source), with_patterns)
    try:
        return _Compiled(_validator(copier.copy(root, ())), copier.weight)
    except ValueError:  # it is no JSON Schema
        return None


def _validator(schema: Json | bool) -> "Draft202012Validator":
    from jsonschema_rs import Draft202012Validator, RegexOptions  # 10 MB, which a proxy that sees no calls can save

    linear_time = RegexOptions(size_limit=_MAX_COMPILED_PATTERN, dfa_size_limit=_MAX_COMPILED_PATTERN)
    return Draft202012Validator(schema, pattern_options=linear_time)


class _Copier:
    """Copies the keywords that it knows, and puts each reference's target in its place."""

    def __init__(self, root: object, with_patterns: bool) -> None:
        self._root, self._with_patterns = root, with_patterns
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
        if keyword in _UNSUPPORTED:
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
            self.weight += len(dumps(value)) + (_SLOW_WEIGHT if keyword == "multipleOf" else 0)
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
        if not (self._with_patterns and isinstance(pattern, str)):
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
