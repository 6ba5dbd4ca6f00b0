"""Who runs next, and who is refused at once.

An evaluation passes three queues: its visitor's, its address's and the server's. Each lets through less than the
next can take, so a flood waits behind itself and there is room left for others.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from evalbot.adapters.web.refusal import Refusal
from evalbot.queues import Lines

# Twice a class, all pressing Enter at once.
MAX_WAITING_PER_CLIENT = 64
MAX_WAITING = 2 * MAX_WAITING_PER_CLIENT
# In time limits: long enough for thirty endless loops from one address to take their turns.
MAX_WAIT = 6


class Queues:
    """A queue for each key, which lets `width` through at a time and holds `length` more."""

    def __init__(self, width: int, length: int, patience: float, status: int, reason: str) -> None:
        self._lines, self._length, self._patience = Lines(width), length, patience
        self._status, self._reason = status, reason

    @property
    def waiting(self) -> int:
        return sum(max(0, members - self._lines.width) for members in self._lines.lengths.values())

    @asynccontextmanager
    async def turn(self, key: str, resuming: bool = False) -> AsyncIterator[None]:
        """Work that is `resuming`, as a line does after input(), is half done, so it is never refused."""
        if self._lines.lengths[key] >= self._lines.width + self._length and not resuming:
            raise self._refusal()
        with self._lines.join(key) as semaphore:
            if resuming or not semaphore.locked():
                await semaphore.acquire()
            else:
                await self._wait_for(semaphore)
            try:
                yield
            finally:
                semaphore.release()

    async def _wait_for(self, semaphore: asyncio.Semaphore) -> None:
        try:
            async with asyncio.timeout(self._patience):
                await semaphore.acquire()
        except TimeoutError:
            raise self._refusal() from None

    def is_full_width(self, key: str) -> bool:
        return self._lines.lengths[key] >= self._lines.width

    def _refusal(self) -> Refusal:
        return Refusal(self._status, self._reason, retry_after=1)


class Turns:
    def __init__(self, max_running: int, time_limit: float) -> None:
        def queues(width: int, length: int, status: int, reason: str) -> Queues:
            return Queues(max(1, width), length, MAX_WAIT * time_limit, status, reason)

        length = MAX_WAITING_PER_CLIENT
        self._sessions = queues(1, length, 429, "this session is still busy with earlier lines")
        self._one_offs = queues(max_running // 2, length, 429, "too many evaluations from your address are waiting")
        self._addresses = queues(max_running * 3 // 4, length, 429, "too many lines from your address are waiting")
        self._server = queues(max_running, MAX_WAITING, 503, "the server is busy")

    @property
    def waiting(self) -> int:
        return sum(queues.waiting for queues in (self._sessions, self._one_offs, self._addresses, self._server))

    def in_session(self, session_id: str) -> AbstractAsyncContextManager[None]:
        return self._sessions.turn(session_id)

    def among_one_offs(self, address: str) -> AbstractAsyncContextManager[None]:
        """An address's one-off evaluations count as one visitor."""
        self._refuse_backlog(self._one_offs, address)
        return self._one_offs.turn(address)

    @asynccontextmanager
    async def to_run(self, address: str, resuming: bool = False) -> AsyncIterator[None]:
        if not resuming:
            self._refuse_backlog(self._addresses, address)
        async with self._addresses.turn(address, resuming), self._server.turn("", resuming):
            yield

    def _refuse_backlog(self, queues: Queues, address: str) -> None:
        """Many addresses' queues together can hold more than the server will reach in time. Say so now, not then."""
        if queues.is_full_width(address) and self.waiting >= MAX_WAITING:
            raise Refusal(503, "the server is busy", retry_after=1)
