"""The kernel's walls, with no language policy. Each probe first shows that it works outside the jail.

test_hosts.py runs this file again as other users and on hosts that lack a layer.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import uuid

import pytest

from evalbot import Sandbox
from tests.sandbox.processes import in_session, processes_in, processes_of
from tests.support import ROOT, wait_until

pytestmark = pytest.mark.quick

# `call` is for the functions that some builds of Python lack, such as conda-forge's.
IMPORTS = """\
import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading
def call(name, *arguments):
    if (result := getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), name)
    return result

"""


@pytest.fixture(scope="module")
def jail():
    with Sandbox(policy="kernel-only", memory_limit_mb=64) as box:
        yield box


@pytest.fixture(params=["one-off", "session"])
def run(request, jail):
    """Both kinds of child, since each has its own second filter."""
    if request.param == "one-off":
        yield lambda code: jail.evaluate(IMPORTS + code)
    else:
        with jail.session() as session:
            assert session.evaluate(IMPORTS).ok
            yield lambda code: session.evaluate(f"{code}\n")


def works_outside(code, **options):
    done = subprocess.run([sys.executable, "-S", "-c", IMPORTS + code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_refused(result, *errors):
    assert result.status == "error", result
    assert result.error.startswith(errors or ("PermissionError", "FileNotFoundError")), result


FILE_PROBES = [
    "open(FILE).read()",
    "os.listdir(FOLDER)",
    "open(FILE, 'a').write('x')",
    "os.open(FILE, os.O_RDONLY | os.O_TRUNC)",
    "os.open(FILE, os.O_PATH)",
    "os.truncate(FILE, 0)",
    "os.chmod(FILE, 0o600)",
    "os.chown(FILE, os.getuid(), -1)",
    "os.utime(FILE, (1, 1))",
    "os.setxattr(FILE, 'system.posix_acl_access', b'')",
    "os.rename(FILE, FILE + '2')",
    "os.link(FILE, FILE + '2')",
    "os.symlink(FILE, FILE + '2')",
    "os.unlink(FILE)",
    "os.mkdir(FOLDER + '/new')",
    "open(FOLDER + '/new', 'x')",
]


@pytest.fixture
def public_folder():
    """Open to every user, so that it is the jail that refuses and not a file's mode."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield folder


@pytest.mark.parametrize("probe", FILE_PROBES)
def test_files_are_out_of_reach(run, public_folder, probe):
    def prepare(name):
        os.mkdir(folder := f"{public_folder}/{name}")
        with open(path := f"{folder}/secret", "w") as file:
            file.write("secret")
        os.chmod(folder, 0o777)
        os.chmod(path, 0o666)
        return path, f"FILE, FOLDER = {path!r}, {folder!r}\n{probe}"

    works_outside(prepare("outside")[1])
    path, code = prepare("inside")
    before = os.stat(path)
    assert_refused(run(code))
    assert os.stat(path) == before
    assert os.listdir(os.path.dirname(path)) == ["secret"]


@pytest.mark.parametrize("path", [ROOT / "pyproject.toml", f"/proc/{os.getpid()}/environ"], ids=["checkout", "proc"])
def test_only_libraries_are_readable(run, path):
    works_outside(code := f"open({str(path)!r}, 'rb').read()".replace(str(os.getpid()), "self"))
    assert_refused(run(code))
    assert_refused(run(f"open({str(path)!r}, 'rb').read()"))
    assert run("len(open(os.__file__).read()) > 1000").value == "True"


