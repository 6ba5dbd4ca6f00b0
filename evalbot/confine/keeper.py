"""From a fresh interpreter to a confined base state.

    supervisor    the caller's process; holds the other end of descriptor 3
      keeper      this process: builds the namespaces and scratch folders, and ends the rest when the supervisor goes
                  (where there are no namespaces, it is the broker: broker.py)
        base      behind every wall; loads the interpreter, then forks on order (fork_loop.py)

Confinement is the ordered lists in `start` and `run_base`. Namespaces or Landlock may be missing, but not both.
Any other failure aborts.
"""

from __future__ import annotations

import _signal
import _socket
import gc
import os
import resource
import select

from evalbot.confine import fork_loop, guest_rules, hosts, landlock, libc, privileges, processes, seccomp
from evalbot.confine.empty_root import EmptyRoot
from evalbot.confine.libraries import View, is_public
from evalbot.protocol import frames, messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from evalbot.confine.broker import Broker
    from evalbot.protocol.messages import Start

_SOCKET = 3
_BLOCK_BYTES = 4 << 20
_LOADING_BYTES = 2 << 30  # room for the prelude and the modules that the application named
_THREAD_STACK_BYTES = 2 << 20  # counts towards the memory limit, and holds Python's usual depth of recursion


class Host:
    """What this host allows. Each `without` is None, or the reason and the remedy."""

    def __init__(self, refused_step: str | None, has_listener: bool) -> None:
        self.without_namespaces = refused_step and hosts.without_namespaces(refused_step)
        self.without_landlock = landlock.problem()
        self.has_listener = has_listener
        self.needs_broker = bool(refused_step) and has_listener and hosts.lets_parents_read_memory()
        if self.without_namespaces and self.without_landlock:
            both = f"But {self.without_landlock}. And {self.without_namespaces}"
            raise OSError(f"hiding files needs Landlock or namespaces. {both}")


def main(view: View) -> NoReturn:
    link = frames.Link(_SOCKET)
    try:
        start(link, view)
    except Exception as error:
        link.send(messages.Unfit(hosts.explain(error) if isinstance(error, OSError) else repr(error)))
    finally:
        os._exit(1)


def start(link: frames.Link, view: View) -> None:
    if reason := hosts.unsupported():
        raise OSError(reason)
    libc.close_range(_SOCKET + 1)
    os.chdir("/")
    os.umask(0o022)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # children and orphans are reaped as they end
    seccomp.libseccomp()  # while the loader can still find it. It stays loaded
    trial = start_trial(view)
    import evalbot.guest.server  # noqa: F401 (during the trial, and while its bytecode can still be written)

    supervisor = processes.open_pidfd(os.getppid())
    _, (control,) = frames.receive_with_descriptors(link.socket, 1)
    settings: Start = link.receive()
    host = trial()

    privileges.volunteer_for_oom_killer()
    privileges.limit(resource.RLIMIT_CORE, 1)  # unlike 0, this also keeps a dump from the host's crash handler
    privileges.limit(resource.RLIMIT_SIGPENDING, 1024)  # the allowance is shared with the user's other processes
    root = None if host.without_namespaces else EmptyRoot(view)
    broker = become_broker(view, settings) if host.needs_broker else None
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    if base := os.fork():
        keep(base, supervisor, _socket.socket(fileno=control), root, broker, settings)
    own_size = os.open("self/statm", os.O_RDONLY, dir_fd=root.proc if root else os.open("/proc", os.O_PATH))
    os.dup2(own_size, _SOCKET + 1)
    libc.close_range(_SOCKET + 2)
    run_base(link, settings, view, host, own_size=_SOCKET + 1)


def start_trial(view: View) -> Callable[[], Host]:
    """Try namespaces and a listener in a throw-away fork. The function returned waits for the outcome.

    There is no way back from a half-built namespace: Ubuntu grants one, and then confines whoever is in it.
    """
    reading, writing = os.pipe()
    if os.fork() == 0:
        try:
            try:
                root = EmptyRoot(view)
                os.open("self/statm", os.O_RDONLY, dir_fd=root.proc)
                root.make_scratch(1)
                step = ""
            except OSError as error:
                step = str(error.strerror)
            os.write(writing, f"{int(seccomp.can_listen())}{step}".encode())
        finally:
            os._exit(0)
    os.close(writing)

    def outcome() -> Host:
        report = os.read(reading, 4096).decode() or "1the attempt was killed"
        os.close(reading)
        return Host(report[1:] or None, report[0] == "1")

    return outcome


def become_broker(view: View, settings: Start) -> Broker:
    """Take the guests' id, and walls that the base state will inherit and narrow."""
    from evalbot.confine.broker import Broker
    from evalbot.confine.broker_storage import Storage

    leave_root(view)
    privileges.drop()
    storage = Storage()
    storage.sweep()
    if landlock.can_allow_moving():
        landlock.allow_only(view.shown, [storage.path, os.devnull, "/proc"], removing_folders=(storage.place,))
    return Broker(view, storage, settings.scratch_limit)


