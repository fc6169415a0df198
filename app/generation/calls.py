"""Put a tool call together from its fragments."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...templates.chat import function_of, object_at
from ..jsonio import Json, dumps


class CallPart(NamedTuple):
    """What a call's piece carries: a tool call or a fragment of one, and which call of the choice that is."""

    number: int
    fields: Json
    #: In the last part of a call that the proxy has read: the kinds of flaw that it has forgiven.
    repairs: tuple[str, ...] = ()


@dataclass
class MadeCall:
    """One call, as far as it has come. It changes none of its parts, which others read too."""

    #: Of each field, the first value that says something.
    fields: Json = field(default_factory=dict)
    name: str | None = None
    repairs: tuple[str, ...] = ()
    _arguments: list[object] = field(default_factory=list)

    @property
    def id(self) -> object:
        return self.fields.get("id")

    @property
    def arguments(self) -> str:
        return "".join(map(arguments_as_text, self._arguments))

    def add(self, part: CallPart) -> None:
        name, arguments, _ = function_of(part.fields)
        news = {key: value for key, value in part.fields.items() if value and not self.fields.get(key)}
        self.fields = (self.fields or part.fields) | news
        self.name, self.repairs = name or self.name, part.repairs
        if arguments or arguments == "":
            self._arguments.append(arguments)

    def whole(self, number: int) -> Json:
        """As in a whole response. Arguments that a server has given as an object stay one."""
        call, function = self.fields.copy(), object_at(self.fields, "function").copy()
        if self.name:
            function["name"] = self.name
        if self._arguments:
            function["arguments"] = self._arguments[0] if len(self._arguments) == 1 else self.arguments
        if function:
            call["function"] = function
        if "index" in call:
            call["index"] = number
        return call


def arguments_as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else dumps(arguments, any_depth=True).decode()
