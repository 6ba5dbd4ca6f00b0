"""--disk. Each program writes a bounded amount, even if no limit holds."""

import subprocess

import pytest

from tests.runner.conftest import PYTHON, assert_stopped
from tests.support import EVALBOT

pytestmark = pytest.mark.quick

AT_WORK = "--chown", "work", "sh", "-c"
PLACES = "work", "/tmp", "/var/tmp", "/run/lock", "/dev/shm"


def fill(place, megabytes):
    return f"for n in $(seq {megabytes}); do head -c 1048576 /dev/zero > {place}/$$-$n; done"


def kibibytes(caller):
    return int(caller.shell("du -sk work").split()[0])


@pytest.mark.parametrize("place", PLACES)
def test_size(caller, place):
    caller.shell("mkdir work")
    assert caller.report("--disk", "5000", *AT_WORK, fill(place, 4))["verdict"] == "ok"
    assert_stopped(caller.report("--disk", "5000", *AT_WORK, f"{fill(place, 30)}; sleep 60"), "disk", "--disk")
    assert kibibytes(caller) < 4200 + 5000
    assert caller.owners("work") == {caller.ids}


@pytest.mark.parametrize("place", PLACES[:2])
@pytest.mark.parametrize("make", ["touch $(seq 400)", "mkdir $(seq 400)", "touch f; seq 400 | xargs -n 1 ln f"])
def test_count(caller, place, make):
    caller.shell("mkdir work")
    report = caller.report("--disk", "4000", *AT_WORK, f"cd {place}; {make}")
    assert_stopped(report, "disk", "--disk")
    assert "256 files" in report["message"]


def test_the_default(caller):
    caller.shell("mkdir work")
    report = caller.report(*AT_WORK, fill("work", 400))
    assert_stopped(report, "disk", "--disk")
    assert 250 << 10 < kibibytes(caller) < 257 << 10


def test_all_places_add_up(caller):
    caller.shell("mkdir work other")
    script = "; ".join([*(fill(place, 1) for place in (*PLACES, "other")), "head -c 1048576 /dev/zero"])
    for limit, status in (7500, 0), (7000, 137):
        words = f"--disk {limit} --chown other --chown work sh -c '{script}'"
        assert caller.run("sh", "-c", f"rm -f work/* other/*; {EVALBOT} jail {words} > work/out").returncode == status


def test_what_was_there_or_is_deleted_again_does_not_count(caller):
    caller.shell(f"mkdir work; {fill('work', 8)}; cd work; touch $(seq 400)")
    script = f"for round in $(seq 10); do {fill('work', 2)}; rm work/$$-*; done"
    assert caller.report("--disk", "3000", *AT_WORK, script)["verdict"] == "ok"


def test_nor_does_what_others_write(caller):
    caller.shell("mkdir work other")
    run = caller.start("--disk", "1000", *AT_WORK, "sleep 60 & kill -STOP $!; echo ready; read x; cat /proc/$!/stat")
    assert run.stdout.readline() == "ready\n"
    caller.shell(f"{fill('other', 20)}; sleep 0.2")
    assert run.communicate("\n")[0].split()[2] == "T"  # what it had stopped itself is not resumed
    assert run.returncode == 0


@pytest.mark.parametrize(
    "program",
    [
        "for n in range(9): kept.append(tempfile.TemporaryFile(dir='work')); kept[-1].write(bytes(1 << 20))",
        "for n in range(9): os.posix_fallocate(os.open(f'work/{n}', os.O_RDWR | os.O_CREAT), 0, 1 << 20)",
        "os.mkdir('work/d'); kept = [open(f'work/d/{n}', 'wb') for n in range(9)]; os.chmod('work/d', 0)\n"
        "for file in kept: file.write(bytes(1 << 20))",
        "for n in range(9): open(f'work/old{n}', 'ab').write(bytes(1 << 20))",
    ],
)
def test_other_ways_to_take_space(caller, program):
    caller.shell("mkdir work; touch work/old{0..8}")
    program = f"import os, tempfile, time; kept = []\n{program}\ntime.sleep(60)"
    assert_stopped(caller.report("--disk", "5000", "--chown", "work", PYTHON, "-c", program), "disk", "--disk")


def test_space_cannot_be_reserved_past_the_limits(caller):
    script = "touch work/f; fallocate --keep-size -l 50M work/f"
    caller.shell(f"mkdir work; {script}")
    assert kibibytes(caller) > 50_000
    caller.shell("rm work/f")
    assert caller.report(*AT_WORK, script)["verdict"] == "failed"
    assert kibibytes(caller) < 100


def test_a_mount_in_the_tree_is_no_place_to_write(caller):
    caller.shell("mkdir -p work/mounted")
    prepare = "mount -t tmpfs -o mode=777 none work/mounted; touch work/mounted/outside"
    assert "Read-only" in caller.jail_with_mounts(prepare, *AT_WORK, "touch work/mounted/f").stderr


@pytest.mark.parametrize(
    ("move", "kept"), [("true", "notes"), ("mv notes moved", "moved"), ("cp notes copy; rm notes", "copy")]
)
def test_nothing_of_the_callers_is_removed(caller, move, kept):
    caller.shell("mkdir work; echo precious > work/notes")
    script = f"cd work; echo early > result; sleep 0.05; {move}; head -c 7000000 /dev/zero >> {kept}"
    assert_stopped(caller.report("--disk", "5000", *AT_WORK, script), "disk", "--disk")
    assert caller.shell(f"head -n 1 work/{kept}") == "precious\n"


@pytest.mark.parametrize(("room", "hog"), [("size=40m", fill("work", 60)), ("nr_inodes=500", "touch work/{1..900}")])
def test_a_run_leaves_room_on_a_small_disk(caller, room, hog):
    caller.shell("mkdir work")
    small_disk = f"mount -t tmpfs -o {room},uid={caller.ids[0]},gid={caller.ids[1]} none work"
    then = f"""set -- sh -c '"$@"; cut -c 1-18 work/r; {fill("work", 10)} && echo room' "" "$@" """
    flags = "--chown", "work", "--report", "work/r"
    run = caller.jail_with_mounts(f"{small_disk}; {then}", *flags, "bash", "-c", hog)
    assert run.stdout == '{"verdict": "disk"\nroom\n'


def test_sigkill_during_a_flood_loses_nothing(caller):
    caller.shell("mkdir work; echo precious > work/notes")
    run = caller.start("--disk", "20000", *AT_WORK, f"echo ready; {fill('work', 100)}")
    assert run.stdout.readline() == "ready\n"
    run.kill()
    run.communicate()
    assert subprocess.check_output(["cat", caller.folder / "work/notes"]) == b"precious\n"
    assert caller.owners("work") == {caller.ids}
