"""Web sessions: one for each browser tab or API client, and the table of them all."""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from time import monotonic

from evalbot import AsyncSandbox, AsyncSession, Result, SandboxError
from evalbot.adapters.web.access import Refusal
from evalbot.adapters.web.bodies import Pieces
from evalbot.adapters.web.config import WebConfig
from evalbot.adapters.web.limits import Limiter
from evalbot.adapters.web.lines import Line
from evalbot.protocol.messages import Seed
from evalbot.service.rates import Recent

ID_BYTES = 24
RETRY_SECONDS = 30  # a session is freed only when somebody leaves, so an earlier retry would fail too
EXPIRED = "this session has expired"
# Of a session's lines. A repeat comes within a few, unless the network has held it for minutes.
REMEMBERED_IDS = 256
# For the last result of every session, in case it is asked for again. Most are under a kilobyte.
KEPT_RESULT_BYTES = 256 << 20

Report = Callable[[Result, float], Awaitable[Pieces]]  # takes a result and how long its line waited, and encodes it


class Session:
    """An AsyncSession whose lines wait for a slot and run once each, and whose output and prompts become events."""

    def __init__(
        self,
        id: str,
        address: str,
        box: AsyncSandbox,
        seed: int | None,
        limiter: Limiter,
        last_lines: Recent[str, Line | None],
        on_growth: Callable[[], Awaitable[None]],
    ) -> None:
        """`on_growth` is awaited whenever `memory_bytes` may have grown."""
        self.id, self.address, self._seed = id, address, seed
        self._limiter, self._last_lines, self._on_growth = limiter, last_lines, on_growth
        self._box, self._is_used = box, False
        self.last_used = monotonic()
        self.event_numbers = itertools.count(1)
        self._lines: list[Line] = []  # running or waiting
        self._line: Line | None = None  # running
        self._has_run: Recent[str, bool] = Recent(REMEMBERED_IDS)  # by id. False if it was stopped before it came
        self._closed: Refusal | None = None

    @cached_property
    def _session(self) -> AsyncSession:
        return self._box.session(self._ask, partial(self._show, "output"), on_image=partial(self._show, "image"))

    def choose(self, box: AsyncSandbox) -> None:
        """The Python, which cannot change once the session has been used."""
        if box.sync is not self._box.sync and self._is_used:
            raise Refusal(409, "this session runs under another Python: open a new session for this one")
        self._box = box

    @property
    def is_running(self) -> bool:
        return self._line is not None and self._line.question is None

    @property
    def memory_bytes(self) -> int:
        """With what the server holds for the running line."""
        held = self._line.size + sum(map(len, self._line.options["files"].values())) if self._line else 0
        return held + (self._session.memory_bytes if self._is_used else 0)

    def submit(self, line: Line, report: Report) -> Line:
        """Start `line` and return it, or return the earlier one that had its id."""
        if line.id and (earlier := self._find(line.id)):
            if earlier.code != line.code:
                raise Refusal(409, "this session has had other code with this line's id")
            return earlier
        if line.id and not self._has_run.get(line.id, True):
            line.stop.set()
        if not self.is_running:
            self.stop()  # a new line replaces one that waits in input(), whose connection may have died unnoticed
        self._is_used = True
        self._lines.append(line)
        line.task = asyncio.create_task(self._evaluate(line, report))
        line.task.add_done_callback(partial(self._retire, line))
        return line

    def _find(self, id: str) -> Line | None:
        for line in *self._lines, self._last_lines.get(self.id, None):
            if line and line.id == id:
                return line
        if self._has_run.get(id, False):
            raise Refusal(409, "this line has already run, and its result is no longer kept")
        return None

    async def _evaluate(self, line: Line, report: Report) -> None:
        arrived = monotonic()
        try:
            async with self._limiter.session_slot(self.id), line.slot:
                await line.slot.enter_async_context(self._limiter.run(self.address))
                waited = monotonic() - arrived
                result = await self._run(line)
            line.end(await report(result, waited))
        except Refusal as refusal:
            line.end(refusal.with_traceback(None))
        except SandboxError as error:
            line.end(self._closed or Refusal.of_fault(error))

    def _retire(self, line: Line, task: asyncio.Task[None]) -> None:
        self._lines.remove(line)
        if line.outcome is None:
            line.end(Refusal(503, "the server gave up this line", retry_after=1))
        if line.id and line.started and not self._closed:
            self._has_run.put(line.id, True)
            self._last_lines.put(self.id, line)
        if not task.cancelled():
            task.result()  # a bug goes to the log

    async def _run(self, line: Line) -> Result:
        if self._closed:
            raise self._closed
        self._line = line
        line.start()
        try:
            if self._seed is not None:
                await self._session.send(Seed(self._seed))
                self._seed = None
            evaluate = self._session.run if line.whole else self._session.evaluate
            result = await evaluate(line.code, stop=line.stop, data=not line.streamed, **line.options)
            if self._closed:
                raise self._closed
            return result
        finally:
            self._line, self.last_used = None, monotonic()
            await self._on_growth()

    def _show(self, kind: str, content: str | bytes) -> None:
        if content and self._line:
            self._line.emit(kind, content)

    async def _ask(self, prompt: str) -> str:
        """A person may think for minutes, so the line gives up its slot meanwhile."""
        line = self._line
        if line is None or not line.streamed:
            raise EOFError
        if any(other is not line and not other.started for other in self._lines):  # a newer one replaces this one
            line.stop.set()
            raise EOFError
        await line.slot.aclose()
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        line.question, self.last_used = (line.emit("prompt", prompt), answer), monotonic()
        await self._on_growth()
        text = await answer
        line.question = None
        await line.slot.enter_async_context(self._limiter.run(self.address, resuming=True))
        if text is None:
            raise EOFError
        return text

    def answer(self, text: str | None, event: int | None) -> None:
        """None is the end of input. With `event`, it answers that prompt alone."""
        line = self._line
        if not line or not line.question or line.question[1].done():
            raise Refusal(409, "this session is not waiting for input")
        if event not in (None, line.question[0]):
            raise Refusal(409, "that prompt is no longer waiting")
        line.forget_events()
        line.question[1].set_result(text)

    async def complete(self, text: str) -> list[str]:
        self._is_used = True
        # A queue of its own, since names can be completed while a line runs.
        async with self._limiter.session_slot(f"{self.id} completion"), self._limiter.run(self.address):
            return await self._session.complete(text)

    def stop(self, id: str | None = None) -> None:
        """Stop the running line, or the one with this id, even if that is still on its way."""
        for line in self._lines:
            if line.id == id if id else line is self._line:
                line.stop.set()
        if id:
            self._has_run.put(id, self._has_run.get(id, False))

    async def close(self, refusal: Refusal) -> None:
        """Lines that are running or waiting get `refusal`."""
        self._closed = refusal
        self._last_lines.pop(self.id)
        await self._session.close()


