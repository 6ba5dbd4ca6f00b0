import os
import shutil
import sys

import pytest

from tests.runner.conftest import PYTHON, assert_stopped, public_folder
from tests.support import EVALBOT

pytestmark = pytest.mark.quick

ULIMITS = "bash", "-c", "for flag in c f m n s t u; do ulimit -$flag; done"


def test_the_defaults(caller):
    assert caller.output(*ULIMITS).split() == ["0", "8000", "1048576", "256", "31250", "60", "128"]


def test_flags_take_the_units_of_bash(caller):
    flags = "-c", "0", "-f", "unlimited", "-m", "5000", "-n", "30", "-s", "4000", "-t", "5", "-u", "6"
    assert caller.output(*flags, *ULIMITS).split() == list(flags[1::2])


def test_limits_cannot_be_raised(caller):
    assert caller.jail("bash", "-c", "ulimit -u 129 || ulimit -n 257 || ulimit -f 8001").returncode == 1


def test_processes_are_counted_for_each_run(caller):
    neighbour = caller.start("sh", "-c", "for i in 1 2 3 4 5 6; do sleep 60 & done; echo ready; wait")
    assert neighbour.stdout.readline() == "ready\n"
    run = caller.jail("-u", "5", "sh", "-c", "for i in 1 2 3 4 5 6 7 8; do sleep 60 & echo $i; done")
    assert run.stdout.split() == ["1", "2", "3", "4"]


@pytest.mark.parametrize(("flags", "most"), [([], 128), (["-u", "10"], 10)])
def test_a_runaway_forker_is_stopped(caller, probe, flags, most):
    dots = caller.output(*flags, "--read", probe, "bash", "-c", f"exec wc -c < <(exec {probe} fork 9)")
    assert int(dots) == most - 1


@pytest.mark.parametrize(
    "how", ["touch 150", "hold 150", "hold-in-children 40", "hold-in-thread 60", "hold-shared 150", "hold-system-v 150"]
)
def test_memory_is_limited_over_the_run(caller, probe, how):
    report = caller.report("-m", "100000", probe, *how.split())
    assert_stopped(report, "memory", "-m")
    assert report["peak_memory_bytes"] > 100_000_000


def test_files_in_memory_count(caller):
    script = "for f in /tmp/$$a /var/tmp/$$b /dev/shm/c; do head -c 8000000 /dev/zero > $f; done; sleep 30"
    assert_stopped(caller.report("-m", "20000", "sh", "-c", script), "memory", "-m")


def test_growth_of_a_tree_in_memory_counts(caller):
    folder = public_folder("/dev/shm")
    try:
        os.chown(folder, *caller.ids)
        caller.shell(f"head -c 30000000 /dev/zero > {folder}/old")
        flags = "-m", "20000", "--chown", folder, "sh", "-c"
        assert caller.report(*flags, f"echo > {folder}/small; sleep 0.1")["verdict"] == "ok"
        script = f"for f in a b c; do head -c 8000000 /dev/zero > {folder}/$f; done; sleep 30"
        assert_stopped(caller.report(*flags, script), "memory", "-m")
    finally:
        shutil.rmtree(folder)


def test_memory_shared_by_forks_counts_once(caller, probe):
    report = caller.report("-m", "100000", probe, "share-by-fork", "70")
    assert report["verdict"] == "ok"
    assert 70 << 20 < report["peak_memory_bytes"] < 90 << 20


def test_more_memory_can_be_allowed(caller, probe):
    assert caller.report("-m", "200000", probe, "touch", "150")["verdict"] == "ok"


@pytest.mark.parametrize("script", ["while :; do :; done", "{probe} spin-in-turns 0", "{probe} spin-in-turns 1"])
def test_cpu_time_is_limited_over_the_run(caller, probe, script):
    report = caller.report("-t", "1", "--read", probe, "sh", "-c", script.format(probe=probe))
    assert_stopped(report, "cpu_time", "-t")
    assert 1 <= report["cpu_seconds"] < 3


def test_wall_time(caller):
    report = caller.report("--wall-time", "0.3", "sleep", "100")
    assert_stopped(report, "wall_time", "--wall-time")
    assert 0.3 <= report["wall_seconds"] < 100


def test_file_size(caller):
    caller.shell("mkdir work")
    assert_stopped(caller.report("-f", "2", "--chown", "work", "sh", "-c", "exec yes > work/y"), "file_size", "-f")
    assert (caller.folder / "work/y").stat().st_size == 2048
    assert caller.owners("work") == {caller.ids}


@pytest.mark.parametrize(
    "program",
    [
        "open('work/f', 'w').write('x' * 9000)",
        "open('work/f', 'w').truncate(9000)",
        "import tempfile; tempfile.TemporaryFile(buffering=0).writelines([bytes(1000)] * 9)",
    ],
)
def test_python_meets_the_file_size_limit(caller, program):
    caller.shell("mkdir work")
    assert caller.report("--chown", "work", PYTHON, "-c", program)["verdict"] == "ok"
    assert_stopped(caller.report("-f", "2", "--chown", "work", PYTHON, "-c", program), "file_size", "-f")


@pytest.mark.parametrize("script", ["yes > work/f; exit $?", "yes > /tmp/f || exit 2", "yes || exit 2"])
def test_a_child_meets_the_file_size_limit(caller, script):
    run = caller.shell(f"mkdir work; {EVALBOT} jail -f 2 --chown work sh -c '{script}' 2>&1 > out || echo $?")
    assert run.endswith("stopped by the file size limit of 2,048 bytes (-f)\n153\n")


@pytest.mark.parametrize("script", ["exit 153", "exit 137", "kill -XFSZ $$", "echo > work/new; exit 153"])
def test_no_limit_is_reported_unless_it_was_met(caller, script):
    caller.shell("mkdir work; head -c 2048 /dev/zero > work/old")
    assert caller.report("-f", "2", "--chown", "work", "sh", "-c", script)["verdict"] == "failed"


@pytest.mark.parametrize(
    ("flags", "verdict", "program"),
    [
        ("-t 1", "cpu_time", "while True: pass"),
        ("--wall-time 3", "wall_time", "import time; time.sleep(60)"),
        ("-m 50000", "memory", "import time; kept = b'x' * 100_000_000; time.sleep(60)"),
        ("-f 1", "file_size", "open('/tmp/f', 'w').write('x' * 9000)"),
        ("--disk 100", "disk", "import time; open('/tmp/f', 'w').write('x' * 900_000); time.sleep(60)"),
    ],
)
def test_what_python_printed_before_a_limit_is_kept(caller, flags, verdict, program):
    report = caller.report(*flags.split(), PYTHON, "-c", f"print('so far', end='')\n{program}")
    assert (report["verdict"], report["stdout"]) == (verdict, "so far")


def test_a_large_launcher_is_not_charged_to_the_command(caller):
    large = "import sys; from evalbot.cli.jail import main; ballast = b'x' * 120_000_000; sys.exit(main(sys.argv[1:]))"
    assert caller.run(sys.executable, "-c", large, "-m", "100000", "true").returncode == 0
