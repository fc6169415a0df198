"""Fuzz the splitter or the SSE reader: `python scripts/fuzz.py splitter|sse -max_total_time=60`. Needs atheris."""

import re
import sys

import atheris

with atheris.instrument_imports(include=["thinkproxy"]):
    from thinkproxy.app.transport.sse import EventReader
    from thinkproxy.parsers import Kind, PromptState, Splitter
    from thinkproxy.parsers.dialects import FAMILIES

CALL = "\0"
PLAIN = ["`", "``", " ", "\n", "\r\n", "{", "[", "a", "§", CALL, " " * 1023, "." * 63, "." * 500]


def cut(data: atheris.FuzzedDataProvider, text: str) -> list[str]:
    parts = []
    while text:
        size = data.ConsumeIntInRange(0, 40) or len(text)
        parts, text = [*parts, text[:size]], text[size:]
    return parts


def split(splitter: Splitter, parts: list[str], complete: bool) -> tuple[str, str, int]:
    pieces = []
    for part in parts:
        for text in re.split(f"({CALL})", part):
            pieces += splitter.call("call") if text == CALL else splitter.feed(text)
    reasoning = answer = ""
    pieces += splitter.finish(complete=complete)
    for piece in pieces:
        if piece.kind is Kind.RETRACTION:
            assert reasoning.endswith(piece.text)
            reasoning = reasoning.removesuffix(piece.text)
        reasoning += piece.text * (piece.kind is Kind.REASONING)
        answer += piece.text * (piece.kind is Kind.ANSWER)
    return reasoning, answer, sum(piece.kind is Kind.CALL for piece in pieces)


def splitter(raw: bytes) -> None:
    """Any cut gives the same fields, and no text is lost."""
    data = atheris.FuzzedDataProvider(raw)
    dialect, state = data.PickValueInList(list(FAMILIES)).dialect, data.PickValueInList(list(PromptState))
    known = dialect if state is PromptState.OPEN or data.ConsumeBool() else None
    options = {"constraint": data.PickValueInList([None, "json", "other"]), "promote": data.ConsumeBool()}
    atoms = [*PLAIN, *dialect.markers, *(marker[:4] for marker in dialect.markers)]
    complete, count = data.ConsumeBool(), data.ConsumeIntInRange(0, 24)
    text = "".join(data.PickValueInList(atoms) for _ in range(count))
    whole = split(Splitter(known, state, **options), [text], complete)
    assert split(Splitter(known, state, **options), cut(data, text), complete) == whole, (text, state, options)
    assert (whole[0] + whole[1]).count("§") == text.count("§"), (text, state, options)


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
    atheris.Setup([sys.argv[0], *sys.argv[2:]], {"splitter": splitter, "sse": sse}[sys.argv[1]])
    atheris.Fuzz()
