"""The walls hold for every kind of user and host, and where they cannot be built, nothing is evaluated."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from evalbot.confine import hosts
from tests.ordinary_user import IS_ROOT, as_ordinary_user
from tests.support import EVALBOT, PYEVAL, ROOT, need

WALLS = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "tests/confine/test_walls.py"]
WALLS += ["tests/confine/test_scratch.py", "tests/confine/test_libraries.py"]
WHO = "import os; os.getuid(), os.path.exists('/etc/passwd')"

as_root = pytest.mark.skipif(not IS_ROOT, reason="needs root")


def without(missing, *command):
    return [sys.executable, "-m", "tests.confine.host_without", missing, *command] if missing else list(command)


def run(command, status=0, input=""):
    done = subprocess.run(command, cwd=ROOT, input=input, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("missing", ["", "namespaces", "mounts", "landlock"])
def test_an_ordinary_user(missing):
    run(as_ordinary_user(*without(missing, *WALLS)))
    seen = run(as_ordinary_user(*without(missing, PYEVAL, "--policy", "kernel-only", "-e", WHO)))
    assert seen.endswith(", False)\n")


@as_root
@pytest.mark.parametrize("missing", ["namespaces", "landlock"])
def test_root(missing):
    run(without(missing, *WALLS))


@as_root
def test_an_ordinary_users_broker():
    run(as_ordinary_user(*WALLS[:-2], "tests/confine/test_broker.py", "-m", "not as_root"))


@as_root
def test_root_becomes_nobody():
    assert run([PYEVAL, "--policy", "kernel-only", "-e", WHO]) == "(65534, False)\n"


@pytest.fixture(scope="module")
def private_library(tmp_path_factory):
    """A command prefix under which only root can read the standard library."""
    library, copy = sysconfig.get_path("stdlib"), tmp_path_factory.mktemp("private") / "library"
    shutil.copytree(library, copy, ignore=shutil.ignore_patterns("test", "site-packages", "config-*", "*.opt-?.pyc"))
    run(["chmod", "-R", "go-rwx", copy])
    yield [need("unshare"), "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', copy, library]
    shutil.rmtree(copy)


@as_root
@pytest.mark.parametrize("missing", ["", "namespaces"])
def test_root_with_an_interpreter_that_only_root_can_read(private_library, missing):
    run([*private_library, *without(missing, *WALLS)])


NAMESPACES = """if True:
    import evalbot, os
    from tests.sandbox.processes import base_pid
    with evalbot.Sandbox(warm=False) as box:
        pids = os.getpid(), box._supervisor.base().origin.session, base_pid(box)
        for kind in "user", "mnt", "net", "pid_for_children":
            assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in pids}) == 1, kind
        print(box.evaluate("6 * 7").value, box.layers()["namespaces"])
"""


@pytest.mark.parametrize("step", ["unshare", "sethostname", "mount", "pivot_root", "umount2", "setns", "mount_setattr"])
def test_a_refusal_at_any_step_leaves_the_keeper_untouched(step):
    said = run(as_ordinary_user(*without(step, sys.executable, "-c", NAMESPACES)))
    assert said.startswith("42 ") and step in said


def test_ubuntu_which_confines_whoever_enters_a_user_namespace():
    assert run(as_ordinary_user(*without("apparmor", sys.executable, "-c", NAMESPACES))).startswith("42 ")


@pytest.mark.parametrize(
    ("missing", "reason"),
    [
        ("namespaces,landlock", "CONFIG_SECURITY_LANDLOCK"),
        ("namespaces,landlock-turned-on", "lsm="),
        ("namespaces,landlock-enforced", "does not enforce"),
        ("seccomp", "seccomp"),
        ("seccomp-enforced", "does not enforce"),
        ("memory-limit", "would not hold"),
    ],
)
def test_without_a_wall_it_refuses(missing, reason):
    assert_refuses(lambda *command: without(missing, *command), reason)


def assert_refuses(host, reason):
    said = run(host(PYEVAL, "--policy", "kernel-only", "-e", "print(6 * 7)"), status=3)
    assert reason in said and "42" not in said
    assert reason in run(host(EVALBOT, "run"), status=3)
    said = run(host(EVALBOT, "doctor"), status=1)
    assert "FAILED" in said and reason in said


@as_root
def test_gvisor_is_named(tmp_path):
    runsc = [need("runsc"), "--root", tmp_path, "--network=none", "--ignore-cgroups", "do"]
    assert_refuses(lambda *command: [*runsc, *command], "this is gVisor")


def test_an_old_kernel_is_named():
    assert_refuses(lambda *command: without("close_range", need("setarch"), "--uname-2.6", *command), "upgrade to 5.13")


def test_an_old_libseccomp_is_named(tmp_path):
    """A stand-in that knows only its version."""
    source = "unsigned *seccomp_version(void) { static unsigned v[] = {2, 4, 4}; return v; }"
    library = tmp_path / "libseccomp.so.2"
    subprocess.run([need("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    assert_refuses(lambda *command: ["env", f"LD_LIBRARY_PATH={tmp_path}", *command], "libseccomp 2.4 is too old")


def test_hosts_that_cannot_be_had_here_are_named_by_what_they_report(monkeypatch):
    assert hosts.unsupported() is None and "WSL" not in hosts.without_listener()
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(["Linux", "", "6.6.87.2-microsoft-standard-WSL2", "", ""]))
    assert "networkingMode=nat" in hosts.without_listener()
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(["Linux", "", "4.19.0-gvisor", "", ""]))
    assert "gVisor" in hosts.unsupported()
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    assert "32-bit" in hosts.unsupported()


def test_without_a_listener_only_kept_states_are_refused(tmp_path):
    assert run(without("listener", PYEVAL, "-e", "6 * 7")) == "42\n"
    file = tmp_path / "definitions.py"
    assert "user notification" in run(without("listener", PYEVAL, "-l", file, "--define", "-e", "x = 1"), status=3)
    assert not os.path.exists(file)
    assert "missing  sessions and definitions" in run(without("listener", EVALBOT, "doctor"))
    refusal, answer, warning = run(without("listener", EVALBOT, "run"), input="@let x = 1\n> 6 * 7\n").splitlines()
    assert answer == "42" and "listener is taken" in refusal and "listener is taken" in warning


def test_the_doctor_names_a_missing_layer():
    assert "ok       namespaces" in run([EVALBOT, "doctor"])
    assert "missing  namespaces" in run(without("namespaces", EVALBOT, "doctor"))
    assert "ok       scratch files" in run(without("namespaces", EVALBOT, "doctor"))
    assert "missing  scratch files" in run(without("namespaces,listener", EVALBOT, "doctor"))
    assert "missing  Landlock: the kernel was built without" in run(without("landlock", EVALBOT, "doctor"))


def test_the_doctor_builds_what_the_config_says(tmp_path):
    (config := tmp_path / "config.yaml").write_text("sandbox: {memory_limit_mb: 40, prelude: 'x = 1'}")
    assert "can be evaluated safely" in run([EVALBOT, "doctor", "--config", config])
    config.write_text("sandbox: {prelude: '1 / 0'}")
    assert "FAILED   the prelude failed" in run([EVALBOT, "doctor", "--config", config], status=1)
    config.write_text("sandbox: {time_limit: soon}")
    assert "time_limit" in run([EVALBOT, "doctor", "--config", config], status=2)
