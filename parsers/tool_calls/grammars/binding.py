"""What a request binds, and the grammar for it."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ...dialects import THINK, Dialect
from ...prompt import PromptState
from ..syntax import CallSyntax
from .calls import Calls
from .regexes import matching
from .rules import NEVER, Engine, Expression, Rules, any_of, literal
from .schemas import Schemas
from .turn import Turn
from .values import JsonValues

ANY_OBJECT = b'{"type":"object"}'

_NO_PARAMETERS = {"type": "object", "additionalProperties": False}
_LARGE = 256 * 1024  # bytes of tools and schema


@dataclass(frozen=True, kw_only=True)
class Binding:
    engine: Engine = "xgrammar"
    #: Without one, a thought is in think tags.
    dialect: Dialect | None = None
    #: Where generation begins. CLOSED allows no thought.
    state: PromptState = PromptState.UNDECIDED

    syntax: CallSyntax | None = None
    #: The chat request's `tools`, as JSON. The schema of a function with `strict` binds its arguments.
    tools: bytes = b""
    #: Every function counts as strict.
    all_strict: bool = False
    #: The tools that may be called, if not all.
    only: tuple[str, ...] = ()
    must_call: bool = False
    parallel: bool = True

    #: The answer's format, one at most: a schema as JSON, a pattern for all of it, or the texts to choose from.
    schema: bytes | None = None
    regex: str | None = None
    choices: tuple[str, ...] = ()

    @property
    def has_format(self) -> bool:
        return self.schema is not None or self.regex is not None or bool(self.choices)


@dataclass(frozen=True)
class Grammar:
    #: GBNF for llama.cpp, which xgrammar reads as its EBNF.
    text: str

    @property
    def format(self) -> dict[str, str]:
        """The `format` of a structural tag."""
        return {"type": "grammar", "grammar": self.text}

    @cached_property
    def structural_tag(self) -> str:
        """A whole structural tag, as JSON."""
        return json.dumps({"type": "structural_tag", "format": self.format})


def grammar_for(binding: Binding) -> Grammar | None:
    """None if there is nothing to bind, or no way to bind it."""
    is_large = len(binding.tools) + len(binding.schema or b"") + len(binding.regex or "") > _LARGE
    return (_few_large if is_large or sum(map(len, binding.choices)) > _LARGE else _many_small)(binding)


def only_text(text: str) -> Grammar:
    """Shows whether a server enforces grammars."""
    return Grammar(f"root ::= {literal(text)}\n")


def _build(binding: Binding) -> Grammar | None:
    rules = Rules(binding.engine)
    schemas, tools = Schemas(rules), _tools(binding)
    if tools and not binding.syntax:
        return None
    if binding.must_call and not tools:
        return None
    turn = Turn(rules, binding.dialect or THINK, binding.state, binding.syntax)
    answer = NEVER if binding.must_call else _answer(rules, schemas, binding)
    if answer == NEVER and not binding.must_call:
        return None
    calls = Calls(rules, schemas, binding.syntax, tools) if binding.syntax and tools else None
    if answer is None:
        root = turn.free(calls, parallel=binding.parallel) if calls else NEVER
    else:
        markup = calls.markup(parallel=binding.parallel) if calls else NEVER
        root = turn.bound(markup, answer, is_json=binding.schema is not None)
    return None if root == NEVER else Grammar(rules.text(root))


_many_small, _few_large = lru_cache(maxsize=64)(_build), lru_cache(maxsize=4)(_build)


def _tools(binding: Binding) -> dict[str, Any]:
    """By its name, each tool's schema if that binds."""
    listed, only, found = _parsed(binding.tools), set(binding.only), {}
    for tool in listed if isinstance(listed, list) else ():
        match tool:
            case {"function": {"name": str(name)} as function} if name and (name in only or not only):
                is_strict = binding.all_strict or function.get("strict") is True
                found[name] = (function.get("parameters") or _NO_PARAMETERS) if is_strict else None
    return found


def _answer(rules: Rules, schemas: Schemas, binding: Binding) -> Expression | None:
    """None if it is free."""
    if binding.schema is not None:
        schemas.root = _parsed(binding.schema)
        return JsonValues(rules, schemas).value((schemas.root,))
    if binding.regex is not None:
        return matching(rules, binding.regex)
    return any_of(binding.choices) if binding.choices else None


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
