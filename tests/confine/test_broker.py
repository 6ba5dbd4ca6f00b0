"""The broker's own promises. test_scratch.py has those that hold with namespaces too.

Each probe first shows that it works outside the jail.
"""

import contextlib
import glob
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

import pytest

from evalbot import Sandbox
from evalbot.confine import broker, guest_rules, libc, seccomp
from evalbot.protocol import messages
from tests.confine import host_without
from tests.confine.test_walls import IMPORTS, works_outside
from tests.ordinary_user import IS_ROOT
from tests.support import ROOT, need, wait_until

MB = 1 << 20
LIMIT = 4 * MB


@contextlib.contextmanager
def brokered(**settings):
    """A filter binds only the thread that loads it, and the processes that the thread starts."""
    box = []

    def start():
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        seccomp.Filter(seccomp.ALLOW, host_without.RULES["namespaces"]).load()
        box.append(Sandbox(**{"policy": "kernel-only", "scratch_mb": LIMIT / MB, "time_limit": 60} | settings))
        box[0].evaluate("1")

    (thread := threading.Thread(target=start)).start()
    thread.join()
    with box[0]:
        assert box[0]._supervisor.base().without_namespaces
        yield box[0]


def storage_of(keeper):
    (path,) = {
        path for path in map(os.path.realpath, glob.glob("/tmp/evalbot-scratch-*")) if is_locked_by(keeper, path)
    }
    return Path(path)


def is_locked_by(pid, path):
    with contextlib.suppress(FileNotFoundError):
        inode = os.stat(path).st_ino
        return any(f" {pid} " in line and f":{inode} " in line for line in Path("/proc/locks").read_text().splitlines())


def folders_of(box):
    return [path for path in storage_of(box._supervisor.base().origin.session).iterdir() if path.name != "skeleton"]


@pytest.fixture(scope="module")
def library():
    """A package with links that lead out of it, beside a secret. Its owner may change it."""
    with tempfile.TemporaryDirectory() as place:
        os.chmod(place, 0o755)
        (package := Path(place, "lent")).mkdir()
        (package / "__init__.py").write_text("answer = 42")
        (package / "data").write_text("data")
        Path(place, "private").mkdir()
        Path(place, "private/secret").write_text("secret")
        links = {"inner": "data", "out": "../private", "absolute": f"{place}/private", "nowhere": "../absent"}
        for name, target in (links | {"loop": "loop"}).items():
            (package / name).symlink_to(target)
        os.mkfifo(package / "fifo")
        for path in (package, package / "data") * IS_ROOT:
            os.chown(path, 65534, 65534)
        sys.path.insert(0, place)
        yield package
        sys.path.remove(place)


@pytest.fixture(scope="module")
def box(library):
    with brokered(modules=["lent"]) as box:
        yield box


@pytest.fixture(params=["one-off", "session"])
def run(request, box):
    with contextlib.nullcontext(box) if request.param == "one-off" else box.session() as where:
        yield lambda code: where.evaluate(f"{IMPORTS}{textwrap.dedent(code)}\n")


def printed(result):
    assert result.ok, result
    return result.output


def test_every_call_that_is_allowed_is_brokered_or_known_to_take_no_path():
    pathless = """
        read readv pread64 lseek close dup dup2 dup3 fstat getdents64 fcntl ioctl brk munmap mremap mprotect madvise
        poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait futex pipe pipe2 umask rseq
        socketpair sendto recvfrom sendmsg recvmsg getsockname getpeername shutdown
        clock_gettime clock_getres gettimeofday time nanosleep clock_nanosleep sched_yield getrandom sched_getaffinity
        getpid getppid gettid getuid geteuid getgid getegid getgroups getresuid getresgid
        getrusage times getrlimit prlimit64 uname sysinfo alarm setitimer getitimer pause kill tgkill
        rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack
        restart_syscall set_robust_list exit exit_group seccomp setpgid fork clone
    """
    rules = guest_rules.base(wide=True, threads=True, scratch=messages.BROKERED)
    allowed = {name for action, names, *_ in rules if action == seccomp.ALLOW for name in names.split()}
    assert allowed - set(pathless.split()) == {name for _, names, *_ in broker.RULES for name in names.split()}


