"""Web sessions: one for each browser tab or API client, and the table of them all."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

from evalbot import AsyncSandbox, Result, Stop
from evalbot.adapters.web.access import Refusal
from evalbot.adapters.web.config import WebConfig
from evalbot.adapters.web.limits import Limiter
from evalbot.service.rates import Recent

ID_BYTES = 24
RETRY_SECONDS = 30  # a session is freed only when somebody leaves, so an earlier retry would fail too
EXPIRED = "this session has expired"

Emit = Callable[[dict[str, Any]], None]  # sends an event to the client


@dataclass
class Line:
    """The line that a session is running."""

    emit: Emit | None  # None if the line is not streamed, and then nobody can answer input()
    slot: AsyncExitStack
    stop: Stop = field(default_factory=Stop)
    answer: asyncio.Future[str | None] | None = None  # set while it waits in input()


class Session:
    """An AsyncSession whose lines wait for a slot, and whose output and prompts go to the client as events."""

    def __init__(
        self, id: str, address: str, box: AsyncSandbox, limiter: Limiter, on_growth: Callable[[], Awaitable[None]]
    ) -> None:
        """`on_growth` is awaited whenever `memory_bytes` may have grown."""
        self.id, self.address, self._limiter, self._on_growth = id, address, limiter, on_growth
        self._session = box.session(self._ask, self._show)
        self.last_used = monotonic()
        self._line: Line | None = None
        self._lines = 0  # running or waiting
        self._closed: Refusal | None = None

    @property
    def is_running(self) -> bool:
        return self._line is not None and self._line.answer is None

    @property
    def memory_bytes(self) -> int:
        return self._session.memory_bytes

    async def evaluate(self, code: str, emit: Emit | None = None) -> tuple[Result, float]:
        """The result, and how long the line waited for a slot. Cancelling this stops the line."""
        arrived = monotonic()
        if not self.is_running:
            self.stop()  # a new line replaces one that waits in input(), whose connection may have died unnoticed
        self._lines += 1
        try:
            async with self._limiter.session_slot(self.id), AsyncExitStack() as slot:
                await slot.enter_async_context(self._limiter.run(self.address))
                waited = monotonic() - arrived
                return await self._run(code, Line(emit, slot)), waited
        finally:
            self._lines -= 1

    async def _run(self, code: str, line: Line) -> Result:
        if self._closed:
            raise self._closed
        self._line = line
        if line.emit:
            line.emit({"started": True})
        try:
            return await self._session.evaluate(code, stop=line.stop, data=line.emit is None)
        finally:
            self._line, self.last_used = None, monotonic()
            await self._on_growth()

    def _show(self, text: str) -> None:
        if text and self._line and self._line.emit:
            self._line.emit({"output": text})

    async def _ask(self, prompt: str) -> str:
        """A person may think for minutes, so the line gives up its slot meanwhile."""
        line = self._line
        if line is None or line.emit is None:
            raise EOFError
        if self._lines > 1:  # a newer line is waiting, and replaces this one
            self.stop()
            raise EOFError
        await line.slot.aclose()
        line.answer, self.last_used = asyncio.get_running_loop().create_future(), monotonic()
        line.emit({"prompt": prompt})
        await self._on_growth()
        text = await line.answer
        line.answer = None
        await line.slot.enter_async_context(self._limiter.run(self.address, resuming=True))
        if text is None:
            raise EOFError
        return text

    def answer(self, text: str | None) -> None:
        """None is the end of input."""
        if not self._line or not self._line.answer or self._line.answer.done():
            raise Refusal(409, "this session is not waiting for input")
        self._line.answer.set_result(text)

    async def complete(self, text: str) -> list[str]:
        # A queue of its own, since names can be completed while a line runs.
        async with self._limiter.session_slot(f"{self.id} completion"), self._limiter.run(self.address):
            return await self._session.complete(text)

    def stop(self) -> None:
        if self._line:
            self._line.stop.set()

    async def close(self, refusal: Refusal) -> None:
        """Lines that are still waiting get `refusal`."""
        self._closed = refusal
        await self._session.close()


class Sessions:
    """All the sessions of this replica: how many there may be, how large, and for how long."""

    def __init__(self, config: WebConfig, box: AsyncSandbox, limiter: Limiter) -> None:
        self._config, self._box, self._limiter = config, box, limiter
        self._by_id: dict[str, Session] = {}
        self._by_address: dict[str, set[Session]] = {}
        self._why_closed: Recent[str, str] = Recent()
        # An address may use half the memory, or its share of the sessions if more, and always enough for one session.
        share = max(1 / 2, config.max_sessions_per_address / config.max_sessions)
        self._share_mb = max(share * box.settings.state_memory_mb, box.settings.memory_limit_mb)

    def __len__(self) -> int:
        return len(self._by_id)

    def open(self, address: str, replica: str) -> Session:
        """The id starts with the replica's name, if it has one, so that a balancer can route by the id alone."""
        most, most_each = self._config.max_sessions, self._config.max_sessions_per_address
        if len(self._by_address.get(address, ())) >= most_each:
            raise Refusal(429, f"your address already has {most_each} sessions, which is the limit", RETRY_SECONDS)
        if len(self) >= most:
            raise Refusal(503, f"the server is full: it has {most} sessions", RETRY_SECONDS)
        secret = secrets.token_urlsafe(ID_BYTES)
        id = f"{replica}.{secret}" if replica else secret
        session = Session(id, address, self._box, self._limiter, partial(self._limit_memory, address))
        self._by_id[session.id] = session
        self._by_address.setdefault(address, set()).add(session)
        return session

    def find(self, id: str) -> Session:
        if (session := self._by_id.get(id)) is None:
            raise Refusal(404, self._why_closed.get(id, f"{EXPIRED}: this server does not have it"))
        session.last_used = monotonic()
        return session

    async def close(self, session: Session, cause: str) -> None:
        if self._by_id.pop(session.id, None) is None:
            return
        others = self._by_address[session.address]
        others.remove(session)
        if not others:
            del self._by_address[session.address]
        self._why_closed.put(session.id, reason := f"{EXPIRED}: {cause}")
        await session.close(Refusal(404, reason))

    async def close_all(self) -> None:
        for session in list(self._by_id.values()):
            await self.close(session, "the server stopped")

    async def _limit_memory(self, address: str) -> None:
        """Past its share of memory an address loses its largest session, so a class does not pay for one student."""
        while sum(session.memory_bytes for session in self._by_address.get(address, ())) > self._share_mb * 2**20:
            largest = max(self._by_address[address], key=lambda session: session.memory_bytes)
            await self.close(largest, f"it was the largest when your address's sessions passed {self._share_mb:g} MB")

    async def expire_idle(self) -> None:
        """Runs until it is cancelled."""
        minutes = self._config.session_idle_minutes
        while True:
            await asyncio.sleep(min(10, minutes * 60 / 4))
            for session in list(self._by_id.values()):
                if not session.is_running and monotonic() - session.last_used > minutes * 60:
                    await self.close(session, f"it was idle for {minutes:g} minutes")
