"""Follow a text through a grammar of the proxy's, so that the demo's upstream is really bound by it."""

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\[[^\]]*\]|\{[\d,]+\}|[\w]+|[()|*]')
_CHARACTER = r"\\u....|\\U........|\\.|."

#: Its kind comes first: a character, a class, a rule's name, a group or a repeat.
Item = tuple[Any, ...]
#: What one way through the grammar has yet to match.
Stack = tuple[Item, ...]


class Matcher:
    def __init__(self, grammar: str) -> None:
        lines = (line.partition(" ::= ") for line in grammar.split("\n") if line)
        sources = {name: body for name, _, body in lines}
        self._options = functools.cache(lambda name: _parse(iter(_TOKEN.findall(sources[name]))))
        self._expanded = functools.cache(self._expand)
        self.start = self._expanded((("name", "root"),))

    def after(self, stacks: frozenset[Stack], character: str) -> frozenset[Stack]:
        moved = (stack[1:] for stack in stacks if stack and holds(stack[0], character))
        return frozenset(expanded for stack in moved for expanded in self._expanded(stack))

    def accepts(self, text: str) -> bool:
        return () in functools.reduce(self.after, text, self.start)

    def sole_text(self) -> str | None:
        """What a grammar allows that is one literal."""
        stack, *others = self.start
        return None if others or any(item[0] != "character" for item in stack) else "".join(item[1] for item in stack)

    def _expand(self, stack: Stack) -> frozenset[Stack]:
        """The ways on from `stack`, each with a character or a class on top."""
        match stack[:1]:
            case [("name", name)]:
                options = self._options(name)
            case [("group", options)]:
                pass
            case [("repeat", item, least, most)]:
                again = ("repeat", item, max(least - 1, 0), most - 1 if most > 0 else most)
                options = (((item, again),) if most else ()) + (() if least else ((),))
            case _:
                return frozenset([stack])
        return frozenset(expanded for option in options for expanded in self._expanded(option + stack[1:]))


def holds(item: Item, character: str) -> bool:
    if item[0] == "character":
        return bool(item[1] == character)
    _, is_negated, spans = item
    return bool(is_negated != any(low <= ord(character) <= high for low, high in spans))


def _parse(tokens: Iterator[str]) -> tuple[Stack, ...]:
    """The options up to the end of a rule or a group."""
    options: list[list[Item]] = [[]]
    for token in tokens:
        items = options[-1]
        if token == ")":
            break
        if token == "|":
            options.append([])
        elif token == "(":
            items.append(("group", _parse(tokens)))
        elif token[0] == '"':
            items += [("character", character) for character in ast.literal_eval(token)]
        elif token[0] == "[":
            spans = re.findall(f"({_CHARACTER})(?:-({_CHARACTER}))?", token[1:-1].removeprefix("^"))
            items.append(("class", token[1] == "^", tuple((_point(a), _point(b or a)) for a, b in spans)))
        elif token[0] in "{*":
            counts = ("0," if token == "*" else token[1:-1]).split(",")
            items.append(("repeat", items.pop(), int(counts[0]), int(counts[-1] or -1)))
        else:
            items.append(("name", token))
    return tuple(map(tuple, options))


def _point(spelled: str) -> int:
    return ord(ast.literal_eval(f'"{spelled}"'))