PATH_CALLS = """
    import errno
    open('mine', 'w').close()
    for probe in (
        os.stat, os.lstat, os.statvfs, os.readlink, os.listdir, open, os.chdir, os.mkdir, os.rmdir, os.chroot, os.utime,
        lambda path: call('access', path.encode(), 0),
        lambda path: call('syscall', STATX, -100, path.encode(), 0, 0, ctypes.create_string_buffer(256)),
        lambda path: call('fstatat', 0, path.encode(), ctypes.create_string_buffer(256), 0x1000),
        lambda path: os.stat(os.path.relpath(path, '/tmp'), dir_fd=os.open('/tmp', 0)),
        lambda path: os.stat(path + '/../../lent/data'),
        lambda path: open(path, 'a'),
        lambda path: os.chmod(path, 0o644),
        lambda path: os.truncate(path, 6),
        lambda path: os.link(path, 'linked'),
        lambda path: os.link('mine', path),
        lambda path: os.symlink('mine', path),
        lambda path: os.getxattr(path, 'user.x'),
        lambda path: os.rename(path, path),
        os.unlink,
    ):
        try:
            probe(PATH)
            print('done')
        except OSError as error:
            print(errno.errorcode[error.errno])
""".replace("STATX", str(seccomp.number_of("statx")))


@pytest.mark.parametrize(
    "way", ["{}/../private", "{}/out", "{}/absolute", "/sandbox/..{}/../private", "/proc/1/root{}"]
)
def test_a_path_outside_the_view_looks_the_same_whether_or_not_it_exists(run, library, tmp_path, way):
    def probes(path):
        return textwrap.dedent(PATH_CALLS).replace("PATH", repr(path))

    (secret := library.parent / "private/secret").write_text("secret")
    assert "done" in works_outside(probes(f"{library}/out/secret"), cwd=tmp_path) and not secret.exists()
    secret.write_text("secret")
    present, absent = (printed(run(probes(f"{way.format(library)}/{name}"))) for name in ("secret", "absent"))
    assert present == absent and "done" not in present and present.count("ENOENT") >= 20
    assert secret.read_text() == "secret"


def test_a_link_in_a_library_leads_only_to_what_is_shown(run, library):
    probe = f"""
        os.chdir({str(library)!r})
        print(open('inner').read(), os.readlink('out'), *map(os.path.exists, ['loop', 'nowhere', 'out', 'out/../lent']))
        print(*sorted(os.listdir('..')), os.path.exists('../private'))
    """
    assert works_outside(textwrap.dedent(probe)) == "data ../private False False True True\nlent private True\n"
    assert printed(run(probe)) == "data ../private False False False False\nlent False\n"


def test_a_fifo_in_a_library_cannot_hold_up_the_broker(run, library):
    assert run(f"open({str(library / 'fifo')!r})").error.startswith("PermissionError")


@pytest.mark.parametrize(
    "probe",
    [
        "os.chmod(FILE, 0o600)",
        "os.chmod(os.open(FILE, 0), 0o600)",
        "os.chmod(os.open(FOLDER, 0), 0o700)",
        "os.chmod('data', 0o600, dir_fd=os.open(FOLDER, 0))",
        "os.utime(FILE, (1, 1))",
        "os.utime(os.open(FILE, 0), (1, 1))",
        "os.chown(os.open(FILE, 0), os.getuid(), -1)",
        "os.setxattr(os.open(FILE, 0), 'system.posix_acl_access', b'')",
        "os.open(FILE, os.O_RDONLY | os.O_TRUNC)",
        "open(FILE, 'r+')",
        "os.truncate(FILE, 0)",
        "os.link(FILE, 'mine')",
        "os.rename(FILE, 'mine')",
        "open('mine', 'w'); os.rename('mine', FILE)",
        "os.unlink(FILE)",
        "os.mkdir(FOLDER + '/new')",
        "os.chdir(FOLDER); open('new', 'w')",
        "os.symlink(FILE, 'mine')",
    ],
)
def test_a_library_cannot_be_changed_even_by_its_owner(run, library, tmp_path, probe):
    def aimed_at(folder):
        return f"FOLDER, FILE = {str(folder)!r}, {str(folder / 'data')!r}\n{probe}"

    def stamps():
        return [path.stat().st_ctime_ns for path in (library, library / "data")]

    (tmp_path / "data").write_text("data")
    works_outside(aimed_at(tmp_path), cwd=tmp_path)
    before = stamps()
    assert run(aimed_at(library)).error.startswith(("OSError: [Errno 30]", "PermissionError"))
    assert stamps() == before


