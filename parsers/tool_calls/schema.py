"""The tools that a request offers, and the types that their schemas give to values.

All of it is the client's input, so nothing here trusts its shape.
"""

import re
from functools import cached_property
from typing import Any

_MAX_BRANCHES = 64  # references can form a cycle
# What some syntaxes write around a name, as in "functions.find:0".
_DECORATION = re.compile(r"\A(?:(?:func\w{0,6}|\w{3,5}ions|call|tools?)[.:]+)+|:+\d*\Z")
_TYPE_OF = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def type_of(value: Any) -> str:
    return _TYPE_OF.get(type(value), "null")


class Tools:
    """Looked at only once a call begins."""

    def __init__(self, tools: Any) -> None:
        self._tools = tools

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """By the tool's name."""
        functions = (_get(tool, "function", dict) for tool in (self._tools if isinstance(self._tools, list) else ()))
        return {name: function.get("parameters") for function in functions if (name := _get(function, "name", str))}

    def meant_by(self, name: str) -> str | None:
        """The one offered tool that has this name, but for its case and decoration."""
        if name in self.parameters:
            return name
        spellings = name.casefold(), _DECORATION.sub("", name.strip()).casefold()
        alike = [offered for offered in self.parameters if offered.casefold() in spellings]
        return alike[0] if len(alike) == 1 else None

    def needs_arguments(self, name: str) -> bool:
        return bool(_get(self.parameters.get(name), "required", list))

    def schema(self, name: str) -> "Schema":
        return Schema([self.parameters.get(name)], self.parameters.get(name))


class Schema:
    """The alternatives that a value may match, with references followed."""

    def __init__(self, nodes: list[Any], root: Any) -> None:
        self._root = root
        self._branches: list[dict[str, Any]] = []
        while nodes and len(self._branches) < _MAX_BRANCHES:
            if isinstance(node := nodes.pop(), dict):
                self._branches.append(node)
                nodes += [branch for key in ("anyOf", "oneOf", "allOf") for branch in _get(node, key, list)]
                if reference := _get(node, "$ref", str):
                    nodes.append(self._resolve(reference))

    @cached_property
    def types(self) -> set[str]:
        """Empty if the schema does not say."""
        types = set()
        for branch in self._branches:
            types |= {name for name in (branch.get("type"), *_get(branch, "type", list)) if isinstance(name, str)}
            types |= set(map(type_of, [branch["const"]] if "const" in branch else _get(branch, "enum", list)))
            if branch.get("nullable") is True:
                types.add("null")
        return types

    @cached_property
    def keys(self) -> list[str]:
        """Those that it declares, in order."""
        return [key for branch in self._branches for key in _get(branch, "properties", dict)]

    def declares(self, key: str) -> bool:
        return any(key in _get(branch, "properties", dict) for branch in self._branches)

    def expects(self, key: str) -> bool:
        """It declares this key, or none at all."""
        return self.declares(key) or not self.keys

    def member(self, key: str) -> "Schema":
        nodes = [_get(b, "properties", dict).get(key, b.get("additionalProperties")) for b in self._branches]
        return Schema(nodes, self._root)

    def item(self) -> "Schema":
        return Schema([branch.get("items") for branch in self._branches], self._root)

    def _resolve(self, reference: str) -> Any:
        node = self._root
        for key in reference.split("/")[1:]:
            node = _get(node, key, dict)
        return node


ANYTHING = Schema([], None)


def _get(node: Any, key: str, kind: type) -> Any:
    """`node[key]` if it is of that kind, and else an empty one."""
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, kind) else kind()
