"""Fuzz a parser: `python scripts/fuzz.py splitter|calls|sse -max_total_time=60`. Needs atheris."""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["thinkproxy"]):
    from thinkproxy.app.transport.sse import EventReader
    from thinkproxy.parsers import Kind, Piece, PromptState, Splitter
    from thinkproxy.parsers.dialects import FAMILIES
    from thinkproxy.parsers.markers import search_for
    from thinkproxy.parsers.tool_calls import WELL_KNOWN_CALLS, CallSplitter, CallSyntax, write_calls

CALL = "\0"
PLAIN = ["`", '"', "``", " ", "\n", "\r\n", "{", "[", "a", "§", CALL, " " * 1023, "." * 63, "." * 500]
SYNTAXES = [
    *WELL_KNOWN_CALLS,
    CallSyntax(shape="json", follows_text=True),
    CallSyntax(shape="pythonic", section_start="[", call_start="{name}", separator=", ", section_end="]"),
    CallSyntax(
        shape="tagged",
        call_start="<{name}>",
        call_end="</{name}>",
        argument_start="<{key}>",
        argument_end="</{key}>",
        item_key="i",
    ),
    CallSyntax(
        shape="tagged",
        call_start="<f {name}>",
        call_end="</f>",
        argument_start="<a {key}>",
        argument_end="</a>",
        strings="cdata",
    ),
]
TOOLS = [{"function": {"name": "f", "parameters": {"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}}}}]
ARGUMENTS = [{}, {"s": "a\n<"}, {"n": 1, "x": [{"y": None}]}, {"s": "x" * 2000}]


def cut(data: atheris.FuzzedDataProvider, text: str) -> list[str]:
    parts = []
    while text:
        size = data.ConsumeIntInRange(0, 40) or len(text)
        parts, text = [*parts, text[:size]], text[size:]
    return parts


def is_plain(splitter: Splitter, text: str) -> bool:
    """Whether the fast path would let `text` go by unfed."""
    return bool(text) and splitter.notable is not None and not search_for(splitter.notable)(text)


def split(splitter: Splitter, parts: list[str], complete: bool) -> tuple[str, str, list[str]]:
    """The reasoning, the answer, and each call's arguments."""
    pieces = []
    for part in parts:
        for text in re.split(f"({CALL})", part):
            if text == CALL:
                pieces += splitter.call("parsed by the server")
            elif is_plain(splitter, text):
                splitter.passed(text)
                pieces.append(Piece(Kind.REASONING if splitter.thinking else Kind.ANSWER, text))
            else:
                pieces += splitter.feed(text)
    reasoning, answer, calls = "", "", []
    for kind, text, call in pieces + splitter.finish(complete=complete):
        if kind is Kind.RETRACTION:
            assert reasoning.endswith(text)
            reasoning = reasoning.removesuffix(text)
        elif kind is Kind.REASONING:
            reasoning += text
        elif kind is Kind.ANSWER:
            answer += text
        elif isinstance(call, str):
            calls.append(call)
        else:
            assert call.name in "".join(parts)
            calls.append(("" if call.name else calls.pop()) + call.arguments)
            assert not call.ended or isinstance(json.loads(calls[-1]), dict)
    return reasoning, answer, calls


def splitter(raw: bytes) -> None:
    """Any cut gives the same fields, and no text is lost."""
    data = atheris.FuzzedDataProvider(raw)
    dialect, state = data.PickValueInList(list(FAMILIES)).dialect, data.PickValueInList(list(PromptState))
    known = dialect if state is PromptState.OPEN or data.ConsumeBool() else None
    options = {"constraint": data.PickValueInList([None, "json", "other"]), "promote": data.ConsumeBool()}
    atoms = [*PLAIN, *dialect.markers, *dialect.bare_starts, *(marker[:4] for marker in dialect.markers)]
    complete, count = data.ConsumeBool(), data.ConsumeIntInRange(0, 24)
    text = "".join(data.PickValueInList(atoms) for _ in range(count))
    whole = split(Splitter(known, state, **options), [text], complete)
    assert split(Splitter(known, state, **options), cut(data, text), complete) == whole, (text, state, options)
    assert (whole[0] + whole[1]).count("§") == text.count("§"), (text, state, options)


def calls(raw: bytes) -> None:
    """Any cut gives the same calls, each has a written name and holds JSON, and text that is no call stays."""
    data = atheris.FuzzedDataProvider(raw)
    dialect, state = data.PickValueInList(list(FAMILIES)).dialect, data.PickValueInList(list(PromptState))
    syntax, complete, streams = data.PickValueInList(SYNTAXES), data.ConsumeBool(), data.ConsumeBool()
    atoms = [atom for atom in PLAIN if atom != CALL] + ["```", "\\", ",", *dialect.markers, *syntax.markers]
    text = ""
    for _ in range(data.ConsumeIntInRange(0, 12)):
        call = write_calls(syntax, [(data.PickValueInList(["f", "g"]), data.PickValueInList(ARGUMENTS))])
        place = data.ConsumeIntInRange(0, len(call))
        text += data.PickValueInList([call, call[:place], call[place:], data.PickValueInList(atoms)])
    whole, in_parts = (
        split(CallSplitter(dialect, state, syntaxes=[syntax], tools=TOOLS, streams=streams), parts, complete)
        for parts in ([text], cut(data, text))
    )
    assert in_parts == whole, (text, dialect, state, syntax, complete, streams)
    if not whole[2]:
        assert (whole[0] + whole[1]).count("§") == text.count("§"), (text, dialect, state, syntax, complete)


def sse(raw: bytes) -> None:
    """Any cut gives the events that the format's definition does."""
    data = atheris.FuzzedDataProvider(raw)
    atoms = ["data", ":", " ", "\n", "\r", "x", "event", "\x85", "\x0b", "\x1c"]
    text = "".join(data.PickValueInList(atoms) for _ in range(data.ConsumeIntInRange(0, 60)))
    expected, values = [], []
    for line in [*re.split("\r\n|\r|\n", text), ""]:
        if line.partition(":")[0] == "data":
            values.append(line.partition(":")[2].removeprefix(" "))
        elif not line and values:
            expected, values = [*expected, "\n".join(values).encode("latin-1")], []
    reader = EventReader()
    events = [event for part in cut(data, text) for event in reader.feed(part.encode("latin-1"))]
    assert events + reader.flush() == expected, text


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], *sys.argv[2:]], {"splitter": splitter, "calls": calls, "sse": sse}[sys.argv[1]])
    atheris.Fuzz()
