"""What a definition may not do: leave a thread or an open file, or, in chat, change a builtin or a module.

These checks prevent accidents and give the reason. They are no boundary.
"""

from __future__ import annotations

import _ast
import _thread
import gc
import os
import sys
import time
import types
from operator import is_
from types import ModuleType

from evalbot.guest.forbidden import Rejected
from evalbot.guest.tools.bindings import stored_by, top_level
from evalbot.protocol.messages import MAX_DESCRIPTORS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from evalbot.guest.interpreter import Interpreter

_ABSENT = object()
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # since Python 3.15
_SET_UP_ON_USE = ("tempfile", "mimetypes")  # these modules fill in their own public names
_THREAD_SECONDS = 0.2  # for the workers of a pool that was just shut down to end


def open_descriptors() -> set[int]:
    found = set()
    for descriptor in range(MAX_DESCRIPTORS):
        try:
            os.get_inheritable(descriptor)
        except OSError:
            continue
        found.add(descriptor)
    return found


def check_nothing_is_left(descriptors_before: set[int]) -> None:
    """Each request runs in a fork, where a thread would be gone and an open file would be shared with the others."""
    deadline = time.monotonic() + _THREAD_SECONDS
    while _thread._count():
        if time.monotonic() > deadline:
            raise Rejected("that would leave a thread running, and only names are kept here: join it")
        time.sleep(0.001)
    if open_descriptors() - descriptors_before:
        gc.collect()
        if open_descriptors() - descriptors_before:
            raise Rejected("that would leave a file or a pipe open, and only names are kept here: close it")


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
        self._modules = [
            (module.__name__, vars(module), vars(module).copy())
            for module in modules
            if module.__name__ not in _SET_UP_ON_USE
        ]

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