def test_a_thread_that_changes_a_path_during_the_call_gains_nothing(box, library, tmp_path):
    probe = f"""
        import time
        good, bad = b'/tmp\\0', {os.fsencode(library.parent / "private/secret")!r}
        path, status, sizes, running = ctypes.create_string_buffer(200), ctypes.create_string_buffer(256), set(), True
        def change():
            while running:
                for each in good, bad:
                    ctypes.memmove(path, each, len(each))
                    time.sleep(0.00002)
        threading.Thread(target=change).start()
        libc, until = ctypes.CDLL(None), time.monotonic() + 2
        while time.monotonic() < until:
            if libc.stat(path, status) == 0:
                sizes.add(int.from_bytes(status[48:56], sys.byteorder))
        running = False
        print(6 in sizes, len(sizes) > 0)
    """
    assert works_outside(textwrap.dedent(probe)) == "True True\n"
    assert printed(box.evaluate(IMPORTS + textwrap.dedent(probe))) == "False True\n"


@pytest.mark.parametrize(
    ("probe", "error"),
    [
        ("call('open', ctypes.c_void_p(8), 0)", "Errno 14"),
        ("call('open', ctypes.c_void_p(-8), 0)", "Errno 14"),
        ("call('stat', b'/tmp', ctypes.c_void_p(8))", "Errno 14"),
        ("open('a' * 5000)", "Errno 36"),
        ("open('')", "Errno 2]"),
        ("os.stat('a', dir_fd=55)", "Errno 9"),
        ("os.stat('a', dir_fd=1)", "Errno 20"),
        ("os.fstat(55)", "Errno 9"),
        ("open('a', 'w'); os.truncate('a', -1)", "Errno 22"),
        ("f = open('a', 'w'); os.ftruncate(os.open('a', 0), 9)", "Errno 22"),
        ("open('a', 'w'); os.stat('a/')", "Errno 20"),
        ("open('a', 'w'); os.stat('a/..')", "Errno 20"),
        ("os.stat('absent/..')", "Errno 2]"),
        ("os.mkdir('a'); os.rmdir('a/.')", "Errno 22"),
        ("os.mkdir('a'); os.chdir('a'); os.rmdir('../a'); os.getcwd()", "Errno 2]"),
    ],
)
def test_bad_arguments_get_the_kernels_own_errors(box, tmp_path, probe, error):
    outside = subprocess.run([sys.executable, "-c", IMPORTS + probe], cwd=tmp_path, capture_output=True, text=True)
    assert error in outside.stderr
    assert error in box.evaluate(IMPORTS + probe).error


FILL = """
    kept, chunk = [], bytes(1 << 20)
    for number in range(12):
        file = open(str(number), 'w+b', buffering=0)
        {}
    print('all fitted')
"""


@pytest.mark.parametrize(
    "step",
    [
        "file.write(chunk)",
        "os.pwrite(file.fileno(), chunk, 0)",
        "os.writev(file.fileno(), [chunk[:9], chunk])",
        "open(file.name, 'ab', buffering=0).write(chunk)",
        "file.truncate(1 << 20)",
        "os.truncate(file.name, 1 << 20)",
        "file.seek(1 << 20); file.write(b'x')",
        "os.posix_fallocate(file.fileno(), 0, 1 << 20)",
        "os.unlink(file.name); file.write(chunk); kept.append(file)",
        "file.write(chunk); kept.append(open(file.name)); file.close(); os.unlink(file.name)",
        "file.write(chunk); kept.append(file); open('new', 'w'); os.rename('new', file.name)",
        "file.write(chunk); os.link(file.name, f'{number}.2'); file.close(); os.unlink(file.name)",
        "file.write(chunk); os.chmod(file.name, 0); kept.append(file); os.unlink(file.name)",
        "file.truncate(1 << 20); kept.append(mmap.mmap(file.fileno(), 0)); os.unlink(file.name)",
    ],
)
def test_the_quota_counts_every_way_to_hold_bytes(box, tmp_path, step):
    code = textwrap.dedent(FILL).format(step)
    assert works_outside(code, cwd=tmp_path) == "all fitted\n"
    result = box.evaluate(IMPORTS + code)
    assert result.error.startswith(("OSError: [Errno 28]", "PermissionError" * ("fallocate" in step) or "!")), result


