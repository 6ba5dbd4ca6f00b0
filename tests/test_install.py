"""The project installs in one command and runs outside the checkout."""

import subprocess
import sys

import pytest

from tests.support import ROOT, bare_python, need

pytestmark = pytest.mark.timeout(900)  # these download packages


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, tmp_path_factory):
    if request.param == "git":
        need("git")
        return f"git+{ROOT.as_uri()}"
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("version", ["3.11", "3.15"])
def test_installed(source, version, tmp_path):
    run(bare_python(version), "-m", "venv", tmp_path / "venv")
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
