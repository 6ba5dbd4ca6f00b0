"""Modules that need no import. They sit among the builtins, so the user's own names hide them."""

from __future__ import annotations

from evalbot.protocol.modules import ALIASES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import ModuleType
    from typing import Any


class AutoImport:
    """Binds each module before the first code that names it runs.

    A dict subclass with __missing__ would be simpler, but would slow every use of a global or a builtin.
    """

    def __init__(self, builtins: dict[str, Any], modules: Iterable[str], load: Callable[[str], ModuleType]) -> None:
        self._builtins, self._load = builtins, load
        self.unbound: dict[str, list[str]] = {}  # a name, and the modules to load for it
        for module in modules:
            if (top := module.partition(".")[0]) not in builtins and not top.startswith("_"):
                self.unbound.setdefault(top, []).append(module)
        for alias, module in ALIASES.items():
            if module.partition(".")[0] in self.unbound:
                self.unbound[alias] = [module]

    def bind(self, names: Iterable[str]) -> None:
        for name in self.unbound.keys() & names:
            for module in self.unbound.get(name, ()):
                self._load(module)
            self._builtins.setdefault(name, self._load(ALIASES.get(name, name)))
            self.unbound.pop(name, None)

    def bind_for(self, names: set[str]) -> None:
        """For code that uses these names."""
        unguarded = self._builtins.get("eval") is eval and ("eval" in names or "exec" in names)
        self.bind(list(self.unbound) if unguarded else names)  # the real eval does not show us what it runs
