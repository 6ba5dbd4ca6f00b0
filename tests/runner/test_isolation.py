"""What a run can reach: files, the network, processes and the kernel."""

import contextlib
import os
import select
import socket
from pathlib import Path

import pytest

from tests.runner.conftest import need_root
from tests.support import wait_until

pytestmark = pytest.mark.quick


def processes_with(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if path.read_bytes() == f"sleep\0{word}\0".encode():
                found.append(int(path.parent.name))
    return found


def unique_seconds():
    return f"60.{int.from_bytes(os.urandom(6))}"


def test_only_public_files_are_in_reach(caller):
    caller.shell("echo public > public; echo private > private; chmod 660 private")
    run = caller.jail("sh", "-c", f"cat {caller.folder}/public private; echo x >> public; rm -f public; touch new")
    assert run.stdout == "public\n"
    assert (run.stderr.count("Permission denied"), run.stderr.count("Read-only")) in ((1, 3), (2, 2))


def test_scratch_files_end_with_the_run(caller):
    paths = [f"{folder}/{caller.folder.name}-new" for folder in ("/tmp", "/var/tmp", "/dev/shm")]
    assert caller.output("sh", "-c", 'touch "$@" && ls "$@"', "", *paths).split() == sorted(paths)
    assert not any(map(os.path.exists, paths))


def test_hide(caller):
    caller.shell("mkdir -p a/b work/answers; echo secret | tee a/b/c file work/answers/1 > shown")
    script = "cat a/b/c file work/answers/1; ls a; mv work/answers work/x; ls work; cat shown"
    flags = "--hide", "a", "--hide", "file", "--hide", "work/answers", "--chown", "work"
    assert caller.jail(*flags, "sh", "-c", script).stdout == "answers\nsecret\n"


def test_a_run_cannot_move_what_is_hidden_into_the_next_ones_sight(caller):
    caller.shell("mkdir -p work/tests/answers; echo secret > work/tests/answers/1")
    flags = "--chown", "work", "--hide", "work/tests/answers", "sh", "-c"
    caller.output(*flags, "cd work; mv tests moved 2>&-; mkdir -p tests/answers; touch tests/made")
    assert caller.jail(*flags, "grep -r secret work; ls work/tests").stdout == "answers\nmade\n"


@pytest.mark.parametrize("flag", ["--hide-home-directories", "--hide_home_directories"])
def test_hide_home_directories(caller, flag):
    for flags, listing in ([], "ada\n"), ([flag], ""):
        run = caller.jail_with_mounts(
            "mount -t tmpfs none /home; mkdir /home/ada", *flags, "--public-files", "ls", "/home"
        )
        assert (run.returncode, run.stdout) == (0, listing)


@pytest.mark.parametrize("hidden", [False, True])
def test_working_directory_beneath_a_closed_folder(caller, hidden):
    caller.shell(f"mkdir -m {755 if hidden else 700} home; mkdir home/work; echo a > home/work/a; echo b > home/b")
    work, flags = caller.folder / "home/work", ["--hide", caller.folder / "home"] * hidden
    script = "pwd; cat a $PWD/a ../b /proc/self/cwd/../b"
    assert caller.jail(*flags, "sh", "-c", script, cwd=work).stdout == f"{work}\n"
    assert caller.output(*flags, "ls", cwd=work) == ""
    assert caller.jail(*flags, "--chown", ".", "sh", "-c", script, cwd=work).stdout == f"{work}\na\na\n"


def test_working_directory_that_the_caller_could_not_reach_by_name(ordinary):
    need_root()
    ordinary.shell("mkdir -p closed/work")
    os.chown(ordinary.folder / "closed", 0, 0)
    (ordinary.folder / "closed").chmod(0o700)
    ordinary.output("--chown", ".", "sh", "-c", "touch $PWD/made", cwd=ordinary.folder / "closed/work")
    assert (ordinary.folder / "closed/work/made").stat().st_uid == ordinary.ids[0]


def test_the_network_must_be_asked_for(caller, probe):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert caller.output(probe, "tcp", port) == "connect ECONNREFUSED\n"
        assert caller.output(probe, "tcp", port, "to itself") == "connect done\n"
        assert not select.select([server], [], [], 0)[0]
        assert caller.output("--allow-network-access", probe, "tcp", port) == "connect done\n"


def test_runs_cannot_touch_each_other(caller, probe):
    caller.shell("mkdir -m 700 first; echo answer > first/work")
    seconds = unique_seconds()
    first = caller.start("--chown", "first", "sh", "-c", f"sleep {seconds} & echo ready; read x; kill $! && echo alive")
    assert first.stdout.readline() == "ready\n"
    (pid,) = wait_until(lambda: processes_with(seconds))
    run = caller.jail("--read", probe, "sh", "-c", f"{probe} trace {pid}; cat first/work; echo /proc/[0-9]*")
    assert run.stdout == "signal ESRCH\ntrace ESRCH\n/proc/2\n"
    assert first.communicate("\n")[0] == "alive\n"


def test_process_1_is_out_of_reach(caller, probe):
    assert caller.output(probe, "trace", "1") == "signal EPERM\ntrace EPERM\n"


def test_no_process_outlives_the_run(caller):
    seconds = unique_seconds()
    run = caller.start("sh", "-c", f"(setsid sleep {seconds} <&- >&- 2>&- &); read x")
    wait_until(lambda: processes_with(seconds))
    run.communicate("\n")
    assert processes_with(seconds) == []


def test_risky_interfaces_are_closed(caller, probe):
    answers = dict(map(str.split, caller.output(probe, "risky").splitlines()))
    assert len(answers) == 14
    assert set(answers.values()) == {"ENOSYS"}


def test_it_has_no_privilege_and_can_gain_none(caller):
    status = dict(line.split(":\t", 1) for line in caller.output("cat", "/proc/self/status").splitlines())
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")
