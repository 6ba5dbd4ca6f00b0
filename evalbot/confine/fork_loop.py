"""The life of a jailed process: parked as a state it forks on order, and as a child it serves requests.

A child of the base state is confined here before it reads any code. From then on this loop runs beside user code,
which can change it, so the supervisor relies on nothing that it does.
"""

from __future__ import annotations

import _socket
import os
import posix
import resource
import sys

from evalbot.confine import guest_rules, libc, privileges, seccomp
from evalbot.protocol import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

_DESCRIPTORS = 32  # each may hold a socket buffer, which the memory limit does not count
_ORDER_SPACE = _socket.CMSG_SPACE(8)


class ChildWalls:
    """What each child of the base state adds. The filters are compiled once, while libseccomp can still be used."""

    def __init__(self, cpu_limit: int) -> None:
        self._single_use = seccomp.Filter(seccomp.ALLOW, guest_rules.SINGLE_USE)
        self._gated_fork = seccomp.Filter(seccomp.ALLOW, guest_rules.GATED_FORK)
        self._every_child = seccomp.Filter(seccomp.ALLOW, guest_rules.EVERY_CHILD)
        self._limits = [
            (which, (value := privileges.at_most(which, wanted), value))
            for which, wanted in ((resource.RLIMIT_CPU, cpu_limit), (resource.RLIMIT_NOFILE, _DESCRIPTORS))
        ]

    def greet_and_enter(self, socket: _socket.socket, *, keepable: bool) -> None:
        if keepable:
            os.setpgid(0, 0)
            try:
                listener = self._gated_fork.load()
            except OSError:
                socket.send(messages.NO_LISTENER)
                os._exit(1)
            rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
            socket.sendmsg([messages.FORKED], [rights])
            os.close(listener)
        else:
            socket.send(messages.FORKED)
        for which, limit in self._limits:  # only now: the one on descriptors also caps those in flight, for a user
            resource.setrlimit(which, limit)
        (self._every_child if keepable else self._single_use).load()


def run(socket: _socket.socket, walls: ChildWalls, serve: Callable[[int], None], *, with_hooks: bool) -> NoReturn:
    """`serve(order)` answers requests, and returns if the child is to be kept."""
    # Python's work after a fork is a third of a child's page faults. With no threads to mend, the standard library
    # needs only the reseeding that the guest does itself; other modules may count on their hooks.
    fork = posix.fork if with_hooks else libc.Call("fork")  # the policy puts a refusal in the place of os.fork
    order = fork_on_order(socket, fork)
    walls.greet_and_enter(socket, keepable=bool(order & messages.KEEPABLE))
    while True:
        serve(order)
        order = fork_on_order(socket, fork)
        socket.send(messages.FORKED)


def fork_on_order(socket: _socket.socket, fork: Callable[[], int]) -> int:
    """Park as a state. Returns only in a child, which has the socket and the output pipe that came with the order."""
    while True:
        order, attached, _, _ = socket.recvmsg(1, _ORDER_SPACE)
        if not order:
            os._exit(0)
        childs_socket, pipe = memoryview(attached[0][2]).cast("i")
        try:
            is_child = fork() == 0
        except OSError:
            is_child = False
            os.write(childs_socket, messages.FORK_FAILED)
        if is_child:
            os.dup2(childs_socket, socket.fileno())
            for standard in 0, 1, 2:  # even /dev/null, shared by all, has flags in which to leave a message
                os.dup2(pipe, standard)
        os.close(childs_socket)
        os.close(pipe)
        if is_child:
            return order[0]
