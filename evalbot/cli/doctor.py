"""`evalbot doctor`: tries each layer of the sandbox on this host, and says what holds and how to mend the rest."""

import errno
import socket
import tempfile
from collections.abc import Callable

from evalbot import Sandbox, SandboxError
from evalbot.cli.flags import Command
from evalbot.jail import ids
from evalbot.kernel import landlock
from evalbot.text import visible

COMMAND = Command(
    "evalbot doctor",
    "Try each layer of the sandbox on this host. Exit status: 0 if code can be evaluated safely, 1 if not.",
    [],
)
_REQUIREMENTS = (
    "evalbot needs Linux 5.13 or newer, libseccomp (Debian: apt install libseccomp2), "
    "and Landlock or unprivileged user namespaces"
)
_NO_LANDLOCK = "add landlock to the kernel's lsm= boot parameter; in a container, update the runtime"
_NO_NAMESPACES = (
    "the host refuses them, as stock Docker and Ubuntu do. Guests still cannot read files, but can learn which exist. "
    "To mend it, let this interpreter make user namespaces"
)


def main(arguments: list[str]) -> int:
    if COMMAND.parse(arguments)[1]:
        COMMAND.refuse("it takes no arguments")
    try:
        with Sandbox(policy="kernel-only", time_limit=1, memory_limit_mb=64, warm=False) as box:
            safe = True
            for name, probe in _PROBES.items():
                safe &= _required(name, probe(box))
            base = box.supervisor.base()
            _optional("Landlock", None if landlock.version() else _NO_LANDLOCK)
            _optional("namespaces, with an empty root", None if base.has_empty_root else _NO_NAMESPACES)
            _optional("sessions and definitions", _kept_state_problem(box))
        with Sandbox(warm=False) as box:
            safe &= _required("the policy refuses `import os`", box.evaluate("import os").status == "rejected")
    except SandboxError as error:
        safe = _required(f"{visible(str(error))}\n         {_REQUIREMENTS}", False)
    _optional("`evalbot jail`", ids.problem())
    print("\nCode can be evaluated safely here." if safe else "\nCode cannot be evaluated safely here.")
    return 0 if safe else 1


def _required(name: str, holds: bool) -> bool:
    print(f"{'ok' if holds else 'FAILED':9}{name}")
    return holds


def _optional(name: str, problem: str | None) -> None:
    print(f"{'missing':9}{name}: {problem}" if problem else f"{'ok':9}{name}")


def _is_refused(box: Sandbox, code: str, *errors: int) -> bool:
    error = box.evaluate(code).error or ""
    return any(f"[Errno {number}]" in error for number in (errno.EPERM, *errors))


def _hides_files(box: Sandbox) -> bool:
    with tempfile.NamedTemporaryFile() as file:
        return _is_refused(box, f"open({file.name!r})", errno.EACCES, errno.ENOENT)


def _hides_listeners(box: Sandbox) -> bool:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return _is_refused(box, f"import socket; socket.socket().connect({listener.getsockname()})")


def _kept_state_problem(box: Sandbox) -> str | None:
    try:
        with box.session() as session:
            session.evaluate("x = 6")
            return session.evaluate("x * 7").error
    except SandboxError as error:
        return str(error)


_PROBES: dict[str, Callable[[Sandbox], bool]] = {
    "code runs in the jail": lambda box: box.evaluate("6 * 7").value == "42",
    "seccomp refuses a fork": lambda box: _is_refused(box, "import os; os.fork() or os._exit(0)"),
    "seccomp refuses the network": _hides_listeners,
    "the host's files cannot be read": _hides_files,
    "the memory limit holds": lambda box: box.evaluate("bytes(128 << 20)").status == "memory",
    "the watchdog ends an endless loop": lambda box: box.evaluate("while True: pass").status == "timeout",
}
