"""A Jinja environment that renders as transformers' does, and stops a template that runs away.

Unlike transformers, and like llama-server, it lets a template change lists and dicts. It hands out only copies.
"""

import json
import threading
import time
from collections.abc import Mapping, Sized
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from .errors import RenderError, RunawayError

CPU_SECONDS = 2.0
MAX_SIZE = 1 << 27
_POINTER_SIZE = 8

_render = threading.local()


def parse(source: str) -> nodes.Template:
    return _environment.parse(source)


def compile_template(source: str) -> jinja2.Template:
    return _environment.from_string(_Guards().visit(parse(source)).set_environment(_environment))


def run(template: jinja2.Template, variables: Mapping[str, Any]) -> str:
    parts, size = [], 0
    try:
        copies = _copied(dict(variables))
        _render.deadline = time.thread_time() + CPU_SECONDS
        for part in template.generate(copies):
            parts.append(part)
            size += len(part)
            _check_size(size)
    except RenderError:
        raise
    except Exception as error:  # a template can raise anything
        raise RenderError(f"{type(error).__name__}: {error}") from error
    return "".join(parts)


def _copied(value: Any) -> Any:
    """A deep copy of JSON data, several times quicker than `copy.deepcopy`."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return value


def _size(value: Any) -> int:
    if isinstance(value, list | tuple | dict):
        return len(value) * _POINTER_SIZE
    return len(value) if isinstance(value, str) else 0


def _check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise RunawayError("the template builds too large a value")


def _guard(value: Any) -> Any:
    # Jinja also calls this while compiling, to fold constants; there is no deadline then.
    if time.thread_time() > getattr(_render, "deadline", float("inf")):
        raise RunawayError(f"the template ran for more than {CPU_SECONDS:g} s")
    _check_size(_size(value))
    return value


class _Guards(NodeTransformer):
    """Checks the limits wherever work can multiply: at each loop, and at each value that is kept."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        node.iter = self._guarded(node.iter)
        return self.generic_visit(node)

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        node.node = self._guarded(node.node)
        return self.generic_visit(node)

    @staticmethod
    def _guarded(node: nodes.Node) -> nodes.Filter:
        return nodes.Filter(node, "_guard", [], [], None, None, lineno=node.lineno)


class _Generation(Extension):
    """`{% generation %}` marks text for training and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012 - Jinja's own declaration

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Environment(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, list) and function.__name__ == "extend":
            args = tuple(map(list, args))  # a lazy filter over the growing list would never end
        result = super().call(context, function, *args, **kwargs)
        _check_size(_size(owner))
        return _guard(result)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            _check_size(bits << 10)  # arithmetic on huge numbers holds the interpreter's lock
        for sequence, times in (left, right), (right, left):
            if isinstance(sequence, Sized) and isinstance(times, int):
                _check_size(max(_size(sequence), len(sequence)) * times)
        return super().call_binop(context, operator, left, right)


class _DictMaker:
    """Stands in for `dict`, so that a template never holds a Python class."""

    def __call__(self, /, *args: Any, **items: Any) -> dict[Any, Any]:
        return dict(*args, **items)

    def fromkeys(self, keys: Any, value: Any = None) -> dict[Any, Any]:
        return dict.fromkeys(keys, value)


class _Namespace(Namespace):
    """Takes no private names: Python and its libraries would call a stored `__html__` or the like unchecked."""

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold {name!r}, since it begins with an underscore")
        super().__setitem__(name, value)


def _namespace(*args: Any, **items: Any) -> Namespace:
    namespace = _Namespace()
    for name, value in dict(*args, **items).items():
        namespace[name] = value
    return namespace


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML and sorts keys; models were trained on neither."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


_environment = _Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, "jinja2.ext.loopcontrols"])
_environment.filters |= {"tojson": _to_json, "_guard": _guard}
_environment.globals |= {
    "dict": _DictMaker(),
    "namespace": _namespace,
    "raise_exception": _refuse,
    "strftime_now": lambda pattern: datetime.now().strftime(pattern),
}
