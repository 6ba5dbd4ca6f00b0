"""Which of the host's files a run sees: by default, with --read, and with --public-files."""

import os
import sys

import pytest

from tests.support import EVALBOT

pytestmark = pytest.mark.quick

VANDAL = "echo x >> {0}/f; chmod 666 {0}/f; rm -f {0}/f; touch {0}/new; mv {0} {0}2"


def snapshot(caller, path):
    return caller.shell(f"find {path} -printf '%p %U %G %m %s %C@\n' | sort")


def test_a_public_file_beside_the_working_directory_is_out_of_sight(caller):
    caller.shell("mkdir work; echo key > key; echo mine > work/mine; ln -s ../key work/link")
    command, work = ["cat", "mine", "../key", "link", f"/proc/self/root{caller.folder}/key"], caller.folder / "work"
    assert caller.run(*command, cwd=work).stdout == "mine\n" + "key\n" * 3
    assert caller.jail(*command, cwd=work).stdout == "mine\n"
    assert caller.jail("--chown", ".", *command, cwd=work).stdout == "mine\n"
    assert caller.output("--public-files", *command, cwd=work) == "mine\n" + "key\n" * 3


def test_starting_in_the_root_shows_nothing_more(caller):
    caller.shell("echo key > key")
    assert caller.run("cat", caller.folder / "key", cwd="/").stdout == "key\n"
    assert caller.jail("sh", "-c", f"pwd; cat {caller.folder}/key", cwd="/").stdout == "/\n"


def test_a_class_that_is_kept_in_a_system_folder(caller):
    script = "umask 022; mount -t tmpfs none /opt; mkdir -p /opt/class/ada /opt/tool; cd /opt/class/ada"
    script += "; echo key > ../key; echo mine > mine; echo tool > /opt/tool/f"
    for flags, seen in (["--public-files"], "key\nmine\ntool\n"), ([], "mine\ntool\n"):
        assert caller.jail_with_mounts(script, *flags, "cat", "../key", "mine", "/opt/tool/f").stdout == seen


@pytest.mark.parametrize("flags", [[], ["--public-files"]])
def test_what_anyone_may_write_is_read_only(caller, flags):
    caller.shell("mkdir -m 777 open; touch open/f; chmod 666 open/f; echo x >> open/f; touch open/g")
    before = snapshot(caller, "open")
    assert caller.jail(*flags, "sh", "-c", VANDAL.format("open")).stderr.count("Read-only") == 5
    assert snapshot(caller, "open") == before


@pytest.mark.parametrize("umask", ["022", "077"])
def test_the_command_is_seen_wherever_it_is_but_not_its_neighbours(caller, umask):
    caller.shell(f"umask {umask}; mkdir work bin; echo key > bin/key; cp /bin/cat bin/cat; ln -s cat bin/show")
    for name in "../bin/cat", caller.folder / "bin/show", "show":
        words = "--env", f"PATH={caller.folder}/bin", name, "-", "../bin/key"
        assert caller.jail(*words, cwd=caller.folder / "work", input="ran").stdout == "ran"


@pytest.mark.parametrize("flags", [[], ["--chown", "."]])
def test_a_link_does_not_make_the_model_solution_the_command(caller, flags):
    caller.shell("mkdir work; cp /bin/true solution; ln -s ../solution work/program; work/program")
    assert caller.jail(*flags, "./program", cwd=caller.folder / "work").returncode == 127


@pytest.mark.parametrize("umask", ["022", "077"])
@pytest.mark.parametrize("flags", [[], ["--public-files"], ["--chown", "work"]])
def test_read_shows_a_tree_and_keeps_it_as_it_is(caller, flags, umask):
    caller.shell(f"""umask {umask}; mkdir -p work/in/tests/deep; cd work/in/tests; echo one > f; echo two > deep/g
        ln -s deep/g link; cp /bin/echo .; echo three > ../single; echo four > public; chmod 644 public""")
    before = snapshot(caller, "work/in/*")
    script = f"cd work/in; cat tests/f tests/link single tests/public; tests/echo five; {VANDAL.format('tests')}"
    script += "; echo x > single; rm -f single; cd ..; mv in out"
    run = caller.jail(*flags, "--read", "work/in/tests", "--read", "work/in/single", "sh", "-c", script)
    assert run.stdout == "one\ntwo\nthree\nfour\nfive\n"
    assert snapshot(caller, "work/in/*") == before
    caller.shell(f"cd work/in; {VANDAL.format('tests')}; test -e tests2/new")


