"""The text of a model's tokens, learned a block of the vocabulary at a time, so that no token costs a look-up."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from ...templates.probes import QUESTION
from ..transport.lookups import Unavailable

BLOCK = 8192
_FEW = 64  # tokens that are looked up at once where their block cannot be had
SEPARATOR = QUESTION  # no token holds it

DecodeRuns = Callable[[list[list[int]]], Awaitable[list[str] | None]]


class Spelling:
    """A token that is only part of a character has U+FFFD in its text."""

    def __init__(self, texts: dict[int, str] | None = None) -> None:
        self.texts = texts or {}
        self._refused: set[range] = set()
        self._learning = asyncio.Lock()
        self._has_failed = False

    async def can_look_up(self, decode: DecodeRuns) -> bool:
        """It asks only if the last look-up that a reply needed has failed."""
        return not self._has_failed or await self.look_up([[0]], decode) is not None

    async def look_up(self, runs: list[list[int]], decode: DecodeRuns) -> list[str] | None:
        try:
            texts = await decode(runs)
        except Unavailable:
            texts = None
        self._has_failed = texts is None
        return texts

    async def learn(self, tokens: list[int], decode: DecodeRuns) -> bool:
        async with self._learning:
            while missing := [token for token in dict.fromkeys(tokens) if token not in self.texts]:
                with contextlib.suppress(Unavailable):  # a few tokens may still be had
                    if await self._add_block_of(missing[0], decode):
                        continue
                if not await self._add(missing[:_FEW], partial(self.look_up, decode=decode)):
                    return False
        return True

    async def _add_block_of(self, token: int, decode: DecodeRuns) -> bool:
        """Some tokenizers refuse the ids beyond their vocabulary, so near its end the blocks get smaller."""
        for size in BLOCK, BLOCK // 16, BLOCK // 256:
            first = token - token % size
            if (block := range(first, first + size)) not in self._refused:
                if await self._add(block, decode):
                    return True
                self._refused.add(block)
        return False

    async def _add(self, tokens: Iterable[int], decode: DecodeRuns) -> bool:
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
