"""Which installed packages a guest gets: those that are named, and what they require."""

import os
import subprocess
import sys

import pytest

from evalbot import Sandbox
from evalbot.sandbox import interpreters, packages

pytestmark = pytest.mark.quick


def install(site, name, files, requires=(), *, record=True):
    """Lay a distribution out as pip does."""
    metadata = f"{name}-1.2.dist-info"
    lines = [f"Name: {name}", "Version: 1.2", *(f"Requires-Dist: {each}" for each in requires)]
    files = {file.replace("$", metadata): text for file, text in files.items()}
    files[f"{metadata}/METADATA"] = "\n".join(lines) + "\n"
    if record:
        files[f"{metadata}/RECORD"] = "".join(f"{file},,\n" for file in files)
    for file, text in files.items():
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).write_text(text)


@pytest.fixture(scope="module")
def jail(tmp_path_factory):
    root = tmp_path_factory.mktemp("environment")
    site, checkout = root / "site-packages", root / "checkout"
    needs = ["Sole.File>=1", "shared-one[more]", "optional; extra == 'all'", "absent; os_name == 'nt'", "debian"]
    install(site, "The_Named", {"named/__init__.py": "", "sibling.py": "", "named.libs/data": "read"}, needs)
    install(site, "sole_file", {"sole.py": ""}, ["the-named"])
    install(site, "shared_one", {"shared/deep/one/__init__.py": ""}, ['asked_for; extra == "more"'])
    install(site, "shared_two", {"shared/deep/two/__init__.py": ""})
    install(site, "debian", {"deb/__init__.py": "", "$/top_level.txt": "deb\n"}, record=False)
    for name in "optional", "asked_for", "unnamed", "for_edited":
        install(site, name, {f"{name}/__init__.py": ""})
    editable = {"edited.pth": str(checkout), "$/direct_url.json": '{"dir_info": {"editable": true}}'}
    install(site, "application", editable, ["for_edited"])
    (checkout / "loose").mkdir(parents=True)
    for file in "edited.py", "application.py", "loose/part.py":
        (checkout / file).touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(site), str(checkout), *sys.path])
        with Sandbox(policy="kernel-only", modules=["named", "edited", "loose"], warm=False) as box:
            yield box


@pytest.mark.parametrize(
    "name", ["named", "sibling", "sole", "shared.deep.one", "asked_for", "deb", "edited", "for_edited", "loose.part"]
)
def test_named_and_required_modules_import(jail, name):
    assert jail.evaluate(f"import {name}; {name}.__name__").data == name


@pytest.mark.parametrize("name", ["optional", "unnamed", "shared.deep.two", "application"])
def test_other_modules_are_missing_and_unreadable(jail, name):
    folders = [sys.path[0], sys.path[1]]
    outside = [sys.executable, "-c", f"import {name}; print({name}.__file__, end='')"]
    file = subprocess.check_output(outside, env={"PYTHONPATH": os.pathsep.join(folders)}, text=True)
    assert jail.evaluate(f"import {name}").error.startswith("ModuleNotFoundError")
    assert jail.evaluate(f"open({file!r})").error.startswith(("FileNotFoundError", "PermissionError"))


def test_a_distribution_brings_its_data_and_metadata(jail):
    assert jail.evaluate("import named; open(named.__path__[0] + '.libs/data').read()").data == "read"
    version = "import importlib.metadata; importlib.metadata.version"
    assert jail.evaluate(f"{version}('the-named'), {version.split()[-1]}('sole.file')").data == ("1.2", "1.2")
    assert "PackageNotFoundError" in jail.evaluate(f"{version}('unnamed')").error


def test_what_evalbot_lends_is_listed_with_all_that_it_requires():
    lent = {*interpreters._NEEDED, *interpreters._WANTED}
    unused = {"_hypothesis_pytestplugin", "_hypothesis_ftz_detector"}
    assert {name for name, _ in packages.with_requirements(lent) if name} <= lent | unused
