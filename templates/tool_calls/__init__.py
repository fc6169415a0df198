"""Learn how a model writes tool calls."""

from dataclasses import dataclass
from typing import Any

from ...parsers import Dialect
from ...parsers.tool_calls import CallSyntax, write_calls
from ...parsers.tool_calls.known import with_known_variants
from ..probes import Prober
from .declared import declared_syntax
from .described import described_syntax
from .rendered import CallProber
from .samples import CALLS, reads


@dataclass(frozen=True)
class CallFinding:
    syntax: CallSyntax | None
    method: str
    renders_calls: bool


def find_calls(prober: Prober, dialect: Dialect | None, response_template: Any, own: CallSyntax | None) -> CallFinding:
    """`own` is the operator's syntax, and beats whatever the probes show."""
    call_prober = CallProber(prober, dialect)
    syntax, method = (own, "config file") if own else _learn(call_prober, response_template)
    # A template with no sign of tools may be a mere outline of the server's real one, as the built-in ones are.
    knows_tools = bool(syntax or call_prober.instructions)
    return CallFinding(syntax, method, renders_calls=not (knows_tools and call_prober.ignores_calls))


def _learn(call_prober: CallProber, response_template: Any) -> tuple[CallSyntax | None, str]:
    declared, rendered = declared_syntax(response_template), call_prober.syntax()
    # Where the two agree, the rendering knows more: the whitespace, and how values are spelled.
    if declared and not _agree(declared, rendered):
        return declared, "response_template metadata"
    if rendered:
        return with_known_variants(rendered), "rendering a past call"
    described = described_syntax(call_prober.instructions)
    return described, "the template's example" if described else ""


def _agree(declared: CallSyntax, rendered: CallSyntax | None) -> bool:
    return rendered is not None and reads(rendered, write_calls(declared, CALLS[:1]), CALLS[:1])
