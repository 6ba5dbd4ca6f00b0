"""The supervisor's handles on scratch folders. It measures them, and never opens a path that a guest made."""

from __future__ import annotations

import errno
import itertools
import os
import select
import threading
from collections import deque

from evalbot.protocol import frames, messages
from evalbot.sandbox.descriptors import Descriptor
from evalbot.sandbox.errors import SandboxBusy, StateLost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from evalbot.confine.seccomp import Call
    from evalbot.sandbox.descriptors import Socket

_INODE_BYTES = 1024  # about what the kernel holds for each file
_MAX_FREE = 32


class Scratch:
    """One evaluation's or one session's working folder and /tmp. This base class is for a guest that has neither."""

    root: Descriptor | None = None  # for the guest to chroot into

    def usage(self) -> int:
        """The bytes that it takes: 0 if it holds no file, named or open."""
        return 0

    def seal(self) -> bool:
        """Take it from a process that is being kept as a state. False if that process has left anything in it."""
        return True

    def is_untouched(self) -> bool:
        return False

    def answer(self, call: Call) -> None:
        """A call about files, from a process that this belongs to."""
        call.fail(errno.EPERM)


class Scratches:
    """Hands out a sandbox's scratch folders, and uses an untouched one again once its process is dead."""

    def __init__(self, make: Callable[[], Scratch] = Scratch, none: Scratch | None = None) -> None:
        self._make = make
        self.none = none or Scratch()  # for a process that has no folder
        self._free: deque[Scratch] = deque(maxlen=_MAX_FREE)
        self._released: deque[tuple[Scratch, Callable[[], bool]]] = deque()

    def take(self) -> Scratch:
        self.sweep()
        try:
            return self._free.pop()
        except IndexError:
            return self._make()

    def release(self, scratch: Scratch, has_ended: Callable[[], bool]) -> None:
        """For a process that was killed, and never forked."""
        if scratch.root:  # any other kind is cheap to make, and must not wait for a sweep to be freed
            self._released.append((scratch, has_ended))

    def sweep(self) -> None:
        for _ in range(len(self._released)):
            try:
                scratch, has_ended = released = self._released.popleft()
            except IndexError:
                return
            ended = has_ended()
            if scratch.is_untouched():
                if ended:
                    self._free.append(scratch)
                else:
                    self._released.append(released)

    def clear(self) -> None:
        self._free.clear()
        self._released.clear()


class Keeper:
    """The socket on which the keeper takes requests. It is trusted, so it is waited for as long as it lives."""

    def __init__(self, socket: Socket, wake: Callable[[], object]) -> None:
        self.socket, self._wake = socket, wake
        self._lock = threading.Lock()
        self._owed = 0  # replies to callers that were interrupted
        self._events = select.poll()
        self._events.register(socket, select.POLLIN)
        self.owner = os.getpid()

    def tell(self, request: frames.Inward, descriptors: list[int]) -> None:
        """It takes no lock, so a finalizer may call it."""
        while True:
            try:
                return frames.send_with_descriptors(self.socket, request.pack(), descriptors)
            except BlockingIOError:
                room = select.poll()
                room.register(self.socket, select.POLLOUT)
                if not room.poll(100):
                    self._wake()

    def ask(self, request: frames.Inward, descriptors: list[int]) -> tuple[frames.Outward, list[Descriptor]]:
        with self._lock:
            try:
                self.tell(request, descriptors)
                self._owed += 1
                while self._owed:
                    while not self._events.poll(100):
                        self._wake()  # in case something outside has stopped it
                    packet, received = frames.receive_with_descriptors(self.socket, 4096)
                    self._owed -= 1
                    handles = list(map(Descriptor, received))
            except ConnectionError:
                packet = b""
        if not packet:
            raise StateLost("the keeper has ended")
        return frames.unpack_outward(packet[frames.HEADER_BYTES :]), handles


class MountedScratch(Scratch):
    """A mount namespace with a tmpfs of its own (confine/empty_root.py). Closing its descriptors frees it."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        reply, descriptors = keeper.ask(messages.MakeScratch(), [])
        if len(descriptors) != 3:
            raise SandboxBusy(f"no scratch folder can be made: {vars(reply)['error'] or 'out of file descriptors'}")
        self._namespace, self.root, self._folder = descriptors
        self._free_inodes = os.fstatvfs(self._folder).f_ffree
        self._stamps = self._stamps_now()

    def usage(self) -> int:
        now = os.fstatvfs(self._folder)
        return (now.f_blocks - now.f_bfree) * now.f_frsize + (self._free_inodes - now.f_ffree) * _INODE_BYTES

    def seal(self) -> bool:
        reply, _ = self._keeper.ask(messages.SealScratch(), [self._namespace])
        return not vars(reply)["error"] and not self.usage()

    def is_untouched(self) -> bool:
        return self._stamps_now() == self._stamps and not self.usage()

    def answer(self, call: Call) -> None:
        # Opened anew, or its offset and flags could carry a message to the next guest.
        call.return_descriptor(Descriptor(os.open(".", os.O_RDONLY, dir_fd=self.root)))

    def _stamps_now(self) -> list[tuple[int, ...]]:
        folders = os.fstat(self._folder), os.stat("tmp", dir_fd=self.root)  # a mount point, which no guest can replace
        return [(each.st_mode, each.st_atime_ns, each.st_mtime_ns, each.st_ctime_ns) for each in folders]


class BrokeredScratch(Scratch):
    """A folder of the broker's (confine/broker.py), which first hears of it with a call. It goes with this handle."""

    _ids = itertools.count(messages.LIBRARIES_ONLY + 1)

    def __init__(self, keeper: Keeper, *, writable: bool) -> None:
        self._keeper, self._writable = keeper, writable
        self._id: int | None = None
        self._forwarding = threading.Lock()

    def usage(self) -> int:
        if self._id is None:
            return 0
        reply, _ = self._keeper.ask(messages.MeasureFolder(self._id), [])
        assert isinstance(reply, messages.FolderUsage)
        return reply.size + reply.inodes * _INODE_BYTES

    def seal(self) -> bool:
        with self._forwarding:
            self._writable = False
        return not self.usage()

    def answer(self, call: Call) -> None:
        with self._forwarding:
            folder = messages.LIBRARIES_ONLY
            if self._writable:
                folder = self._id = self._id or next(self._ids)
            try:
                self._keeper.tell(messages.AnswerCall(folder, call.notification), [call.listener])
            except OSError:
                call.fail(errno.EIO)

    def __del__(self) -> None:
        if self._id and self._keeper.owner == os.getpid():
            try:
                self._keeper.tell(messages.DropFolder(self._id), [])
            except OSError:
                pass  # the keeper has ended, and removed them all
