"""Separate a model's thoughts from its answer. Text in, text out: no I/O.

The names exported here are public and stay compatible. The submodules are private.
"""

from .dialects import Dialect
from .prompt import PromptState, read_prompt
from .splitter import Kind, Piece, Splitter

__all__ = ["Dialect", "Kind", "Piece", "PromptState", "Splitter", "read_prompt"]
