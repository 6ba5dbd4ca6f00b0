import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from tests import ordinary_user
from tests.runner.conftest import need_root
from tests.support import EVALBOT, need

AT_WORK = "--chown", "work", "sh", "-c"


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


def test_the_tree_is_the_commands_and_comes_back(caller):
    caller.shell("mkdir -m 700 work; echo old > work/old; chmod 600 work/old; echo single > single")
    script = "cd work; cat old; mkdir d; mv old d; mkfifo d/f; ln -s /nowhere d/l; ln d/old hard; echo new > ../single"
    assert caller.output("--chown", "single", "--chown", "work/old", *AT_WORK, script) == "old\n"
    assert caller.owners(".") == {caller.ids}
    assert caller.shell("cat work/hard single") == "old\nnew\n"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_comes_back_after_a_signal(caller, send, number):
    caller.shell("mkdir work")
    run = caller.start(*AT_WORK, "mkdir work/d; touch work/d/f; echo ready; exec sleep 100")
    assert run.stdout.readline() == "ready\n"
    assert caller.ids not in caller.owners("work")
    send(run.pid, number)
    assert run.communicate() == ("", "")
    assert run.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert caller.owners("work") == {caller.ids}


def test_a_command_that_ignores_the_signal_and_keeps_writing(caller):
    caller.shell("mkdir work")
    script = "trap '' INT; cd work; echo ready; while :; do mkdir a; touch a/f; mv a b; rm -r b; done"
    run = caller.start(*AT_WORK, script)
    assert run.stdout.readline() == "ready\n"
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert caller.owners("work") == {caller.ids}


def test_the_next_run_recovers_a_tree_that_was_never_handed_back(caller):
    caller.shell("mkdir -m 700 work")
    run = caller.start(*AT_WORK, "touch work/f; echo ready; exec sleep 100")
    assert run.stdout.readline() == "ready\n"
    monitor = int(Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text())
    os.killpg(monitor, signal.SIGKILL)
    assert "killed" in run.communicate()[1]
    assert run.returncode == 125
    assert caller.ids not in caller.owners("work")
    caller.output(*AT_WORK, "echo again > work/f")
    assert caller.owners("work") == {caller.ids}


def test_no_symbolic_link_is_followed(caller):
    caller.shell("mkdir -m 700 work private private/d; echo secret > private/f; ln -s ../private ../private/f work")
    before = [(caller.folder / name).stat().st_ctime_ns for name in ("private", "private/f")]
    assert caller.jail(*AT_WORK, "cat work/f work/private/f; ln -s ../private work/new").stdout == ""
    for path in "work/new", "work/new/", "work/new/d", "work/f":
        run = caller.jail("--chown", path, "true")
        assert run.returncode == 125
        assert "symbolic link" in run.stderr
    assert [(caller.folder / name).stat().st_ctime_ns for name in ("private", "private/f")] == before


def test_no_file_is_taken_through_a_hard_link(caller):
    caller.shell("""mkdir work; echo secret > secret; echo twins > work/a; touch open; chmod 666 open
        chmod 600 secret work/a; ln secret work/taken; ln work/a work/b""")
    assert caller.jail(*AT_WORK, "cat work/taken work/b; ln open work/open").stdout == "twins\n"
    assert not (caller.folder / "work/open").exists()
    assert "hard link" in caller.jail("--chown", "secret", "true").stderr


def test_nor_is_a_file_that_an_earlier_run_left_outside(caller):
    need_root()
    caller.shell("mkdir work open; touch open/f; chmod 666 open/f; ln open/f work/taken")
    run = caller.start(*AT_WORK, "echo ready; read x")
    assert run.stdout.readline() == "ready\n"
    status = (caller.folder / "work").stat()
    run.communicate("\n")
    os.chown(caller.folder / "open/f", status.st_uid, status.st_gid)
    owner = caller.owners("open/f")
    caller.output(*AT_WORK, "true")
    assert caller.owners("open/f") == owner


def test_twins_in_an_unreadable_folder_are_handed_over(caller):
    caller.shell("mkdir -p work/d; echo twins > work/d/a; ln work/d/a work/d/b; chmod 600 work/d/a; chmod 0 work/d")
    assert caller.output(*AT_WORK, "chmod 700 work/d; cat work/d/b") == "twins\n"


def test_no_setuid_or_setgid_bit_is_left(caller):
    caller.shell("mkdir -m 750 work; mkdir -m 2755 work/shared")
    caller.output(*AT_WORK, "cd work; mkdir d; touch a b c; chmod 6755 a d; chmod 2644 b; chmod 4600 c; chmod 6777 .")
    modes = {name: mode(caller.folder / "work" / name) for name in ("a", "b", "c", "d", "shared", ".")}
    assert modes == {"a": 0o755, "b": 0o644, "c": 0o600, "d": 0o755, "shared": 0o2755, ".": 0o750}


def test_no_file_capability_is_left(caller):
    need_root()
    caller.shell("mkdir work; cp /bin/true work/old")
    subprocess.run([need("setcap"), "cap_net_raw=ep", caller.folder / "work/old"], check=True)
    caller.jail(*AT_WORK, f"cp /bin/true work/new; {need('setcap')} cap_net_raw=ep work/new")
    assert [os.listxattr(caller.folder / "work" / name) for name in ("old", "new")] == [[], []]


