"""The syntaxes that count where a model's own is unknown, and what rendering a template cannot show."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .patterns import lead
from .syntax import JSON_TYPES, CallSyntax

HERMES = CallSyntax(shape="json", call_start="<tool_call>\n", call_end="\n</tool_call>", separator="\n")

_TAGS = ("section_start", "call_start", "argument_start", "argument_end", "call_end", "section_end")
_TAG_PREFIX = re.compile(r"(</?)(?:[a-z]+:|｜[A-Z]+｜ ?)(?=[a-z])")
_HEADER = re.compile(r"(?P<recipient>to=[\w.]*\{name\})(?P<channel><[^<>]+>)[\w ]+(?P<message><[^<>]+>)")


def _headers(recipient: str, channel: str, message: str) -> tuple[str, ...]:
    """A past call names the recipient first. The model may name the channel first, and may call on any channel."""
    return tuple(
        address + content_type + message
        for address in (f"{recipient}{channel}{{word}}", f"{channel}{{word}} {recipient}")
        for content_type in ("", " {word}", " <|constrain|>{word}")
    )


HARMONY = CallSyntax(
    shape="name-json",
    call_start="to=functions.{name}<|channel|>commentary json<|message|>",
    separator="<|call|><|start|>assistant ",
    other_starts=_headers("to=functions.{name}", "<|channel|>", "<|message|>"),
    turn_ends=("<|call|>", "<|end|>"),
    prefill_lead=" ",
    builtin_tools=("python", "browser", "container"),
)


def _array(start: str, end: str = "") -> CallSyntax:
    return CallSyntax(shape="json", section_start=start + "[", separator=", ", section_end="]" + end)


def _deepseek(head: str, tail: str = "") -> CallSyntax:
    return CallSyntax(
        shape="name-json",
        section_start="<｜tool▁calls▁begin｜>",
        call_start="<｜tool▁call▁begin｜>" + head,
        call_end=tail + "<｜tool▁call▁end｜>",
        section_end="<｜tool▁calls▁end｜>",
    )


def _dsml(section: str, space: str = "") -> CallSyntax:
    tag = "｜DSML｜" + space
    return CallSyntax(
        shape="tagged",
        section_start=f"<{tag}{section}>",
        call_start=f'\n<{tag}invoke name="{{name}}">',
        argument_start=f'\n<{tag}parameter name="{{key}}" string="{{type}}">',
        argument_end=f"</{tag}parameter>",
        type_names=tuple((name, "true" if name == "string" else "false") for name in JSON_TYPES),
        call_end=f"\n</{tag}invoke>",
        section_end=f"\n</{tag}{section}>",
    )


#: Each begins with a marker that prose has no use for. The first is the one to write.
WELL_KNOWN_CALLS = (
    HERMES,
    CallSyntax(  # Qwen3-Coder and its many followers
        shape="tagged",
        section_start="<tool_call>\n",
        call_start="<function={name}>",
        argument_start="\n<parameter={key}>\n",
        argument_end="\n</parameter>",
        call_end="\n</function>",
        section_end="\n</tool_call>",
        section_per_call=True,
        separator="\n",
    ),
    CallSyntax(  # GLM
        shape="tagged",
        call_start="<tool_call>{name}",
        argument_start="<arg_key>{key}</arg_key><arg_value>",
        argument_end="</arg_value>",
        call_end="</tool_call>",
    ),
    CallSyntax(  # MiniMax M2
        shape="tagged",
        section_start="<minimax:tool_call>",
        call_start='\n<invoke name="{name}">',
        argument_start='\n<parameter name="{key}">',
        argument_end="</parameter>",
        call_end="\n</invoke>",
        section_end="\n</minimax:tool_call>",
    ),
    _array("<tool_calls>", "</tool_calls>"),
    _array("<TOOLCALL>", "</TOOLCALL>"),
    _array("<|tool_call|>"),  # Granite 3
    _array("[TOOL_CALLS]"),
    CallSyntax(
        shape="name-json",
        call_start="[TOOL_CALLS]{name}[ARGS]",
        other_starts=("[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]",),
    ),
    CallSyntax(shape="json", call_start="<|python_tag|>", arguments_key="parameters", turn_ends=("<|eom_id|>",)),
    CallSyntax(
        shape="pythonic",
        section_start="<|python_start|>[",
        call_start="{name}",
        separator=", ",
        section_end="]<|python_end|>",
    ),
    CallSyntax(  # Gemma 4
        shape="name-json",
        call_start="<|tool_call>call:{name}",
        string_quote='<|"|>',
        call_end="<tool_call|>",
        turn_ends=("<|tool_response>",),
    ),
    _deepseek("function<｜tool▁sep｜>{name}\n```json\n", "\n```"),
    _deepseek("{name}<｜tool▁sep｜>"),
    _dsml("function_calls"),
    _dsml("tool_calls"),
    _dsml("calls", space=" "),
    CallSyntax(  # Kimi K2
        shape="name-json",
        section_start="<|tool_calls_section_begin|>",
        call_start="<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>",
        call_end="<|tool_call_end|>",
        section_end="<|tool_calls_section_end|>",
        id_form="functions.{name}:{index}",
    ),
    CallSyntax(  # Kimi K3
        shape="tagged",
        section_start="<|open|>tools<|sep|>",
        call_start='<|open|>call tool="{name}" index="{number}"<|sep|>',
        argument_start='<|open|>argument key="{key}" type="{type}"<|sep|>',
        argument_end="<|close|>argument<|sep|>",
        type_names=tuple((name, "number" if name == "integer" else name) for name in JSON_TYPES),
        call_end="<|close|>call<|sep|>",
        section_end="<|close|>tools<|sep|>",
        prefill_lead="<|close|>response<|sep|>",
    ),
    HARMONY,
)

#: Llama 3's and Llama 4's. They count only as a whole answer that names an offered tool.
_UNMARKED_OBJECT = CallSyntax(shape="json", arguments_key="parameters", turn_ends=("<|eom_id|>", "<|eot_id|>"))
_UNMARKED_LIST = CallSyntax(
    shape="pythonic",
    section_start="[",
    call_start="{name}",
    separator=", ",
    section_end="]",
    turn_ends=("<|eom|>", "<|eot|>", "<|python_end|>"),
)


def with_relatives(syntaxes: tuple[CallSyntax, ...]) -> tuple[CallSyntax, ...]:
    """All that a model may write. It falls back on syntaxes that share a marker with its own, JSON or plainer tags."""
    if syntaxes == WELL_KNOWN_CALLS:
        return (*syntaxes, _UNMARKED_OBJECT, _UNMARKED_LIST)
    openers = {opener for syntax in syntaxes for opener in _openers(syntax)}
    relatives = [syntax for syntax in WELL_KNOWN_CALLS if openers & _openers(syntax)]
    sections = [(syntax.section_start, syntax.section_end) for syntax in syntaxes if syntax.shape == "tagged"]
    relatives += [
        CallSyntax(shape="json", call_start=start, call_end=end)
        for start, end in sections
        if start.strip() and end.strip()
    ]
    relatives += [_UNMARKED_LIST for syntax in syntaxes if syntax.shape == "pythonic"]
    relatives += [_respelled(syntax, respell) for syntax in syntaxes for respell in (_in_ascii, _without_prefix)]
    return tuple(dict.fromkeys((*syntaxes, *relatives)))


def _respelled(syntax: CallSyntax, respell: Callable[[str], str]) -> CallSyntax:
    forms: dict[str, Any] = {name: respell(getattr(syntax, name)) for name in _TAGS}
    return replace(syntax, **forms)


def _in_ascii(form: str) -> str:
    return form.replace("｜", "|").replace("▁", "_")


def _without_prefix(form: str) -> str:
    """As in <minimax:tool_call> and <｜DSML｜invoke>."""
    return _TAG_PREFIX.sub(r"\1", form)


def _openers(syntax: CallSyntax) -> set[str]:
    leads = (lead(form) for form in (syntax.section_start, syntax.call_start, *syntax.other_starts))
    return {text for text in leads if len(text) > len("to=")}


def with_known_variants(syntax: CallSyntax) -> CallSyntax:
    """A learned syntax, with what its family writes and a past turn does not show."""
    opening = (syntax.section_start + syntax.call_start).strip()
    if (header := _HEADER.fullmatch(opening)) and syntax.shape == HARMONY.shape:
        turn_ends = tuple(dict.fromkeys(syntax.turn_ends + HARMONY.turn_ends))
        return replace(HARMONY, call_start=opening, other_starts=_headers(**header.groupdict()), turn_ends=turn_ends)
    if syntax.shape == "json" and not opening:
        return replace(syntax, other_starts=("<|python_tag|>",), turn_ends=(*syntax.turn_ends, "<|eom_id|>"))
    if syntax.shape == "pythonic" and opening == "[{name}":
        return replace(
            syntax, other_starts=("<|python_start|>[{name}",), turn_ends=(*syntax.turn_ends, "<|python_end|>")
        )
    if opening == "[TOOL_CALLS]{name}[ARGS]":
        return replace(syntax, other_starts=("[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]",))
    return syntax
