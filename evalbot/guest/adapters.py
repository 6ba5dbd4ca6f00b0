"""Fits the import system, and a few standard modules, to the jail. Each module is adapted when it is first imported."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import FileFinder, SourceFileLoader  # importlib.machinery would slow a cold start

from evalbot.protocol.messages import WORKING_FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

OWN_FILES = WORKING_FOLDER + "/"
_ACCOUNT = "sandbox"
_THREAD_HEAP_BYTES = 72 << 20  # a stack, and 32 MB twice over so that it can be aligned

_waiting: dict[str, Callable[[Any], object]] = {}


def after_import(name: str, adapt: Callable[[Any], object]) -> None:
    """Call `adapt` with the module: now if it is loaded, and else when somebody loads it."""
    if name in sys.modules:
        adapt(sys.modules[name])
    else:
        _waiting[name] = adapt


def forget(name: str) -> None:
    """Take back `after_import`, if the module has not been loaded since."""
    _waiting.pop(name, None)


class _AdaptingFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "readline":  # pdb and doctest do without it, and it may complain that there is no terminal
            raise ModuleNotFoundError("No module named 'readline'", name=name)
        for finder in sys.meta_path if name in _waiting else ():
            if finder is not _AdaptingFinder and (spec := finder.find_spec(name, path, target)):
                spec.loader = _AdaptingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _AdaptingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _waiting[module.__name__](module)


class _WorkingFolderFinder(FileFinder):
    """It never shadows the standard library, of which an unknown part is loaded already, and so costs that nothing."""

    def find_spec(self, name: str, target: ModuleType | None = None) -> Any:
        if name in sys.stdlib_module_names:
            return None
        self.invalidate_caches()  # the file may have been written within the same tick of the clock
        return super().find_spec(name, target)


_working_folder = _WorkingFolderFinder(WORKING_FOLDER, (SourceFileLoader, [".py"]))


def is_in_working_folder(name: str) -> bool:
    return WORKING_FOLDER in sys.path and bool(_working_folder.find_spec(name))


def install() -> None:
    sys.dont_write_bytecode = True  # __pycache__ would come back among the code's files
    sys.meta_path.insert(0, _AdaptingFinder)
    after_import("mmap", _keep_memory_private)
    after_import("pwd", _list_users)
    after_import("grp", _list_groups)
    if "t" in sys.abiflags:
        after_import("threading", _start_threads_only_with_room)


def import_from_working_folder() -> None:
    sys.path.insert(0, WORKING_FOLDER)
    sys.path_importer_cache[WORKING_FOLDER] = _working_folder


def _start_threads_only_with_room(threading: Any) -> None:
    """In a free-threaded Python, a thread with no room for its heap dies unseen, and start() would wait for ever."""
    import mmap

    start = threading._start_joinable_thread

    def start_with_room(*args: Any, **options: Any) -> Any:
        try:
            mmap.mmap(-1, _THREAD_HEAP_BYTES).close()
        except OSError:
            raise RuntimeError("can't start new thread: each takes 32 MB of the memory limit in this Python") from None
        return start(*args, **options)

    threading._start_joinable_thread = start_with_room


def _list_users(pwd: Any) -> None:
    """The host's accounts are hidden, and `getpass.getuser()` and `Path.owner()` need an entry."""
    names = {0: "root", os.getuid(): _ACCOUNT}
    users = [pwd.struct_passwd((name, "x", uid, os.getgid(), "", "/tmp", "")) for uid, name in names.items()]
    pwd.getpwall, pwd.getpwnam, pwd.getpwuid = (
        users.copy,
        _search(users, 0, pwd.getpwnam),
        _search(users, 2, pwd.getpwuid),
    )


def _list_groups(grp: Any) -> None:
    groups = [grp.struct_group((name, "x", gid, [])) for gid, name in {0: "root", os.getgid(): _ACCOUNT}.items()]
    grp.getgrall, grp.getgrnam, grp.getgrgid = (
        groups.copy,
        _search(groups, 0, grp.getgrnam),
        _search(groups, 2, grp.getgrgid),
    )


def _search(entries: list[Any], field: int, real: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda key: next((entry for entry in entries if entry[field] == key), None) or real(key)


def _keep_memory_private(module: Any) -> None:
    """The jail has no shared memory. With no other process to share it, private memory behaves the same."""

    class mmap(module.mmap):  # type: ignore[misc]
        __module__, __qualname__, __doc__ = "mmap", "mmap", module.mmap.__doc__

        def __new__(cls, fileno: int, length: int, *args: Any, **options: Any) -> Any:
            if fileno != -1:
                return super().__new__(cls, fileno, length, *args, **options)
            options.update(zip(("flags", "prot", "access", "offset"), args, strict=False))
            access = options.get("access", module.ACCESS_DEFAULT)
            if access == module.ACCESS_WRITE:
                del options["access"]
            elif access == module.ACCESS_READ:
                options.update(access=module.ACCESS_DEFAULT, prot=module.PROT_READ)
            if not options.get("access"):
                options["flags"] = options.get("flags", 0) & ~module.MAP_SHARED | module.MAP_PRIVATE
            return super().__new__(cls, fileno, length, **options)

    module.mmap = mmap
