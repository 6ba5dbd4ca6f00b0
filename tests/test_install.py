"""The project installs in one command and runs outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, need

pytestmark = pytest.mark.timeout(900)  # these download packages


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def interpreter(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [*os.get_exec_path(), *pyenv.glob(f"versions/{version}*/bin")]
    for python in (Path(folder, f"python{version}") for folder in folders):
        if python.exists() and subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"Python {version} is not installed")


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, tmp_path_factory):
    if request.param == "git":
        need("git")
        return f"git+{ROOT.as_uri()}"
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_installed(source, version, tmp_path):
    run(interpreter(version), "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", "--no-compile", source)

    assert run(programs / "pyeval", "--expression", "1*100+1", cwd=tmp_path) == "101\n"
    assert "can be evaluated safely" in run(programs / "evalbot", "doctor", cwd=tmp_path)
    assert run(programs / "evalbot", "run", input="@let x = 6\n> x * 7\n", cwd=tmp_path).split()[-1] == "42"
    program = """if True:
        import evalbot, importlib.resources
        package = importlib.resources.files("evalbot")
        print(evalbot.evaluate("x * 7", {"x": 6}).data, package.joinpath("py.typed").is_file())
        print(any(package.joinpath("adapters/web").rglob("index.html")))
    """
    assert run(programs / "python", "-c", program, cwd=tmp_path) == "42 True\nTrue\n"
