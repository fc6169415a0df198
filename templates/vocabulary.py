"""A model's tokenizer, where its files are at hand. Everything here blocks."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from .errors import SourceError


class Vocabulary:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            added = json.loads(path.read_bytes())["added_tokens"]
            #: The tokens that `skip_special_tokens` removes, by id.
            self.special: dict[int, str] = {token["id"]: token["content"] for token in added if token["special"]}
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise SourceError(f"cannot read the special tokens in {path}: {error!r}") from error

    def encode(self, text: str) -> list[int] | None:
        """None if the tokenizer cannot be loaded."""
        if self._tokenizer is None:
            return None
        text = text.encode(errors="replace").decode()  # the library refuses lone surrogates
        # Unlike `encode`, the batch form lets other threads run.
        return list(self._tokenizer.encode_batch([text], add_special_tokens=False)[0].ids)

    @cached_property
    def _tokenizer(self) -> Any:
        """Loaded late: it is large, and most servers tokenize for us."""
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_file(str(self._path))
        except Exception:  # the library raises nothing narrower
            return None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer
