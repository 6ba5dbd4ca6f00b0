"""The walls round scratch files and threads, with no language policy. test_hosts.py runs this on other hosts too."""

import os
import threading

import pytest

from evalbot import Sandbox
from evalbot.protocol.messages import Evaluate
from tests.confine.test_walls import IMPORTS, assert_refused, public_folder, works_outside  # noqa: F401

pytestmark = pytest.mark.quick

MB = 1 << 20
LISTING = "import os; os.listdir('.'), [name for name in os.listdir('/tmp') if name.startswith('mine')]"


@pytest.fixture(scope="module")
def jail():
    with Sandbox(policy="kernel-only", scratch_mb=4, max_threads=4, time_limit=60) as box:
        yield box


@pytest.fixture(params=["one-off", "session", "channel"])
def run(request, jail):
    """Each kind of child gets its folder in its own way."""
    if request.param == "one-off":
        yield lambda code: jail.evaluate(IMPORTS + code)
    elif request.param == "session":
        with jail.session() as session:
            yield lambda code: session.run(IMPORTS + code)
    else:
        _, state = jail.advance(Evaluate("1"))
        yield lambda code: jail.send(Evaluate(IMPORTS + code, wants_data=True), state)
        state.close()


def test_files_are_real(run):
    code = """if True:
        import pathlib, shutil, sqlite3, tempfile
        with sqlite3.connect('a.db') as db:
            db.executescript('create table t(x); insert into t values (7)')
        with tempfile.TemporaryDirectory() as folder, open(shutil.copy2('a.db', folder), 'r+b') as file:
            with mmap.mmap(file.fileno(), 0) as mapped:
                mapped[:1] = b's'
            head = pathlib.Path(file.name).read_bytes()[:6]
        open(os.devnull, 'w').write('x')
    \nos.getcwd(), os.listdir(), head, sqlite3.connect('/sandbox/a.db').execute('select x from t').fetchone()"""
    assert run(code).data == ("/sandbox", ["a.db"], b"sQLite", (7,))


@pytest.mark.parametrize(
    "trace",
    [
        "open('a', 'w'); open('/tmp/mine', 'w')",
        "os.makedirs('a/b'); os.chmod('a', 0)",
        "open('a', 'w'); os.unlink('a')",
        "os.utime('.', (7, 7))",
        "os.chmod('/tmp', 0o700)",
    ],
)
@pytest.mark.parametrize("kept", [False, True], ids=["one-off", "channel"])
def test_nothing_is_shared_between_evaluations(jail, trace, kept):
    state = jail.advance(Evaluate("1"))[1] if kept else None
    look = LISTING.replace("; ", "; [(s.st_mode, s.st_mtime == 7) for s in map(os.stat, ['.', '/tmp'])], ")
    clean = jail.send(Evaluate(look), state).value
    assert clean.endswith("[], [])")
    for _ in range(3):
        jail.send(Evaluate(f"import os; {trace}"), state)
        assert [jail.send(Evaluate(look), state).value for _ in range(4)] == [clean] * 4
    if state:
        state.close()


def test_evaluations_that_overlap_are_apart(jail):
    with jail.session() as one, jail.session() as other:
        assert one.evaluate("open('a', 'w').close(); open('/tmp/mine', 'w').close()").ok
        assert other.evaluate(LISTING).data == jail.evaluate(LISTING).data == ([], [])
        assert one.evaluate(LISTING).data == (["a"], ["mine"])


@pytest.mark.parametrize(
    "fill",
    [
        "open('a', 'wb').write(bytes(5 << 20))",
        "for n in range(5): open(f'a{n}', 'wb').write(bytes(1 << 20))",
        "open('a', 'wb').write(bytes(3 << 20)); __import__('tempfile').TemporaryFile().write(bytes(3 << 20))",
        "held = []\nfor n in range(5): held.append(f := open('a', 'wb')); os.unlink('a'); f.write(bytes(1 << 20))",
        "for n in range(5000): os.mkdir(str(n))",
    ],
)
def test_size_and_count_are_bounded(run, fill, tmp_path):
    works_outside(fill, cwd=tmp_path)
    assert_refused(run(fill), "OSError: [Errno 28]", "OSError: [Errno 27]")


def test_room_that_is_given_back_can_be_used_again(run):
    assert run("for n in range(9): open('a', 'wb').write(bytes(3 << 20)); os.unlink('a')").ok


@pytest.mark.parametrize(
    "probe",
    [
        "open(LIBRARY, 'a')",
        "os.chmod(LIBRARY, os.stat(LIBRARY).st_mode)",
        "os.fchmod(os.open(LIBRARY, os.O_RDONLY), os.stat(LIBRARY).st_mode)",
        "os.utime(os.open(LIBRARY, os.O_RDONLY))",
        "os.link(LIBRARY, 'mine')",
        "open(LIBRARY + '.new', 'x')",
        "mmap.mmap(os.open(LIBRARY, os.O_RDWR), 0)",
    ],
)
def test_libraries_cannot_be_changed(public_folder, monkeypatch, probe):  # noqa: F811
    for name in "outside", "inside":
        os.mkdir(f"{public_folder}/{name}")
        os.chmod(f"{public_folder}/{name}", 0o777)
        with open(path := f"{public_folder}/{name}/__init__.py", "w") as file:
            file.write("x = 1")
        os.chmod(path, 0o666)
    works_outside(f"LIBRARY = '{public_folder}/outside/__init__.py'\n{probe}", cwd=public_folder)
    monkeypatch.syspath_prepend(public_folder)
    with Sandbox(policy="kernel-only", modules=["inside"], warm=False) as box:
        before = os.stat(path)
        assert box.evaluate(f"open({path!r}).read()").data == "x = 1"
        assert_refused(box.evaluate(f"{IMPORTS}LIBRARY = {path!r}\n{probe}"), "OSError", "PermissionError")
    assert os.stat(path).st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize("call", ["os.stat", "os.lstat", "os.readlink", "open", "os.listdir", "os.chdir", "os.unlink"])
def test_a_hosts_path_looks_the_same_whether_or_not_it_exists(run, call, tmp_path):
    probe = f"def seen(path):\n try: {call}(path)\n except OSError as e: return e.errno\n"
    (present := tmp_path / "present").touch()
    paths = [str(present), str(tmp_path / "absent"), f"../..{present}", f"/tmp/..{present}", f"{present}/x"]
    assert works_outside(f"{probe}print(len({{seen(path) for path in {paths[:2]}}}))") == "2\n"
    present.touch()
    assert run(f"{probe}{{seen(path) for path in {paths}}}").data == {2}


def test_no_guest_can_climb_out_of_its_root(run):
    climb = """if True:
        try:
            os.mkdir('inner'); os.chroot('inner'); os.chdir('../' * 9); os.chroot('.')
        except OSError:
            pass
    \nos.path.exists('/etc/passwd'), os.path.exists('/sandbox/inner')"""
    assert run(climb).data == (False, True)


@pytest.mark.parametrize(
    "leftover", ["open('a', 'w').close()", "f = open('/tmp/a', 'w'); import os; os.unlink('/tmp/a')"]
)
def test_a_kept_state_keeps_no_file(jail, leftover):
    result, state = jail.advance(Evaluate(leftover))
    assert (result.status, state) == ("rejected", None) and "file" in result.error


def test_a_kept_state_cannot_write_to_the_folder_that_it_had(jail):
    code = """if True:
        import os
        folder, wrote = os.open('.', os.O_RDONLY), []
        def write():
            try: os.open('a', os.O_CREAT | os.O_WRONLY, dir_fd=folder); wrote.append(True)
            except OSError: wrote.append(False)
        write(); os.close(folder + 1); os.unlink('a')
        os.register_at_fork(before=write)
    """
    result, state = jail.advance(Evaluate(code))
    assert result.ok, result
    assert jail.send(Evaluate("wrote[:2]"), state).value == "[True, False]"
    state.close()


def test_a_lock_on_a_library_is_seen_by_nobody_else(jail):
    import fcntl

    with jail.session() as session, open(os.__file__) as file:
        assert session.run(f"{IMPORTS}f = open(os.__file__); fcntl.flock(f, fcntl.LOCK_EX)").ok
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with open(os.__file__) as again, pytest.raises(BlockingIOError):  # as a real lock would have been
            fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)


