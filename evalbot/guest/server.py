"""A child's side of the protocol: reads each request, and sends what its handler gives."""

from __future__ import annotations

from evalbot.guest import evaluation, startup, warmup
from evalbot.guest.whitelist import load
from evalbot.protocol.frames import ProtocolError
from evalbot.protocol.messages import PROBE, WARM_UP, Done, Park, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.guest.evaluation import Handler
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Link, Outward
    from evalbot.protocol.messages import Start

_OUT_OF_MEMORY = Done("memory").pack()  # made ahead, for when not even a reply fits
_WARM_UP_ROUNDS = 20  # CPython specialises code after a few runs, which every child would otherwise redo


class Server:
    def __init__(self, settings: Start, link: Link) -> None:
        """Raises ValueError if a module or the prelude cannot be loaded."""
        self._link = link
        self._interpreter = startup.make_interpreter(settings, link)
        self._handlers: dict[type, Handler] = {}
        if settings.warm:
            warmup.preload(self._interpreter)
            for _ in range(_WARM_UP_ROUNDS):
                self._interpreter.randomness.after_fork()
                warmup.exercise(self._answer, with_errors=True)
                self._answer(warmup.PROBE)
            self._interpreter.sources.clear()

    def serve(self, order: int) -> None:
        """Returns when told to park."""
        self._interpreter.randomness.after_fork()
        if order & WARM_UP:
            warmup.exercise(self._answer)
        if order & PROBE:
            self._link.send(self._answer(warmup.PROBE)[-1])
        while True:
            try:
                request = self._link.receive()
            except ProtocolError as error:
                self._link.send(Done("error", error=str(error)))
                continue
            if type(request) is Park:
                return
            try:
                self._link.send(*self._answer(request))
            except MemoryError:
                self._link.socket.sendall(_OUT_OF_MEMORY)

    def _answer(self, request: Request) -> list[Outward]:
        return evaluation.attempt(self._handlers.get(type(request)) or self._first_use, self._interpreter, request)

    def _first_use(self, interpreter: Interpreter, request: Request) -> list[Outward]:
        module, _, name = request.handler.rpartition(".")
        handler = self._handlers[type(request)] = getattr(load(f"evalbot.guest.{module}"), name)
        replies: list[Outward] = handler(interpreter, request)
        return replies
