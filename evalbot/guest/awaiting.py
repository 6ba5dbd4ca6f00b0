"""The event loop behind top-level `await`."""

import time
from inspect import CO_COROUTINE
from types import CodeType
from typing import Any

from evalbot.guest.whitelist import load

load("asyncio")

import asyncio  # noqa: E402


class TimerLoop(asyncio.BaseEventLoop):
    """A loop with no I/O, and so with no descriptors: it survives a fork, and a session's tasks outlive their line."""

    def __init__(self) -> None:
        super().__init__()
        self._selector = self

    def execute(self, compiled: tuple[CodeType | None, CodeType | None], namespace: dict[str, Any]) -> object:
        """Both parts run in one task, since the one that does not await may start what the other awaits."""

        async def main() -> object:
            value = None
            for code in filter(None, compiled):
                value = eval(code, namespace)
                if code.co_flags & CO_COROUTINE:
                    value = await value
            return value

        return self.run_until_complete(main())

    def select(self, timeout: float | None) -> None:
        if timeout is None:
            raise RuntimeError("deadlock: every task is waiting, and nothing can wake one")
        if timeout:
            time.sleep(timeout)

    def _process_events(self, events: None) -> None:
        """There are none."""

    def _write_to_self(self) -> None:
        """There is no other thread, so the loop is never asleep when it is handed work."""
