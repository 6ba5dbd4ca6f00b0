"""Finds installed modules and what they require, without importing them.

It uses only the standard library, since another interpreter runs it too, to search its own environment.
"""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import PathFinder  # importlib would slow a cold start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from importlib.metadata import Distribution
    from typing import Any

    # A module's name with its file, or a namespace package's with a folder. Data and metadata have no name.
    Place = tuple[str, str]

_SITE_FOLDERS = ("/site-packages", "/dist-packages")


def describe(modules: list[str], optional: list[str]) -> dict[str, Any]:
    """The facts of an Interpreter, about the one that runs this."""
    kind = "t" * ("t" in sys.abiflags)
    return {
        "executable": sys.executable,
        "version": sys.version.split()[0] + kind,
        "short_version": f"{sys.version_info.major}.{sys.version_info.minor}{kind}",
        "site_folders": [os.path.abspath(path) for path in sys.path if path.endswith(_SITE_FOLDERS)],
        "modules": [name for name in modules if _is_standard(name) or locate(name)],
        "places": with_requirements(modules),
        "optional": [place for name in optional for place in locate(name)],
    }


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def locate(module: str) -> list[Place]:
    """The outermost package that holds the module. A namespace package does not count, as strangers share it."""
    name, folders = "", None
    for part in module.split("."):
        name = f"{name}.{part}".lstrip(".")
        # Given a whole name, PathFinder would expect the parent to have been imported.
        specs = (finder.find_spec(part if finder is PathFinder else name, folders) for finder in sys.meta_path)
        if (spec := next(filter(None, specs), None)) is None:
            return []
        if spec.has_location and spec.origin:
            return [(name, os.path.abspath(spec.origin))]
        folders = list(spec.submodule_search_locations or ())
    return [(name, os.path.abspath(folder)) for folder in folders or () if os.path.isdir(folder)]


def with_requirements(modules: Iterable[str]) -> list[Place]:
    """The modules that are installed, the rest of their distributions, and all that those require."""
    places = [place for name in modules if not _is_standard(name) for place in locate(name)]
    if not places:
        return []
    from importlib.metadata import distributions

    installed: dict[str, _Installed] = {}
    for distribution in distributions():
        if hasattr(distribution, "_path"):
            each = _Installed(distribution)
            installed.setdefault(each.name, each)
    owners = [each for each in installed.values() if any(map(each.provides, places))]
    wanted = [(each.name, "") for each in owners]
    for name, extra in wanted:  # it grows meanwhile
        wanted += {need for need in installed[name].requirements(extra) if need[0] in installed} - {*wanted}
    for each in (installed[name] for name, extra in wanted if not extra):
        # What lies beside a module in a checkout is the application's own.
        places += [("", each.metadata)] + ([] if each in owners and each.checkouts() else each.contents())
    return list(dict.fromkeys(places))


class _Installed:
    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self.metadata = os.path.abspath(distribution._path)  # type: ignore[attr-defined]
        self._folder, label = os.path.split(self.metadata)
        self.name = _normalised(os.path.splitext(label)[0].partition("-")[0])
        self._record = distribution.read_text("RECORD") or ""  # `files` is many times slower

    def provides(self, place: Place) -> bool:
        name, path = place
        if self._record and not self.checkouts():
            start = path.removeprefix(f"{self._folder}/")
            return f"\n{start}{'/' if os.path.isdir(path) else ','}" in f"\n{self._record}"
        top = name.partition(".")[0]
        return top in self._top_level() or any(path.startswith(f"{folder}/{top}") for folder in self.checkouts())

    def requirements(self, extra: str) -> Iterator[tuple[str, str]]:
        """Distributions, each with an extra or "". Other markers are ignored: what does not apply is not installed."""
        import re

        for line in self._distribution.requires or ():
            wanted = re.match(r"\s*([\w.-]+)\s*(?:\[(.*?)\])?", line)
            only_for = re.findall(r"""extra\s*==\s*["'](.*?)["']""", line) or [""]
            if wanted and extra in map(_normalised, only_for):
                for its_extra in "", *(wanted[2] or "").split(","):
                    yield _normalised(wanted[1]), _normalised(its_extra.strip())

    def checkouts(self) -> list[str]:
        """The lines of an editable install's .pth files: the folders of its source, or code that finds them."""
        if '"editable": true' not in (self._distribution.read_text("direct_url.json") or ""):
            return []
        files = [file for file in self._distribution.files or () if file.suffix == ".pth"]
        return [line for file in files for line in file.read_text().splitlines()]

    def contents(self) -> list[Place]:
        if not self._record or self.checkouts():  # Debian's packages have no record
            return [place for name in self._top_level() for place in locate(name)]
        import csv

        files = {row[0] for row in csv.reader(self._record.splitlines()) if row}
        return list(self._places("", {file for file in files if not file.startswith(("../", "/"))}))

    def _top_level(self) -> list[str]:
        return (self._distribution.read_text("top_level.txt") or self.name).replace("/", ".").split()

    def _places(self, parent: str, files: set[str]) -> Iterator[Place]:
        """What it has in `parent`, which it shares with other distributions."""
        for entry in {file.removeprefix(parent).partition("/")[0] for file in files if file.startswith(parent)}:
            path = f"{self._folder}/{parent}{entry}"
            name = parent.replace("/", ".") + entry.partition(".")[0]
            if entry == "__pycache__" or entry.endswith(".pth"):
                continue
            if not os.path.isdir(path):
                yield name if entry.endswith((".py", ".so")) else "", path
            elif not entry.isidentifier():
                yield "", path
            elif os.path.exists(f"{path}/__init__.py"):
                yield from locate(name)  # which prefers a compiled __init__, as an import does
            elif self._owns_all(path, files):
                yield name, path
            else:
                yield from self._places(f"{parent}{entry}/", files)

    def _owns_all(self, path: str, files: set[str]) -> bool:
        present = (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
        return all(file.removeprefix(f"{self._folder}/") in files or "/__pycache__/" in file for file in present)


def _normalised(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")
