"""Values that meet a schema. `Values` walks the schema, and a subclass says how things are spelled."""

import json
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from ..syntax import CallSyntax
from .free_text import word_other_than
from .members import members
from .numbers import number
from .rules import (
    ANY,
    EMPTY,
    GAP,
    NEVER,
    Expression,
    Ranges,
    Rules,
    any_of,
    choice,
    either,
    literal,
    optional,
    ranges_of,
    sequence,
    without,
)
from .schemas import ANYTHING, MAX_DEPTH, Branch, Schema, Schemas, schema_of
from .strings import CONTROLS, Escaped, Raw, Strings, WithEntities

_MAX_KEYS_TO_AVOID = 1000  # characters
_PYTHON_KEY: Ranges = ((36, 36), (45, 46), (48, 57), (65, 90), (95, 95), (97, 122), (0xC0, 0xD7FF))
_ENDS_A_BARE_KEY = ":=,{}[]()<>\"'`\\"
_COMMA = sequence('","', GAP)


class Values(ABC):
    #: Python's True, False and None count too.
    has_python_words = False
    separator: Expression = _COMMA

    def __init__(self, rules: Rules, schemas: Schemas) -> None:
        self._rules, self._schemas = rules, schemas
        self._known: dict[Hashable, Expression | None] = {}  # None while it is being built
        self._kept: list[Branch] = []  # so that no other node gets the id of a known one
        self._keys: dict[Hashable, Expression] = {}

    @abstractmethod
    def _string(self, branch: Branch) -> Expression: ...

    @abstractmethod
    def _member(self, key: str, schema: Schema, depth: int) -> Expression: ...

    @abstractmethod
    def _other_member(self, declared: Sequence[str], schema: Schema, depth: int) -> Expression: ...

    @abstractmethod
    def _item(self, schema: Schema, depth: int) -> Expression: ...

    @abstractmethod
    def _enclosed(self, brackets: str, content: Expression, may_be_empty: bool) -> Expression: ...

    def value(self, schema: Schema, depth: int = 0) -> Expression:
        return self._rules.share(choice(self.typed(branch, depth) for branch in self._branches(schema, depth)))

    def typed(self, branch: Branch, depth: int = 0) -> Expression:
        key = branch.type, id(branch.values), *map(id, branch.nodes)
        if key in self._known:
            name = self._known[key] = self._known[key] or self._rules.reserve()
            return name
        self._known[key] = None
        self._kept.append(branch)
        body = self._build(branch, depth)
        reserved = self._known[key]
        name = self._known[key] = self._rules.define(reserved, body) if reserved else self._rules.share(body)
        return name

    def object(self, branch: Branch, depth: int = 0) -> Expression:
        if not self._schemas.afford(len(properties := branch.properties) + len(branch.required)):
            branch, properties = Branch("object"), {}
        declared = {key: self._rules.share(self._member(key, schema, depth + 1)) for key, schema in properties.items()}
        declared = {key: member for key, member in declared.items() if member != NEVER}
        other = NEVER
        if (additional := branch.additional) is not None:
            avoided = list(declared) if sum(map(len, declared)) <= _MAX_KEYS_TO_AVOID else []
            other = self._rules.share(self._other_member(avoided, additional, depth + 1))
        required = declared.keys() & branch.required
        return self._enclosed("{}", members(self._rules, declared, required, other, self.separator), not required)

    def _branches(self, schema: Schema, depth: int) -> tuple[Branch, ...]:
        return self._schemas.branches(schema) if schema and depth <= MAX_DEPTH else ANYTHING

    def _build(self, branch: Branch, depth: int) -> Expression:
        if branch.type == "string":
            return self._string(branch)
        if branch.values:
            return choice(self._constant(branch.type, value, depth) for value in branch.values)
        match branch.type:
            case "object":
                return self.object(branch, depth)
            case "array":
                return self._array(branch, depth)
            case "boolean":
                return either(self._word(True), self._word(False))
            case "null":
                return self._word(None)
        return number(self._rules, branch)

    def _constant(self, kind: str, value: Any, depth: int) -> Expression:
        if kind in ("object", "array"):
            return self.typed(Branch(kind, (schema_of(value),)), depth)
        return either(self._word(value), literal(str(int(value))) if kind == "integer" else NEVER)

    def _word(self, value: Any) -> Expression:
        return any_of([json.dumps(value), *([repr(value)] if self.has_python_words else [])])

    def _array(self, branch: Branch, depth: int) -> Expression:
        if not self._schemas.afford(len(branch.first_items)):
            branch = Branch("array")
        rules, (least, most) = self._rules, branch.counts("minItems", "maxItems")
        further = NEVER if branch.further_items is None else self._item(branch.further_items, depth + 1)
        first = [self._item(schema, depth + 1) for schema in branch.first_items] or [further]
        first = first[:most]
        counts = max(least - len(first), 0), None if most is None else most - len(first)
        rest = EMPTY if further == NEVER else rules.repeat(sequence(self.separator, further), *counts)
        for index in range(len(first) - 1, 0, -1):
            rest = sequence(self.separator, first[index], rest)
            rest = rules.share(rest if index < least else optional(rest))
        content = sequence(first[0], rest) if first else NEVER
        return self._enclosed("[]", content, not least or content == NEVER)

    def _other_key(self, declared: Sequence[str], alphabet: Ranges) -> Expression:
        """A declared key must not come back as an unknown one, which could have any value."""
        if (key := (alphabet, *declared)) not in self._keys:
            self._keys[key] = word_other_than(self._rules, declared, alphabet)
        return self._keys[key]