def run_base(link: frames.Link, settings: Start, view: View, host: Host, own_size: int) -> None:
    from evalbot.guest.server import Server

    has_root = not host.without_namespaces
    if host.needs_broker:
        from evalbot.confine.broker import RULES

        scratch, for_paths = messages.BROKERED, RULES
        libc.prctl(libc.PR_SET_DUMPABLE, 1)  # lost with the change of id; the broker needs its children's memory
        privileges.limit(resource.RLIMIT_FSIZE, settings.scratch_limit)
    elif has_root:
        scratch, for_paths = messages.MOUNTED if settings.scratch_limit else messages.NO_SCRATCH, []
    else:
        scratch, for_paths = messages.NO_SCRATCH, guest_rules.NO_PATHS
    writes = scratch if settings.scratch_limit else messages.NO_SCRATCH
    rules = guest_rules.base(wide=settings.policy != "strict", threads=settings.max_threads > 0, scratch=writes)
    base_filter = seccomp.Filter(guest_rules.REFUSE, rules)
    child_walls = fork_loop.ChildWalls(settings, host.has_listener, for_paths)
    libc.size_threads(_THREAD_STACK_BYTES)
    os.environ["HOME"] = "/tmp"  # where libraries' caches do not pass for files that the code made

    leave_root(view)
    privileges.drop(keeping=privileges.CAP_SYS_CHROOT if scratch == messages.MOUNTED else None)
    libc.prctl(libc.PR_SET_PDEATHSIG, _signal.SIGKILL)
    if not host.without_landlock:
        # In the empty root, all but the scratch folders are read-only mounts.
        landlock.allow_only(["/"] if has_root else view.shown, writing=["/"] if scratch == messages.MOUNTED else [])
    base_filter.load()
    check_walls()

    privileges.limit(resource.RLIMIT_AS, processes.address_space(own_size) + _LOADING_BYTES + settings.memory_limit)
    try:
        server = Server(settings, link, can_import_later=has_root or host.needs_broker)
    except ValueError as error:
        link.send(messages.BadSettings(str(error)))
        return
    gc.freeze()  # a collection in a child would otherwise copy every page that it inherited
    size = processes.address_space(own_size)
    os.close(own_size)
    if any(map(is_open, range(_SOCKET + 1, messages.MAX_DESCRIPTORS + 1))):
        reason = "the prelude or a module left a file or socket open, which every evaluation would share"
        link.send(messages.BadSettings(reason))
        return
    size -= reserved_memory(size, settings.memory_limit)
    privileges.limit(resource.RLIMIT_AS, size + settings.memory_limit)
    link.send(messages.Ready(host.without_namespaces, host.without_landlock, host.has_listener, scratch, size))
    fork_loop.run(link.socket, child_walls, server.serve, with_hooks=bool(settings.modules or settings.prelude))


def check_walls() -> None:
    """A kernel, or something in its place, may accept a wall and not enforce it."""
    for wall, breach in ("seccomp", _socket.socket), ("the wall round files", lambda: open("/proc/self/status", "rb")):  # noqa: SIM115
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


def leave_root(view: View) -> None:
    """Become nobody, if nobody can read the libraries, and the keeper and the supervisor could still kill it."""
    able = privileges.held(privileges.CAP_SETUID, privileges.CAP_SETGID, privileges.CAP_KILL)
    if os.getuid() == 0 and able and all(map(is_public, view.shown)):
        try:
            libc.prctl(libc.PR_SET_KEEPCAPS, 1)
            privileges.become(privileges.NOBODY, privileges.NOBODY)
        except OSError:
            pass  # a container that maps no such id; the capabilities go all the same


def keep(
    base: int, supervisor: int, control: _socket.socket, root: EmptyRoot | None, broker: Broker | None, settings: Start
) -> NoReturn:
    """Serve the supervisor until it hangs up or dies, or the base state dies. Then leave no process and no file."""
    try:
        base_process = processes.open_pidfd(base)
        events = select.poll()
        events.register(_SOCKET, 0)
        for descriptor in supervisor, base_process, control.fileno():
            events.register(descriptor, select.POLLIN)
        requested = [(control.fileno(), select.POLLIN)]
        if broker:
            broker.start()
            while (ready := events.poll(broker.tick())) in (requested, []):
                if ready:
                    serve_calls(control, broker)
        elif root:
            while events.poll() == requested:
                serve_scratch(control, root, settings)
        else:
            events.poll()
        processes.send(base_process)  # the first process of a namespace takes the others with it
        if not root:
            processes.kill_members(session=os.getpid())
        os.wait()  # with SIGCHLD ignored, this raises once no child is left
    finally:
        if broker:
            broker.close()
        os._exit(0)


def serve_calls(control: _socket.socket, broker: Broker) -> None:
    packet, descriptors = frames.receive_with_descriptors(control, 4096)
    match request := frames.unpack_inward(packet[frames.HEADER_BYTES :]):
        case messages.AnswerCall() if descriptors:  # they are lost if the keeper has no room for one more
            broker.answer(seccomp.Call(descriptors[0], request.notification), request.folder)
            os.close(descriptors[0])
        case messages.MeasureFolder():
            control.send(messages.FolderUsage(*broker.usage(request.folder)).pack())
        case messages.DropFolder():
            broker.drop(request.folder)


def serve_scratch(control: _socket.socket, root: EmptyRoot, settings: Start) -> None:
    packet, descriptors = frames.receive_with_descriptors(control, 4096)
    made, reply = [], messages.ScratchDone()
    try:
        match frames.unpack_inward(packet[frames.HEADER_BYTES :]):
            case messages.MakeScratch():
                made = root.make_scratch(settings.scratch_limit)
            case messages.SealScratch():
                root.seal_scratch(*descriptors)
    except OSError as error:
        reply.error = error.strerror
    frames.send_with_descriptors(control, reply.pack(), made)
    for descriptor in descriptors + made:
        os.close(descriptor)
