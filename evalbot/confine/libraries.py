"""The files that a guest may read: library folders, never a prefix or a checkout, where tokens get stored."""

from __future__ import annotations

import ctypes  # noqa: F401  (loads libffi, whose folder is where this interpreter keeps its shared libraries)
import os
import sys
from _frozen_importlib_external import spec_from_file_location  # importlib.util would slow a cold start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class _Finder:
    """Finds the modules that live outside the library folders, whose parent folders the guest cannot list."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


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


def adopt(places: list[str]) -> View:
    """Import from these places, each a folder or NAME=FILE, and return every path that importing needs."""
    module_files = dict(place.split("=", 1) for place in places if not place.startswith("/"))
    sys.path += [place for place in places if place.startswith("/")]
    sys.meta_path.insert(0, _Finder(module_files))
    packages = [file.removesuffix("/__init__.py") for file in module_files.values()]
    time_zones = ["/usr/share/zoneinfo", f"{sys.base_prefix}/share/zoneinfo"]
    wanted = {*sys.path, *packages, *_shared_library_folders(), "/etc/ld.so.cache", *time_zones}
    present = set(filter(os.path.exists, wanted))
    return View([*present | set(map(os.path.realpath, present))], [])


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
