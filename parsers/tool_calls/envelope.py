"""The shape json: an object that holds the name and the arguments, in either order."""

from .call import ARGUMENTS_KEYS, Call
from .cursor import Cursor, NoCall, Step
from .delimiters import Delimiters
from .literals import LiteralReader, as_json, ignore
from .patterns import SPACE, Pattern, either, form, literal, run
from .schema import ANYTHING, Schema
from .strings import resembles
from .syntax import CallSyntax

_NAME_KEYS = ("name", "function", "tool", "tool_name", "function_name")
_HARMLESS_KEYS = ("id", "type")
_NO_ARGUMENTS = Pattern(either([literal("null"), literal("None"), literal('""'), literal("[]")]))
_GAP = Pattern(SPACE + run(",{0,2}") + SPACE)
_START = Pattern(literal("{"))
_KEY = Pattern(form('"{key}":', captures=True))
_END = Pattern(SPACE + literal("}"))


def read_envelope(cursor: Cursor, delimiters: Delimiters, call: Call, *, is_bare: bool) -> Step[None]:
    syntax, reader = delimiters.syntax, LiteralReader(cursor, delimiters)
    own_keys = Schema([{"properties": dict.fromkeys((syntax.name_key, syntax.arguments_key))}], None)
    roles: set[str] = set()
    unknown_keys: list[str] = []
    yield from cursor.take(_START)
    if not is_bare:
        yield from reader.stray_brace()
    while True:
        yield from cursor.take(_GAP)
        if (yield from cursor.take(_END)):
            break
        may_lack_closer = "arguments" in roles and not is_bare
        if may_lack_closer and (yield from _is_over(cursor, delimiters)):
            if reader.has_foreign_key:
                raise NoCall
            cursor.repairs.add("missing closer")
            break
        may_lack_wrapper = roles == {"name"} and not is_bare
        if may_lack_wrapper and (yield from _has_no_wrapper(cursor, syntax, call)):
            yield from reader.members(call.schema, call.write)
            if reader.has_foreign_key:
                raise NoCall
            cursor.repairs.add("wrapped arguments")
            return
        key = yield from reader.key(ANYTHING if is_bare else own_keys)
        role, following = _role(syntax, key, is_bare=is_bare), (yield from reader.blank())
        is_api_form = key == "function" and following == "{"
        if role == "name" and is_api_form:  # its last brace is stray
            cursor.skip()
            cursor.repairs.add("wrapped arguments")
            continue
        if role in roles and role in ("name", "arguments"):
            raise NoCall
        roles.add(role)
        if role == "arguments":
            if not syntax.name_key:
                call.set_name(key)
            yield from _arguments(cursor, reader, call)
        elif role == "name":
            call.set_name((yield from reader.text()))
        elif role == "id":
            call.id = yield from reader.text()
        else:
            unknown_keys += [key] if role == "unknown" else []
            yield from reader.value(ANYTHING, ignore)
    if not call.name or any(map(call.schema.declares, unknown_keys)):
        raise NoCall
    if "arguments" not in roles:
        if is_bare or unknown_keys:  # the arguments may be among the unknown keys
            raise NoCall
        call.write("{}")


def _has_no_wrapper(cursor: Cursor, syntax: CallSyntax, call: Call) -> Step[bool]:
    """Whether the arguments stand beside the name."""
    found = yield from cursor.peek(_KEY)
    if not found or not call.schema.declares(found["key"]):
        return False
    return _role(syntax, found["key"], is_bare=False) == "unknown"


def _is_over(cursor: Cursor, delimiters: Delimiters) -> Step[bool]:
    """Whether the markup goes on although the object is still open."""
    if (yield from cursor.peek(delimiters.output_end)):
        return cursor.complete
    return bool((yield from cursor.peek(delimiters.stray_closer)) or (yield from cursor.peek(delimiters.after_call)))


def _arguments(cursor: Cursor, reader: LiteralReader, call: Call) -> Step[None]:
    if (yield from reader.blank()) == "{":
        yield from reader.arguments(call.schema, call.write)
    elif (yield from cursor.take(_NO_ARGUMENTS)):
        call.write("{}")
    else:  # some models write the object inside a string, as the API does
        arguments = as_json((yield from reader.text()), call.schema) or ""
        if not arguments.startswith("{"):
            raise NoCall
        call.write(arguments)


def _role(syntax: CallSyntax, key: str, *, is_bare: bool) -> str:
    """What a key of a call's object holds."""
    extra = dict(syntax.extra_keys)
    if key in extra:
        return "id" if extra[key] == "{id}" else "other"
    if not syntax.name_key:
        return "arguments"
    if key == syntax.name_key:
        return "name"
    if key in (syntax.arguments_key, *ARGUMENTS_KEYS[:2]):
        return "arguments"
    if key in _HARMLESS_KEYS:
        return "other"
    if is_bare or key == "description":  # an ordinary answer, or a tool's definition
        raise NoCall
    if key in _NAME_KEYS or resembles(key[:64], syntax.name_key):
        return "name"
    return "arguments" if key in ARGUMENTS_KEYS or resembles(key[:64], syntax.arguments_key) else "unknown"
