"""A model's tokenizer, where its files are at hand. Everything here blocks."""

import json
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

from . import conversion, sources
from .errors import SourceError

_ID_LIMIT = 1 << 32  # the library skips an id that it does not know, but raises on one beyond this


class Vocabulary:
    """`path` is a `Checkpoint.tokenizer_file`. Creating one raises SourceError."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._converted: str | None = None
        self._loading = threading.Lock()
        try:
            #: The tokens that `skip_special_tokens` removes, by id.
            self.special: dict[int, str] = self._read_special()
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise SourceError(f"cannot read the special tokens in {path}: {error!r}") from error

    def encode(self, text: str) -> list[int] | None:
        """None if the tokenizer cannot be loaded."""
        if self._tokenizer is None:
            return None
        text = text.encode(errors="replace").decode()  # the library refuses lone surrogates
        # Unlike `encode`, the batch form lets other threads run.
        return list(self._tokenizer.encode_batch([text], add_special_tokens=False)[0].ids)

    def decode_each(self, batches: list[list[int]]) -> list[str] | None:
        """The text of each run of ids, with its special tokens. None if the tokenizer cannot be loaded.

        An unknown id gives no text. A sentencepiece tokenizer may drop the space that begins a run.
        """
        if self._tokenizer is None:
            return None
        batches = [[token for token in batch if 0 <= token < _ID_LIMIT] for batch in batches]
        return list(self._tokenizer.decode_batch(batches, skip_special_tokens=False))

    def _read_special(self) -> dict[int, str]:
        folder = str(self._path.parent.absolute())
        if self._path.name != sources.TOKENIZER and (listed := sources.load(folder).special_tokens):
            return dict(listed)  # which spares the conversion
        added = json.loads(self._definition())["added_tokens"]
        return {token["id"]: token["content"] for token in added if token["special"]}

    def _definition(self) -> str:
        """The tokenizer in the form of a tokenizer.json."""
        if self._path.name == sources.TOKENIZER:
            return self._path.read_text("utf-8-sig")
        self._converted = self._converted or conversion.tokenizer_json(self._path.parent)
        return self._converted

    @property
    def _tokenizer(self) -> Any:
        with self._loading:  # requests that arrive together must not each load it
            return self._loaded

    @cached_property
    def _loaded(self) -> Any:
        """Loaded late: it is large, and most servers tokenize for us."""
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_str(self._definition())
        except Exception:  # the library raises nothing narrower
            return None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer
