"""The base state, which has run no user code, and the keeper that holds it."""

from __future__ import annotations

import _signal
import _socket
import os
from functools import partial

from evalbot.confine import hosts, processes
from evalbot.protocol import frames, messages
from evalbot.protocol.frames import Outward, ProtocolError
from evalbot.sandbox import launch
from evalbot.sandbox.descriptors import socket_pair
from evalbot.sandbox.errors import SandboxBusy, SandboxError, SandboxUnsupported
from evalbot.sandbox.fork_gate import ForkGate
from evalbot.sandbox.listener import Listener
from evalbot.sandbox.process import Ended, Process
from evalbot.sandbox.scratch import BrokeredScratch, Keeper, MountedScratch, Scratches
from evalbot.sandbox.settings import LONGEST_LOAD_SECONDS
from evalbot.sandbox.state import Origin, State
from evalbot.sandbox.timer import Timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.descriptors import Socket
    from evalbot.sandbox.settings import Settings

_EXIT_SECONDS = 5


class BaseState(State):
    """Its `process` is the keeper, which lives exactly as long as the base state and shares its socket."""

    spares_wanted = 2  # one to answer the next caller while another is being forked

    def __init__(self, settings: Settings, keeper: tuple[int, Socket] | None = None) -> None:
        pid, socket = keeper or launch.spawn(settings)
        self._max_threads, self._has_scratch = settings.max_threads, settings.scratch_limit > 0
        self.is_ready = self.has_listener = False
        self.without_namespaces: str | None = None
        self.without_landlock: str | None = None
        self.without_files: str | None = None
        try:
            super().__init__(Process(pid, processes.open_pidfd(pid), socket, None), Origin(pid, Scratches()))
            self._control, theirs = socket_pair(_socket.SOCK_SEQPACKET)
        except OSError as error:
            raise SandboxError(f"no sandbox can be built: {hosts.explain(error)}") from error
        try:
            frames.send_with_descriptors(socket, b"+", [theirs])
            self.process.send(_start_message(settings))
        except (Ended, ConnectionError):
            pass  # await_ready will say so

    def await_ready(self) -> None:
        try:
            message = self._first_message()
            if isinstance(message, messages.BadSettings):
                raise ValueError(message.reason)
            if not isinstance(message, messages.Ready):
                raise SandboxError(f"no sandbox can be built: {getattr(message, 'reason', message)}")
        except BaseException:
            self.close()
            raise
        self.without_namespaces, self.without_landlock = message.without_namespaces, message.without_landlock
        self.origin.size, self.has_listener, self.is_ready = message.size, message.has_listener, True
        keeper = Keeper(self._control, self.process.thaw)
        if message.scratch == messages.MOUNTED:
            self.origin.scratches = Scratches(partial(MountedScratch, keeper))
        elif message.scratch == messages.BROKERED:
            make = partial(BrokeredScratch, keeper, writable=self._has_scratch)
            self.origin.scratches = Scratches(make, none=make(writable=False))
        elif self.without_namespaces:
            self.without_files = hosts.without_broker() if self.has_listener else hosts.without_listener()

    def _first_message(self) -> Outward:
        try:
            return self.process.receive(Timer(LONGEST_LOAD_SECONDS), 1 << 20, lambda output: None)
        except (Ended, ProtocolError):
            raise SandboxError("the sandbox's interpreter ended while it was starting") from None
        except TimeoutError:
            raise SandboxError(f"the prelude and modules took over {LONGEST_LOAD_SECONDS} s to load") from None

    def take(self, order: int = 0) -> Process:
        return self.fork(order) if order else super().take()  # the spares are single-use, with the usual limits

    def fork(self, order: int) -> Process:
        keepable, origin = bool(order & messages.KEEPABLE), self.origin
        if keepable and not self.has_listener:
            raise SandboxUnsupported(hosts.without_listener())
        scratch = origin.scratches.take()
        child, descriptor = self._order_fork(order, [scratch.root] if scratch.root else [], {self.process.pid})
        child.scratch = scratch
        if descriptor and keepable:
            gate = ForkGate(descriptor, self._max_threads, origin.scratches.none, origin.session, group=child.pid)
            gate.members[child.pid] = child
            child.listen(gate, is_keepable=True)
        elif descriptor:
            child.listen(Listener(descriptor, self._max_threads, scratch), is_keepable=False)
        return child

    def _timer(self) -> Timer:
        return Timer(LONGEST_LOAD_SECONDS)

    def _wake(self) -> None:
        for pid in processes.members(self.origin.session, group=self.origin.session):
            processes.signal_member(pid, self.origin.session, _signal.SIGCONT)

    def _too_slow(self) -> SandboxError:
        """It has run no user code, so while it lives it will answer. Rebuilding it would lose every session."""
        return SandboxBusy("the host is too busy to start a process")

    def close(self) -> None:
        """End every process of the sandbox, and wait until they are gone."""
        self.closed = True
        self.spares.clear()
        self.origin.scratches.clear()
        self.process.socket.shutdown(_socket.SHUT_RDWR)
        self.process.thaw()
        try:
            finished = processes.has_ended(self.process.pidfd, _EXIT_SECONDS)
            # Until the keeper is reaped, its id cannot pass to another session.
            end = os.waitid(processes.P_PIDFD, self.process.pidfd, os.WEXITED | os.WNOWAIT | os.WNOHANG)
            if not (finished and end and end.si_code == os.CLD_EXITED):
                self.process.kill()
                processes.kill_members(self.origin.session)
            os.waitid(processes.P_PIDFD, self.process.pidfd, os.WEXITED)
        except ChildProcessError:
            pass  # closed before, or the application reaps all its children itself


def _start_message(settings: Settings) -> messages.Start:
    shared = {name: getattr(settings, name) for name in messages.Start.fields if hasattr(settings, name)}
    python = settings.interpreter()
    for field in "preload", "star_imports":
        shared[field] = [name for name in shared[field] if not python.lacks(name)]
    shared.update(modules=python.modules, required_modules=python.required_modules)
    host_functions = []
    for name, function in settings.host.items():
        from evalbot.sandbox.callbacks import declare

        host_functions.append(declare(name, function))
    return messages.Start(**shared, host_functions=host_functions)
