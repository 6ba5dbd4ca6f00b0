"""Keeps a run to its own local sockets where Landlock is too old to do so.

A seccomp filter hands every connect() to PID 1, which checks the address and connects the run's socket itself. It never
lets the call go on, as another thread could change the address or the descriptor after the check.
"""

from __future__ import annotations

import _thread
import errno
import os
import sys
from _socket import AF_UNIX, CMSG_SPACE, SCM_RIGHTS, SO_ACCEPTCONN, SOL_SOCKET, socket, socketpair

from evalbot.confine import command_rules, libc, privileges, processes, seccomp
from evalbot.runner import files
from evalbot.runner.ids import Ids
from evalbot.runner.meter import list_processes

_PIDFD_GETFD = 438  # the same on every architecture
_LOCAL = AF_UNIX.to_bytes(2, sys.byteorder)
_MAX_ADDRESS_BYTES = 128
_MAX_WAITING = 128  # each holds a thread of PID 1


class Connector:
    """Made in PID 1 before the fork. The command then calls confine, and PID 1 calls listen."""

    def __init__(self, ids: Ids, *, shares_network: bool) -> None:
        self._ids, self._shares_network = ids, shares_network
        self._filter, self._without_listener = command_rules.connect_filter(), command_rules.pairs_only_filter()
        self._receiver, self._sender = socketpair()
        self._waiting: set[seccomp.Call] = set()

    def confine(self) -> None:
        try:
            listener = self._filter.load()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            self._without_listener.load()  # a process tree has one listener, and a container has taken it
        else:
            self._sender.sendmsg([b"."], [(SOL_SOCKET, SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])

    def listen(self) -> int | None:
        """The descriptor at which calls wait, if there is one."""
        self._sender.close()
        _, rights, _, _ = self._receiver.recvmsg(1, CMSG_SPACE(4))
        self._receiver.close()
        return int.from_bytes(rights[0][2], sys.byteorder) if rights else None

    def answer(self, listener: int) -> None:
        """In a thread, since a connection may have to wait."""
        if (call := seccomp.next_call(listener)) is None:
            return
        if len(self._waiting) < _MAX_WAITING:
            self._waiting.add(call)
            try:
                _thread.start_new_thread(self._answer, (call,))
                return
            except RuntimeError:
                self._waiting.remove(call)
        call.fail(errno.EAGAIN)

    def _answer(self, call: seccomp.Call) -> None:
        held: list[int] = []
        try:
            self._connect(call, held)
        except (OSError, OverflowError) as error:
            number = getattr(error, "errno", None) or errno.EFAULT
        else:
            number = 0
        for fd in held:
            os.close(fd)
        self._waiting.remove(call)
        call.fail(number) if number else call.succeed()

    def _connect(self, call: seccomp.Call, held: list[int]) -> None:
        """Adds each descriptor that it opens to `held`."""
        number, pointer, length = call.arguments[0] & 0xFFFFFFFF, call.arguments[1], call.arguments[2] & 0xFFFFFFFF
        if length > _MAX_ADDRESS_BYTES:
            raise OSError(errno.EINVAL, "")
        held.append(memory := os.open(f"/proc/{call.thread}/mem", os.O_RDONLY))
        address = os.pread(memory, length, pointer)
        held.append(folder := os.open(f"/proc/{call.thread}/cwd", os.O_PATH))
        held.append(client := _copy_descriptor(int(processes.status(call.thread).get("Tgid", 0)), number))
        if not call.is_waiting():
            return
        name = address[2:] if address.startswith(_LOCAL) else b""
        if name.startswith(b"\0") and self._shares_network:
            held.append(_own_abstract_listener(name, client))  # while it is held, the host cannot take its name
        self._take_the_runs_rights()
        if path := name.partition(b"\0")[0]:
            held.append(target := files.open_without_magic_links(folder, os.fsdecode(path)))
            if os.fstat(target).st_uid != self._ids.uid:  # --chown gives the run no socket
                raise OSError(errno.EACCES, "")
            address = _LOCAL + f"/proc/self/fd/{target}".encode()
        libc.call("connect", client, address, len(address))

    def _take_the_runs_rights(self) -> None:
        """These calls change only this thread."""
        libc.call("setfsgid", self._ids.gid)
        libc.call("setfsuid", self._ids.uid)
        privileges.drop()


def _copy_descriptor(pid: int, number: int) -> int:
    pidfd = processes.open_pidfd(pid)
    try:
        return libc.syscall("pidfd_getfd", _PIDFD_GETFD, pidfd, number, 0)
    finally:
        os.close(pidfd)


def _describe(fd: int) -> tuple[int, object, bool]:
    """A socket's type and name, and whether it listens."""
    handle = socket(fileno=fd)
    try:
        return handle.type, handle.getsockname(), bool(handle.getsockopt(SOL_SOCKET, SO_ACCEPTCONN))
    finally:
        handle.detach()


def _own_abstract_listener(name: bytes, client: int) -> int:
    wanted = _describe(client)[0], name, True  # each type of socket has names of its own
    for process in list_processes():
        for number in files.list_folder(f"/proc/{process.pid}/fd"):
            try:
                if not os.readlink(f"/proc/{process.pid}/fd/{number}").startswith("socket:"):
                    continue
                fd = _copy_descriptor(process.pid, int(number))
            except OSError:
                continue
            try:
                if _describe(fd) == wanted:
                    return os.dup(fd)
            finally:
                os.close(fd)
    raise OSError(errno.ECONNREFUSED, "")
