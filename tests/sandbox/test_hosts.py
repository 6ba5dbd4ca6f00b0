"""The walls hold for every kind of user and host, and where they cannot be built, nothing is evaluated."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.ordinary_user import IS_ROOT, as_ordinary_user
from tests.support import EVALBOT, PYEVAL, ROOT, need

WALLS = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "tests/sandbox/test_walls.py"]
WHO = "import os; os.getuid(), os.path.exists('/etc/passwd')"

as_root = pytest.mark.skipif(not IS_ROOT, reason="needs root")


def without(missing, *command):
    return [sys.executable, "-m", "tests.sandbox.host_without", missing, *command] if missing else list(command)


def run(command, status=0):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("missing", ["", "namespaces", "mounts", "landlock"])
def test_an_ordinary_user(missing):
    run(as_ordinary_user(*without(missing, *WALLS)))
    sees_host_paths = missing in ("namespaces", "mounts")
    seen = run(as_ordinary_user(*without(missing, PYEVAL, "--policy", "kernel-only", "-e", WHO)))
    assert seen.endswith(f", {sees_host_paths})\n")


@as_root
@pytest.mark.parametrize("missing", ["namespaces", "landlock"])
def test_root(missing):
    run(without(missing, *WALLS))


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


@pytest.mark.parametrize(("missing", "reason"), [("namespaces,landlock", "Landlock"), ("seccomp", "seccomp")])
def test_without_a_wall_it_refuses(missing, reason):
    said = run(without(missing, PYEVAL, "--policy", "kernel-only", "-e", "print(6 * 7)"), status=3)
    assert reason in said and "42" not in said
    assert "FAILED" in run(without(missing, EVALBOT, "doctor"), status=1)


def test_without_a_listener_only_kept_states_are_refused(tmp_path):
    assert run(without("listener", PYEVAL, "-e", "6 * 7")) == "42\n"
    file = tmp_path / "definitions.py"
    assert "user notification" in run(without("listener", PYEVAL, "-l", file, "--define", "-e", "x = 1"), status=3)
    assert not os.path.exists(file)
    assert "missing  sessions and definitions" in run(without("listener", EVALBOT, "doctor"))


def test_the_doctor_names_a_missing_layer():
    assert "ok       namespaces" in run([EVALBOT, "doctor"])
    assert "missing  namespaces" in run(without("namespaces", EVALBOT, "doctor"))
