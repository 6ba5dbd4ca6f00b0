"""The files that a guest may read: the standard library and chosen packages, never a whole site-packages or prefix."""

from __future__ import annotations

import ctypes  # noqa: F401  (loads libffi, whose folder is where this interpreter keeps its shared libraries)
import os
import sys
from _frozen_importlib import ModuleSpec  # importlib would slow a cold start
from _frozen_importlib_external import cache_from_source, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.metadata import Distribution, DistributionFinder

_OWN_PARTS = ("__init__.py", "guest", "protocol")  # all of evalbot that is imported behind the walls


class _Finder:
    """Finds packages and their metadata without listing the folders that they are in, which a guest cannot do."""

    def __init__(self, places: list[tuple[str, str]]) -> None:
        self._files: dict[str, str] = {}
        self._namespaces: dict[str, list[str]] = {}
        self._metadata = [path for _, path in places if path.endswith((".dist-info", ".egg-info"))]
        for name, path in places:
            if name and os.path.isdir(path):
                self._namespaces.setdefault(name, []).append(path)
            elif name:
                self._files.setdefault(name, path)
            while name := name.rpartition(".")[0]:
                self._namespaces.setdefault(name, [])

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self._files:
            return spec_from_file_location(name, self._files[name])
        if name not in self._namespaces:
            return None
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = list(self._namespaces[name])
        return spec

    def find_distributions(self, context: DistributionFinder.Context | None = None) -> Iterator[Distribution]:
        from importlib.metadata import Distribution, Prepared  # type: ignore[attr-defined]

        for path in self._metadata:
            name = os.path.splitext(os.path.basename(path))[0].partition("-")[0]
            if not (context and context.name) or Prepared.normalize(context.name) == Prepared.normalize(name):
                yield Distribution.at(path)


class View:
    """What a guest sees of the host: each `shown` path and all beneath it, but for the `hidden` folders in them.

    The longest match decides, so a path can be shown inside a hidden folder. All are absolute and normalised.
    """

    def __init__(self, shown: list[str], hidden: list[str]) -> None:
        self.shown, self.hidden = sorted(shown), sorted(hidden)
        self._verdicts = dict.fromkeys(hidden, False) | dict.fromkeys(shown, True)

    def shows(self, path: str) -> bool:
        while path and path not in self._verdicts:
            path = path.rpartition("/")[0]
        return self._verdicts.get(path, False)


def adopt(arguments: list[str]) -> View:
    """Import from these places, and return all that importing needs.

    Each is NAME=PATH for a module, =PATH for its data, or a site-packages folder, of which nothing else is shown.
    """
    sites = [argument for argument in arguments if argument.startswith("/")]
    places = [argument.partition("=")[::2] for argument in arguments if argument not in sites]
    standard, shared = list(sys.path), _shared_library_folders()
    sys.path += sites
    sys.path_importer_cache.update(dict.fromkeys(sites))  # or a failed import would leave their listings in memory
    sys.meta_path.append(_Finder(places))

    time_zones = ["/usr/share/zoneinfo", f"{sys.base_prefix}/share/zoneinfo"]
    packages = [path for place in places for path in _files_of(*place)]
    if any("/dist-packages/" in path for path in packages):
        shared.add("/etc/alternatives")  # the links by which Debian's numpy finds its BLAS
    shown = _present([*standard, *shared, *packages, "/etc/ld.so.cache", *time_zones])
    # The standard library's folder often holds site-packages, and that of the shared libraries whole Pythons.
    pythons = [f"{folder}/{name}" for folder in shared for name in os.listdir(folder) if name.startswith("python")]
    private = [*sites, *pythons, *(f"{folder}/{kind}-packages" for folder in standard for kind in ("site", "dist"))]
    hidden = {path for path in _present(private) - shown if os.path.isdir(path) and not os.path.islink(path)}
    return View([*shown], [*filter(View([*shown], []).shows, hidden)])


def _files_of(name: str, path: str) -> list[str]:
    folder, file = os.path.split(path)
    if name == "evalbot":
        return [f"{folder}/{part}" for part in _OWN_PARTS]
    if file.startswith("__init__."):
        return [folder]
    return [path, cache_from_source(path)] if file.endswith(".py") else [path]


def _present(paths: list[str]) -> set[str]:
    """Those that exist, each also without its symbolic links."""
    present = set(filter(os.path.exists, paths))
    return present | set(map(os.path.realpath, present))


def _shared_library_folders() -> set[str]:
    with open("/proc/self/maps", "rb") as maps:
        files = {os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b"/" in line}
    return {folder for folder, name in map(os.path.split, files) if name.startswith("lib") and ".so" in name}


def is_public(path: str) -> bool:
    """Whether any user may read this path."""
    if not os.stat(path).st_mode & 0o004:
        return False
    while path != "/":
        path = os.path.dirname(path)
        if not os.stat(path).st_mode & 0o001:
            return False
    return True
