"""asyncio as the jail has it, and the event loop behind top-level `await`."""

import sys
import time
import traceback
from collections.abc import Callable
from inspect import CO_COROUTINE
from types import CodeType, SimpleNamespace
from typing import Any

from evalbot.guest.whitelist import load

load("asyncio")

import asyncio  # noqa: E402
from asyncio import base_tasks, format_helpers  # noqa: E402

_TOP_LEVEL = "<await>"
_run_in_executor = asyncio.BaseEventLoop.run_in_executor
_extract_stack = format_helpers.extract_stack


def run_in_executor(loop: Any, executor: Any, func: Callable[..., object], *args: object) -> Any:
    """There are no threads, so the function gets a turn of the loop, like a thread that is never preempted."""
    if executor is not None:
        return _run_in_executor(loop, executor, func, *args)
    future = loop.create_future()

    def work() -> None:
        if future.cancelled():
            return
        asyncio._set_running_loop(None)
        try:
            future.set_result(func(*args))
        except StopIteration as error:  # which a future cannot hold
            future.set_exception(RuntimeError(f"the function raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)
        finally:
            asyncio._set_running_loop(loop)

    loop.call_soon(work)
    return future


def _users_part(stack: Any) -> Any:
    """For the stacks that asyncio prints itself, as in debug mode."""
    stack[:] = [frame for frame in stack if "evalbot/" not in frame[0] and frame[0] not in ("<string>", _TOP_LEVEL)]
    return stack


asyncio.BaseEventLoop.run_in_executor = run_in_executor  # type: ignore[method-assign, assignment]
format_helpers.extract_stack = lambda f=None, limit=None: _users_part(_extract_stack(f or sys._getframe(2), limit))
vars(base_tasks)["traceback"] = SimpleNamespace(
    format_exception_only=traceback.format_exception_only,
    print_list=lambda stack, file: traceback.print_list(_users_part(stack), file),
)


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

        # Its task's repr shows both.
        main.__qualname__, main.__code__ = "<module>", main.__code__.replace(co_filename=_TOP_LEVEL)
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
