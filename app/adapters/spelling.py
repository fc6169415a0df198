"""The text of a model's tokens, learned a block of the vocabulary at a time, so that no token costs a look-up."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from ...templates.probes import QUESTION

BLOCK = 8192
SEPARATOR = QUESTION  # no token holds it

Decoder = Callable[[list[list[int]]], Awaitable[list[str] | None]]


class Spelling:
    """A token that is only part of a character has U+FFFD in its text."""

    def __init__(self, texts: dict[int, str] | None = None) -> None:
        self.texts = texts or {}
        self._learning = asyncio.Lock()

    def excerpt(self, tokens: Iterable[int]) -> dict[int, str]:
        return {token: self.texts[token] for token in tokens if token in self.texts}

    async def learn(self, tokens: list[int], decode: Decoder) -> bool:
        async with self._learning:
            while missing := [token for token in tokens if token not in self.texts]:
                first = missing[0] - missing[0] % BLOCK
                # Some tokenizers refuse the ids beyond their vocabulary, which the last block has.
                if not (await self._add(range(first, first + BLOCK), decode) or await self._add(missing, decode)):
                    return False
        return True

    async def _add(self, tokens: Iterable[int], decode: Decoder) -> bool:
        texts = await decode([[token] for token in tokens])
        if texts:
            self.texts.update(zip(tokens, texts, strict=True))
        return bool(texts)


def separated(runs: list[list[int]], separator: list[int]) -> list[int]:
    """One sequence to decode. In its middle, a run keeps the space that some tokenizers drop at the start."""
    tokens = separator * 2
    for run in runs:
        tokens += run + separator
    return tokens


def split_runs(text: str, count: int) -> list[str] | None:
    """The runs' texts in the text of `separated`. None if it is not what was asked for."""
    parts = text.split(SEPARATOR)
    if len(parts) != count + 3:
        return None
    space = parts[1]  # that the tokenizer puts before the separator
    return [part.removesuffix(space) for part in parts[2:-1]]