START_THREADS = """if True:
    done, started = threading.Event(), 0
    try:
        for _ in range(40):
            threading.Thread(target=done.wait).start(); started += 1
    except RuntimeError:
        pass
    done.set()
"""
# Each new thread runs pause() for ever, on a stack of one page. No Python and no pthread is involved.
RAW_CLONES = """if True:
    libc, stacks, word = ctypes.CDLL(None), [], ctypes.c_long()
    libc.pthread_self.restype, started = ctypes.c_void_p, 0
    for _ in range(40):
        stacks.append(stack := ctypes.create_string_buffer(8192))
        top = ctypes.c_void_p(ctypes.addressof(stack) + 8000 & ~15)
        tls = ctypes.c_void_p(libc.pthread_self())
        started += libc.clone(libc.pause, top, 0x3D0F00, None, ctypes.byref(word), tls, ctypes.byref(word)) > 0
"""


@pytest.mark.parametrize("probe", [START_THREADS, RAW_CLONES], ids=["threading", "clone"])
def test_threads_are_bounded(run, probe):
    assert works_outside(f"{probe}print(started, flush=True); os._exit(0)") == "40\n"
    assert run(f"{probe}print(started, flush=True); os._exit(0)").output == "4\n"


def test_a_thread_that_ends_makes_room(run):
    code = "for n in range(30): t = threading.Thread(target=print, args=[n]); t.start(); t.join()"
    assert run(code).output.split() == [str(n) for n in range(30)]


def test_a_process_may_signal_itself_but_not_thaw_itself(run):
    code = "got = []; signal.signal(signal.SIGUSR1, lambda *_: got.append(1))\n"
    assert run(f"{code}signal.raise_signal(signal.SIGUSR1); os.kill(os.getpid(), signal.SIGUSR1); got").data == [1, 1]
    for probe in "os.kill(os.getpid(), signal.SIGCONT)", "os.kill(0, 0)", "os.kill(os.getppid(), 0)":
        works_outside(probe)
        assert_refused(run(probe))


def test_each_can_be_turned_off_in_the_kernel(tmp_path):
    with Sandbox(policy="kernel-only", warm=False, scratch_mb=0, max_threads=0) as box, box.session() as session:
        for probe in "open('a', 'w')", "os.mkdir('/tmp/mine')", "threading.Thread(target=int).start()":
            works_outside(probe.replace("/tmp/", ""), cwd=tmp_path)
            for evaluate in box.evaluate, session.run:
                assert_refused(evaluate(IMPORTS + probe), "PermissionError", "RuntimeError: can't start")
        assert box.evaluate("1", files={"a": b""}).status == "rejected"


def test_threads_that_call_at_once_get_their_own_answers():
    names = []
    with Sandbox(policy="kernel-only", host={"double": lambda n: names.append(threading.get_ident()) or n * 2}) as box:
        code = "from concurrent.futures import ThreadPoolExecutor as Pool; list(Pool(4).map(double, range(200)))"
        assert box.evaluate(code).data == list(range(0, 400, 2))
    assert set(names) == {threading.get_ident()}


def test_a_folder_that_is_used_again_carries_no_offset(jail):
    ask = "import ctypes, os; root = ctypes.CDLL(None).chroot(None); "
    first, second = (jail.advance(Evaluate("1"))[1] for _ in range(2))
    for _ in range(3):
        if jail.send(Evaluate(ask + "root < 0 or os.lseek(root, 12345, 0)"), first).value != "True":  # else a broker
            assert {jail.send(Evaluate(ask + "os.lseek(root, 0, 1)"), second).value for _ in range(4)} == {"0"}


def test_listing_a_shared_folder_leaves_no_trace():
    with Sandbox(warm=False) as box:
        look = "import os; os.stat('/dev').st_atime_ns"
        before = box.evaluate(look).data
        assert "null" in box.evaluate("import os, time; time.sleep(0.02); os.listdir('/dev')").data
        assert box.evaluate(look).data == before


def test_a_guest_can_queue_few_signals(jail):
    assert jail.evaluate("import resource; resource.getrlimit(resource.RLIMIT_SIGPENDING)[1] <= 1024").data
