"""Read tool calls from a model's text, and write them. The syntax is data: see `syntax.py`."""

from ..pieces import ReadCall
from .known import WELL_KNOWN_CALLS
from .splitter import CallSplitter
from .syntax import CallSyntax
from .writing import call_opening, new_call_id, write_calls

__all__ = ["WELL_KNOWN_CALLS", "CallSplitter", "CallSyntax", "ReadCall", "call_opening", "new_call_id", "write_calls"]