@pytest.mark.parametrize(
    ("family", "kind", "place"),
    [
        ("AF_INET", "SOCK_STREAM", "loopback"),
        ("AF_INET", "SOCK_DGRAM", "loopback"),
        ("AF_UNIX", "SOCK_STREAM", "path"),
        ("AF_UNIX", "SOCK_STREAM", "abstract"),
        ("AF_UNIX", "SOCK_DGRAM", "path"),
        ("AF_UNIX", "SOCK_DGRAM", "abstract"),
    ],
)
def test_listeners_are_out_of_reach(run, public_folder, family, kind, place):
    addresses = {"loopback": ("127.0.0.1", 0), "path": f"{public_folder}/s", "abstract": f"\0{uuid.uuid4()}"}
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as listener:
        listener.bind(addresses[place])
        listener.setblocking(False)
        if place == "path":
            os.chmod(addresses[place], 0o777)
        if kind == "SOCK_STREAM":
            listener.listen()
        hear = (lambda: listener.accept()[0].close()) if kind == "SOCK_STREAM" else (lambda: listener.recv(9))
        address = listener.getsockname()
        probes = [f"s = socket.socket(socket.{family}, socket.{kind}); s.connect({address!r}); s.send(b'x')"]
        if (family, kind) == ("AF_UNIX", "SOCK_DGRAM"):
            probes.append(f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {address!r})")
        for probe in probes:
            works_outside(probe)
            hear()
            assert_refused(run(probe))
            with pytest.raises(BlockingIOError):
                hear()


def test_a_thread_learns_only_its_own_processors(run):
    assert run("os.sched_getaffinity(threading.get_native_id()) == os.sched_getaffinity(0)").value == "True"
    works_outside(probe := "os.sched_getaffinity(os.getppid())")
    assert_refused(run(probe), "OSError: [Errno 38]")


@pytest.mark.parametrize(
    "probe",
    [
        "os.kill(PID, signal.SIGKILL)",
        "call('syscall', 424, call('syscall', 434, PID, 0), 9, None, 0)",  # pidfd_send_signal and pidfd_open
        "os.setpriority(os.PRIO_PROCESS, PID, 19)",
        "os.sched_setaffinity(PID, {min(os.sched_getaffinity(0))})",
        "resource.prlimit(PID, resource.RLIMIT_NOFILE, (9, 9))",
        "open(f'/proc/{PID}/oom_score_adj', 'w').write('999')",
        "fcntl.fcntl(socket.socketpair()[0].detach(), fcntl.F_SETOWN, PID)",
    ],
)
def test_other_processes_are_out_of_reach(run, probe):
    def victim():
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE)

    with victim() as outside, victim() as inside:
        works_outside(f"PID = {outside.pid}\n{probe}")
        assert_refused(run(f"PID = {inside.pid}\n{probe}"))
    assert inside.returncode == 0


@pytest.mark.parametrize(
    "probe",
    [
        "os.fork() or os._exit(0)",
        "os.execv(sys.executable, [sys.executable, '-c', ''])",
        "os.posix_spawn('/bin/true', ['true'], {})",
        "subprocess.run(['/bin/true'])",
        "os.setsid()",
        "os.setpgid(0, 0)",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        "signal.signal(signal.SIGCHLD, signal.SIG_DFL)",
        # Memory that the address-space limit would not count, or that would outlive the child.
        "call('memfd_create', b'x', 0)",
        # The guest makes Python's anonymous mappings private, so this asks the C library.
        "if ctypes.CDLL(None).mmap(0, 4096, 3, mmap.MAP_SHARED | mmap.MAP_ANON, -1, 0) == -1: raise PermissionError",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETPIPE_SZ, 1 << 20)",
        "a, b = socket.socketpair(); a.send(b'x', socket.MSG_OOB)",
        "socket.socketpair()[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 22)",
        "a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [b.fileno()])",
    ],
)
def test_refused_calls(run, probe):
    works_outside(probe)
    assert_refused(run(probe), "PermissionError", "RuntimeError: can't start", "ValueError: not allowed")


def test_tracing_is_refused(run):
    probe = "assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0"  # PTRACE_TRACEME
    works_outside(probe)
    assert_refused(run(probe), "AssertionError")


def test_memory_cannot_pass_the_limit(run):
    works_outside(probe := "held = [bytes(1 << 20) * 2 for _ in range(40)]")
    assert run(probe).status == "memory"
    works_outside(probe := "held = [bytes(10_000) for _ in range(7200)]")
    assert run(probe).status == "memory"
    works_outside(probe := "held = mmap.mmap(-1, 80 << 20, mmap.MAP_PRIVATE)")
    assert_refused(run(probe), "OSError: [Errno 12]")
    works_outside(probe := "held = [socket.socketpair() for _ in range(40)]")
    assert_refused(run(probe), "OSError: [Errno 24]")


