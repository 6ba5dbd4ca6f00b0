"""A state is a parked, jailed process. To evaluate, fork it."""

from __future__ import annotations

import _signal
import _socket
import os
import select
import struct
import threading
from collections import deque

from evalbot.confine import hosts, processes
from evalbot.protocol import messages
from evalbot.protocol.frames import ProtocolError
from evalbot.sandbox.descriptors import Descriptor, Socket, socket_pair
from evalbot.sandbox.errors import SandboxBusy, SandboxError, SandboxUnsupported, StateLost
from evalbot.sandbox.process import Ended, Process
from evalbot.sandbox.timer import OwnTimer, Timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CREDENTIALS = struct.Struct("iII")
_ANSWER_SECONDS = 2  # of a kept state's own time. A fork takes a millisecond
_FORK_ATTEMPTS = 3
_PROBE_BYTES = 1000


class State:
    """Outside sandbox/, it is only a handle: give it to Sandbox.send or advance, and close it."""

    spares_wanted = 1

    def __init__(self, process: Process, session: int, base_size: int) -> None:
        self.process, self.session, self.base_size = process, session, base_size
        self.spares: deque[Process] = deque()  # children forked ahead, none of which has read a request
        self.topping_up = threading.Lock()
        self.owner = os.getpid()
        self.closed = False
        self.on_close: Callable[[State], None] | None = None

    def take(self, *, keepable: bool = False) -> Process:
        """A child that has run nothing yet. Only the base state has to ask for one that can be kept."""
        if self.closed:
            raise StateLost("the state is closed")
        try:
            # The newest, whose memory is likeliest to be in the processor's cache.
            while (spare := self.spares.pop()).has_ended():
                pass
            return spare
        except IndexError:
            pass
        return self.fork(0)

    def add_spare(self, *, warm_up: bool = False) -> None:
        """Fork ahead. The child's answer to the probe is the proof that this state still works."""
        child = self.fork(messages.PROBE | messages.WARM_UP * warm_up)
        try:
            done = child.receive(OwnTimer(_ANSWER_SECONDS, lambda: [child.pid]), _PROBE_BYTES, lambda output: None)
            if not isinstance(done, messages.Done) or (done.status, done.value) != ("ok", messages.PROBE_VALUE):
                raise Ended
        except BaseException as error:
            child.kill()
            if isinstance(error, Ended | TimeoutError | ProtocolError):
                raise StateLost("the state does not answer") from None
            raise
        if child.gate:
            child.freeze()
        self.spares.append(child)
        if self.closed:
            child.kill()

    def fork(self, order: int) -> Process:
        """A state that has run user code is frozen but for this moment, and may fork just this once."""
        gate = self.process.gate
        assert gate
        with gate.forking:
            attempts = _FORK_ATTEMPTS
            while True:
                try:
                    gate.approve_one_fork(self.process.pid)
                    self.process.thaw()
                    child = self._fork(order)
                except BaseException as error:
                    # A signal, as when the host is paused, makes the state ask again for a fork that was allowed.
                    interrupted = isinstance(error, SandboxBusy) and gate.has_refused
                    self.process.freeze()
                    gate.kill_unknown()
                    if not (interrupted and (attempts := attempts - 1)):
                        raise
                else:
                    self.process.freeze()
                    return child

    def _fork(self, order: int) -> Process:
        gate = self.process.gate
        older = {self.process.pid, *(member.pid for member in (gate.members if gate else ()))}
        socket, output = self._send_order(order)
        self._await(socket, select.POLLIN)
        # The kernel, not the guest, says which process greets. Only the base state's children can attach a descriptor.
        greeting, attached, _, _ = socket.recvmsg(1, 64, _socket.MSG_CMSG_CLOEXEC)
        parts = {kind: content for _, kind, content in attached}
        listener = Descriptor(*struct.unpack("i", parts[_socket.SCM_RIGHTS])) if _socket.SCM_RIGHTS in parts else None
        if not greeting:
            raise StateLost("the state hung up")
        if greeting == messages.FORK_FAILED:
            raise SandboxBusy("the host has no room for another process")
        pid, _, _ = _CREDENTIALS.unpack(parts[_socket.SCM_CREDENTIALS])
        if order & messages.KEEPABLE:
            from evalbot.sandbox.fork_gate import ForkGate

            if greeting == messages.NO_LISTENER:
                raise SandboxUnsupported(hosts.without_listener())
            if listener is None:
                raise SandboxError("out of file descriptors")
            gate = ForkGate(listener, self.session, group=pid)
        pidfd = None if pid in older else processes.open_member(pid, self.session)
        if pidfd is None:
            raise StateLost("the state did not fork")
        child = Process(pid, pidfd, socket, output, gate)
        if gate:
            gate.members.add(child)
        return child

    def _send_order(self, order: int) -> tuple[Socket, Descriptor]:
        ours, theirs = socket_pair()
        ours.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        output, their_output = map(Descriptor, os.pipe())
        os.set_blocking(output, False)
        os.fchmod(output, 0)  # or, without namespaces, another guest could open it through /proc
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("ii", theirs, their_output))
        while True:
            try:
                self.process.socket.sendmsg([bytes([order])], [rights], _socket.MSG_NOSIGNAL)
                return ours, output
            except BlockingIOError:  # it has yet to read the orders before this one
                self._await(self.process.socket, select.POLLOUT)
            except ConnectionError:
                raise StateLost("the state has ended") from None

    def _await(self, socket: Socket, event: int) -> None:
        gate = self.process.gate
        events = select.poll()
        events.register(socket, event)
        events.register(self.process.pidfd, select.POLLIN)
        if gate:
            events.register(gate.listener, select.POLLIN)
        timer = self._timer()
        while socket.fileno() not in (ready := dict(events.poll(timer.sleep_ms()))):
            if self.process.pidfd in ready:
                raise StateLost("the state has ended")
            if timer.expired():
                raise self._too_slow()
            if gate and ready:
                gate.answer()
            else:
                self._wake()

    def _forking(self) -> set[int]:
        assert self.process.gate
        return {self.process.pid, *self.process.gate.unknown()}

    def _timer(self) -> Timer:
        return OwnTimer(_ANSWER_SECONDS, self._forking)

    def _wake(self) -> None:
        """In case something outside has stopped it."""
        for pid in self._forking():
            processes.signal_member(pid, self.session, _signal.SIGCONT)

    def _too_slow(self) -> SandboxError:
        return StateLost("the state does not answer")

    def growth(self) -> int:
        """The memory that it and its spare child hold beyond the base state's."""
        return max(each.address_space() for each in (self.process, *self.spares.copy())) - self.base_size

    def close(self) -> None:
        """Children that are already evaluating go on."""
        if self.owner != os.getpid():
            return
        self.closed = True
        self.process.kill()
        for spare in self.spares.copy():
            spare.kill()
        self.spares.clear()
        if self.on_close:
            self.on_close(self)
