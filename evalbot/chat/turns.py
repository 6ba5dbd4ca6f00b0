"""Fairness: who may run now, who waits, and who is refused."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from evalbot.chat.limits import ChatLimits
from evalbot.chat.messages import Message
from evalbot.queues import Lines
from evalbot.rates import RateLimit, Recent

# A job that takes longer puts its user's next one in the slow lane. Ordinary ones take milliseconds.
SLOW_SECONDS = 0.5
# Places that the slow lane leaves free, so that any number of repeated endless loops cannot hold up a quick job.
QUICK_PLACES = 2

BUSY = "I am too busy just now. Please try again in a moment."


class Refused(Exception):
    """A request that is not run. The message is for its sender."""


class Turns:
    """A request waits for its user's earlier ones, then for other changes to its scope, and last for a place to run.

    In that order, no request holds a place while it waits for something else.
    """

    def __init__(self, limits: ChatLimits, places: int) -> None:
        self._limits, self._most = limits, places + limits.waiting_in_all
        self._rate = RateLimit(limits.requests_per_minute)
        self._users, self._scopes = Lines(), Lines()
        self._places = asyncio.Semaphore(places)
        self._slow_lane = asyncio.Semaphore(max(1, places - QUICK_PLACES))
        self._was_slow: Recent[str, bool] = Recent()
        self.closed = False

    @asynccontextmanager
    async def in_order(self, message: Message) -> AsyncIterator[float]:
        """Admit a message and wait for its user's earlier ones. Gives the time at which it has waited too long."""
        ahead = self._users.lengths[message.user]
        if ahead > self._limits.waiting_per_user:
            raise Refused("Too many of your requests are waiting. I skip new ones until those are done.")
        # Backlogs count only against those who have one, or a few floods would lock everyone else out.
        if (self._users.lengths.total() if ahead else len(self._users.lengths)) >= self._most:
            raise Refused(BUSY)
        if message.platform.rate_limited and self._rate.take(message.user):
            limit = self._limits.requests_per_minute
            raise Refused(f"Slow down, please: the rate limit is {limit} requests a minute, and I skip the rest.")
        deadline = asyncio.get_running_loop().time() + self._limits.wait_seconds
        with self._users.join(message.user) as gate:
            async with _holding(gate, deadline):
                yield deadline

    @asynccontextmanager
    async def running(self, message: Message, deadline: float, *, changes: bool) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            if changes:
                gate = held.enter_context(self._scopes.join(message.scope))
                await held.enter_async_context(_holding(gate, deadline))
            if self._was_slow.get(message.user, False):
                await held.enter_async_context(_holding(self._slow_lane, deadline))
            await held.enter_async_context(_holding(self._places, deadline))
            if self.closed:
                raise Refused("I am shutting down, and have not run that.")
            started = time.monotonic()
            try:
                yield
            finally:
                self._was_slow.put(message.user, time.monotonic() - started > SLOW_SECONDS)


@asynccontextmanager
async def _holding(lock: asyncio.Semaphore, deadline: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout_at(deadline if lock.locked() else None):
            await lock.acquire()
    except TimeoutError:
        raise Refused("That waited too long for its turn, and I have not run it.") from None
    try:
        yield
    finally:
        lock.release()
