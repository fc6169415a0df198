"""A compiled chat template. Importing this module loads Jinja."""

from typing import Any

import jinja2
import jinja2.meta
from jinja2 import nodes

from . import sandbox
from .chat import Message
from .errors import RenderError, SourceError
from .messages import normalise, with_text_parts
from .probes import Clues
from .request import ChatRequest
from .sources import Checkpoint

_SUPPLIED = {"messages", "tools", "documents", "add_generation_prompt", "continue_final_message"}
_MAX_LITERAL = 48


class ChatTemplate:
    def __init__(self, checkpoint: Checkpoint) -> None:
        if checkpoint.template is None:
            raise SourceError(f"{checkpoint.origin} holds no chat template")
        self.checkpoint = checkpoint
        self._source = checkpoint.template
        try:
            self._compiled = sandbox.compile_template(self._source)
            self._with_tools = self._compiled
            if checkpoint.tool_template:
                self._with_tools = sandbox.compile_template(checkpoint.tool_template)
            self.clues = _clues(self._source)
        except jinja2.TemplateSyntaxError as error:
            raise SourceError(f"{checkpoint.origin}, line {error.lineno}: {error.message}") from error
        except (RecursionError, SyntaxError, RenderError) as error:
            raise SourceError(f"{checkpoint.origin} cannot be compiled: {error}") from error

    def render(self, request: ChatRequest) -> str:
        """The prompt for a chat request. Blocks, for a bounded time."""
        messages = normalise(request["messages"], knows_developer="developer" in self._source)
        try:
            return self._render(request, messages)
        except RenderError as error:
            if type(error) is not RenderError:
                raise
            try:  # templates for multimodal models may insist on parts
                return self._render(request, with_text_parts(messages))
            except RenderError:
                raise error from None

    def _render(self, request: ChatRequest, messages: list[Message]) -> str:
        tools = request.get("tools") or None
        variables = {
            "bos_token": "",
            "eos_token": "",
            **self.checkpoint.named_tokens,
            "tools": tools,
            "documents": request.get("documents"),
            "add_generation_prompt": request.get("add_generation_prompt", True),
            **(request.get("chat_template_kwargs") or {}),
            "messages": messages,
        }
        return sandbox.run(self._with_tools if tools else self._compiled, variables)


def _clues(source: str) -> Clues:
    tree = sandbox.parse(source)
    names = jinja2.meta.find_undeclared_variables(tree) - _SUPPLIED
    values: dict[str, list[Any]] = {name: [] for name in sorted(names) if not name.endswith("_token")}
    compared: list[Any] = []
    for node in tree.find_all((nodes.Compare, nodes.Filter, nodes.Assign, nodes.Test)):
        constants = _constants(node)
        for name in {name.name for name in node.find_all(nodes.Name)} & set(values):
            values[name] += constants
        if isinstance(node, nodes.Compare):
            compared += constants
    literals = tuple(dict.fromkeys(value for value in _constants(tree) if isinstance(value, str)))
    attributes = [node.attr for node in tree.find_all(nodes.Getattr)]
    return Clues(
        source=source,
        variables={name: tuple(dict.fromkeys(found)) for name, found in values.items()},
        compared=tuple(dict.fromkeys(value for value in compared if isinstance(value, str))),
        literals=literals,
        keys=tuple(dict.fromkeys(key for key in (*attributes, *literals) if key.isidentifier())),
    )


def _constants(tree: nodes.Node) -> list[Any]:
    """The short strings and the whole numbers in an expression."""
    found: list[Any] = []
    for node in tree.find_all((nodes.Const, nodes.Neg)):
        if isinstance(node, nodes.Neg):
            if isinstance(node.node, nodes.Const) and type(node.node.value) is int:
                found.append(-node.node.value)
        elif isinstance(node, nodes.Const):
            match node.value:
                case str(text) if text.strip() and len(text) <= _MAX_LITERAL:
                    found.append(text)
                case number if type(number) is int:
                    found.append(number)
    return found
