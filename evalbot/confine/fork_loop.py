"""The life of a jailed process: parked as a state it forks on order, and as a child it serves requests.

A child of the base state is confined here before it reads any code. From then on this loop runs beside user code,
which can change it, so the supervisor relies on nothing that it does.
"""

from __future__ import annotations

import os
import resource
from posix import fork as fork_with_hooks  # now, before a policy can replace it

from evalbot.confine import guest_rules, libc, privileges, seccomp
from evalbot.protocol import frames, messages
from evalbot.protocol.messages import MAX_DESCRIPTORS

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable
    from typing import NoReturn

_ASK_FOR_SCRATCH = libc.Call("chroot", None)  # the supervisor answers this call with a descriptor


class ChildWalls:
    """What each child of the base state adds. The filters are compiled once, while libseccomp can still be used."""

    def __init__(self, settings: messages.Start, has_listener: bool, for_paths: list[seccomp.Rule]) -> None:
        def compiled(rules: list[seccomp.Rule]) -> seccomp.Filter:
            return seccomp.Filter(seccomp.ALLOW, rules + for_paths)

        needs_listener = has_listener and (settings.policy != "strict" or bool(for_paths))
        self._single_use = compiled(guest_rules.SINGLE_USE if needs_listener else guest_rules.WITHOUT_LISTENER)
        self._keepable = compiled(guest_rules.KEEPABLE if has_listener else guest_rules.WITHOUT_LISTENER)
        self._cpu_limit = settings.cpu_limit
        self._descriptors = MAX_DESCRIPTORS, MAX_DESCRIPTORS

    def enter_and_greet(self, socket: _socket.socket, order: int, root: int | None) -> None:
        if root is not None:
            enter_scratch(root, order)
        if order & messages.KEEPABLE:
            os.setpgid(0, 0)
        privileges.limit(resource.RLIMIT_CPU, messages.cpu_limit(self._cpu_limit, order))
        greeting = type(socket)(socket.family, socket.type, 0, os.dup2(socket.fileno(), MAX_DESCRIPTORS))
        listener = (self._keepable if order & messages.KEEPABLE else self._single_use).load()
        frames.send_with_descriptors(greeting, messages.FORKED, [listener] if listener else [])
        greeting.close()
        if listener:
            os.close(listener)
        # Only now, as this also caps the descriptors that all the user's processes have in flight.
        resource.setrlimit(resource.RLIMIT_NOFILE, self._descriptors)


def run(socket: _socket.socket, walls: ChildWalls, serve: Callable[[int], None], *, with_hooks: bool) -> NoReturn:
    """`serve(order)` answers requests, and returns when the process is to fork."""
    # Python's work after a fork is a third of a child's page faults. With no threads to mend, the standard library
    # needs only the reseeding that the guest does itself; other modules may count on their hooks.
    order, root = fork_on_order(socket, fork_with_hooks if with_hooks else libc.Call("fork"))
    walls.enter_and_greet(socket, order, root)
    while True:
        serve(order)
        order, _ = fork_on_order(socket, fork_with_hooks)
        if order != messages.RESUMED:
            socket.send(messages.FORKED)
        if order & messages.SCRATCH:  # it does not come with the order, or the state could keep it
            socket.recv(1)
            enter_scratch(_ASK_FOR_SCRATCH(), order)


def fork_on_order(socket: _socket.socket, fork: Callable[[], int]) -> tuple[int, int | None]:
    """Park as a state. Returns in a child, which has the socket, the output pipe and any root that came with the order.

    After an order to RESUME, the parent returns too.
    """
    while True:
        order, descriptors = frames.receive_with_descriptors(socket, 1)
        if not order:
            os._exit(0)
        childs_socket, pipe, *root = descriptors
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
            return order[0], root[0] if root else None
        for descriptor in descriptors:
            os.close(descriptor)
        if order[0] & messages.RESUME:
            return messages.RESUMED, None


def enter_scratch(root: int, order: int) -> None:
    """Climbing out of this chroot leads nowhere, since it is the root of a mount namespace."""
    os.fchdir(root)
    os.chroot(".")
    os.chdir(messages.WORKING_FOLDER)
    os.close(root)
    if not order & messages.BECOMES_STATE:
        privileges.drop_capabilities()
