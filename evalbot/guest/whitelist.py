"""Which modules user code may import, and the refusals that it meets at run time. Libraries import what they need."""

from __future__ import annotations

import _ast
import builtins
import os
import sys

from evalbot.guest import adapters
from evalbot.guest.forbidden import RejectedCall, RejectedImport
from evalbot.protocol.modules import ALLOWED, NO_PROCESSES, REASONS, STRICT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType, ModuleType
    from typing import Any

_REASON_FOR = {name: reason for reason, names in REASONS.items() for name in names}
_PROCESS_STARTERS = (
    *("system", "popen", "fork", "forkpty", "posix_spawn", "posix_spawnp", "execv", "execve"),
    *("spawnv", "spawnve", "spawnvp", "spawnvpe", "execvp", "execvpe"),  # their `l` forms call these
)
_real_import = builtins.__import__


def load(name: str) -> ModuleType:
    """Import it, whatever the policy."""
    _real_import(name)
    return sys.modules[name]


class Whitelist:
    """A listed module brings its submodules with it. Its parent packages are only a way to reach it."""

    def __init__(self, policy: str, added: list[str]) -> None:
        self._added = frozenset(added)
        self._listed = self._added.union(STRICT if policy == "strict" else ALLOWED)
        self._library_path, self._finders = sys.path.copy(), sys.meta_path.copy()
        self._installed: dict[str, bool] = {}

    def allows(self, name: str) -> bool:
        lineage = _lineage(name)
        if self._listed.isdisjoint(lineage):
            return False
        return _REASON_FOR.keys().isdisjoint(lineage) or not self._added.isdisjoint(lineage)

    def leads_to_allowed(self, name: str) -> bool:
        return self.allows(name) or any(listed.startswith(name + ".") for listed in self._listed)

    def allows_import(self, name: str, members: Iterable[str] = ()) -> bool:
        """Whether `import name`, or `from name import members`, is sure to pass."""
        return self.allows(name) and all(self.allows(f"{name}.{member}") for member in members)

    def refusal(self, name: str, members: Iterable[str] = ()) -> str | None:
        """Why that import may not go ahead. The user's own modules may, and so may one that does not exist."""
        for wanted in (name, *(f"{name}.{member}" for member in members)):
            if not self.leads_to_allowed(wanted) and self._is_library(wanted):
                reason = next(filter(None, map(_REASON_FOR.get, _lineage(wanted))), None)
                if not reason and wanted.startswith("_"):
                    reason = "it is private to the interpreter"
                return f"module '{wanted}' is not on the whitelist" + (f": {reason}" if reason else "")
        return None

    def _is_library(self, name: str) -> bool:
        return self._is_installed(name) and not adapters.is_in_working_folder(name.partition(".")[0])

    def _is_installed(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or top in sys.builtin_module_names or top == "evalbot":
            return True
        if top not in self._installed:
            self._installed[top] = any(finder.find_spec(top, self._library_path) for finder in self._finders)
        return self._installed[top]

    def enforce(self) -> None:
        """The default policy's part at run time."""
        builtins.__import__ = self._guarded(_real_import)
        adapters.after_import("importlib", self._guard_importlib)
        for name in _PROCESS_STARTERS:
            setattr(os, name, _refusing(name))

    def _guarded(self, real: Callable[..., ModuleType]) -> Any:
        def __import__(
            name: str, globals: object = None, locals: object = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            try:
                caller = sys._getframe().f_back
                # C code, such as strptime, imports for itself through its caller's builtins, with an empty list.
                if caller and not level and (fromlist != [] or "__import__" in caller.f_code.co_names):
                    self._check(caller, name, fromlist or ())
                return real(name, globals, locals, fromlist, level)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
                raise

        return _like(real, __import__)

    def _guard_importlib(self, importlib: Any) -> None:
        real = importlib.import_module

        def import_module(name: str, package: str | None = None) -> Any:
            absolute = name
            if package and isinstance(name, str) and name.startswith("."):
                absolute = load("importlib.util").resolve_name(name, package)
            self._check(sys._getframe(1), absolute, ())
            return real(name, package)

        importlib.import_module = _like(real, import_module)
        importlib.__import__ = self._guarded(importlib.__import__)

    def _check(self, caller: FrameType, name: object, members: Iterable[str]) -> None:
        if not isinstance(name, str) or name[:1] in ("", ".") or self._is_in_library(caller):
            return
        if refusal := self.refusal(name, members):
            raise RejectedImport(refusal, name=name)

    def _is_in_library(self, frame: FrameType) -> bool:
        code, module = frame.f_code, _module_of(frame)
        if not module and code.co_name == "<module>" and "__import__" not in code.co_names and frame.f_back:
            # A package may run import statements that it wrote. What the standard library runs is the user's.
            runner = _module_of(frame.f_back)
            return (
                runner not in ("", "evalbot") and runner not in sys.stdlib_module_names and self._is_installed(runner)
            )
        return bool(module) and self._is_installed(module)


def imported_by(statement: _ast.Import | _ast.ImportFrom) -> list[tuple[str, list[str]]]:
    """Each module, with the names that are taken from it."""
    names = [alias.name for alias in statement.names]
    if isinstance(statement, _ast.Import):
        return [(name, []) for name in names]
    return [(statement.module, names)] if statement.module and not statement.level else []


def _module_of(frame: FrameType) -> str:
    """The top package, or nothing for code from a string or from the working folder."""
    name: str = getattr(frame.f_globals.get("__spec__"), "name", "")
    return "" if frame.f_code.co_filename.startswith((adapters.OWN_FILES, "<timeit-src>")) else name.partition(".")[0]


def _lineage(name: str) -> list[str]:
    """The name, and those of the packages that it is in."""
    names = [name]
    while name := name.rpartition(".")[0]:
        names.append(name)
    return names


def _like(real: Any, function: Any) -> Any:
    function.__doc__, function.__qualname__, function.__module__ = real.__doc__, real.__name__, real.__module__
    # A warning skips frames from a file of this name, and so blames the line that has the import.
    function.__code__ = function.__code__.replace(co_filename="<importlib._bootstrap, with the whitelist>")
    return function


def _refusing(name: str) -> Callable[..., object]:
    def refuse(*args: object, **kwargs: object) -> object:
        raise RejectedCall(f"os.{name}() is not available: {NO_PROCESSES}")

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__, refuse.__module__ = getattr(os, name).__doc__, "os"
    return refuse