class Sessions:
    """All the sessions of this replica: how many there may be, how large, and for how long."""

    def __init__(self, config: WebConfig, box: AsyncSandbox, limiter: Limiter) -> None:
        self._config, self._limiter = config, limiter
        self._by_id: dict[str, Session] = {}
        self._by_address: dict[str, set[Session]] = {}
        self._why_closed: Recent[str, str] = Recent()
        self._last_lines: Recent[str, Line | None] = Recent(KEPT_RESULT_BYTES, lambda line: line.size if line else 0)
        # An address may use half the memory, or its share of the sessions if more, and always enough for one session.
        share = max(1 / 2, config.max_sessions_per_address / config.max_sessions)
        self._share_mb = max(share * box.settings.state_memory_mb, box.settings.memory_limit_mb)

    def __len__(self) -> int:
        return len(self._by_id)

    def open(self, address: str, replica: str, box: AsyncSandbox, seed: int | None) -> Session:
        """The id starts with the replica's name, if it has one, so that a balancer can route by the id alone."""
        most, most_each = self._config.max_sessions, self._config.max_sessions_per_address
        if len(self._by_address.get(address, ())) >= most_each:
            raise Refusal(429, f"your address already has {most_each} sessions, which is the limit", RETRY_SECONDS)
        if len(self) >= most:
            raise Refusal(503, f"the server is full: it has {most} sessions", RETRY_SECONDS)
        secret = secrets.token_urlsafe(ID_BYTES)
        id = f"{replica}.{secret}" if replica else secret
        session = Session(id, address, box, seed, self._limiter, self._last_lines, partial(self._limit_memory, address))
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
