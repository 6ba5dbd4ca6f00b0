import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import ordinary_user
from tests.support import EVALBOT, need

PYTHON = os.path.realpath(sys.executable)  # outside the virtual environment


class Caller:
    """Someone who types `evalbot jail`, in a public folder of their own."""

    def __init__(self, is_root, folder):
        self.is_root, self.folder = is_root, folder
        self.ids = (0, 0) if is_root else (ordinary_user.UID, ordinary_user.GID)
        self.started = []
        os.chown(folder, *self.ids)

    def words(self, *command):
        if self.is_root:
            return [str(word) for word in command]
        return ordinary_user.as_ordinary_user(*command, subordinate_ids=True)

    def run(self, *command, **options):
        defaults = {"input": "", "cwd": self.folder, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(self.words(*command), **defaults | options)

    def shell(self, script):
        """Outside the jail."""
        run = self.run("bash", "-ec", f"umask 022\n{script}")
        assert run.returncode == 0, run.stderr
        return run.stdout

    def jail(self, *arguments, **options):
        return self.run(EVALBOT, "jail", *arguments, **options)

    def jail_with_mounts(self, script, *arguments):
        """A run in a mount namespace of its own, which root has prepared."""
        need_root()
        prepare = [need("unshare"), "-m", "sh", "-ec", f'{script}; exec "$@"', ""]
        words = prepare + self.words(EVALBOT, "jail", *arguments)
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True)

    def output(self, *arguments, **options):
        run = self.jail(*arguments, **options)
        assert (run.returncode, run.stderr) == (0, "")
        return run.stdout

    def report(self, *arguments):
        """The report of a run, with what it printed."""
        run = self.jail("--report", "report.json", *arguments)
        report = json.loads((self.folder / "report.json").read_text())
        assert report["exit_status"] == run.returncode
        return report | {"stdout": run.stdout, "stderr": run.stderr}

    def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = self.words(EVALBOT, "jail", *arguments)
        self.started.append(subprocess.Popen(words, cwd=self.folder, text=True, process_group=0, **pipes))
        return self.started[-1]

    def make_private_venv(self, name):
        """One that has pytest, copied from the environment of these tests."""
        site = f"{name}/lib/{Path(pytest.__file__).parents[2].name}/site-packages"
        modules = map(find_spec, ["pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"])
        sources = [(module.submodule_search_locations or [module.origin])[0] for module in modules]
        sources.append(f"{Path(pytest.__file__).parents[1]}/pluggy-*.dist-info")
        main = 'import pytest\nif __name__ == "__main__": raise SystemExit(pytest.main())'
        script = f"#!{self.folder}/{name}/bin/python\n{main}"
        self.shell(f"""umask 077; {sys.executable} -m venv --without-pip {name}
            cp -R --preserve=timestamps {" ".join(sources)} {site}
            echo '{script}' > {name}/bin/pytest; chmod u+x {name}/bin/pytest""")

    def owners(self, path):
        listing = subprocess.check_output(["find", self.folder / path, "-printf", "%U %G\n"], text=True)
        return {tuple(map(int, line.split())) for line in listing.splitlines()}


def assert_stopped(report, verdict, flag):
    assert report["verdict"] == verdict
    assert report["exit_status"] > 128
    assert report["stderr"].endswith(f"evalbot jail: {report['message']}\n")
    assert f"({flag})" in report["message"]


def public_folder(parent="/tmp"):
    folder = Path(tempfile.mkdtemp(prefix="evalbot-test-", dir=parent))
    folder.chmod(0o755)
    return folder


def need_root():
    if not ordinary_user.IS_ROOT:
        pytest.skip("only root can set this up")


def _caller(is_root):
    if is_root:
        need_root()
    else:
        need("newuidmap", "newgidmap")
    caller = Caller(is_root, public_folder())
    yield caller
    for process in caller.started:
        process.kill()
        with process:
            process.stdout.closed or process.stdout.read()  # which ends once the trees are chowned back
    subprocess.run(["chmod", "-R", "u+rwX", caller.folder], check=True)
    subprocess.run(["rm", "-rf", caller.folder], check=True)  # shutil.rmtree recurses, and some trees are deep


@pytest.fixture(params=["ordinary", "root"])
def caller(request):
    yield from _caller(request.param == "root")


@pytest.fixture
def ordinary():
    yield from _caller(False)


@pytest.fixture
def root():
    yield from _caller(True)


@pytest.fixture(scope="session")
def probe():
    folder = public_folder()
    subprocess.run([need("gcc"), "-pthread", "-o", folder / "probe", Path(__file__).with_name("probe.c")], check=True)
    (folder / "probe").chmod(0o755)
    yield str(folder / "probe")
    shutil.rmtree(folder)
