"""What one client may take of the server: requests, slots to run in, connections, and memory for bodies and replies."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial

from evalbot.adapters.web.access import AccessControl, Refusal, parse_address, subscriber
from evalbot.service.rates import RateLimit, Recent
from evalbot.service.scheduler import Bounds, KeyedQueue, Scheduler

# Enough for two classes behind one address, all pressing Enter at once.
MAX_WAITING_PER_CLIENT = 64
MAX_WAITING = 2 * MAX_WAITING_PER_CLIENT
# In time limits: long enough for thirty endless loops from one address to take their turns.
MAX_WAIT = 6
# A browser opens up to six, so this fits two classes behind one address.
MAX_CONNECTIONS_PER_ADDRESS = 512
# A figure for every student in a class on a slow network.
MAX_UNREAD_BYTES = 64 << 20
MAX_UNREAD_BYTES_IN_ALL = 4 * MAX_UNREAD_BYTES
# In bodies of the largest size. One address gets a third.
BODY_BUDGET = 3
MAX_BODY_WAIT_SECONDS = 30

BUSY = "the server is busy"


class Limiter:
    """An evaluation passes three queues: its session's (or its address's one-offs'), its address's and the server's.

    Each has fewer slots than the next, so one client cannot take them all.
    """

    def __init__(self, requests_per_minute: int, max_running: int, time_limit: float) -> None:
        def bounds(reason: str, status: int = 429, max_waiting: int = MAX_WAITING_PER_CLIENT) -> Bounds:
            refusal = partial(Refusal, status, reason, retry_after=1)
            return Bounds(max_waiting, MAX_WAIT * time_limit, when_full=refusal, when_late=refusal)

        self.scheduler = Scheduler(max_running, bounds(BUSY, 503, MAX_WAITING))
        add_queue = self.scheduler.add_queue
        self._sessions = add_queue(1, bounds("this session is still busy with earlier lines"))
        self._one_offs = add_queue(max_running // 2, bounds("too many evaluations from your address are waiting"))
        self._addresses = add_queue(max_running * 3 // 4, bounds("too many lines from your address are waiting"))
        self._per_minute, self._rates = requests_per_minute, RateLimit(requests_per_minute)
        self._unread: dict[asyncio.Transport, tuple[str, int]] = {}  # each reply's address and size, oldest first

    def count_request(self, what: str, whose: str) -> None:
        """Refuses a request past the rate, which is counted separately for each `what` and `whose`."""
        if self._per_minute and (wait := self._rates.take((what, whose))):
            raise Refusal(429, f"too many {what}: the limit is {self._per_minute} a minute", wait)

    def session_slot(self, session_id: str) -> AbstractAsyncContextManager[None]:
        return self._sessions.slot(session_id)

    def one_off_slot(self, address: str) -> AbstractAsyncContextManager[None]:
        self._refuse_if_overloaded(self._one_offs, address)
        return self._one_offs.slot(address)

    @asynccontextmanager
    async def run(self, address: str, *, resuming: bool = False) -> AsyncIterator[None]:
        """Hold a slot to run in. Work that is `resuming`, as a line does after input(), is never refused."""
        if not resuming:
            self._refuse_if_overloaded(self._addresses, address)
        async with self._addresses.slot(address, resuming=resuming), self.scheduler.run(address, resuming=resuming):
            yield

    def _refuse_if_overloaded(self, queue: KeyedQueue, address: str) -> None:
        """Many addresses' queues together can hold more than can run in time. Refuse now, not after the wait."""
        if queue.would_wait(address) and self.scheduler.waiting >= MAX_WAITING:
            raise Refusal(503, BUSY, retry_after=1)

    @contextmanager
    def replying(self, address: str, transport: asyncio.Transport | None, size: int) -> Iterator[None]:
        """Hold while a reply is written. Drops the oldest connections while too much is unread on others."""
        own = [other for other, (whose, _) in self._unread.items() if whose == address]
        self._drop_oldest(own, MAX_UNREAD_BYTES)
        self._drop_oldest(list(self._unread), MAX_UNREAD_BYTES_IN_ALL)
        if transport is None:
            raise ConnectionResetError
        self._unread[transport] = address, size
        try:
            yield
        finally:
            self._unread.pop(transport, None)

    def _drop_oldest(self, transports: list[asyncio.Transport], most: int) -> None:
        """The newest is spared, so that a reply of any size can get through."""
        while len(transports) > 1 and sum(self._unread[transport][1] for transport in transports) > most:
            del self._unread[transports[0]]
            transports.pop(0).abort()


class Budget:
    """Memory for large bodies. A request waits for its part, and meanwhile its body is not read."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._held: dict[object, tuple[str, int]] = {}
        self._freed = asyncio.Event()

    async def reserve(self, address: str, size: int) -> object:
        """Returns the part, for `release`."""
        try:
            async with asyncio.timeout(MAX_BODY_WAIT_SECONDS):
                while not self._fits(address, size):
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            raise Refusal(503, "the server is busy with other large requests", retry_after=5) from None
        self._held[part := object()] = address, size
        return part

    def _fits(self, address: str, size: int) -> bool:
        own = sum(held for whose, held in self._held.values() if whose == address)
        everyone = sum(held for _, held in self._held.values())
        return own + size <= self._largest and everyone + size <= BODY_BUDGET * self._largest

    def release(self, part: object) -> None:
        if self._held.pop(part, None):
            self._freed.set()


class ConnectionLimit(asyncio.Protocol):
    """Hands a new connection to the HTTP server, unless its address has too many. aiohttp has no such limit."""

    def __init__(
        self,
        server: Callable[[], asyncio.Protocol],
        access: AccessControl,
        connections: Recent[str, list[asyncio.BaseTransport]],
    ) -> None:
        self._server, self._access, self._connections = server, access, connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        peer = str(parse_address((transport.get_extra_info("peername") or [""])[0]))
        if not self._access.is_proxy(peer):
            address = subscriber(peer)
            others = [other for other in self._connections.get(address, []) if not other.is_closing()]
            if len(others) >= MAX_CONNECTIONS_PER_ADDRESS:
                transport.close()
                return
            self._connections.put(address, [*others, transport])
        protocol = self._server()
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
