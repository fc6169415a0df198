"""Keep long work off the event loop, where it would hold up every other stream."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_MANY = 1000


async def offloaded(work: Callable[[], T], *, items: int) -> T:
    """Do `work` that takes microseconds for each of its `items`: at once, or in a thread if they are many."""
    return await asyncio.to_thread(work) if items > _MANY else work()
