"""Calling the application on a guest's behalf."""

from __future__ import annotations

import inspect
import logging
import re
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any

from evalbot.protocol import data
from evalbot.protocol.frames import ProtocolError
from evalbot.protocol.messages import HostAnswer, HostCall, HostError
from evalbot.sandbox.stop import Stop

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

log = logging.getLogger("evalbot.host")

_BACKGROUND_THREADS = 32  # calls that overlap, in one evaluation
_MAX_BACKGROUND_BYTES = 16 << 20
_POLL_SECONDS = 0.005  # for which the guest's other tasks wait
_SECRET_NAME = re.compile("key|token|secret|pass|auth|pin", re.IGNORECASE)

# AsyncSandbox sets this in the threads that work for it.
callers_loop: ContextVar[AbstractEventLoop] = ContextVar("callers_loop")


class Abandoned(Exception):
    """The evaluation was stopped, or ran out of time, while the application was still working on its answer."""


class HostCalls:
    """The calls of one evaluation."""

    def __init__(self, host: dict[str, Callable[..., Any]], stop: Stop) -> None:
        self._host, self._stop = host, stop
        self._ended = Stop()  # for the calls in the background
        self._threads: ThreadPoolExecutor | None = None
        self._held = 0  # bytes of the arguments of those whose answers have not been fetched
        self._waiting: deque[Callable[[], None]] = deque()
        self._started = 0  # and not fetched, which bounds the answers that are held
        self._running: set[int] = set()
        self._finished: SimpleQueue[tuple[HostAnswer, int]] = SimpleQueue()

    def call(self, call: HostCall, deadline: float) -> HostAnswer | None:
        """None for one that goes on in the background."""
        if call.name not in self._host:
            raise ProtocolError("a call to a function that the host did not name")
        try:
            arguments = data.decode(call.arguments)
        except data.DataError as error:
            arguments = HostAnswer(error=f"the arguments of {call.name}() cannot leave the sandbox: {error}")
        else:
            if type(arguments) is not tuple or tuple(map(type, arguments)) != (list, dict):
                raise ProtocolError("a call of the wrong shape")
        if not call.number:
            return _call(call.name, self._host[call.name], arguments, self._stop, deadline)
        self._held += len(call.arguments)
        if self._held > _MAX_BACKGROUND_BYTES:
            arguments = HostAnswer(error=f"background calls may have {_MAX_BACKGROUND_BYTES >> 20} MB of arguments")
        self._running.add(call.number)
        self._waiting.append(
            partial(self._call_in_background, call.name, call.number, arguments, len(call.arguments), deadline)
        )
        self._start_next()
        return None

    def _start_next(self) -> None:
        if self._waiting and self._started < _BACKGROUND_THREADS:
            self._started += 1
            self._threads = self._threads or ThreadPoolExecutor(_BACKGROUND_THREADS, "evalbot-host")
            self._threads.submit(copy_context().run, self._waiting.popleft())

    def _call_in_background(self, name: str, number: int, arguments: Any, size: int, deadline: float) -> None:
        answer = _call(name, self._host[name], arguments, self._ended, deadline)
        answer.number = number
        self._finished.put((answer, size))

    def poll(self, number: int) -> HostAnswer:
        if number not in self._running:
            return HostAnswer(error="the call was abandoned when the line that made it ended", number=number)
        try:
            answer, size = self._finished.get(timeout=_POLL_SECONDS / len(self._running))
        except Empty:
            return HostAnswer()
        self._running.discard(answer.number)
        self._held -= size
        self._started -= 1
        self._start_next()
        return answer

    def end(self) -> None:
        """Cancels what has not started, and what is async. A plain function that has started runs on."""
        self._ended.set()
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)


def declare(name: str, function: Callable[..., Any]) -> tuple[str, str | None, list[Any] | None, str | None]:
    """What help() shows of it in the jail."""
    hidden = getattr(function, "keywords", None) or {}  # what functools.partial has bound is not for the guest
    doc = inspect.getdoc(function.func if isinstance(function, partial) else function)
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return name, doc, None, None
    parameters = [
        (each.name, int(each.kind), _default(each), _annotation(each.annotation))
        for each in signature.parameters.values()
        if each.name not in hidden
    ]
    return name, doc, parameters, _annotation(signature.return_annotation)


def _default(parameter: inspect.Parameter) -> str | None:
    """One that could be a secret is shown as `...`."""
    if (value := parameter.default) is parameter.empty:
        return None
    is_word = type(value) is str and len(value) <= 12
    is_plain = is_word or value is None or type(value) in (bool, int, float)
    return repr(value) if is_plain and not _SECRET_NAME.search(parameter.name) else "..."


def _annotation(annotation: object) -> str | None:
    if annotation is inspect.Parameter.empty:
        return None
    return annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)


def _call(name: str, function: Callable[..., Any], arguments: Any, stop: Stop, deadline: float) -> HostAnswer:
    if isinstance(arguments, HostAnswer):  # they were refused
        return arguments
    try:
        value = settle(function(*arguments[0], **arguments[1]), stop, deadline)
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
