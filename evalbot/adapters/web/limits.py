"""What one client may take of the server: requests, slots to run in, connections, and memory for unread replies."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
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
# Two of the largest replies, or a figure for every student in a class on a slow network.
MAX_UNREAD_BYTES = 64 << 20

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
        self._readers: Recent[str, list[asyncio.Transport]] = Recent()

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

    def limit_unread(self, address: str, current: asyncio.Transport | None) -> None:
        """Call before replying on `current`. Drops the address's oldest connections while too much is unread."""
        others = self._readers.get(address, [])
        unread = [other for other in others if other is not current and other.get_write_buffer_size()]
        while sum(other.get_write_buffer_size() for other in unread) > MAX_UNREAD_BYTES:
            unread.pop(0).abort()
        self._readers.put(address, [*unread, current] if current else unread)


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
