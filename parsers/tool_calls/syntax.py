"""How a model writes tool calls, as data.

    section_start  call_start BODY call_end  separator  call_start BODY call_end  section_end

    shape      BODY
    json       {"name": "f", "arguments": {"key": "value"}}
    name-json  {"key": "value"}
    tagged     argument_start value argument_end  argument_separator  argument_start value argument_end
    pythonic   (key="value")

The delimiters are *forms*: literal text with these placeholders.

    {name}   the tool             {index}   the call's position, from 0     {key}   an argument's name
    {id}     the call's id        {number}  the same, from 1                {type}  its type, from `type_names`
    {word}   any word
"""

import re
from dataclasses import dataclass
from typing import Literal, get_args

Shape = Literal["json", "name-json", "tagged", "pythonic"]

PLACEHOLDER = re.compile(r"\{(name|id|index|number|key|type|word)\}")
JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")


@dataclass(frozen=True, kw_only=True)
class CallSyntax:
    shape: Shape
    call_start: str = ""
    call_end: str = ""
    section_start: str = ""
    section_end: str = ""
    separator: str = ""
    #: Each call has a section of its own, and the separator stands between the sections.
    section_per_call: bool = False
    #: Further spellings of `section_start` and `call_start` together. They are read, never written.
    other_starts: tuple[str, ...] = ()
    #: A whole call without arguments, where that is not just a call with an empty body.
    empty_call: str = ""
    #: Tokens that end a turn with calls, which some servers leave in the text.
    turn_ends: tuple[str, ...] = ()
    #: Calls that begin with no marker may come after text. Otherwise they must be the whole answer.
    follows_text: bool = False
    #: What the model writes first when it begins its answer with a call, such as an empty answer's closer.
    prefill_lead: str = ""
    #: The form of a call's id, where the model reads the tool's name from it.
    id_form: str = ""
    #: Tools that the model was trained with. A message to one that the request does not offer is dropped.
    builtin_tools: tuple[str, ...] = ()

    #: json: the keys of the call's object. Without a `name_key`, the name is the arguments' key.
    name_key: str = "name"
    arguments_key: str = "arguments"
    #: json: its other keys, each with a form for its value.
    extra_keys: tuple[tuple[str, str], ...] = ()
    #: name-json: what stands on both sides of a string, where keys have no quotes.
    string_quote: str = ""

    #: tagged: whitespace at the end of `argument_start` and at the start of `argument_end` is no part of a value.
    #: Without an `argument_end`, a value ends where the next argument or `call_end` begins.
    argument_start: str = ""
    argument_end: str = ""
    argument_separator: str = ""
    #: tagged: how `{type}` spells each JSON type.
    type_names: tuple[tuple[str, str], ...] = ()
    #: tagged: a string is written as it is, as JSON, with XML's entities, or in a CDATA section where need be.
    #: "python" is JSON whose strings may have single quotes, and counts in the two JSON shapes too.
    strings: Literal["raw", "json", "python", "xml", "cdata"] = "raw"
    #: tagged: objects and arrays are nested arguments, and an array's items have this key.
    item_key: str = ""

    def __post_init__(self) -> None:
        if self.shape not in get_args(Shape):
            raise ValueError(f"the shape must be one of {', '.join(get_args(Shape))}, not {self.shape!r}")
        if self.shape != "json" and not all("{name}" in start for start in (self.call_start, *self.other_starts)):
            raise ValueError(f"in the shape {self.shape}, call_start and other_starts must hold {{name}}")
        needs_arguments_key = self.shape == "json" and self.name_key
        if needs_arguments_key and self.arguments_key in ("", self.name_key):
            raise ValueError("arguments_key cannot be empty, or the same as name_key")
        if self.shape == "tagged" and "{key}" not in self.argument_start:
            raise ValueError("the shape tagged needs an argument_start that holds {key}")
        closes_values = self.argument_end or self.quotes_strings
        if self.shape == "tagged" and not closes_values:
            before_key = (self.argument_separator + self.argument_start).partition("{key}")[0]
            if len(before_key.strip()) < 2 or not self.call_end.strip():
                raise ValueError("without argument_end, only a marker before {key} and a call_end can end a value")
        has_argument_tags = self.argument_start or self.argument_end
        if self.shape != "tagged" and has_argument_tags:
            raise ValueError(f"argument_start and argument_end belong to the shape tagged, not to {self.shape}")
        if ("{type}" in self.argument_start) != ("string" in dict(self.type_names)):
            raise ValueError("{type} in argument_start and a spelling of string in type_names need each other")
        if unknown := set(dict(self.type_names)) - set(JSON_TYPES):
            raise ValueError(f"type_names holds {min(unknown)!r}, which is no JSON type")
        if self.item_key and "{key}" not in self.argument_end:
            raise ValueError("item_key needs an argument_end that holds {key}")
        if self.empty_call and not all(part.strip() for part in self.empty_call.partition("{name}")):
            raise ValueError("empty_call must hold {name}, with a delimiter on each side")
        if self.builtin_tools and self.shape == "json":
            raise ValueError("builtin_tools needs a shape in which the name comes first")
        if not all(text.strip() for text in (*self.other_starts, *self.turn_ends)):
            raise ValueError("other_starts and turn_ends cannot hold a blank entry")

    @property
    def quotes_strings(self) -> bool:
        """A tagged value is JSON, so it shows by itself where it ends."""
        return self.strings in ("json", "python")

    @property
    def markers(self) -> tuple[str, ...]:
        """The literal delimiters. One may hold several special tokens. Reading does not need `turn_ends`."""
        forms = (self.section_start, self.call_start, *self.other_starts, self.argument_start, self.argument_end)
        forms += (self.argument_separator, self.string_quote, self.call_end, self.separator, self.section_end)
        forms += (self.empty_call,)
        literals = (literal.strip() for form in forms for literal in PLACEHOLDER.split(form)[::2])
        return tuple(dict.fromkeys(filter(None, literals)))

    @property
    def summary(self) -> str:
        opening = " ".join((self.section_start + self.call_start).split())
        return f"{self.shape}, after {opening}" if opening else f"{self.shape}, with no marker"


def fill(form: str, **values: object) -> str:
    """A form with its placeholders replaced. Those without a value stay."""
    return PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), form)


def indent_of(form: str) -> str:
    """The whitespace that a form begins with."""
    return form[: len(form) - len(form.lstrip())]