def test_deep_trees_unreadable_folders_and_odd_names(caller):
    caller.shell("mkdir -p work/closed/d; echo inside > work/closed/d/f; chmod 0 work/closed/d work/closed")
    script = r"""cd work; chmod 700 closed closed/d; cat closed/d/f; touch "closed/d/$(printf 'a\nb\377')"
        chmod 0 closed/d closed; mkdir -p $(printf 'deep/%.0s' $(seq 1500)); chmod 0 ."""
    run = caller.run("sh", "-c", 'ulimit -n 100; exec "$@"', "", EVALBOT, "jail", *AT_WORK, script)
    assert (run.returncode, run.stdout, run.stderr) == (0, "inside\n", "")
    assert mode(caller.folder / "work/closed") == 0
    caller.shell("chmod -R u+rwX work")
    assert caller.owners("work") == {caller.ids}


def test_owners_go_back_as_they_were(root):
    root.shell("mkdir work; touch work/theirs work/roots; chown 1234:99 work; chown 4321:98 work/theirs")
    root.shell("mknod -m 600 work/device c 1 3")
    assert root.output(*AT_WORK, "cd work; echo | tee theirs roots > new; chmod -f 666 device || echo kept") == "kept\n"
    assert root.shell("cd work; stat -c %u:%g . theirs roots new").split() == ["1234:99", "4321:98", "0:0", "1234:99"]


def test_a_new_file_is_not_mistaken_for_the_deleted_one_whose_number_it_gets(root):
    root.shell("mkdir work; cd work; touch $(seq 20); mkdir -m 2755 shared; chown 1234:99 .")
    root.output(*AT_WORK, "cd work; rm -r *; touch $(seq 21 40); mkdir plain")
    assert root.owners("work") == {(1234, 99)}
    assert not mode(root.folder / "work/plain") & stat.S_ISGID


def test_a_second_group_is_kept_and_passed_on(ordinary):
    need_root()
    group = ordinary_user.SECOND_GROUP
    ordinary.shell(f"mkdir work; touch work/mine; chgrp {group} work; chmod 2770 work; touch work/shared")
    ordinary.output(*AT_WORK, "cd work; echo | tee mine shared > new")
    groups = ordinary.shell("cd work; stat -c %g . shared new mine").split()
    assert groups == [str(group)] * 3 + [str(ordinary_user.GID)]
    assert mode(ordinary.folder / "work") == 0o2770


def test_other_peoples_files_are_left_alone(ordinary):
    need_root()
    ordinary.shell("mkdir work")
    (ordinary.folder / "work/roots").touch(0o600)
    assert "Permission denied" in ordinary.jail(*AT_WORK, "cat work/roots").stderr
    assert "not yours" in ordinary.jail("--chown", "work/roots", "true").stderr
    assert ordinary.owners("work/roots") == {(0, 0)}


def test_a_mount_in_the_tree_is_left_alone(caller):
    caller.shell("mkdir -p work/mounted; mkdir -m 700 other; echo secret > other/f")
    run = caller.jail_with_mounts("mount --bind other work/mounted", *AT_WORK, "cat work/mounted/f; touch work/new")
    assert (run.returncode, run.stdout) == (0, "")
    assert caller.owners(".") == {caller.ids}


def test_a_file_system_that_cannot_do_it_changes_nothing(caller):
    caller.shell("mkdir a frozen; touch a/f")
    before = (caller.folder / "a/f").stat().st_ctime_ns
    run = caller.jail_with_mounts(
        "mount --bind -o ro frozen frozen", "--chown", "a", "--chown", "frozen", "echo", "ran"
    )
    assert (run.returncode, run.stdout) == (125, "")
    assert "'frozen': its file system cannot change owners" in run.stderr
    assert (caller.folder / "a/f").stat().st_ctime_ns == before
    assert caller.owners(".") == {caller.ids}


def test_a_missing_tree(caller):
    run = caller.jail("--chown", "nope", "true")
    assert (run.returncode, run.stderr) == (125, "evalbot jail: --chown 'nope': No such file or directory\n")


@pytest.mark.parametrize("second", ["work", "work/inner", "work/inner/core"])
def test_runs_on_overlapping_trees_take_turns(caller, second):
    caller.shell("mkdir -p work/inner/core; chmod 700 work/inner")
    first = caller.start("--chown", "work/inner", "sh", "-c", "echo ready; read x; echo first > work/inner/core/f")
    assert first.stdout.readline() == "ready\n"
    waiting = caller.start("--chown", second, "cat", "work/inner/core/f")
    impatient = caller.jail("--wall-time", "0.2", "--chown", second, "true")
    assert impatient.returncode == 125
    assert "another run" in impatient.stderr
    assert first.communicate("\n") == ("", "")
    assert waiting.communicate() == ("first\n", "")
    assert caller.owners("work") == {caller.ids}


def test_a_crowd_on_one_tree_loses_no_update(caller):
    caller.shell("mkdir -p work/inner; echo 0 > work/inner/n")
    script = "n=$(cat work/inner/n); sleep 0.02; echo $((n + 1)) > work/inner/n"
    runs = [caller.start("--chown", tree, "sh", "-c", script) for tree in ["work", "work/inner", "work/inner/n"] * 2]
    assert [run.communicate() for run in runs] == [("", "")] * 6
    assert caller.shell("cat work/inner/n") == "6\n"
    assert caller.owners("work") == {caller.ids}
