"""What a JSON schema allows, as alternatives of one type each.

All of it is the client's input, so nothing here trusts its shape. A keyword that is unknown or malformed binds nothing.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from ..syntax import JSON_TYPES
from .rules import Rules

#: Values that lie deeper are left open.
MAX_DEPTH = 32
#: Subschemas, keys and enum values in one grammar. Those that come later are left open.
MAX_NODES = 100_000
#: The parts of an `allOf`, and the alternatives that they may multiply out to.
_MAX_PRODUCT = 256
_MAX_REFERENCE = 1000  # characters

#: Schemas that all apply to one value. None at all allow anything.
Schema = tuple[Any, ...]
_Node = dict[str, Any]

_OBJECT_KEYWORDS = frozenset(("properties", "required", "additionalProperties", "patternProperties"))
_ARRAY_KEYWORDS = frozenset(("items", "prefixItems", "minItems", "maxItems"))
#: These are not read, and may declare keys.
_UNREAD_KEYWORDS = ("then", "else", "dependentSchemas", "dependencies", "unevaluatedProperties")
_KEYWORDS = {
    "object": _OBJECT_KEYWORDS.union(_UNREAD_KEYWORDS),
    "array": _ARRAY_KEYWORDS,
    "string": frozenset(("pattern", "format", "minLength", "maxLength")),
    "integer": frozenset(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")),
}
_KEYWORDS["number"] = _KEYWORDS["integer"]
_BINDING_KEYWORDS = frozenset(("type", "enum", "const")).union(*_KEYWORDS.values())
_NULL = {"type": "null"}
_UNREAD = {"unevaluatedProperties": True}  # stands for a part that is left out
_TYPE_OF = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@dataclass(frozen=True)
class Branch:
    type: str
    nodes: tuple[_Node, ...] = ()
    #: The only values allowed, where the schema lists them.
    values: tuple[Any, ...] = ()

    def all(self, keyword: str, *kinds: Any) -> list[Any]:
        """The keyword's values that are of one of these kinds."""
        return [node[keyword] for node in self.nodes if type(node.get(keyword)) in kinds]

    def counts(self, least: str, most: str) -> tuple[int, int | None]:
        """Bounds that nothing can meet count as none."""
        low, high = max([0, *self.all(least, int)]), min(self.all(most, int), default=None)
        return (low, high) if high is None or low <= high else (0, None)

    @property
    def required(self) -> list[str]:
        return [key for keys in self.all("required", list) for key in keys if isinstance(key, str)]

    @property
    def properties(self) -> dict[str, Schema]:
        found: dict[str, list[Any]] = {}
        for properties in self.all("properties", dict):
            for key, node in properties.items():
                found.setdefault(key, []).append(node)
        allowed = {key: tuple(nodes) for key, nodes in found.items() if False not in nodes}
        return allowed | dict.fromkeys((key for key in self.required if key not in allowed), self.additional or ())

    @property
    def additional(self) -> Schema | None:
        """For keys that are not declared. A schema that declares some has to ask for others, as on the servers."""
        if any(self.all("patternProperties", dict)):
            return ()
        said = self.all("additionalProperties", bool, dict)
        may_declare_more = any(node.get(keyword) for node in self.nodes for keyword in _UNREAD_KEYWORDS)
        is_closed = False in said if said else any(self.all("properties", dict)) and not may_declare_more
        return None if is_closed else tuple(said)

    @property
    def first_items(self) -> list[Schema]:
        lists = self.all("prefixItems", list) + self.all("items", list)
        return [(node,) for node in lists[0]] if lists else []

    @property
    def further_items(self) -> Schema | None:
        said = self.all("items", bool, dict)
        if self.all("items", list):
            said += self.all("additionalItems", bool, dict)
        return None if False in said else tuple(said)


ANYTHING = tuple(Branch(name) for name in JSON_TYPES if name != "integer")


