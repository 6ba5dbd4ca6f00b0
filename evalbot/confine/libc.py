"""The system calls that Python's os module lacks. Every failure is an OSError that names the call."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_KEEPCAPS = 8
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
_M_ARENA_MAX = -8


class Call:
    """A call whose arguments are converted once. In a fresh fork, each step saved is page faults saved."""

    def __init__(self, function: str, *arguments: object, label: str = "") -> None:
        self._function, self._label = getattr(_libc, function), label or function
        # A bare int would be passed as 32 bits, and variadic functions would read garbage above them.
        self._words = tuple([ctypes.c_long(each) if isinstance(each, int) else each for each in arguments])

    def __call__(self) -> int:
        result: int = self._function(*self._words)
        if result == -1:
            number = ctypes.get_errno()
            raise OSError(number, f"{self._label}: {os.strerror(number)}")
        return result


def call(function: str, *arguments: object, label: str = "") -> int:
    return Call(function, *arguments, label=label)()


def syscall(name: str, number: int, *arguments: object) -> int:
    return call("syscall", number, *arguments, label=name)


def close_range(first: int, last: int = 2**31 - 1) -> None:
    """In some builds of Python, os.closerange makes a call for each number."""
    if first <= last:
        syscall("close_range", 436, first, last, 0)


def size_threads(stack_bytes: int) -> None:
    """By default each thread takes 8 MB of address space for its stack, and 64 MB for a malloc arena."""
    attributes = ctypes.create_string_buffer(128)
    call("pthread_attr_init", attributes)
    call("pthread_attr_setstacksize", attributes, stack_bytes)
    call("pthread_setattr_default_np", attributes)
    if hasattr(_libc, "mallopt"):  # musl has no arenas
        call("mallopt", _M_ARENA_MAX, 1)


def prctl(option: int, value: object) -> int:
    return call("prctl", option, value, 0, 0, 0)
