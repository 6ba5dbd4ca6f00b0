"""A child's side of the protocol: reads each request, and sends what its handler gives."""

from __future__ import annotations

import sys

from evalbot.guest import checkpoint, evaluation, startup, warmup
from evalbot.guest.whitelist import load
from evalbot.protocol.frames import ProtocolError
from evalbot.protocol.messages import PROBE, RESUME, RESUMED, WARM_UP, Done, Park, Request, RunLine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.guest.evaluation import Handler
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Link, Outward
    from evalbot.protocol.messages import Start

_OUT_OF_MEMORY = Done("memory").pack()  # made ahead, for when not even a reply fits
_WARM_UP_ROUNDS = 20  # CPython specialises code after a few runs, which every child would otherwise redo


class Server:
    def __init__(self, settings: Start, link: Link, *, can_import_later: bool) -> None:
        """Raises ValueError if a module or the prelude cannot be loaded."""
        self._link = link
        self._interpreter = startup.make_interpreter(settings, link)
        self._handlers: dict[type, Handler] = {}
        self._offsets: dict[int, int] | None = None  # in a session's checkpoint, until it takes over
        if not can_import_later:
            warmup.preload_everything(self._interpreter)
        if settings.warm:
            warmup.preload(self._interpreter)
            for _ in range(_WARM_UP_ROUNDS):
                self._interpreter.randomness.after_fork()
                warmup.exercise(self._answer, with_errors=True)
                self._answer(warmup.PROBE)
            self._interpreter.sources.clear()
        sys.dont_write_bytecode = True  # it would pass for a file that the code made
        link.lock.acquire()

    def serve(self, order: int) -> None:
        """Returns when told to park. Meanwhile the link's lock keeps the user's threads from calling the host."""
        if order != RESUMED:
            self._start_child(order)
        link = self._link
        while True:
            try:
                request = link.receive()
            except ProtocolError as error:
                link.send(Done("error", error=str(error)))
                continue
            if type(request) is Park:
                return
            if self._offsets is not None and type(request) is RunLine:
                offsets, self._offsets = self._offsets, None
                checkpoint.take_over(offsets)
            try:
                link.lock.release()
                try:
                    replies = self._answer(request)
                finally:
                    link.lock.acquire()
                link.send(*replies)
            except MemoryError:
                link.socket.sendall(_OUT_OF_MEMORY)

    def _start_child(self, order: int) -> None:
        if order & RESUME and self._offsets is None:
            self._offsets = checkpoint.note_offsets()
        self._interpreter.randomness.after_fork()
        if order & WARM_UP:
            warmup.exercise(self._answer)
        if order & PROBE:
            self._link.send(self._answer(warmup.PROBE)[-1])

    def _answer(self, request: Request) -> list[Outward]:
        return evaluation.attempt(self._handlers.get(type(request)) or self._first_use, self._interpreter, request)

    def _first_use(self, interpreter: Interpreter, request: Request) -> list[Outward]:
        module, _, name = request.handler.rpartition(".")
        handler = self._handlers[type(request)] = getattr(load(f"evalbot.guest.{module}"), name)
        replies: list[Outward] = handler(interpreter, request)
        return replies
