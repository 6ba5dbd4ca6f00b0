"""The fair scheduler, shared by chat and the web: which request runs next, and which is refused.

A request first passes queues that its caller adds, such as one for each user or session, and last takes one of the
scheduler's slots. Since it holds no slot while it is in the earlier queues, a flood delays only its own sender.
"""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, nullcontext
from time import monotonic
from typing import NamedTuple

from evalbot.service.rates import Recent

# A user whose last request ran for longer counts as slow. Ordinary requests take milliseconds.
SLOW_SECONDS = 0.5


class Bounds(NamedTuple):
    """How many requests may wait under one key, for how long, and what is raised past each bound."""

    max_waiting: float = math.inf
    max_seconds: float | None = None
    when_full: Callable[[], Exception] = asyncio.QueueFull
    when_late: Callable[[], Exception] = TimeoutError


UNBOUNDED = Bounds()


class KeyedQueue:
    """A first-come, first-served queue for each key, with `slots` slots each. An empty one takes no memory."""

    def __init__(self, slots: int = 1, bounds: Bounds = UNBOUNDED) -> None:
        self.slots, self.bounds = max(1, slots), bounds
        self.lengths: Counter[Hashable] = Counter()  # those that hold a slot count too
        self._semaphores: dict[Hashable, asyncio.Semaphore] = {}

    @property
    def waiting(self) -> int:
        return sum(max(0, length - self.slots) for length in self.lengths.values())

    def would_wait(self, key: Hashable) -> bool:
        return self.lengths[key] >= self.slots

    def refuse_if_full(self, key: Hashable) -> None:
        if self.lengths[key] >= self.slots + self.bounds.max_waiting:
            raise self.bounds.when_full()

    @asynccontextmanager
    async def slot(
        self, key: Hashable = None, *, since: float | None = None, resuming: bool = False
    ) -> AsyncIterator[None]:
        """Wait for one of the key's slots, and hold it.

        The wait is counted from `since`, by time.monotonic, or else from now. A request that is `resuming` is half
        done, so the bounds do not apply to it.
        """
        if not resuming:
            self.refuse_if_full(key)
        semaphore = self._semaphores.setdefault(key, asyncio.Semaphore(self.slots))
        self.lengths[key] += 1
        try:
            await self._acquire(semaphore, None if resuming else self.bounds.max_seconds, since)
            try:
                yield
            finally:
                semaphore.release()
        finally:
            self.lengths[key] -= 1
            if not self.lengths[key]:
                del self.lengths[key], self._semaphores[key]

    async def _acquire(self, semaphore: asyncio.Semaphore, seconds: float | None, since: float | None) -> None:
        if seconds is None or not semaphore.locked():
            await semaphore.acquire()
            return
        try:
            async with asyncio.timeout(seconds if since is None else since + seconds - monotonic()):
                await semaphore.acquire()
        except TimeoutError:
            raise self.bounds.when_late() from None


class Scheduler:
    """Runs `slots` requests at once. Slow users cannot take the `reserved` ones, which are left for quick requests."""

    def __init__(self, slots: int, bounds: Bounds = UNBOUNDED, *, reserved: int = 0) -> None:
        self.queues: list[KeyedQueue] = []
        self._all = self.add_queue(slots, bounds)
        self._slow = self.add_queue(slots - reserved, bounds) if reserved else None
        self._last_seconds: Recent[Hashable, float] = Recent()

    def add_queue(self, slots: int, bounds: Bounds) -> KeyedQueue:
        """A queue for requests to pass before `run`. Those that wait in it count in `waiting`."""
        self.queues.append(queue := KeyedQueue(slots, bounds))
        return queue

    @property
    def waiting(self) -> int:
        return sum(queue.waiting for queue in self.queues)

    @asynccontextmanager
    async def run(self, user: Hashable, *, since: float | None = None, resuming: bool = False) -> AsyncIterator[None]:
        """Wait for a slot to run in, hold it, and note how long `user` held it. See KeyedQueue.slot."""
        slow = self._slow if self._last_seconds.get(user, 0) > SLOW_SECONDS else None
        async with (
            slow.slot(since=since, resuming=resuming) if slow else nullcontext(),
            self._all.slot(since=since, resuming=resuming),
        ):
            started = monotonic()
            try:
                yield
            finally:
                self._last_seconds.put(user, monotonic() - started)
