"""Grammars under which a model can only write valid calls, or an answer in a format.

    binding   what the request asks for, and the cache
    turn      the thought, free text, and where calls or the answer stand      free_text
    calls     the syntax around each tool's arguments                          forms
    values    a schema's values as JSON, and `tagged` as tags                  schemas, members, strings, numbers
    regexes   patterns                                                         matchers
    rules     the notation

One notation serves llama.cpp and xgrammar. No engine ever sees the client's schema, so none can refuse it.
"""

from .binding import ANY_OBJECT, Binding, Grammar, grammar_for, only_text
from .rules import Engine

__all__ = ["ANY_OBJECT", "Binding", "Engine", "Grammar", "grammar_for", "only_text"]
