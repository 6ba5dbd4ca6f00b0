"""The library, awaited. Threads do the blocking work, so that a busy event loop cannot delay the watchdog."""

import asyncio
import contextvars
import copy
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from evalbot.sandbox.api import Program, Sandbox, takes_arguments_of
from evalbot.sandbox.callbacks import callers_loop
from evalbot.sandbox.quota import Stats
from evalbot.sandbox.result import Result
from evalbot.sandbox.session import Session
from evalbot.sandbox.settings import Settings
from evalbot.sandbox.stop import Stop
from evalbot.sandbox.threads import Threads

T = TypeVar("T")
P = ParamSpec("P")


def awaited(
    model: Callable[Concatenate[Any, P], T],
) -> Callable[[Any], Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]]:
    """Lends a blocking method's signature to its async twin, which passes its arguments on."""

    def lend(method: Any) -> Any:
        method.__wrapped__ = model  # for help() and inspect
        return method

    return lend


class AsyncSandbox:
    """Cancelling a task that awaits an evaluation stops the evaluation."""

    @takes_arguments_of(Settings)
    def __init__(self, **settings: Any) -> None:
        self.sync = Sandbox.starting(Settings(**settings), spawn=False)
        self.settings = self.sync.settings
        # Every session may hold a thread while it waits for input().
        self._threads = Threads(int(self.settings.max_states + self.settings.max_running))

    @property
    def version(self) -> str:
        return self.sync.version

    @property
    def modules(self) -> list[str]:
        return self.sync.modules

    @property
    def pythons(self) -> list[str]:
        return self.sync.pythons

    def under(self, name: str) -> Self:
        other = copy.copy(self)
        other.sync = self.sync.under(name)
        other.settings = other.sync.settings
        return self if other.sync is self.sync else other

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a blocking function, such as one that uses `sync`, in this sandbox's threads."""
        context = contextvars.copy_context()
        context.run(callers_loop.set, asyncio.get_running_loop())
        return await self._threads.run(partial(context.run, function, *arguments))

    async def _call_until_cancelled(self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        stop = options["stop"] = options.get("stop") or Stop()
        try:
            return await self.call(partial(function, *arguments, **options))
        except asyncio.CancelledError:
            stop.set()
            raise

    @awaited(Sandbox.evaluate)
    async def evaluate(self, *arguments: Any, **options: Any) -> Result:
        return await self._call_until_cancelled(self.sync.evaluate, *arguments, **options)

    @awaited(Sandbox.send)
    async def send(self, *arguments: Any, **options: Any) -> Result:
        return await self._call_until_cancelled(self.sync.send, *arguments, **options)

    async def compile(self, code: str) -> "AsyncProgram":
        return AsyncProgram(self, await self.call(self.sync.compile, code))

    def session(
        self,
        on_input: Callable[[str], Any] | None = None,
        on_output: Callable[[str], object] | None = None,
        *,
        on_image: Callable[[bytes], object] | None = None,
    ) -> "AsyncSession":
        """`on_input` may be async. `on_output` and `on_image` are called in the event loop."""

        def in_loop(callback: Callable[[T], object] | None) -> Callable[[T], object] | None:
            return (lambda given: callers_loop.get().call_soon_threadsafe(callback, given)) if callback else None

        return AsyncSession(self, self.sync.session(on_input, in_loop(on_output), on_image=in_loop(on_image)))

    def stats(self) -> Stats:
        return self.sync.stats()

    async def close(self) -> None:
        await asyncio.to_thread(self.sync.close)

    async def __aenter__(self) -> Self:
        await self.call(self.sync.wait_until_ready)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncProgram:
    def __init__(self, box: AsyncSandbox, program: Program) -> None:
        self._box, self._program = box, program

    @awaited(Program.run)
    async def run(self, *arguments: Any, **options: Any) -> Result:
        return await self._box._call_until_cancelled(self._program.run, *arguments, **options)

    @awaited(Program.map)
    async def map(self, *arguments: Any, **options: Any) -> list[Result]:
        return await self._box._call_until_cancelled(self._program.map, *arguments, **options)


class AsyncSession:
    """Use it with `async with`, or await it and later await close()."""

    def __init__(self, box: AsyncSandbox, session: Session) -> None:
        self._box, self._session = box, session
        self._one_line_at_a_time = asyncio.Lock()  # lines wait here, where cancelling one takes no time

    @awaited(Session.evaluate)
    async def evaluate(self, *arguments: Any, **options: Any) -> Result:
        return await self._line(self._session.evaluate, arguments, options)

    @awaited(Session.run)
    async def run(self, *arguments: Any, **options: Any) -> Result:
        return await self._line(self._session.run, arguments, options)

    @awaited(Session.send)
    async def send(self, *arguments: Any, **options: Any) -> Result:
        return await self._line(self._session.send, arguments, options)

    @awaited(Session.ask)
    async def ask(self, *arguments: Any, **options: Any) -> Result:
        return await self._box.call(partial(self._session.ask, *arguments, **options))

    async def _line(self, method: Callable[..., Result], arguments: Any, options: Any) -> Result:
        """If cancelled, it ends only once the line has stopped, so that no output or prompt comes afterwards."""
        stop = options["stop"] = options.get("stop") or Stop()
        async with self._one_line_at_a_time:
            line = asyncio.ensure_future(self._box.call(partial(method, *arguments, **options)))
            try:
                return await asyncio.shield(line)
            except asyncio.CancelledError:
                stop.set()
                await asyncio.gather(line, return_exceptions=True)
                raise

    @property
    def memory_bytes(self) -> int:
        return self._session.memory_bytes

    async def complete(self, text: str) -> list[str]:
        return await self._box.call(self._session.complete, text)

    async def close(self) -> None:
        self._session.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