@pytest.mark.parametrize(
    "step",
    [
        "file.write(chunk); file.close(); os.unlink(file.name)",
        "os.unlink(file.name); file.write(chunk)",
        "file.write(chunk); file.truncate(0)",
        "file.write(chunk); open(file.name, 'w')",
        "file.write(chunk); file.close(); os.replace(file.name, 'latest')",
    ],
)
def test_room_comes_back(box, step):
    assert printed(box.evaluate(IMPORTS + textwrap.dedent(FILL).format(step))) == "all fitted\n"


def test_a_full_folder_can_still_be_overwritten(run):
    code = f"f = open('a', 'wb', 0); f.write(bytes({LIMIT})); f.seek(0); print(f.write(b'x' * {LIMIT}))"
    assert printed(run(code)) == f"{LIMIT}\n"


@pytest.mark.parametrize("make", ["os.mkdir(name)", "open(name, 'w')", "os.link('first', name)"])
def test_names_are_counted(box, tmp_path, make):
    code = f"open('first', 'w')\ntry:\n for name in map(str, range(4200)): {make}\nfinally: print(name)"
    assert works_outside(code, cwd=tmp_path) == "4199\n"
    result = box.send(messages.Evaluate(IMPORTS + code), time_limit=60)  # the files need not come back
    assert result.output == "4095\n" and result.error.startswith("OSError: [Errno 28]")


def test_one_guest_cannot_make_the_broker_hold_or_do_without_bound(box, tmp_path):
    mappings = """
        for number in range(300):
            with open(str(number), 'w+b', 0) as file:
                file.write(b'x')
                ctypes.CDLL(None).mmap(None, ctypes.c_size_t(1), 1, mmap.MAP_SHARED, file.fileno(), ctypes.c_size_t(0))
    """
    works_outside(textwrap.dedent(mappings), cwd=tmp_path)
    with box.session() as session:
        result = session.run(IMPORTS + textwrap.dedent(mappings))
        assert result.ok or result.error.startswith("OSError: [Errno 24]")  # which, depends on the file system
        if IS_ROOT:
            assert len(os.listdir(f"/proc/{box._supervisor.base().origin.session}/fd")) < 250
    works_outside(long_path := "os.stat('./' * 2000)")
    assert box.evaluate(IMPORTS + long_path).error.startswith("OSError: [Errno 36]")


def test_no_extension_module_loads_from_scratch(run, tmp_path):
    probe = "import _ctypes, shutil; ctypes.CDLL(shutil.copy(_ctypes.__file__, './copy.so'))"
    works_outside(probe, cwd=tmp_path)
    assert "failed to map" in run(probe).error


def test_output_can_be_redirected_to_a_file(run):
    code = "old = os.dup(1); f = open('a', 'w'); os.dup2(f.fileno(), 1); os.write(1, b'hi'); os.dup2(old, 1)"
    assert printed(run(f"{code}; print(open('a').read())")) == "hi\n"


