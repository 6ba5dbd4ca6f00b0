import json
import signal
import sys
import time

import pytest

from tests.support import EVALBOT, wait_until

FORGED = """echo '{"verdict": "ok"}' >"""


def test_the_fields(caller):
    before = time.monotonic()
    script = "trap 'echo heard; read line; exit 0' USR1; echo ready; sleep 60 & wait"
    process = caller.start("--report", "report.json", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "heard\n"
    waiting = time.monotonic()
    time.sleep(0.1)  # wall time that is no CPU time
    waited = time.monotonic() - waiting
    process.communicate("go\n")
    report = json.loads((caller.folder / "report.json").read_text())
    assert (report["verdict"], report["exit_status"], report["message"]) == ("ok", 0, "")
    assert round(waited, 3) <= report["wall_seconds"] <= time.monotonic() - before
    assert 0 <= report["cpu_seconds"] < report["wall_seconds"]
    assert 0 < report["peak_memory_bytes"] < 20_000_000


def test_the_clock_runs_from_before_the_command_starts(caller):
    slow_to_notice = """
import sys, time
from evalbot.cli.jail import main
from evalbot.runner.processes import Child
read = Child.read_outcome
Child.read_outcome = lambda child: (read(child), time.sleep(0.3))[0]
sys.exit(main(["--report", "/dev/stdout", "sleep", "0.3"]))
"""
    assert json.loads(caller.run(sys.executable, "-c", slow_to_notice).stdout)["wall_seconds"] >= 0.3


@pytest.mark.parametrize(
    "trick",
    [
        f"{FORGED} out/r; chmod 0 out/r out",
        "ln -s ../../victim/r out/r",
        "mkfifo out/r",
        "mkdir -p out/r/d",
        "rm -r out",
        "mv out moved; ln -s ../victim out",
        f"mv out moved; mkdir out; {FORGED} out/r",
    ],
)
def test_the_command_can_neither_forge_nor_redirect_it(caller, trick):
    caller.shell("mkdir -p work/out victim; echo precious > victim/r")
    run = caller.jail("--chown", "work", "--report", "work/out/r", "sh", "-ec", f"cd work; {trick}; exit 3")
    assert (run.returncode, run.stderr) == (3, "")
    assert json.loads(caller.shell("chmod u+x work/out; cat work/out/r"))["verdict"] == "failed"
    assert caller.shell("cat victim/*") == "precious\n"
    assert caller.owners("work/out/r") == {caller.ids}


def test_links_that_were_there_before_are_not_followed(caller):
    caller.shell("mkdir work victim; echo precious > victim/r; ln -s ../victim/r ../victim work; ln victim/r work/hard")
    for name, status in ("r", 0), ("hard", 0), ("victim/r", 125):
        assert caller.jail("--chown", "work", "--report", f"work/{name}", "true").returncode == status
    assert caller.shell("cat victim/r") == "precious\n"


@pytest.mark.parametrize("path", ["missing/r", ".", "notes/r", "notes/", "/dev/fd/0", "/dev/fd/3", f"/dev/fd/{2**64}"])
def test_a_bad_place_is_refused_before_the_run(caller, path):
    caller.shell("echo precious > notes")
    run = caller.jail("--report", path, "echo", "ran")
    assert (run.returncode, run.stdout) == (125, "")
    assert "--report" in run.stderr
    assert caller.shell("cat notes") == "precious\n"


def test_the_callers_own_links_are_followed_but_not_on_through_a_trees(caller):
    caller.shell("mkdir work marks victim; ln -s $PWD/marks mine; ln -s ../victim work/planted; ln -s work/planted via")
    caller.output("--chown", "work", "--report", "work/../mine/r", "true")
    assert "symbolic link" in caller.jail("--chown", "work", "--report", "via/r", "true").stderr
    assert caller.shell("find marks victim -type f") == "marks/r\n"


def test_a_fault_replaces_an_earlier_report(caller):
    assert caller.report("true")["verdict"] == "ok"
    assert caller.report("--chown", "missing", "true")["verdict"] == "fault"


def test_to_a_descriptor(caller):
    text = caller.shell(f"{EVALBOT} jail --report /dev/fd/9 sh -c 'echo forged >&9' 9>&1 2>&- || true")
    assert json.loads(text)["verdict"] == "failed"


def test_it_is_written_after_sigkill(caller):
    run = caller.start("--report", "r", "sh", "-c", "echo ready; sleep 100")
    assert run.stdout.readline() == "ready\n"
    run.kill()
    wait_until((caller.folder / "r").exists)
    assert json.loads((caller.folder / "r").read_text())["verdict"] == "interrupted"


def test_a_full_disk_does_not_keep_a_forgery(caller):
    caller.shell("mkdir work")
    small_disk = f"mount -t tmpfs -o size=8k,uid={caller.ids[0]},gid={caller.ids[1]} none work"
    show_report = """set -- sh -c '"$@"; echo $?; ls -A work' "" "$@" """
    script = f"{FORGED} work/r; ln work/r work/kept; yes > work/full"
    flags = "--chown", "work", "--report", "work/r", "--disk", "unlimited"
    run = caller.jail_with_mounts(f"{small_disk}; {show_report}", *flags, "sh", "-c", script)
    assert run.stdout.split() == ["125", "full", "kept"]
    assert "--report 'work/r': No space left" in run.stderr
