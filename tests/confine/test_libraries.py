"""Of all that is installed, a guest sees only what was named. test_hosts.py runs this again without each layer."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from evalbot import Sandbox
from tests.support import ROOT

pytestmark = pytest.mark.quick

PROBES = ["os.stat(P)", "os.lstat(P)", "os.access(P, os.F_OK)", "os.listdir(P)", "open(P).close()", "os.readlink(P)"]
OUTCOMES = f"""
import os
def outcomes(P):
    for probe in {PROBES}:
        try:
            yield bool(eval(probe))
        except OSError as error:
            yield error.errno
"""


@pytest.fixture(scope="module")
def site():
    """Open to every user, so that it is the jail that refuses and not a file's mode."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        site = Path(folder, "site-packages")
        for file in "named/__init__.py", "unnamed/__init__.py", "application.py":
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            (site / file).write_text("token = 'secret'")
        os.chmod(folder, 0o755)
        patch.syspath_prepend(site)
        yield site


@pytest.fixture(scope="module")
def jail(site):
    with Sandbox(policy="kernel-only", modules=["named"], preload=[]) as box:
        yield box


def looks_missing(path, jail):
    missing = Path(path).with_name("no_such_thing")
    code = f"{OUTCOMES}print([*outcomes({str(path)!r})] == [*outcomes({str(missing)!r})])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
    return jail.evaluate(code).output == "True\n"


def test_a_named_package_is_there(jail, site):
    assert jail.evaluate("import named; named.token").data == "secret"
    assert not looks_missing(site / "named", jail)


@pytest.mark.parametrize("path", ["unnamed", "unnamed/__init__.py", "application.py", "named/../application.py"])
def test_an_unnamed_package_and_the_applications_module_look_missing(jail, site, path):
    assert looks_missing(site / path, jail)
    name = Path(path.removesuffix("/__init__.py")).stem
    assert jail.evaluate(f"import {name}").error == f"ModuleNotFoundError: No module named '{name}'"


def test_they_are_not_listed(jail, site):
    assert "application.py" in os.listdir(site)
    listing = jail.evaluate(f"import os; os.listdir({str(site)!r})")
    assert listing.data == ["named"] or listing.error.startswith(("FileNotFoundError", "PermissionError"))
    assert "unnamed" not in jail.evaluate("import pkgutil; [each.name for each in pkgutil.iter_modules()]").data


@pytest.mark.parametrize("path", [pytest.__file__, ROOT / "evalbot/service/config.py"], ids=["pytest", "the daemon"])
def test_what_is_installed_beside_the_guests_code_looks_missing(jail, path):
    assert looks_missing(path, jail)


@pytest.mark.some_builds
def test_site_packages_inside_the_standard_library_looks_empty(jail):
    path = Path(sysconfig.get_path("stdlib"), "site-packages/README.txt")
    if not path.exists():
        pytest.skip("unlike pyenv's and conda's, this Python keeps site-packages elsewhere")
    assert looks_missing(path, jail)
