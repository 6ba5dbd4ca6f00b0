"""Why a wall cannot be built on this host, and what its operator can do. docs/deployment.md has the table."""

import errno
import os
import sys

OLDEST_KERNEL = 5, 13
_GVISOR_BUILD = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # what older releases give in place of their name
_UBUNTU_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_YAMA_SWITCH = "/proc/sys/kernel/yama/ptrace_scope"


def unsupported() -> str | None:
    """A reason not even to try."""
    if sys.maxsize < 2**32:
        return "this is a 32-bit Python, and the system-call filter is written for 64 bits. Use a 64-bit system"
    system = os.uname()
    if "gvisor" in system.release or system.version == _GVISOR_BUILD:
        return (
            "this is gVisor, which has neither Landlock nor all of seccomp. "
            "Use a real Linux kernel: Docker's default runtime (runc), or a virtual machine"
        )
    return None


def explain(error: OSError) -> str:
    """An error met while building the walls. The kernel's age is no test, since distributions backport."""
    if reason := unsupported():
        return reason
    release = os.uname().release
    version = tuple(int(part) for part in release.partition("-")[0].split(".")[:2] if part.isdecimal())
    if error.errno and version < OLDEST_KERNEL:
        return f"{error.strerror}. Linux {release} is too old: upgrade to 5.13 or newer"
    return error.strerror or str(error)


def without_landlock(number: int | None) -> str:
    if number == errno.EOPNOTSUPP:
        return "the kernel has Landlock, but it is turned off. Add landlock to the lsm= boot parameter"
    if number == errno.ENOSYS:
        return (
            "the kernel was built without Landlock, or a container hides it. "
            "Use a kernel with CONFIG_SECURITY_LANDLOCK=y, and a current container runtime"
        )
    return "a seccomp profile refuses Landlock. Allow the three landlock_ calls, as current container runtimes do"


def without_namespaces(step: str) -> str:
    if _reads(_UBUNTU_SWITCH) == b"1" and os.geteuid():
        return (
            f"AppArmor restricts user namespaces, as on Ubuntu 24.04 ({step}). "
            "To have them, give this Python an AppArmor profile with a `userns` rule"
        )
    return f"the host refuses namespaces, as stock Docker does ({step}). To have them, allow user namespaces"


def without_listener() -> str:
    """A process tree can have one seccomp listener."""
    if "microsoft" in os.uname().release.lower():
        return (
            "WSL2 holds the one seccomp listener while its networking is mirrored. "
            "Set networkingMode=nat in .wslconfig, and run `wsl --shutdown`"
        )
    return (
        "the one seccomp listener is taken, or the host has none. "
        "Run evalbot outside the container or sandbox that intercepts system calls"
    )


def lets_parents_read_memory() -> bool:
    """The broker reads a guest's paths as a debugger would, which a hardened host forbids."""
    return _reads(_YAMA_SWITCH) not in (b"2", b"3")


def without_broker() -> str:
    return "there are no namespaces, and the broker may not read its guests' memory. Set kernel.yama.ptrace_scope=1"


def _reads(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read().strip()
    except OSError:
        return b""
