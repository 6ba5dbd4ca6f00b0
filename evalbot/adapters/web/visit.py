"""One visitor's session, and the line that it is running."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

from evalbot import AsyncSandbox, Result, Stop
from evalbot.adapters.web.refusal import Refusal
from evalbot.adapters.web.turns import Turns

Tell = Callable[[dict[str, Any]], None]


@dataclass
class Line:
    tell: Tell | None  # where events go; without it nobody can answer input()
    turn: AsyncExitStack
    stop: Stop = field(default_factory=Stop)
    answer: asyncio.Future[str | None] | None = None


class Visit:
    def __init__(self, id: str, address: str, box: AsyncSandbox, turns: Turns, on_growth: Callable[[], None]) -> None:
        """`on_growth` is called whenever `memory_bytes` may have grown."""
        self.id, self.address, self._box, self._turns = id, address, box, turns
        self._on_growth = on_growth
        loop = asyncio.get_running_loop()
        self._session = box.sync.session(self._ask, lambda text: loop.call_soon_threadsafe(self._show, text))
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

    async def evaluate(self, code: str, tell: Tell | None = None) -> tuple[Result, float]:
        """The result, and how long the line waited for its turn. Cancelling this stops the line."""
        arrived = monotonic()
        if not self.is_running:
            self.stop()  # whoever was asked for input() has moved on, perhaps over a connection that died unnoticed
        self._lines += 1
        try:
            async with self._turns.in_session(self.id), AsyncExitStack() as turn:
                await turn.enter_async_context(self._turns.to_run(self.address))
                waited = monotonic() - arrived
                return await self._run(code, Line(tell, turn)), waited
        finally:
            self._lines -= 1

    async def _run(self, code: str, line: Line) -> Result:
        if self._closed:
            raise self._closed
        self._line = line
        if line.tell:
            line.tell({"started": True})
        evaluate = partial(self._session.evaluate, code, stop=line.stop, data=line.tell is None)
        running = asyncio.create_task(self._box.call(evaluate))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # The next line must not start while this one can still print or ask.
            line.stop.set()
            await asyncio.gather(running, return_exceptions=True)
            raise
        finally:
            self._line, self.last_used = None, monotonic()
            self._on_growth()

    def _show(self, text: str) -> None:
        if text and self._line and self._line.tell:
            self._line.tell({"output": text})

    async def _ask(self, prompt: str) -> str:
        """A person may think for minutes, so the line gives up its turn meanwhile."""
        line = self._line
        if line is None or line.tell is None:
            raise EOFError
        if self._lines > 1:
            self.stop()
            raise EOFError
        await line.turn.aclose()
        line.answer, self.last_used = asyncio.get_running_loop().create_future(), monotonic()
        line.tell({"prompt": prompt})
        self._on_growth()
        text = await line.answer
        line.answer = None
        await line.turn.enter_async_context(self._turns.to_run(self.address, resuming=True))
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
        async with self._turns.in_session(f"{self.id} completion"), self._turns.to_run(self.address):
            return await self._box.call(self._session.complete, text)

    def stop(self) -> None:
        if self._line:
            self._line.stop.set()

    def close(self, refusal: Refusal) -> None:
        """Lines that are still waiting get `refusal`."""
        self._closed = refusal
        self._session.close()
