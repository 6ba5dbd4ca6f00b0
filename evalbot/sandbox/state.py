"""A state is a parked, jailed process. To evaluate, fork it."""

from __future__ import annotations

import _socket
import os
import select
import struct
import threading
from collections import deque
from time import monotonic

from evalbot.kernel import processes
from evalbot.sandbox.errors import SandboxBusy, SandboxError, StateLost
from evalbot.sandbox.handles import Descriptor, Socket, socket_pair
from evalbot.sandbox.process import Ended, Process
from evalbot.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CREDENTIALS = struct.Struct("iII")
_NO_LISTENER = (
    "sessions and definitions need seccomp user notification, which this host does not offer "
    "(its container may hold the one listener that is permitted); plain evaluation still works"
)


class State:
    patience = 2  # seconds; a fork takes a millisecond, and this much is for a host that is badly overloaded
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

    def add_spare(self, *, thoroughly: bool = False) -> None:
        """Fork ahead. The child's rehearsal is also the proof that this state still works."""
        child = self.fork(frames.REHEARSE | frames.THOROUGHLY * thoroughly)
        try:
            if child.receive_byte(monotonic() + self.patience) != frames.YES:
                raise Ended
        except BaseException as error:
            child.kill()
            if isinstance(error, Ended | TimeoutError):
                raise StateLost("the state does not answer") from None
            raise
        if child.family:
            child.freeze()
        self.spares.append(child)
        if self.closed:
            child.kill()

    def fork(self, order: int) -> Process:
        """A state that has run user code is frozen but for this moment, and may fork just this once."""
        family = self.process.family
        assert family
        with family.forking:
            try:
                family.allow_one_fork(self.process.pid)
                self.process.thaw()
                child = self._fork(order)
            except BaseException:
                self.process.freeze()
                family.kill_strays()
                raise
            self.process.freeze()
        return child

    def _fork(self, order: int) -> Process:
        family = self.process.family
        elders = {self.process.pid, *(member.pid for member in (family.members if family else ()))}
        socket, output = self._send_order(order)
        self._await_greeting(socket)
        # The kernel, not the guest, says which process greets. Only the base state's children can attach a descriptor.
        greeting, attached, _, _ = socket.recvmsg(1, 64, _socket.MSG_CMSG_CLOEXEC)
        parts = {kind: content for _, kind, content in attached}
        listener = Descriptor(*struct.unpack("i", parts[_socket.SCM_RIGHTS])) if _socket.SCM_RIGHTS in parts else None
        if not greeting:
            raise StateLost("the state hung up")
        if greeting == frames.HOST_IS_FULL:
            raise SandboxBusy("the host has no room for another process")
        pid, _, _ = _CREDENTIALS.unpack(parts[_socket.SCM_CREDENTIALS])
        if order & frames.KEEPABLE:
            from evalbot.sandbox.family import Family

            if listener is None:
                raise SandboxError(_NO_LISTENER if greeting == frames.NO else "out of file descriptors")
            family = Family(listener, self.session, group=pid)
        pidfd = None if pid in elders else processes.open_member(pid, self.session)
        if pidfd is None:
            raise StateLost("the state did not fork")
        child = Process(pid, pidfd, socket, output, family)
        if family:
            family.members.add(child)
        return child

    def _send_order(self, order: int) -> tuple[Socket, Descriptor]:
        ours, theirs = socket_pair()
        ours.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        output, their_output = map(Descriptor, os.pipe())
        os.set_blocking(output, False)
        os.fchmod(output, 0)  # or, without namespaces, another guest could open it through /proc
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("ii", theirs, their_output))
        try:
            self.process.socket.sendmsg([bytes([order])], [rights], _socket.MSG_NOSIGNAL)
        except (ConnectionError, BlockingIOError):
            raise StateLost("the state has ended") from None
        return ours, output

    def _await_greeting(self, socket: Socket) -> None:
        family = self.process.family
        events = select.poll()
        for descriptor in socket.fileno(), self.process.pidfd, family.listener if family else None:
            if descriptor is not None:
                events.register(descriptor, select.POLLIN)
        deadline = monotonic() + self.patience
        while socket.fileno() not in (ready := dict(events.poll(max(deadline - monotonic(), 0) * 1000))):
            if not family or self.process.pidfd in ready or monotonic() > deadline:
                raise StateLost("the state does not answer")
            family.answer_fork()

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
