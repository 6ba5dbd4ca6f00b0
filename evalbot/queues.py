"""Waiting in line, by user, chat or address."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class Lines:
    """A queue for each key, which lets `width` through at a time and exists only while someone is in it."""

    def __init__(self, width: int = 1) -> None:
        self.width = width
        self.lengths: Counter[Hashable] = Counter()  # those let through count too
        self._gates: dict[Hashable, asyncio.Semaphore] = {}

    @contextmanager
    def join(self, key: Hashable) -> Iterator[asyncio.Semaphore]:
        """Stand in a queue. Gives its gate, since how long to wait there is for the caller to say."""
        gate = self._gates.setdefault(key, asyncio.Semaphore(self.width))
        self.lengths[key] += 1
        try:
            yield gate
        finally:
            self.lengths[key] -= 1
            if not self.lengths[key]:
                del self.lengths[key], self._gates[key]
