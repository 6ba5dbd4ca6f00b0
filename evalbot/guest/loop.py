"""The life of a jailed process: fork on order while parked as a state, and answer requests as a child."""

from __future__ import annotations

import _socket
import io
import os
import resource
import sys

from evalbot.kernel import guest_rules, privileges, seccomp
from evalbot.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from evalbot.guest.interpreter import Interpreter
    from evalbot.guest.link import Link

_DESCRIPTORS = 32  # each may hold a socket buffer, which the memory limit does not count
_ORDER_SPACE = _socket.CMSG_SPACE(8)
_PROBE, _PROBE_VALUE = {"op": "evaluate", "code": "len([1, 'a']) * 50 + 1", "data": True}, "101"


class Filters:
    """The seccomp filters that children add, compiled while the base state still may."""

    def __init__(self) -> None:
        self.single_use = seccomp.Filter(seccomp.ALLOW, guest_rules.SINGLE_USE)
        self.supervised_fork = seccomp.Filter(seccomp.ALLOW, guest_rules.SUPERVISED_FORK)
        self.every_child = seccomp.Filter(seccomp.ALLOW, guest_rules.EVERY_CHILD)


def load_interpreter(settings: dict[str, Any], link: Link) -> Interpreter:
    from evalbot.guest.interpreter import Interpreter

    # Unbuffered, so that what was printed survives the kill that ends a runaway.
    pipe = io.FileIO(1, "w", closefd=False)
    sys.stdout = sys.stderr = io.TextIOWrapper(pipe, "utf-8", "backslashreplace", write_through=True)
    interpreter = Interpreter(settings, link)
    if settings["warm"]:
        interpreter.warm()
        for _ in range(20):  # CPython specialises code after a few runs, which every child would otherwise redo
            answer(interpreter, _PROBE)
    return interpreter


def serve(link: Link, interpreter: Interpreter, filters: Filters, cpu_limit: int) -> NoReturn:
    order = fork_on_order(link)
    confine_and_greet(link, filters, cpu_limit, keepable=bool(order & frames.KEEPABLE))
    while True:
        interpreter.after_fork()
        if order & frames.REHEARSE:
            link.socket.send(frames.YES if _PROBE_VALUE.encode() in answer(interpreter, _PROBE) else frames.NO)
        while (request := link.receive()) is not None:
            link.socket.sendall(answer(interpreter, request))
        order = fork_on_order(link)
        link.socket.send(frames.YES)


def fork_on_order(link: Link) -> int:
    """Park as a state. Returns only in a child, which has the socket and the output pipe that came with the order."""
    while True:
        order, attached, _, _ = link.socket.recvmsg(1, _ORDER_SPACE)
        if not order:
            os._exit(0)
        socket, pipe = memoryview(attached[0][2]).cast("i")
        try:
            is_child = os.fork() == 0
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


def confine_and_greet(link: Link, filters: Filters, cpu_limit: int, *, keepable: bool) -> None:
    """In a child of the base state, give up what only the base state needs."""
    privileges.limit(resource.RLIMIT_CPU, cpu_limit)
    if keepable:
        os.setpgid(0, 0)
        try:
            listener = filters.supervised_fork.load(listen=True)
        except OSError:
            link.socket.send(frames.NO)
            os._exit(1)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
        link.socket.sendmsg([frames.YES], [rights])
        os.close(listener)
    else:
        link.socket.send(frames.YES)
    privileges.limit(resource.RLIMIT_NOFILE, _DESCRIPTORS)  # late: it also caps the user's descriptors in flight
    (filters.every_child if keepable else filters.single_use).load()


def answer(interpreter: Interpreter, request: dict[str, Any]) -> bytes:
    try:
        if "inputs" in request:
            from evalbot.wire import data

            request = {**request, "inputs": data.decode(request["inputs"])}
        reply = interpreter.handle(request)
    except (ValueError, MemoryError) as error:
        reply = interpreter.failure(error)
    if reply.get("data") is not None:
        from evalbot.wire import data

        try:
            reply["data"] = data.encode(reply["data"])
        except (data.DataError, MemoryError, RecursionError) as error:
            reply.update(data=None, data_error=str(error) or "too large")
    images = [frames.pack_outward("image", image) for image in reply.get("images", ())]
    return b"".join([*images, frames.pack_outward("result", *map(reply.get, frames.RESULT_FIELDS))])
