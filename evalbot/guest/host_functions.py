"""The application's functions, as user code sees them: called as `f(x)`, or as `await f.aio(x)` to overlap."""

from __future__ import annotations

from evalbot.guest import adapters
from evalbot.protocol.messages import HostCall, HostError, HostPoll

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from evalbot.protocol.frames import Link, Outward
    from evalbot.protocol.messages import HostAnswer


def make_all(link: Link, declared: list[Any]) -> dict[str, Callable[..., object]]:
    calls = _Calls(link)
    functions = {name: calls.function(name, doc) for name, doc, _, _ in declared}

    def sign(inspect: Any) -> None:
        for name, _, parameters, returns in declared:
            if parameters is not None:
                function: Any = functions[name]
                function.__signature__ = function.aio.__signature__ = _signature(inspect, parameters, returns)

    if functions:
        adapters.after_import("inspect", sign)
    return functions


class _Text(str):
    """Stands in a signature as the host spelt it."""

    __repr__ = str.__str__


def _signature(inspect: Any, parameters: list[Any], returns: str | None) -> object:
    def shown(text: str | None) -> object:
        return inspect.Parameter.empty if text is None else _Text(text)

    made = [
        inspect.Parameter(name, kind, default=shown(default), annotation=shown(annotation))
        for name, kind, default, annotation in parameters
    ]
    return inspect.Signature(made, return_annotation=shown(returns))


class _Calls:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._count = 0
        self._answers: dict[int, HostAnswer] = {}  # that came while another call was polling

    def function(self, name: str, doc: str | None) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            return _value(self._ask(_request(name, args, kwargs, 0)))

        async def aio(*args: object, **kwargs: object) -> object:
            return _value(await self._in_background(name, args, kwargs))

        for function, full_name in (call, name), (aio, f"{name}.aio"):
            function.__name__ = function.__qualname__ = full_name
            function.__doc__, function.__module__ = doc, "__main__"
        vars(call)["aio"] = aio
        return call

    def _ask(self, message: Outward) -> HostAnswer:
        with self._link.lock:
            self._link.send(message)
            answer: HostAnswer = self._link.receive()
        return answer

    async def _in_background(self, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> HostAnswer:
        """The link cannot be left to the event loop, so it is polled, and other tasks run in between."""
        import asyncio

        with self._link.lock:
            self._count = number = self._count + 1
            self._link.send(_request(name, args, kwargs, number))
        while True:
            await asyncio.sleep(0)
            if number in self._answers:
                return self._answers.pop(number)
            if (answer := self._ask(HostPoll(number))).number:
                self._answers[answer.number] = answer


def _request(name: str, args: tuple[object, ...], kwargs: dict[str, object], number: int) -> HostCall:
    from evalbot.protocol import data

    try:
        return HostCall(name, data.encode((list(args), kwargs)), number)
    except data.DataError as error:
        raise ValueError(f"the arguments of {name}() cannot leave the sandbox: {error}") from None


def _value(answer: HostAnswer) -> object:
    from evalbot.protocol import data

    if answer.error is not None:
        raise HostError(answer.error)
    return data.decode(answer.value, trusted=True)
