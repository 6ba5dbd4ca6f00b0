"""The system calls that Python's os module lacks. Every failure is an OSError that names the call."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38


def call(function: str, *arguments: object, label: str = "") -> int:
    # A bare int would be passed as 32 bits, and variadic functions would read garbage above them.
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{label or function}: {os.strerror(number)}")
    return result


def syscall(name: str, number: int, *arguments: object) -> int:
    return call("syscall", number, *arguments, label=name)


def close_range(first: int, last: int = 2**31 - 1) -> None:
    """In some builds of Python, os.closerange makes a call for each number."""
    if first <= last:
        syscall("close_range", 436, first, last, 0)


def prctl(option: int, value: object) -> int:
    return call("prctl", option, value, 0, 0, 0)
