"""seccomp: filters made from tables of rules by libseccomp, and answers to the calls that wait at a listener."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import select
import struct
import sys

from evalbot.confine import libc

ALLOW = 0x7FFF0000
ASK_SUPERVISOR = 0x7FC00000

_SET_MODE_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE = 8, 32
_NOT_EQUAL, _GREATER = 1, 6
_MASKED_EQUAL = 7
_INSTRUCTION_BYTES = 8

# A listener's ioctls. That for _IS_VALID is the older of two numbers, which every kernel takes.
_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_NOTIFICATION = struct.Struct("QI4xi12x6Q")  # id, thread, the call's number, its arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags
_DESCRIPTOR = struct.Struct("QIIII")  # id, flags, ours, theirs, their flags
_CONTINUE = 1


class Condition(ctypes.Structure):
    _fields_ = (("arg", ctypes.c_uint), ("op", ctypes.c_uint), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


# An action, the calls that it applies to (separated by spaces), and conditions that must all hold.
Rule = tuple[int, str, *tuple[Condition, ...]]


def fail(error: int) -> int:
    """The action that makes a call fail with this error."""
    return 0x00050000 | error


def masked(argument: int, mask: int, value: int) -> Condition:
    return Condition(argument, _MASKED_EQUAL, mask, value)


def equals(argument: int, value: int) -> Condition:
    """Compare a C int. The kernel ignores the upper half of its register, so a rule must too."""
    return masked(argument, 0xFFFFFFFF, value)


def differs(argument: int, value: int) -> Condition:
    """In any of the register's bits, so it suits a rule that refuses all but one value."""
    return Condition(argument, _NOT_EQUAL, value, 0)


def above(argument: int, value: int) -> Condition:
    """In all of the register's bits, so it suits a rule that spares only small values."""
    return Condition(argument, _GREATER, value, 0)


def not_null(argument: int) -> Condition:
    return differs(argument, 0)


class Filter:
    """Compiled once, and loaded by any number of forks. A call in another architecture's convention kills.

    load() binds a process that has given up new privileges, and its descendants, for good. If a rule asks the
    supervisor, it returns the listener's descriptor.
    """

    def __init__(self, default: int, rules: list[Rule]) -> None:
        library = libseccomp()
        library.seccomp_init.restype = ctypes.c_void_p
        context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(default)))
        for action, names, *conditions in rules:
            array = (Condition * len(conditions))(*conditions)
            for name in names.split():
                number = library.seccomp_syscall_resolve_name(name.encode())
                if number == -1:
                    raise OSError(f"libseccomp is too old to know the call {name}. Upgrade it")
                if number >= 0:  # other negative numbers are calls that this architecture lacks
                    _check(library.seccomp_rule_add_array(context, ctypes.c_uint32(action), number, len(array), array))
        reading, writing = os.pipe()  # a file would be cut short by the caller's limit on file sizes
        with open(reading, "rb", buffering=0) as pipe:
            with open(writing, "wb", buffering=0):
                _check(library.seccomp_export_bpf(context, writing))
            instructions = pipe.read()
        library.seccomp_release(context)
        program = ctypes.byref(_Program(len(instructions) // _INSTRUCTION_BYTES, instructions))
        number = library.seccomp_syscall_resolve_name(b"seccomp")
        flags = _listener_flags(number) if any(rule[0] == ASK_SUPERVISOR for rule in rules) else 0
        self.load = libc.Call("syscall", number, _SET_MODE_FILTER, flags, program, label="seccomp")


def _listener_flags(seccomp: int) -> int:
    """From Linux 5.19, a signal need not restart a call that the broker may already have made."""
    try:
        libc.syscall("seccomp", seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, None)
    except OSError as error:
        if error.errno == errno.EFAULT:  # it took the flags, and went on to read the filter
            return _NEW_LISTENER | _WAIT_KILLABLE
    return _NEW_LISTENER


def can_listen() -> bool:
    """Uses up this process's one listener, so it is for a throw-away fork."""
    try:
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        Filter(ALLOW, [(ASK_SUPERVISOR, "swapon")]).load()
    except OSError:
        return False
    return True


def libseccomp() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise OSError("libseccomp is missing. Install it (Debian: apt install libseccomp2)") from None
    library.seccomp_version.restype = ctypes.POINTER(ctypes.c_uint)
    major, minor = library.seccomp_version()[:2]
    if (major, minor) < (2, 5):  # the first with user notification
        raise OSError(f"libseccomp {major}.{minor} is too old. Upgrade it to 2.5 or newer")
    return library


def _check(result: int) -> None:
    if result < 0:
        raise OSError(-result, f"libseccomp: {os.strerror(-result)}")


class Call:
    """A system call that waits at a listener for its answer."""

    def __init__(self, listener: int, notification: bytes) -> None:
        self.listener, self.notification = listener, notification
        self.id, self.thread, self.number, *self.arguments = _NOTIFICATION.unpack(notification)

    def allow(self) -> None:
        """Let the kernel make the call. Only its registers are sure to be as they were seen."""
        self._control(_SEND, _RESPONSE.pack(self.id, 0, 0, _CONTINUE))

    def fail(self, error: int) -> None:
        self._control(_SEND, _RESPONSE.pack(self.id, 0, -error, 0))

    def succeed(self, value: int = 0) -> None:
        self._control(_SEND, _RESPONSE.pack(self.id, value, 0, 0))

    def return_descriptor(self, descriptor: int, flags: int = os.O_CLOEXEC) -> None:
        """Give the caller a copy of `descriptor`, as the call's result."""
        try:
            number = self._control(_ADD_DESCRIPTOR, _DESCRIPTOR.pack(self.id, 0, descriptor, 0, flags))
        except OSError as error:
            self.fail(error.errno or errno.EMFILE)
        else:
            if number is not None:
                self.succeed(number)

    def is_waiting(self) -> bool:
        """If so, what was read from /proc under its thread's id was the caller's."""
        return self._control(_IS_VALID, self.id.to_bytes(8, sys.byteorder)) is not None

    def _control(self, request: int, argument: bytes) -> int | None:
        try:
            return int(fcntl.ioctl(self.listener, request, bytearray(argument)))
        except (FileNotFoundError, ProcessLookupError):
            return None  # the caller was killed or interrupted while it waited


def next_call(listener: int) -> Call | None:
    """Never blocks, if one thread calls it at a time."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    if not any(events & select.POLLIN for _, events in waiting.poll(0)):
        return None
    try:
        return Call(listener, fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size)))
    except FileNotFoundError:
        return None


def number_of(name: str) -> int:
    """A call's number on this machine, or a negative one if it has no such call."""
    number: int = libseccomp().seccomp_syscall_resolve_name(name.encode())
    return number