class Schemas:
    """Reads the schemas of one grammar, within one budget."""

    def __init__(self, rules: Rules) -> None:
        #: What references lead into.
        self.root: Any = None
        self._rules, self._left = rules, MAX_NODES
        self._known: dict[tuple[int, ...], tuple[Branch, ...]] = {}

    def afford(self, nodes: int) -> bool:
        self._left -= nodes
        return self._left >= 0 and self._rules.room > 0

    def branches(self, schema: Schema) -> tuple[Branch, ...]:
        """Never none: a schema that nothing can meet is left open."""
        conjunctions = self._expand({"allOf": list(schema)}, ())
        return tuple(branch for nodes in conjunctions for branch in self._branches_of(nodes)) or ANYTHING

    def _branches_of(self, nodes: tuple[_Node, ...]) -> tuple[Branch, ...]:
        """A definition is read once, however many references lead to it."""
        nodes = tuple(node for node in nodes if not node.keys().isdisjoint(_BINDING_KEYWORDS))
        if (key := tuple(map(id, nodes))) not in self._known:
            self._known[key] = tuple(self._typed(nodes))
        return self._known[key]

    def _expand(self, node: Any, path: tuple[int, ...]) -> list[tuple[_Node, ...]]:
        """Alternatives without references and combinators."""
        is_within_limits = self.afford(bool(path)) and len(path) <= MAX_DEPTH
        if not (is_within_limits and isinstance(node, dict | bool)):
            return [(_UNREAD,)]
        if isinstance(node, bool):
            return [()] if node else []
        if id(node) in path or node.get("not") in ({}, True):  # the second is how zod writes "undefined"
            return []
        path += (id(node),)
        parts = [*_list(node, "allOf")[:_MAX_PRODUCT], *([self._resolve(node["$ref"])] if "$ref" in node else [])]
        factors = [self._expand(part, path) for part in parts]
        for options in filter(None, (_list(node, "anyOf"), _list(node, "oneOf"))):
            factors.append([nodes for option in options for nodes in self._expand(option, path)])
        result: list[tuple[_Node, ...]] = [(node,)]
        for factor in factors:
            fits = len(result) == 1 or len(result) * len(factor) <= _MAX_PRODUCT
            result = [before + after for before in result for after in (factor if fits else [(_UNREAD,)])]
            if len(result) > 1 and not self.afford(len(result)):
                return [(_UNREAD,)]
        return [*result, (_NULL,)] if node.get("nullable") is True else result

    def _resolve(self, reference: Any) -> Any:
        """None for one that leads elsewhere. Nothing is fetched."""
        if not isinstance(reference, str) or len(reference) > _MAX_REFERENCE:
            return None
        document, *steps = reference.split("/")
        if document != "#":
            return None
        node = self.root
        for step in steps:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(node, list) and key.isdecimal():
                node = node[int(key)] if int(key) < len(node) else None
            else:
                node = node.get(key) if isinstance(node, dict) else None
        return node

    def _typed(self, nodes: tuple[_Node, ...]) -> Iterator[Branch]:
        types = _types(nodes)
        values = self._listed(nodes)
        for name in types:
            if listed := tuple(value for value in values if _type_of(value) == name):
                yield Branch(name, values=listed)
        if any(_type_of(value) in types for value in values):
            return
        for name in types:
            if name != "integer" or "number" not in types:
                yield Branch(name, _nodes_about(name, nodes))

    def _listed(self, nodes: tuple[_Node, ...]) -> list[Any]:
        lists = [[node["const"]] if "const" in node else _list(node, "enum") for node in nodes]
        lists = [values for values in lists if values]
        if not lists or not self.afford(sum(map(len, lists))):
            return []
        others = [set(map(json.dumps, values)) for values in lists[1:]]
        return [value for value in lists[0] if all(json.dumps(value) in other for other in others)]


def schema_of(value: Any) -> _Node:
    """The schema that only this object or array meets, so that it is spelled like any other."""
    if isinstance(value, dict):
        properties = {key: {"const": item} for key, item in value.items()}
        return {"properties": properties, "required": list(value), "additionalProperties": False}
    return {"prefixItems": [{"const": item} for item in value], "items": False, "minItems": len(value)}


def _types(nodes: tuple[_Node, ...]) -> list[str]:
    types, is_stated = list(JSON_TYPES), False
    for node in nodes:
        if names := [
            name for name in (node.get("type"), *_list(node, "type")[: len(JSON_TYPES)]) if name in JSON_TYPES
        ]:
            allowed = [*names, "integer"] if "number" in names else names
            types = [name for name in types if name in allowed]
            is_stated = True
    if is_stated or any("enum" in node or "const" in node for node in nodes):
        return types
    implied = {"object": _OBJECT_KEYWORDS, "array": _ARRAY_KEYWORDS}
    return [name for name in implied if any(not implied[name].isdisjoint(node) for node in nodes)] or types


def _nodes_about(type: str, nodes: tuple[_Node, ...]) -> tuple[_Node, ...]:
    return tuple(node for node in nodes if not node.keys().isdisjoint(_KEYWORDS.get(type, ())))


def _type_of(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return "integer"
    return _TYPE_OF.get(type(value), "null")


def _list(node: _Node, keyword: str) -> list[Any]:
    value = node.get(keyword)
    return value if isinstance(value, list) else []
