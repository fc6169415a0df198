"""One call while it is being read."""

import re

from ..pieces import ReadCall
from .cursor import NoCall
from .literals import as_json
from .schema import ANYTHING, Tools
from .strings import unquoted
from .syntax import CallSyntax

ARGUMENTS_KEYS = ("arguments", "parameters", "args", "params", "input")  # models mix them up
_WRAPPER = re.compile(rf'\{{\s*"({"|".join(ARGUMENTS_KEYS)})"\s*:')
_NAME = re.compile(r"\w[\w.:/-]{0,127}")


def can_name_all(syntax: CallSyntax, tools: object) -> bool:
    """Outside a JSON string, only a plain word is read as a tool's name."""
    return syntax.shape == "json" or all(map(_NAME.fullmatch, Tools(tools).parameters))


class Call:
    """`must_be_offered` where too little marks it as a call for a tool that the model has made up."""

    def __init__(self, tools: Tools, repairs: set[str], *, must_be_offered: bool, id: str) -> None:
        self.name, self.id, self.repairs = "", id, repairs
        self.schema = ANYTHING
        self.announced = False
        self.size = 0  # of the markup up to its end, once that is known
        self._tools, self._must_be_offered = tools, must_be_offered
        self._fragments: list[str] = []  # of its arguments, not yet delivered
        self._beginning = ""  # of its arguments

    @property
    def has_news(self) -> bool:
        return bool(self._fragments) or not self.announced

    @property
    def is_empty(self) -> bool:
        return "".join(self._beginning.split()) == "{}"

    @property
    def wrapper(self) -> re.Match[str] | None:
        """The first key, if it may only stand around the real arguments."""
        found = _WRAPPER.match(self._beginning)
        return found if found and not self.schema.expects(found[1]) else None

    def set_name(self, name: str) -> None:
        offered = self._tools.meant_by(name)
        if offered is None:
            may_be_made_up_tool = self._tools.parameters and _NAME.fullmatch(name)
            if self._must_be_offered or not may_be_made_up_tool:
                raise NoCall
        elif offered != name:
            self.repairs.add("name")
        self.name = offered or name
        self.schema = self._tools.schema(self.name)

    def write(self, text: str) -> None:
        self._fragments.append(text)
        if len(self._beginning) < 64:
            self._beginning += text[:64]

    def end(self, size: int) -> None:
        self.size = size
        if self.announced or not (wrapper := self.wrapper):
            return
        inside = "".join(self._fragments)[wrapper.end() : -1].strip()
        arguments = as_json(inside, self.schema) or ""
        if arguments.startswith('"'):
            arguments = as_json(unquoted(arguments), self.schema) or ""
        if arguments.startswith("{"):
            self._fragments = [arguments]
            self.repairs.add("wrapped arguments")

    def news(self, *, ended: bool) -> ReadCall:
        """What has not been delivered yet. It gets its number when it leaves, since a draft must not use one up."""
        name, id = ("", "") if self.announced else (self.name, self.id)
        arguments, self._fragments, self.announced = "".join(self._fragments), [], True
        return ReadCall(0, name, arguments, id, ended, tuple(sorted(self.repairs)) if ended else ())
