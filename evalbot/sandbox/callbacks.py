"""Calling the application on a guest's behalf."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from time import monotonic
from typing import TYPE_CHECKING, Any

from evalbot.protocol import data
from evalbot.protocol.frames import ProtocolError
from evalbot.protocol.messages import HostAnswer, HostCall, HostError
from evalbot.sandbox.stop import Stop

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

log = logging.getLogger("evalbot.host")

# AsyncSandbox sets this in the threads that work for it.
callers_loop: ContextVar[AbstractEventLoop] = ContextVar("callers_loop")


class Abandoned(Exception):
    """The evaluation was stopped, or ran out of time, while the application was still working on its answer."""


def call_host(host: dict[str, Callable[..., Any]], call: HostCall, stop: Stop, deadline: float) -> HostAnswer:
    if (name := call.name) not in host:
        raise ProtocolError("a call to a function that the host did not name")
    try:
        arguments = data.decode(call.arguments)
    except data.DataError as error:
        return HostAnswer(error=f"the arguments of {name}() cannot leave the sandbox: {error}")
    if type(arguments) is not tuple or tuple(map(type, arguments)) != (list, dict):
        raise ProtocolError("a call of the wrong shape")
    try:
        value = settle(host[name](*arguments[0], **arguments[1]), stop, deadline)
    except HostError as error:
        return HostAnswer(error=str(error))
    except Abandoned:
        return HostAnswer(error=f"{name}() was abandoned")
    except Exception as error:
        log.error("host function %s failed:\n%s", name, _harmless_traceback(error))
        return HostAnswer(error=f"{name}() failed")
    try:
        return HostAnswer(data.encode(value))
    except data.DataError as error:
        log.error("host function %s returned what cannot enter the sandbox: %s", name, error)
        reason = "it is not plain data, or is too large"
        return HostAnswer(error=f"{name}() returned what cannot enter the sandbox: {reason}")


def _harmless_traceback(error: Exception) -> str:
    """The exception may quote the guest's arguments, so its lines are marked and its control characters shown."""
    import traceback

    from evalbot.text import visible

    text = "".join(traceback.format_exception(error))[-20_000:]
    return "\n".join(f"  | {visible(line)}" for line in text.rstrip("\n").split("\n"))


def settle(value: Any, stop: Stop, deadline: float | None = None) -> Any:
    """`value`, or if it is awaitable, its result from the caller's event loop."""
    if not inspect.isawaitable(value):
        return value
    import asyncio
    from concurrent.futures import CancelledError

    future = asyncio.run_coroutine_threadsafe(_awaited(value), callers_loop.get())
    stop.watch(future.cancel)
    try:
        future.exception(None if deadline is None else deadline - monotonic())
    except (CancelledError, TimeoutError):
        raise Abandoned from None
    finally:
        stop.unwatch(future.cancel)
        future.cancel()
    return future.result()


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value