def test_the_hosts_environment_and_descriptors_stay_out(monkeypatch, tmp_path):
    secret = uuid.uuid4().hex
    monkeypatch.setenv("EVALBOT_TEST_SECRET", secret)
    probe = textwrap.dedent("""
        def inode(descriptor):
            try:
                return os.fstat(descriptor).st_ino
            except OSError:
                return None
        print(dict(os.environ), [(n, inode(n)) for n in range(1024) if inode(n)])
    """)
    with open(tmp_path / "open", "w") as file:
        os.set_inheritable(file.fileno(), True)
        descriptor = f"({file.fileno()}, {os.fstat(file.fileno()).st_ino})"
        outside = works_outside(probe, close_fds=False)
        assert secret in outside and descriptor in outside
        with Sandbox(policy="kernel-only", warm=False) as box, box.session() as session:
            for evaluate in box.evaluate, session.evaluate:
                inside = evaluate(IMPORTS + probe).output
                assert secret not in inside and descriptor not in inside
                assert evaluate(f"{IMPORTS}{probe}[n for n in range(1024) if inode(n)]").data == [0, 1, 2, 3]


def test_nothing_that_one_evaluation_changes_reaches_the_next(jail):
    change = "import builtins, math; x = 1; math.pi = 3; builtins.abs = None; os.set_blocking(0, False)"
    assert jail.evaluate(IMPORTS + change).ok
    for _ in range(4):
        seen = jail.evaluate(f"{IMPORTS}import math; 'x' in globals(), math.pi > 3, abs(-1), os.get_blocking(0)")
        assert seen.data == (False, True, 1, True)


def test_another_guests_output_is_out_of_reach(jail):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as outside:
        works_outside(f"os.open('/proc/{outside.pid}/fd/1', os.O_RDONLY)")
    with jail.session() as session:
        session.evaluate("1")
        assert_refused(jail.evaluate(f"{IMPORTS}os.open('/proc/{processes_in(session)[1].pid}/fd/1', os.O_RDONLY)"))


def test_a_prelude_may_leave_nothing_open():
    with pytest.raises(ValueError, match="open"):
        Sandbox(policy="kernel-only", warm=False, prelude="import os; shared = open(os.__file__)")


def test_the_guest_has_no_capability(jail):
    with jail.session() as session:
        assert session.evaluate("1").ok
        with open(f"/proc/{processes_in(session)[0].pid}/status") as file:
            status = dict(line.rstrip("\n").split(":\t") for line in file if ":\t" in line)
    assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_a_state_that_forks_a_stray_loses_it(jail):
    """The state's child is made to hang up and linger, where it should greet."""
    before = set(processes_of(jail))
    with jail.session() as session:
        session.evaluate("import os, time; x = 1")
        result = session.evaluate("os.dup2 = lambda *_: (os.closerange(0, 32), time.sleep(60))")
        assert result.status == "crashed"
        assert session.evaluate("x").value == "1"
    wait_until(lambda: len(processes_of(jail)) <= max(len(before), 4))


def test_killing_the_parent_leaves_no_process():
    program = textwrap.dedent("""
        import evalbot, threading
        box = evalbot.Sandbox(policy="kernel-only", time_limit=60)
        idle = box.session()
        idle.evaluate("x = 1")
        threading.Thread(target=box.evaluate, args=["while True: pass"]).start()
        busy = box.session(on_output=lambda text: print(box._supervisor.base().origin.session, flush=True))
        busy.evaluate("import os; os.write(1, b'x'); sum(range(10**12))")
    """)
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        try:
            session = int(parent.stdout.readline())
            assert len(in_session(session)) >= 5
        finally:
            parent.send_signal(signal.SIGKILL)
    wait_until(lambda: not in_session(session), seconds=10)