class JsonValues(Values):
    """JSON and its relatives. `syntax` says how strings and keys are quoted, where that is not as in JSON."""

    def __init__(self, rules: Rules, schemas: Schemas, syntax: CallSyntax | None = None) -> None:
        super().__init__(rules, schemas)
        self.has_python_words = bool(syntax and _takes_python(syntax))
        self._has_bare_keys = bool(syntax and syntax.string_quote)
        #: By the mark that stands on both sides.
        self._quoted: dict[str, Strings] = {'"': Escaped(rules, '"')}
        if self.has_python_words:
            self._quoted["'"] = Escaped(rules, "'")
        if syntax and syntax.string_quote not in ("", '"'):
            self._quoted = {syntax.string_quote: Raw(rules, [syntax.string_quote])}
        if syntax and syntax.strings == "xml":
            self._quoted = dict.fromkeys(('"', "&quot;", "&#34;"), WithEntities(rules))

    def text(self, text: str) -> Expression:
        return self._string(Branch("string", values=(text,)))

    def key(self, key: str) -> Expression:
        """With its colon."""
        return sequence(literal(key) if self._has_bare_keys else self.text(key), '":"', GAP)

    def _string(self, branch: Branch) -> Expression:
        quoted = self._quoted.items()
        return choice(sequence(literal(mark), strings.of(branch, literal(mark))) for mark, strings in quoted)

    def _member(self, key: str, schema: Schema, depth: int) -> Expression:
        return sequence(self.key(key), self.value(schema, depth))

    def _other_member(self, declared: Sequence[str], schema: Schema, depth: int) -> Expression:
        printable, marks = without(ANY, CONTROLS), "".join(mark[0] for mark in self._quoted)
        if self._has_bare_keys:
            key = self._other_key(declared, without(printable, ranges_of(_ENDS_A_BARE_KEY + marks)))
        elif declared:
            word = self._other_key(declared, without(printable, ranges_of("\\" + marks)))
            key = choice(sequence(literal(mark), word, literal(mark)) for mark in self._quoted)
        else:
            key = self.typed(Branch("string"))
        return sequence(key, '":"', GAP, self.value(schema, depth))

    def _item(self, schema: Schema, depth: int) -> Expression:
        return self.value(schema, depth)

    def _enclosed(self, brackets: str, content: Expression, may_be_empty: bool) -> Expression:
        inside = either(sequence(content, GAP), EMPTY if may_be_empty else NEVER)
        return sequence(literal(brackets[0]), GAP, inside, literal(brackets[1]))


class Keywords(JsonValues):
    """The arguments of a Python call. Only `object` is of use."""

    def __init__(self, rules: Rules, schemas: Schemas, syntax: CallSyntax) -> None:
        super().__init__(rules, schemas, syntax)
        self._values = JsonValues(rules, schemas, syntax)

    def _member(self, key: str, schema: Schema, depth: int) -> Expression:
        return sequence(literal(key + "="), self._values.value(schema, depth))

    def _other_member(self, declared: Sequence[str], schema: Schema, depth: int) -> Expression:
        return sequence(self._other_key(declared, _PYTHON_KEY), '"="', self._values.value(schema, depth))

    def _enclosed(self, brackets: str, content: Expression, may_be_empty: bool) -> Expression:
        return super()._enclosed("()", content, may_be_empty)


def _takes_python(syntax: CallSyntax) -> bool:
    """Some templates print a tagged list or object as Python does."""
    if syntax.shape == "tagged":
        return syntax.strings != "json"
    return syntax.shape == "pythonic" or syntax.strings == "python"
