"""The one short way through the pipeline, for the chunk that nearly all are: one more word of plain text.

It gives the same bytes as the full way, or declines having changed nothing. tests/test_pipeline.py holds it to that.
"""

from typing import Any

from ...parsers.splitter import REASONING
from .choice import Choice
from .events import EMPTY, Encoder
from .reader import Reader


class Shortcut:
    def __init__(self, reader: Reader, encoder: Encoder) -> None:
        self._reader, self._encoder = reader, encoder
        self._unusual_keys = frozenset(("error", *reader.private))
        self._idle: dict[int, tuple[Choice, frozenset[str]]] = {}

    def review(self) -> None:
        """See which choices it can serve, and at which characters it must decline. Only the full way changes that."""
        choices = self._reader.choices.items()
        self._idle = {index: (choice, choice.notable) for index, choice in choices if choice.only_splits}

    def take(self, chunk: Any) -> bytes | None:
        try:
            [entry] = chunk["choices"]
            (choice, notable), delta = self._idle[entry["index"]], entry["delta"]
            text = delta["content"]
        except (LookupError, TypeError, ValueError):
            return None
        if type(text) is not str or entry.get("finish_reason") or chunk.get("usage") or choice.decoder.recovery:
            return None
        if not (self._unusual_keys.isdisjoint(chunk) and self._unusual_keys.isdisjoint(entry)):
            return None
        if len(delta) > 1 and not all(value in EMPTY for key, value in delta.items() if key != "content"):
            return None
        if not notable.isdisjoint(text) or (kind := choice.decoder.splitter.pass_plain(text)) is None:
            return None
        if kind is REASONING and choice.record.keeps_thought:
            choice.record.thought.add(text)
        self._reader.envelope, entry["index"] = chunk, choice.index
        del chunk["choices"], entry["delta"]
        return self._encoder.encode_plain(chunk, entry, kind, text)
