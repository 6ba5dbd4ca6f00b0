"""In chat, a definition may not change a builtin or a module. This prevents accidents, and is no boundary."""

from __future__ import annotations

import _ast
import sys
import types
from operator import is_
from types import ModuleType

from evalbot.guest.forbidden import Rejected
from evalbot.guest.tools.bindings import stored_by, top_level

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from evalbot.guest.interpreter import Interpreter

_ABSENT = object()
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # since Python 3.15


class Snapshot:
    """Taken before a definition runs, and compared after. It looks at effects, so setattr and aliases are seen too."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._namespace, self._builtins = interpreter.namespace, interpreter.builtins
        self._builtins_before = self._builtins.copy()
        named = (
            *self._builtins.values(),
            *self._namespace.values(),
            *map(sys.modules.get, interpreter.auto_import.modules),
        )
        modules = {value for value in named if type(value) is ModuleType and vars(value) is not self._builtins}
        self._modules = [(module.__name__, vars(module), vars(module).copy()) for module in modules]

    def check(self, tree: _ast.Module, bound: list[str]) -> None:
        """Raises Rejected. `bound` has the global names that the definition changed."""
        for name in (*bound, *_changes(self._builtins_before, self._builtins)):
            # The modules that need no import sit among the builtins, but `numbers` is a fair name for a list.
            is_builtin = name in self._builtins_before and type(self._builtins_before[name]) is not ModuleType
            if (is_builtin and name != "__doc__") or name == "__builtins__":
                by_star = "*" in (stored := stored_by(tree)) and name not in stored
                advice = "import the names that you need, in place of *" if by_star else "choose another name"
                raise Rejected(f"'{name}' is a builtin, and this would rebind it for everyone here: {advice}")
        for attribute in self._changed_attributes(tree):
            raise Rejected(f"{attribute} belongs to a module, which a definition may not change")

    def _changed_attributes(self, tree: _ast.Module) -> Iterator[str]:
        for module, members, before in self._modules:
            for name in _changes(before, members):
                # A module keeps caches under private names, and gains its submodules and lazy members by itself.
                gained = name not in before and ("__getattr__" in before or isinstance(members[name], ModuleType))
                if not gained and not name.startswith("_") and type(before.get(name)) is not _LAZY_IMPORT:
                    yield f"{module}.{name}"
        # What is spelt out, as in `a.b.c = 1`, may be in a submodule or in one that was only just imported.
        for node in top_level(tree):
            match node:
                case _ast.Attribute(ctx=_ast.Store() | _ast.Del()) if owner := self._module(node.value):
                    yield f"{owner.__name__}.{node.attr}"

    def _module(self, node: _ast.expr) -> ModuleType | None:
        """The module that a dotted name stands for."""
        value = None
        if isinstance(node, _ast.Name):
            value = self._namespace.get(node.id, self._builtins.get(node.id))
        elif isinstance(node, _ast.Attribute) and (parent := self._module(node.value)):
            value = vars(parent).get(node.attr)
        return value if type(value) is ModuleType else None


def _changes(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    if len(before) == len(after) and all(map(is_, before.values(), after.values())):
        return []
    return [name for name in before | after if before.get(name, _ABSENT) is not after.get(name, _ABSENT)]
