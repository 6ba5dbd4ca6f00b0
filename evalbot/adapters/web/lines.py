"""A session's line, apart from any connection: what it asks for, its events so far, and how it ended."""

import asyncio
import base64
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from evalbot import Stop
from evalbot.adapters.web import bodies
from evalbot.adapters.web.access import Refusal
from evalbot.adapters.web.bodies import Pieces

# Under the minute after which most proxies drop a silent connection.
HEARTBEAT_SECONDS = 15
# A client that can send its line again needs to tell a dead connection from a slow line.
QUICK_HEARTBEAT_SECONDS = 3
_EVENT_OVERHEAD_BYTES = 150


@dataclass(eq=False)
class Line:
    id: str | None  # with one, it outlives its connection, and its events are numbered
    code: str
    whole: bool
    options: dict[str, Any]  # for the library's call. They are dropped when it ends
    streamed: bool  # if not, nobody can answer input()
    numbers: Iterator[int]  # for events. They go on from line to line

    release_body: Callable[[], None] = lambda: None  # once it runs, its files count as the session's memory
    stop: Stop = field(default_factory=Stop)
    slot: AsyncExitStack = field(default_factory=AsyncExitStack)
    task: asyncio.Task[None] | None = None
    started: bool = False
    question: tuple[int, asyncio.Future[str | None]] | None = None  # while input() waits: its event, and the answer
    outcome: Pieces | Refusal | None = None  # the encoded result, or why there is none
    size: int = 0  # of the events and the outcome

    _events: list[tuple[int, bytes]] = field(default_factory=list)
    _last_number: int = 0
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _readers: int = 0

    def start(self) -> None:
        self.started = True
        self.release_body()
        self.emit("started", True)

    def emit(self, kind: str, value: str | bytes | bool) -> int:
        number = next(self.numbers)
        if self.streamed:
            event = {kind: base64.b64encode(value).decode() if isinstance(value, bytes) else value}
            self._events.append((number, self._encode(event, number)))
            self.size += len(self._events[-1][1]) + _EVENT_OVERHEAD_BYTES
            self._notify()
        return number

    def forget_events(self) -> None:
        """Whoever has answered a prompt has seen all before it. Without this, a loop of input() would pile them up."""
        self._events, self.size = [], 0

    def end(self, outcome: Pieces | Refusal) -> None:
        self.outcome, self._last_number, self.options = outcome, next(self.numbers), {}
        self.release_body()
        self.size += len(self.code) + (0 if isinstance(outcome, Refusal) else bodies.size_of(outcome))
        self._notify()

    @contextmanager
    def read(self) -> Iterator[None]:
        """When its last reader leaves, it is stopped, unless it has an id and has started."""
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            if self.task and not self._readers and not (self.id and self.started):
                self.task.cancel()

    async def result(self) -> Pieces:
        while self.outcome is None:
            await self._changed.wait()
        if isinstance(self.outcome, Refusal):
            raise self.outcome
        return self.outcome

    async def events(self, after: int) -> AsyncIterator[Pieces]:
        """Lines of JSON, in batches. If it is refused before the first, the refusal is raised."""
        has_begun = False
        while True:
            changed, outcome = self._changed, self.outcome
            if isinstance(outcome, Refusal) and not (self.started or has_begun):
                raise outcome
            batch = []
            for number, event in reversed(self._events):
                if number <= after:
                    break
                batch.append(event)
            batch.reverse()
            if outcome is not None:
                yield batch + self._last_event(outcome)
                return
            if batch:
                after, has_begun = self._events[-1][0], True
                yield batch
            try:
                async with asyncio.timeout(QUICK_HEARTBEAT_SECONDS if self.id else HEARTBEAT_SECONDS):
                    await changed.wait()
            except TimeoutError:
                if has_begun or self.id:
                    has_begun = True
                    yield [b"{}\n"]

    def _last_event(self, outcome: Pieces | Refusal) -> Pieces:
        if isinstance(outcome, Refusal):
            return [self._encode({"error": str(outcome), "status": outcome.status}, self._last_number)]
        return [b'{"event":%d,"result":' % self._last_number if self.id else b'{"result":', *outcome, b"}\n"]

    def _encode(self, event: dict[str, Any], number: int) -> bytes:
        return b"".join([*bodies.encode({"event": number} | event if self.id else event), b"\n"])

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
