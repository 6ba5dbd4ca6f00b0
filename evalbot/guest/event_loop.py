"""The event loop behind top-level `await`."""

import asyncio
import selectors
import signal
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any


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

    def execute(self, coroutine: Coroutine[Any, Any, object]) -> object:
        self._open()
        self.set_default_executor(executor := ThreadPoolExecutor(thread_name_prefix="asyncio"))
        try:
            return self.run_until_complete(coroutine)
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
