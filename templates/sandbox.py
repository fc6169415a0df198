"""A Jinja environment that renders as transformers' does, and stops a template that runs away."""

import json
import threading
import time
from collections.abc import Mapping, Sized
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from .errors import RenderError, RunawayError

CPU_SECONDS = 2.0
MAX_SIZE = 1 << 27

_render = threading.local()


def parse(source: str) -> nodes.Template:
    return _environment.parse(source)


def compile_template(source: str) -> jinja2.Template:
    return _environment.from_string(_Guards().visit(parse(source)).set_environment(_environment))


def run(template: jinja2.Template, variables: Mapping[str, Any]) -> str:
    _render.deadline = time.thread_time() + CPU_SECONDS
    parts, size = [], 0
    try:
        for part in template.generate(variables):
            parts.append(part)
            size += len(part)
            _check_size(size)
    except RenderError:
        raise
    except Exception as error:  # a template can raise anything
        raise RenderError(f"{type(error).__name__}: {error}") from error
    return "".join(parts)


def _check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise RunawayError("the template builds too large a value")


def _guard(value: Any) -> Any:
    # Jinja also calls this while compiling, to fold constants; there is no deadline then.
    if time.thread_time() > getattr(_render, "deadline", float("inf")):
        raise RunawayError(f"the template ran for more than {CPU_SECONDS:g} s")
    if isinstance(value, str | list):
        _check_size(len(value))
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


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _guard(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            _check_size(bits << 10)  # arithmetic on huge numbers holds the interpreter's lock
        for sequence, times in (left, right), (right, left):
            if isinstance(sequence, Sized) and isinstance(times, int):
                _check_size(len(sequence) * times)
        return super().call_binop(context, operator, left, right)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML and sorts keys; models were trained on neither."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


_environment = _Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, "jinja2.ext.loopcontrols"])
_environment.filters |= {"tojson": _to_json, "_guard": _guard}
_environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda pattern: datetime.now().strftime(pattern)}
