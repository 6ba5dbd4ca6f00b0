"""The fair scheduler, shared by chat and the web: which request runs next, and which is refused.

A request first passes queues that its caller adds, such as one for each user or session, and last takes one of the
scheduler's slots. Since it holds no slot while it is in the earlier queues, a flood delays only its own sender.
"""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from evalbot.service.rates import Recent

# Each user's recent running time is counted, and halves in this long.
HALF_LIFE_SECONDS = 60
# A user with more than this is slow. Ordinary requests take milliseconds.
SLOW_SECONDS = 0.5
# How long a request may keep a reserved slot from a quick user who waits for it.
RESERVED_SECONDS = 0.1


class Bounds(NamedTuple):
    """How many requests may wait under one key, for how long, and what is raised past each bound."""

    max_waiting: float = math.inf
    max_seconds: float | None = None
    when_full: Callable[[], Exception] = asyncio.QueueFull
    when_late: Callable[[], Exception] = TimeoutError

    async def wait(self, awaitable: Awaitable[object], since: float | None) -> None:
        """The wait is counted from `since`, by time.monotonic, or else from now."""
        seconds = self.max_seconds
        try:
            async with asyncio.timeout(seconds if seconds is None or since is None else since + seconds - monotonic()):
                await awaitable
        except TimeoutError:
            raise self.when_late() from None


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

        See Bounds.wait for `since`. A request that is `resuming` is half done, so the bounds do not apply to it.
        """
        if not resuming:
            self.refuse_if_full(key)
        semaphore = self._semaphores.setdefault(key, asyncio.Semaphore(self.slots))
        self.lengths[key] += 1
        try:
            if resuming or not semaphore.locked():
                await semaphore.acquire()
            else:
                await self.bounds.wait(semaphore.acquire(), since)
            try:
                yield
            finally:
                semaphore.release()
        finally:
            self.lengths[key] -= 1
            if not self.lengths[key]:
                del self.lengths[key], self._semaphores[key]


@dataclass(eq=False)
class Turn:
    """One request's wait for slots, and then its hold on them."""

    usage: float  # its user's, when it arrived
    slots: int
    preempt: Callable[[], object] | None
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    started: float = 0
    preempted: bool = False


class Scheduler:
    """Runs `slots` requests at once. Of those that wait, the one whose user has run least lately goes first.

    The `reserved` slots are for quick requests. Slow users cannot take them. Anyone else can, but since nobody knows
    how long a request will run, one that stays there while a quick user waits is preempted.
    """

    def __init__(self, slots: int, bounds: Bounds = UNBOUNDED, *, reserved: int = 0) -> None:
        self.bounds = bounds
        self._queues: list[KeyedQueue] = []
        self._slots, self._unreserved = max(1, slots), max(1, slots - reserved)
        self._waiting: list[Turn] = []
        self._running: list[Turn] = []  # in the order of their start
        self._usage: Recent[Hashable, tuple[float, float]] = Recent()  # seconds, and when they were counted
        self._timer: asyncio.TimerHandle | None = None

    def add_queue(self, slots: int, bounds: Bounds) -> KeyedQueue:
        """A queue for requests to pass before `run`. Those that wait in it count in `waiting`."""
        self._queues.append(queue := KeyedQueue(slots, bounds))
        return queue

    @property
    def waiting(self) -> int:
        return len(self._waiting) + sum(queue.waiting for queue in self._queues)

    @asynccontextmanager
    async def run(
        self,
        user: Hashable,
        *,
        since: float | None = None,
        resuming: bool = False,
        slots: int = 1,
        preempt: Callable[[], object] | None = None,
    ) -> AsyncIterator[Turn]:
        """Wait for slots to run in, hold them, and charge the time to `user`. See KeyedQueue.slot.

        `preempt` must end the work soon. The caller then finds the turn `preempted`, and may ask for another.
        """
        self._waiting.append(turn := Turn(self._usage_of(user), min(slots, self._unreserved), preempt))
        try:
            self._dispatch()
            if not turn.granted.is_set():
                bounds = UNBOUNDED if resuming else self.bounds
                if len(self._waiting) > bounds.max_waiting:
                    raise bounds.when_full()
                await bounds.wait(turn.granted.wait(), since)
            yield turn
        finally:
            if turn.granted.is_set():
                self._running.remove(turn)
                # Two preemptions make a user slow, so no request is preempted again and again.
                seconds = (monotonic() - turn.started) * turn.slots + turn.preempted * SLOW_SECONDS / 2
                self._usage.put(user, (self._usage_of(user) + seconds, monotonic()))
            else:
                self._waiting.remove(turn)
            self._dispatch()

    def _usage_of(self, user: Hashable) -> float:
        now = monotonic()
        seconds, then = self._usage.get(user, (0, now))
        return seconds * math.exp2((then - now) / HALF_LIFE_SECONDS)

    def _dispatch(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            turn = min(self._waiting, key=lambda each: each.usage)
            is_quick = turn.usage <= SLOW_SECONDS
            if _slots_of(self._running) + turn.slots > (self._slots if is_quick else self._unreserved):
                if is_quick and self._unreserved < self._slots:
                    self._make_way_for(turn)
                    self._timer = asyncio.get_running_loop().call_later(RESERVED_SECONDS / 5, self._dispatch)
                return
            self._waiting.remove(turn)
            self._running.append(turn)
            turn.started = monotonic()
            turn.granted.set()

    def _make_way_for(self, waiting: Turn) -> None:
        """Preempt the newest of those that last, as they have least to lose, but none whose user has run less."""
        now = monotonic()
        lasting = [turn for turn in self._running if now - turn.started > RESERVED_SECONDS and not turn.preempted]
        while _slots_of(lasting) > self._unreserved:
            turn = lasting.pop()
            if turn.preempt and turn.usage + now - turn.started > waiting.usage + RESERVED_SECONDS:
                turn.preempted = True
                turn.preempt()


def _slots_of(turns: list[Turn]) -> int:
    return sum(turn.slots for turn in turns)
