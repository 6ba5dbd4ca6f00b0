"""A state is a parked, jailed process. To evaluate, fork it."""

from __future__ import annotations

import _signal
import _socket
import os
import select
import struct
import threading
from collections import deque

from evalbot.confine import processes
from evalbot.protocol import frames, messages
from evalbot.sandbox.descriptors import Descriptor, Socket, socket_pair
from evalbot.sandbox.errors import SandboxBusy, SandboxError, StateLost
from evalbot.sandbox.fork_gate import ForkGate
from evalbot.sandbox.process import Ended, Process
from evalbot.sandbox.timer import OwnTimer, Timer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from evalbot.sandbox.scratch import Scratches

_CREDENTIALS = struct.Struct("iII")
_ANSWER_SECONDS = 2  # of a kept state's own time. A fork takes a millisecond
_FORK_ATTEMPTS = 3
_PROBE_BYTES = 1000


class Origin:
    """What all that descends from one base state has in common."""

    def __init__(self, session: int, scratches: Scratches) -> None:
        self.session = session  # the process session, whose id is the keeper's
        self.scratches = scratches
        self.size = 0  # of the base state's address space
        self.owner = os.getpid()


class State:
    """Outside sandbox/, it is only a handle: give it to Sandbox.send or advance, and close it."""

    spares_wanted = 1

    def __init__(self, process: Process, origin: Origin) -> None:
        self.process, self.origin = process, origin
        self.spares: deque[Process] = deque()  # children forked ahead, none of which has read a request
        self.topping_up = threading.Lock()
        self.closed = False
        self.on_close: Callable[[State], None] | None = None

    @property
    def gate(self) -> ForkGate:
        assert isinstance(self.process.listener, ForkGate)
        return self.process.listener

    def take(self, order: int = 0) -> Process:
        """A child that has run nothing yet. A kept state's children can all be kept, so any spare will do."""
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
        child = self.probed_fork(messages.WARM_UP * warm_up)
        self.spares.append(child)
        if self.closed:
            child.kill()

    def probed_fork(self, order: int = 0) -> Process:
        """The child's answer to the probe is the proof that this state still works."""
        child = self.fork(order | messages.PROBE)
        try:
            done = child.receive(OwnTimer(_ANSWER_SECONDS, lambda: [child.pid]), _PROBE_BYTES, lambda output: None)
            if not isinstance(done, messages.Done) or (done.status, done.value) != ("ok", messages.PROBE_VALUE):
                raise Ended
        except BaseException as error:
            child.kill()
            if isinstance(error, Ended | TimeoutError | frames.ProtocolError):
                raise StateLost("the state does not answer") from None
            raise
        if child.is_keepable:
            child.freeze()
        return child

    def fork(self, order: int) -> Process:
        """The child gets its scratch folder through the listener, so that this state never holds it."""
        scratch = self.origin.scratches.take()
        child = self._gated_fork(order | messages.BECOMES_STATE | (messages.SCRATCH if scratch.root else 0))
        child.scratch = scratch
        try:
            if scratch.root:
                child.socket.send(messages.FORKED, _socket.MSG_NOSIGNAL)  # now it may ask
        except ConnectionError:
            child.kill()
            raise StateLost("the state's child hung up") from None
        return child

    def _gated_fork(self, order: int) -> Process:
        """A state that has run user code is frozen but for this moment, and may fork just this once."""
        gate, attempts = self.gate, _FORK_ATTEMPTS
        with gate.forking:
            while True:
                if self.closed:
                    raise StateLost("the state is closed")
                known = {member.pid for member in gate.living()}
                try:
                    gate.approve_one_fork(self.process.pid)
                    self.process.thaw()
                    child, _ = self._order_fork(order, [], known)
                except BaseException as error:
                    # A signal, as when the host is paused, makes the state ask again for a fork that was approved.
                    interrupted = isinstance(error, SandboxBusy) and gate.has_refused
                    gate.approve_one_fork(None)
                    self._halt()
                    gate.kill_unknown()
                    if not (interrupted and (attempts := attempts - 1)):
                        raise
                else:
                    self.process.freeze()
                    gate.approve_one_fork(None)
                    child.listen(gate, is_keepable=True)
                    gate.members[child.pid] = child
                    return child

    def _halt(self) -> None:
        """Freeze it, and wait for that. A fork that is under way would finish first, after any search for its child."""
        timer = self._timer()
        self.process.freeze()
        while processes.status(self.process.pid).get("State", "X")[0] not in "TtZX":
            if processes.has_ended(self.process.pidfd, 0.001) or timer.expired():
                self.process.kill()  # which no fork survives
                return

    def _order_fork(self, order: int, root: list[int], known: set[int]) -> tuple[Process, Descriptor | None]:
        """The child, and the listener that it sent. Only the base state's children can send one."""
        socket, output = self._send_order(order, root)
        self._await(socket, select.POLLIN)
        greeting, attached, flags, _ = socket.recvmsg(1, 64, _socket.MSG_CMSG_CLOEXEC)
        parts = {kind: content for _, kind, content in attached}
        listener = Descriptor(*struct.unpack("i", parts[_socket.SCM_RIGHTS])) if _socket.SCM_RIGHTS in parts else None
        if not greeting:
            raise StateLost("the state hung up")
        if greeting == messages.FORK_FAILED:
            raise SandboxBusy("the host has no room for another process")
        if flags & _socket.MSG_CTRUNC:
            raise SandboxError("out of file descriptors")
        pid, _, _ = _CREDENTIALS.unpack(parts[_socket.SCM_CREDENTIALS])  # the kernel says who greets, not the guest
        pidfd = None if pid in known else processes.open_member(pid, self.origin.session)
        if pidfd is None:
            raise StateLost("the state did not fork")
        return Process(pid, pidfd, socket, output), listener

    def _send_order(self, order: int, root: list[int]) -> tuple[Socket, Descriptor]:
        ours, theirs = socket_pair()
        ours.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        output, their_output = map(Descriptor, os.pipe())
        os.set_blocking(output, False)
        os.fchmod(output, 0)  # or, without namespaces, another guest could open it through /proc
        packet = messages.Park().pack() if order & messages.RESUME else b""
        for data, descriptors in (packet, []), (bytes([order]), [theirs, their_output, *root]):
            while data:
                try:
                    frames.send_with_descriptors(self.process.socket, data, descriptors)
                    break
                except BlockingIOError:  # it has yet to read the orders before this one
                    self._await(self.process.socket, select.POLLOUT)
                except ConnectionError:
                    raise StateLost("the state has ended") from None
        return ours, output

    def _await(self, socket: Socket, event: int) -> None:
        listener = self.process.listener
        events = select.poll()
        events.register(socket, event)
        events.register(self.process.pidfd, select.POLLIN)
        if listener:
            events.register(listener.descriptor, select.POLLIN)
        timer = self._timer()
        while socket.fileno() not in (ready := dict(events.poll(timer.sleep_ms()))):
            if self.process.pidfd in ready:
                raise StateLost("the state has ended")
            if timer.expired():
                raise self._too_slow()
            if listener and ready:
                listener.answer()
            else:
                self._wake()

    def _forking(self) -> set[int]:
        return {self.process.pid, *self.gate.unknown()}

    def _timer(self) -> Timer:
        return OwnTimer(_ANSWER_SECONDS, self._forking)

    def _wake(self) -> None:
        """In case something outside has stopped it."""
        for pid in self._forking():
            processes.signal_member(pid, self.origin.session, _signal.SIGCONT)

    def _too_slow(self) -> SandboxError:
        return StateLost("the state does not answer")

    def memory(self, checkpoint: State | None = None) -> int:
        """What it holds, with its spares and its checkpoint.

        The pages that it shares with the rest of its group count in full, since those processes are about to end.
        """
        own = {self.process, *self.spares.copy(), checkpoint and checkpoint.process}
        return sum(each.memory(shared_only=each not in own) for each in self.gate.living())

    def close(self) -> None:
        """Children that are already evaluating go on."""
        if self.closed or self.origin.owner != os.getpid():
            return
        self.closed = True
        self.process.kill()
        for spare in self.spares.copy():
            spare.kill()
        self.spares.clear()
        if self.on_close:
            self.on_close(self)


class SessionState(State):
    """A session's process, which goes back to serving after each fork. Its children share its scratch folder."""

    spares_wanted = 0

    def fork(self, order: int) -> Process:
        child = self._gated_fork(order | messages.RESUME)
        child.scratch = self.process.scratch
        return child

    def successor(self) -> SessionState:
        """The same process under a new handle. Whoever still has this one can no longer fork it."""
        with self.gate.forking:
            self.closed = True
        return SessionState(self.process, self.origin)