@pytest.mark.parametrize("move", ["os.dup2(file.fileno(), 0)", "os.close(0); os.dup(file.fileno())"])
def test_the_descriptors_that_are_not_metered_do_not_dodge_the_quota(box, tmp_path, move):
    code = f"""
        import time
        files = [open(f'{{number}}.dodge', 'wb') for number in range(8)]
        for file in files:
            {move}
            os.write(0, bytes(3 << 20))
        time.sleep(PAUSE)
    """
    works_outside(textwrap.dedent(code).replace("PAUSE", "0"), cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == 24 * MB
    with box.session() as session:
        assert session.evaluate(IMPORTS + textwrap.dedent(code).replace("PAUSE", "10")).status == "crashed"
        sizes = "import os; sum(map(os.path.getsize, os.listdir()))"
        assert int(session.evaluate(sizes).value) <= LIMIT


OVERLAY = """
import os
from tests.confine.test_broker import IMPORTS, MB, brokered
with brokered() as box, box.session() as session:
    free = os.statvfs('/tmp').f_bfree
    result = session.evaluate(IMPORTS + '''
libc = ctypes.CDLL(None)
for number in range(12):
    with open('a', 'w+b', 0) as file:
        file.write(bytes(3 << 20))
        assert libc.mmap(None, ctypes.c_size_t(4096), 1, mmap.MAP_SHARED, file.fileno(), ctypes.c_size_t(0)) != -1
    os.unlink('a')
''')
    print(result.ok or 'Errno 28' in result.error, (free - os.statvfs('/tmp').f_bfree) * 4096 <= 4 * MB)
    print(session.evaluate("f = open('/tmp/b', 'w+'); os.unlink(f.name); f.write('x'); f.seek(0); f.read()").value)
"""


@pytest.mark.as_root
@pytest.mark.skipif(not IS_ROOT, reason="needs root")
def test_on_overlayfs_a_mapping_cannot_hold_a_deleted_file():
    """Docker's /tmp is on overlayfs, where a mapping does not count as an open file."""
    script = """
        mount -t tmpfs none /mnt && mkdir /mnt/upper /mnt/work && chmod 1777 /mnt/upper &&
        mount -t overlay -o lowerdir=/tmp,upperdir=/mnt/upper,workdir=/mnt/work none /tmp && exec "$@"
    """
    command = [need("unshare"), "--mount", "sh", "-c", script, "sh", sys.executable, "-c", OVERLAY]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "True True\n'x'\n", done.stderr


NOBODY = """
import sys
from pathlib import Path
from tests import ordinary_user
from tests.confine.test_broker import ROOT, brokered
ordinary_user._open_the_way({Path(sys.prefix), Path(sys.base_prefix), ROOT})
with brokered() as box:
    print(box.evaluate("import os; os.mkdir('a'); open('a/b', 'w'); os.rename('a/b', 'b'); os.stat('b').st_uid").value)
"""


@pytest.mark.as_root
@pytest.mark.skipif(not IS_ROOT, reason="needs root")
def test_roots_broker_becomes_nobody():
    command = [need("unshare"), "--mount", sys.executable, "-c", NOBODY]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "65534\n", done.stderr


MESS = """
import os
os.mkdir('a')
for _ in range(1100):  # deeper than a path can be long, or Python can recurse
    os.mkdir('b'); os.rename('a', 'b/long-name'); os.rename('b', 'a')
open('/tmp/file', 'w').close()
for path in 'a/long-name', 'a', '/tmp/file', '/tmp', '/sandbox':
    os.chmod(path, 0)
"""


def test_a_folder_is_made_only_when_needed_and_goes_with_its_evaluation():
    with brokered(warm=False) as box:
        with box.session() as session:
            assert session.evaluate("import os; os.getcwd(), os.path.isdir('/tmp')").value == "('/sandbox', True)"
            assert not folders_of(box)
            assert session.evaluate(MESS).ok
            assert len(folders_of(box)) == 1
        wait_until(lambda: not folders_of(box), seconds=30)
        assert box.evaluate(MESS).ok
        wait_until(lambda: not folders_of(box), seconds=30)
        storage = storage_of(box._supervisor.base().origin.session)
    assert not storage.exists()


@pytest.mark.parametrize("victim", ["supervisor", "keeper"])
def test_nothing_is_left_after_sigkill(victim):
    program = textwrap.dedent("""
        from tests.confine.test_broker import MESS, brokered
        with brokered() as box, box.session() as session:
            assert session.evaluate(MESS).ok
            print(box._supervisor.base().origin.session, flush=True)
            input()
    """)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, **pipes) as supervisor:
        try:
            keeper = int(supervisor.stdout.readline())
            storage = storage_of(keeper)
            with brokered():
                assert len(list(storage.iterdir())) == 2  # a sweep spares the living
            if victim == "keeper":
                os.kill(keeper, signal.SIGKILL)
                wait_until(lambda: not is_locked_by(keeper, storage))
                with brokered():
                    assert not storage.exists()
        finally:
            supervisor.kill()
    wait_until(lambda: not storage.exists(), seconds=30)


@pytest.mark.parametrize("settings", [{"scratch_mb": 0}, {"scratch_mb": 0, "max_threads": 0}])
def test_with_no_scratch_the_libraries_still_import(settings):
    with brokered(**settings) as box:
        assert box.evaluate("import colorsys, os; os.path.exists('/etc/passwd')").value == "False"
        assert box.evaluate("open('a', 'w')").status == "error"
        assert not folders_of(box)


def test_signals_do_not_make_a_call_happen_twice(box):
    code = """
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        for _ in range(500):
            os.mkdir('a'); os.rmdir('a')
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    if tuple(map(int, os.uname().release.split(".")[:2])) < (5, 19):
        pytest.skip("needs Linux 5.19")
    printed(box.evaluate(IMPORTS + textwrap.dedent(code)))


def test_the_keeper_has_no_capability(box):
    status = Path(f"/proc/{box._supervisor.base().origin.session}/status").read_text()
    assert "CapPrm:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
