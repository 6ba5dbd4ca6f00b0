"""The life of a jailed process: fork on order while parked as a state, and answer requests as a child."""

from __future__ import annotations

import _socket
import io
import marshal
import os
import resource
import sys

from evalbot.guest import rehearsal
from evalbot.guest.interpreter import Interpreter  # before the walls go up, while its bytecode can be written
from evalbot.guest.link import FramedOutput, Link
from evalbot.confine import guest_rules, libc, privileges, seccomp
from evalbot.protocol import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

_DESCRIPTORS = 32  # each may hold a socket buffer, which the memory limit does not count
_ORDER_SPACE = _socket.CMSG_SPACE(8)


class Filters:
    """The seccomp filters that children add, compiled while the base state still may."""

    def __init__(self) -> None:
        self.single_use = seccomp.Filter(seccomp.ALLOW, guest_rules.SINGLE_USE)
        self.supervised_fork = seccomp.Filter(seccomp.ALLOW, guest_rules.SUPERVISED_FORK)
        self.every_child = seccomp.Filter(seccomp.ALLOW, guest_rules.EVERY_CHILD)


def load_interpreter(settings: dict[str, Any], link: Link) -> Interpreter:
    print_to(io.FileIO(1, "w", closefd=False))
    interpreter = Interpreter(settings, link)
    if settings["warm"]:
        interpreter.warm()
        for _ in range(20):  # CPython specialises code after a few runs, which every child would otherwise redo
            interpreter.after_fork()
            rehearse(interpreter, frames.THOROUGHLY)
    return interpreter


def print_to(file: Any) -> None:
    # Unbuffered, so that what was printed survives the kill that ends a runaway.
    sys.stdout = sys.stderr = io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)


def serve(link: Link, interpreter: Interpreter, filters: Filters, settings: dict[str, Any]) -> NoReturn:
    # Python's work after a fork is a third of a child's page faults. With no threads to mend, the standard library
    # needs only the reseeding that the interpreter does itself; other modules may count on their hooks.
    fork = os.fork if settings["modules"] else libc.Call("fork")
    limits = [
        (which, (value := privileges.at_most(which, wanted), value))
        for which, wanted in ((resource.RLIMIT_CPU, settings["cpu_limit"]), (resource.RLIMIT_NOFILE, _DESCRIPTORS))
    ]
    order = fork_on_order(link, fork)
    greet_and_confine(link, filters, limits, keepable=bool(order & frames.KEEPABLE))
    while True:
        interpreter.after_fork()
        if order & frames.REHEARSE:
            link.socket.send(frames.YES if rehearse(interpreter, order) else frames.NO)
        while (request := link.receive()) is not None:
            if "rows" in request:
                answer_rows(link, interpreter, request)
            else:
                link.socket.sendall(answer(interpreter, request))
        order = fork_on_order(link, fork)
        link.socket.send(frames.YES)


def fork_on_order(link: Link, fork: Callable[[], int]) -> int:
    """Park as a state. Returns only in a child, which has the socket and the output pipe that came with the order."""
    while True:
        order, attached, _, _ = link.socket.recvmsg(1, _ORDER_SPACE)
        if not order:
            os._exit(0)
        socket, pipe = memoryview(attached[0][2]).cast("i")
        try:
            is_child = fork() == 0
        except OSError:
            is_child = False
            os.write(socket, frames.HOST_IS_FULL)
        if is_child:
            os.dup2(socket, link.socket.fileno())
            for standard in 0, 1, 2:  # even /dev/null, shared by all, has flags in which to leave a message
                os.dup2(pipe, standard)
        os.close(socket)
        os.close(pipe)
        if is_child:
            return order[0]


def greet_and_confine(
    link: Link, filters: Filters, limits: list[tuple[int, tuple[int, int]]], *, keepable: bool
) -> None:
    """In a child of the base state, give up what only the base state needs."""
    if keepable:
        os.setpgid(0, 0)
        try:
            listener = filters.supervised_fork.load()
        except OSError:
            link.socket.send(frames.NO)
            os._exit(1)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
        link.socket.sendmsg([frames.YES], [rights])
        os.close(listener)
    else:
        link.socket.send(frames.YES)
    for which, limit in limits:  # only now, as the one on descriptors also caps those that the user has in flight
        resource.setrlimit(which, limit)
    (filters.every_child if keepable else filters.single_use).load()


def rehearse(interpreter: Interpreter, order: int) -> bool:
    """Whether the interpreter still gives the probe's answer."""
    if order & frames.THOROUGHLY:
        rehearsal.touch_builtins()
        for request in rehearsal.THOROUGH:
            answer(interpreter, marshal.loads(marshal.dumps(request)))
    return rehearsal.PROBE_VALUE in answer(interpreter, rehearsal.PROBE)


def answer_rows(link: Link, interpreter: Interpreter, request: dict[str, Any]) -> None:
    """One request with many sets of inputs gets a reply for each, and the supervisor is not waited for in between."""
    print_to(FramedOutput(link))
    for inputs in request["rows"]:
        link.socket.sendall(answer(interpreter, {**request, "inputs": inputs}))


def answer(interpreter: Interpreter, request: dict[str, Any]) -> bytes:
    try:
        if "inputs" in request:
            from evalbot.protocol import data

            request = {**request, "inputs": data.decode(request["inputs"], trusted=True)}
        reply = interpreter.handle(request)
    except (ValueError, MemoryError) as error:
        reply = interpreter.failure(error)
    if not frames.is_small(value := reply.get("data")):
        from evalbot.protocol import data

        try:
            reply["data"] = data.encode(value)
        except (data.DataError, MemoryError, RecursionError) as error:
            reply.update(data=None, data_error=str(error) or "too large")
    packed = b""
    for image in reply.get("images", ()):
        packed += frames.pack_outward("image", image)
    return packed + frames.pack_outward("result", *map(reply.get, frames.RESULT_FIELDS))
