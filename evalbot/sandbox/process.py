"""The supervisor's handle on one jailed process."""

from __future__ import annotations

import _signal
import _socket
import os
import select
from time import monotonic

from evalbot.confine import processes
from evalbot.protocol import frames
from evalbot.sandbox.descriptors import Descriptor, Socket
from evalbot.sandbox.scratch import Scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from evalbot.sandbox.listener import Listener
    from evalbot.sandbox.timer import Timer

_CHUNK = 65536
_SMALL_READ, _GATHER_MS = _CHUNK // 2, 1
_SPIN_SECONDS = 0.0005


class Ended(Exception):
    """The process died, or hung up."""


class Process:
    def __init__(self, pid: int, pidfd: int, socket: Socket, output: Descriptor | None) -> None:
        self.pid, self.pidfd, self.socket, self.output = pid, Descriptor(pidfd), socket, output
        self.kill, self.thaw = processes.Signal(self.pidfd), processes.Signal(self.pidfd, _signal.SIGCONT)
        self.listener: Listener | None = None
        self.scratch = Scratch()
        self.is_keepable = False  # if so, it is frozen whenever it has nothing to do
        self.may_spin = False  # whether a processor is free to wait for its reply without sleeping
        self.message_size = 0  # of the last one received
        self._received = bytearray()
        self._unsent = memoryview(b"")
        self._late = False
        self._events = select.poll()
        for descriptor in socket.fileno(), self.pidfd, output:
            if descriptor is not None:
                self._events.register(descriptor, select.POLLIN)

    def listen(self, listener: Listener, *, is_keepable: bool) -> None:
        self.listener, self.is_keepable = listener, is_keepable
        self._events.register(listener.descriptor, select.POLLIN)

    def freeze(self) -> None:
        processes.send(self.pidfd, _signal.SIGSTOP)

    def has_ended(self) -> bool:
        return processes.has_ended(self.pidfd)

    def address_space(self) -> int:
        """Its size in bytes. Pages that it has not touched count too, since it may touch them at any time."""
        try:
            with open(f"/proc/{self.pid}/statm", "rb", buffering=0) as statm:
                return processes.address_space(statm.fileno())
        except (FileNotFoundError, ProcessLookupError):
            raise Ended from None

    def memory(self, *, shared_only: bool) -> int:
        size = processes.memory(self.pid, shared_only=shared_only)
        if not size and not shared_only:  # its main thread has ended, which hides what its others hold
            self.kill()
        return size

    def send(self, message: frames.Inward) -> None:
        """What does not fit at once is sent by receive(), against its timer: a guest need not read."""
        if self._unsent:
            raise frames.ProtocolError("it went on without reading what it was sent")
        self._send_some(message.pack())

    def receive(self, timer: Timer, max_bytes: int, on_output: Callable[[bytes], None]) -> frames.Outward:
        """The next message, after all output that came before it. Raises TimeoutError, Ended or ProtocolError."""
        self._late = False
        while len(self._received) < (size := frames.frame_size(self._received)):
            if size > max_bytes:
                raise frames.ProtocolError("a message that is too long")
            self._wait(timer, on_output)
        self.message_size = size
        body = self._received[frames.HEADER_BYTES : size]
        del self._received[:size]
        if self._events.poll(0):
            self.drain_output(on_output)
        return frames.unpack_outward(body)

    def drain_output(self, on_output: Callable[[bytes], None]) -> None:
        while self._read_output(on_output) == _CHUNK:
            pass

    def close_output(self) -> None:
        if self.output is not None:
            self._events.unregister(self.output)
            self.output = None

    def _wait(self, timer: Timer, on_output: Callable[[bytes], None]) -> None:
        if self._late:
            raise TimeoutError
        self._late = timer.expired()  # one last look: the reply was in time if it is the supervisor that is late
        ready = dict(self._spin() or self._events.poll(timer.sleep_ms()))
        if not ready:
            self.thaw()  # if something outside has stopped it, its code must not be blamed for a timeout
        if self.output in ready:
            self.may_spin = False  # spinning would read a long output in many tiny pieces
            if self._read_output(on_output) < _SMALL_READ and len(ready) == 1:
                ready = self._wait_but_for_output()
        if self.listener and self.listener.descriptor in ready:
            self.may_spin = False  # on a busy host, each yield would hold up the next call for a whole time slice
            self.listener.answer()
        if self._unsent:
            self._send_some(self._unsent)
        if ready.get(self.socket.fileno(), 0) & ~select.POLLOUT:
            self._receive_some()
        elif self.pidfd in ready:
            raise Ended

    def _wait_but_for_output(self) -> dict[int, int]:
        """Lets prints gather in the pipe. Waking this process for each would cost the guest more than the print."""
        if self.output is None:
            return {}
        self._events.modify(self.output, 0)
        try:
            return dict(self._events.poll(_GATHER_MS))
        finally:
            self._events.modify(self.output, select.POLLIN)

    def _spin(self) -> list[tuple[int, int]]:
        """Most replies come sooner than an idle processor takes to fall asleep and be woken."""
        until = monotonic() + _SPIN_SECONDS
        while self.may_spin and monotonic() < until:
            if ready := self._events.poll(0):
                return ready
            os.sched_yield()
        return []

    def _read_output(self, on_output: Callable[[bytes], None]) -> int:
        if self.output is None:
            return 0
        try:
            chunk = os.read(self.output, _CHUNK)
        except BlockingIOError:
            return 0
        if chunk:
            on_output(chunk)
        else:
            self.close_output()
        return len(chunk)

    def _receive_some(self) -> None:
        try:
            self._received += (chunk := self.socket.recv(_CHUNK))
        except (ConnectionError, BlockingIOError):
            raise Ended from None
        if not chunk:
            raise Ended

    def _send_some(self, data: bytes | memoryview) -> None:
        try:
            sent = self.socket.send(data, _socket.MSG_NOSIGNAL)
        except BlockingIOError:
            sent = 0
        except ConnectionError:
            raise Ended from None
        if self._unsent or sent < len(data):
            self._unsent = memoryview(data)[sent:]
            self._events.modify(self.socket, select.POLLIN | select.POLLOUT if self._unsent else select.POLLIN)
