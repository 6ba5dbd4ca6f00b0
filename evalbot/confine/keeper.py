"""From a fresh interpreter to a confined base state.

    supervisor    the caller's process; holds the other end of descriptor 3
      keeper      this process: builds the namespaces, runs no user code, and ends the rest when the supervisor goes
        base      behind every wall; loads the interpreter, then forks on order (fork_loop.py)

Confinement is the ordered list in `start`. Namespaces or Landlock may be missing, but not both.
Any other failure aborts.
"""

from __future__ import annotations

import _signal
import gc
import os
import resource
import select

from evalbot.confine import (
    empty_root,
    fork_loop,
    guest_rules,
    hosts,
    landlock,
    libc,
    libraries,
    privileges,
    processes,
    seccomp,
)
from evalbot.protocol.frames import Link
from evalbot.protocol.messages import BadSettings, Ready, Start, Unfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_SOCKET = 3
_BLOCK_BYTES = 4 << 20
_LOADING_BYTES = 2 << 30  # room for the prelude and the modules that the application named


def main(view: libraries.View) -> NoReturn:
    link = Link(_SOCKET)
    try:
        start(link, view.shown)
    except Exception as error:
        link.send(Unfit(hosts.explain(error) if isinstance(error, OSError) else repr(error)))
    finally:
        os._exit(1)


def start(link: Link, readable: list[str]) -> None:
    if reason := hosts.unsupported():
        raise OSError(reason)
    libc.close_range(_SOCKET + 1)
    supervisor = processes.open_pidfd(os.getppid())
    os.chdir("/")
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # children and orphans are reaped as they end
    namespace_trial = empty_root.start_trial(readable)
    from evalbot.guest.server import Server  # during the trial, and while its bytecode can still be written

    settings: Start = link.receive()
    base_filter = seccomp.Filter(guest_rules.REFUSE, guest_rules.BASE)
    child_walls = fork_loop.ChildWalls(settings.cpu_limit)

    privileges.volunteer_for_oom_killer()
    privileges.limit(resource.RLIMIT_CORE, 1)  # unlike 0, this also keeps a dump from the host's crash handler
    refusal = namespace_trial()
    no_namespaces, no_landlock = refusal and hosts.without_namespaces(refusal), landlock.problem()
    if no_namespaces and no_landlock:
        raise OSError(f"hiding files needs Landlock or namespaces. But {no_landlock}. And {no_namespaces}")
    all_processes = os.open("/proc", os.O_PATH) if no_namespaces else empty_root.enter(readable)
    leave_root(readable)
    privileges.drop()
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    if base := os.fork():
        keep(base, supervisor, not no_namespaces)
    libc.prctl(libc.PR_SET_PDEATHSIG, _signal.SIGKILL)
    own_size = os.open("self/statm", os.O_RDONLY, dir_fd=all_processes)
    os.close(all_processes)
    os.close(supervisor)
    if not no_landlock:
        landlock.allow_only_reading(readable)
    base_filter.load()
    check_walls()

    room_to_load = processes.address_space(own_size) + _LOADING_BYTES + settings.memory_limit
    privileges.limit(resource.RLIMIT_AS, room_to_load)
    try:
        server = Server(settings, link)
    except ValueError as error:
        link.send(BadSettings(str(error)))
        return
    gc.freeze()  # a collection in a child would otherwise copy every page that it inherited
    size = processes.address_space(own_size)
    os.close(own_size)
    if any(map(is_open, range(_SOCKET + 1, 64))):
        link.send(BadSettings("the prelude or a module left a file or socket open, which every evaluation would share"))
        return
    size -= reserved_memory(size, settings.memory_limit)
    privileges.limit(resource.RLIMIT_AS, size + settings.memory_limit)
    link.send(Ready(no_namespaces, no_landlock, size))
    fork_loop.run(link.socket, child_walls, server.serve, with_hooks=bool(settings.modules))


def check_walls() -> None:
    """A kernel, or something in its place, may accept a wall and not enforce it."""
    for wall, breach in ("seccomp", os.pipe), ("the wall round files", lambda: open("/proc/self/status", "rb")):  # noqa: SIM115
        try:
            breach()
        except (PermissionError, FileNotFoundError):
            continue
        raise OSError(f"this host accepts {wall}, but does not enforce it")


def reserved_memory(size: int, limit: int) -> int:
    """What can be allocated without growing past `size`. It counts towards the limit, as RLIMIT_AS cannot see it."""
    usual = resource.getrlimit(resource.RLIMIT_AS)
    blocks: list[bytes] = []
    resource.setrlimit(resource.RLIMIT_AS, (size, usual[1]))
    try:
        while len(blocks) * _BLOCK_BYTES <= limit:
            blocks.append(bytes(_BLOCK_BYTES))
    except MemoryError:
        return len(blocks) * _BLOCK_BYTES
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)
    raise OSError(
        f"the memory limit ({limit / 2**20:g} MB) would not hold: this Python has reserved more than that already, "
        "or the host ignores RLIMIT_AS. Raise the limit, or use a standard build of Python"
    )


def is_open(descriptor: int) -> bool:
    try:
        os.get_inheritable(descriptor)
    except OSError:
        return False
    return True


def leave_root(readable: list[str]) -> None:
    """Become nobody, if nobody can read the libraries and the supervisor could still kill it."""
    able = privileges.held(privileges.CAP_SETUID, privileges.CAP_SETGID, privileges.CAP_KILL)
    if os.getuid() == 0 and able and all(map(libraries.is_public, readable)):
        try:
            privileges.become(privileges.NOBODY, privileges.NOBODY)
        except OSError:
            pass  # a container that maps no such id; the capabilities go all the same


def keep(base: int, supervisor: int, has_pid_namespace: bool) -> NoReturn:
    """Wait until the supervisor hangs up or dies, or the base state dies. Then leave no process."""
    try:
        base_process = processes.open_pidfd(base)
        events = select.poll()
        events.register(_SOCKET, 0)
        events.register(supervisor, select.POLLIN)
        events.register(base_process, select.POLLIN)
        events.poll()
        processes.send(base_process)  # the first process of a namespace takes the others with it
        if not has_pid_namespace:
            processes.kill_members(session=os.getpid())
        os.wait()  # with SIGCHLD ignored, this raises once no child is left
    finally:
        os._exit(0)
