"""Threads that work for event loops.

ThreadPoolExecutor wakes its longest idle thread, and goes through a second future. That makes a whole evaluation
half as slow again, as `python -m benchmarks threads` shows.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[asyncio.Future[Any], Callable[[], Any]]

_IDLE_SECONDS = 10


class Threads:
    """Made as they are needed, up to `most`, and gone again when idle."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._owner = os.getpid()
        self._unmade = self._most
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[_Job]] = []  # the last to finish works next, while its memory is in the cache
        self._backlog: deque[_Job] = deque()

    def run(self, function: Callable[[], T]) -> asyncio.Future[T]:
        if self._owner != os.getpid():  # threads do not survive a fork
            self._start_afresh()
        job = asyncio.get_running_loop().create_future(), function
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            elif self._unmade:
                inbox: SimpleQueue[_Job] = SimpleQueue()
                inbox.put(job)
                threading.Thread(target=self._work, args=[inbox], name="evalbot", daemon=True).start()
                self._unmade -= 1
            else:
                self._backlog.append(job)
        return job[0]

    def _work(self, inbox: SimpleQueue[_Job]) -> None:
        while True:
            try:
                self._do(inbox, *inbox.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if inbox.empty():
                        self._idle.remove(inbox)
                        self._unmade += 1
                        return

    def _do(self, inbox: SimpleQueue[_Job], future: asyncio.Future[Any], function: Callable[[], Any]) -> None:
        outcome: tuple[Callable[[Any], None], Any]
        try:
            outcome = future.set_result, None if future.cancelled() else function()
        except BaseException as error:
            outcome = future.set_exception, error
        with self._lock:
            if self._backlog:
                inbox.put(self._backlog.popleft())
            else:
                self._idle.append(inbox)
        with suppress(RuntimeError):  # the loop has closed
            future.get_loop().call_soon_threadsafe(_deliver, future, *outcome)
        del future, outcome  # an error's traceback holds this frame, and a cycle would keep descriptors open


def _deliver(future: asyncio.Future[Any], setter: Callable[[Any], None], value: object) -> None:
    if not future.cancelled():
        setter(value)
