"""The event loop behind top-level `await`."""

import asyncio
import selectors
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from inspect import CO_COROUTINE
from types import CodeType
from typing import Any

_TOP_LEVEL = "<await>"


class _Selector(selectors.PollSelector):
    """Unlike epoll, poll keeps nothing in the kernel, where a fork would share it."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None and threading.active_count() == 1 and not callable(signal.getsignal(signal.SIGALRM)):
            if events := super().select(0):
                return events
            raise RuntimeError("deadlock: every task is waiting, and nothing can wake one")
        return super().select(timeout)


class TopLevelLoop(asyncio.SelectorEventLoop):
    """Its tasks outlive their line. Between lines it has no descriptor or idle thread, so that it survives a fork.

    asyncio has no public way to open and close the socket pair that wakes a loop.
    """

    _make_self_pipe: Any
    _close_self_pipe: Any
    _signal_handlers: Any

    def __init__(self) -> None:
        super().__init__(_Selector())
        self._is_open = True

    def execute(self, compiled: tuple[CodeType | None, CodeType | None], namespace: dict[str, Any]) -> object:
        """Both parts run in one task, since the one that does not await may start what the other awaits."""

        async def main() -> object:
            value = None
            for code in filter(None, compiled):
                value = eval(code, namespace)
                if code.co_flags & CO_COROUTINE:
                    value = await value
            return value

        # Its task's repr shows both.
        main.__qualname__, main.__code__ = "<module>", main.__code__.replace(co_filename=_TOP_LEVEL)
        self._open()
        self.set_default_executor(executor := ThreadPoolExecutor(thread_name_prefix="asyncio"))
        try:
            return self.run_until_complete(main())
        finally:
            executor.shutdown(wait=False)
            if not self._signal_handlers:  # they write to the pair
                self._close_self_pipe()
                self._is_open = False

    def close(self) -> None:
        if not self.is_closed():
            self._open()  # for asyncio to close
        super().close()

    def _open(self) -> None:
        if not self._is_open:
            self._make_self_pipe()
            self._is_open = True