def test_a_hard_link_in_the_tree_is_no_way_to_write(caller):
    caller.shell("mkdir -p work/tests; echo one > work/tests/f; ln work/tests/f work/twin; echo two > work/twin")
    caller.jail("--chown", "work", "--read", "work/tests", "sh", "-c", "echo three > work/twin")
    assert caller.shell("cat work/tests/f") == "two\n"


def test_the_deepest_path_decides(caller):
    caller.shell("umask 077; mkdir -p a/b/out a/b/key; echo f > a/b/f; echo key > a/b/key/k")
    flags = "--chown", "a", "--read", "a/b", "--chown", "a/b/out", "--hide", "a/b/key"
    assert caller.jail(*flags, "sh", "-c", "cat a/b/f a/b/key/k; touch a/x a/b/x a/b/out/x").stdout == "f\n"
    assert sorted(caller.shell("find a -name x").split()) == ["a/b/out/x", "a/x"]
    assert caller.owners("a") == {caller.ids}
    assert "also given with --read" in caller.jail("--chown", "a", "--read", "a", "true").stderr


def test_read_follows_no_link(caller):
    caller.shell("umask 077; mkdir tests; echo key > key; ln -s ../key tests/link; cat tests/link")
    assert caller.jail("--read", "tests", "cat", "tests/link").stdout == ""
    run = caller.jail("--read", "tests/link", "true")
    assert run.returncode == 125
    assert "symbolic link" in run.stderr


def test_runs_read_at_once_and_sigkill_leaves_no_trace(caller):
    caller.shell("umask 077; mkdir tests; echo one > tests/f")
    before = snapshot(caller, "tests")
    runs = [caller.start("--read", "tests", "sh", "-c", "cat tests/f; sleep 60") for _ in range(2)]
    assert [run.stdout.readline() for run in runs] == ["one\n"] * 2
    assert snapshot(caller, "tests") == before
    runs[0].kill()
    runs[0].communicate()
    assert snapshot(caller, "tests") == before


def test_read_gives_no_more_than_the_caller_has(ordinary, root):
    ordinary.shell("mkdir -m 700 tests; echo one > tests/f")
    root.shell(f"umask 077; cd {ordinary.folder}; echo key > tests/roots; mkdir closed")
    assert ordinary.jail("--read", "tests", "cat", "tests/f", "tests/roots").stdout == "one\n"
    for path in "tests/roots", "closed":
        assert "Permission denied" in ordinary.jail("--read", path, "true").stderr


def test_read_works_where_an_overlay_cannot(ordinary):
    ordinary.shell("mkdir -m 700 tests tests/mounted; echo one > tests/f; ln -s f tests/link")
    run = ordinary.jail_with_mounts("mount -t tmpfs none tests/mounted", "--read", "tests", "cat", "tests/link")
    assert (run.stdout, run.stderr) == ("one\n", "")


def test_too_much_to_copy_is_refused(caller):
    caller.shell("umask 077; mkdir data; truncate -s 3G data/f")
    assert "over 2 GiB" in caller.jail("--read", "data", "true").stderr


@pytest.mark.parametrize("flags", [[], ["--chown", "."]])
def test_a_private_virtual_environment_brings_its_interpreter(caller, flags):
    caller.make_private_venv("venv")
    program = "import pytest, sqlite3, sys; print(sys.prefix, sys.version)"
    assert caller.jail("venv/bin/python", "-c", program).stdout == ""
    expected = f"{caller.folder}/venv {sys.version}\n"
    assert caller.output(*flags, "--read", "venv", "venv/bin/python", "-c", program) == expected


def test_a_false_virtual_environment_brings_nothing(caller):
    caller.shell("""mkdir -p key/python3 work/bin work/venv/bin; touch key/python3/os.py; cp /bin/true work/bin/python3
        ln -s ../key work/lib; ln -s ../../bin/python3 work/venv/bin/python
        echo home = $PWD/key > work/venv/pyvenv.cfg""")
    assert os.listdir(caller.folder / "work/lib") == ["python3"]
    assert caller.shell(f"cd work; {EVALBOT} jail --read venv ls .. 2>&1") == "work\n"
