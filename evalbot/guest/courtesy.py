"""Chat's guards: a definition may not change what everybody's code relies on. They are manners, and no boundary."""

from __future__ import annotations

import sys
from operator import is_
from types import CodeType, ModuleType

from evalbot.guest.bindings import instructions, stored_by
from evalbot.guest.forbidden import Rejected

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from evalbot.guest.interpreter import Interpreter

_ABSENT = object()
_LOAD_ATTR_SHIFT = sys.version_info >= (3, 12)  # since then, the low bit of its argument is a flag


class Watch:
    """Made before a definition runs, and asked after. It looks at effects, so setattr and aliases are seen too."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._namespace, self._builtins = interpreter.namespace, interpreter.builtins
        self._builtins_before = self._builtins.copy()
        named = (*self._builtins.values(), *self._namespace.values())
        modules = {value for value in named if type(value) is ModuleType and vars(value) is not self._builtins}
        self._modules = [(module.__name__, vars(module), vars(module).copy()) for module in modules]

    def check(self, code: CodeType, bound: list[str]) -> None:
        """Raises Rejected. `bound` has the global names that the definition changed."""
        for name in (*bound, *_changes(self._builtins_before, self._builtins)):
            # The modules that need no import sit among the builtins, but `numbers` is a fair name for a list.
            is_builtin = name in self._builtins_before and type(self._builtins_before[name]) is not ModuleType
            if is_builtin or name == "__builtins__":
                by_star = ("*",) in code.co_consts and name not in stored_by(code)
                advice = "import the names that you need, in place of *" if by_star else "choose another name"
                raise Rejected(f"'{name}' is a builtin, and this would rebind it for everyone here: {advice}")
        for attribute in self._changed_attributes(code):
            raise Rejected(f"{attribute} belongs to a module, which a definition may not change")

    def _changed_attributes(self, code: CodeType) -> Iterator[str]:
        for module, members, before in self._modules:
            for name in _changes(before, members):
                # A module keeps caches under private names, and gains its submodules and lazy members by itself.
                gained = name not in before and ("__getattr__" in before or isinstance(members[name], ModuleType))
                if not gained and not name.startswith("_"):
                    yield f"{module}.{name}"
        yield from self._spelt_out(code)

    def _spelt_out(self, code: CodeType) -> Iterator[str]:
        """Assignments such as `a.b.c = 1`, which may be to a submodule or to one that was only just imported."""
        top: object = None  # of the stack, while it is a chain of attributes on a name
        for operation, argument in instructions(code):
            if operation in ("LOAD_NAME", "LOAD_GLOBAL"):
                name = code.co_names[argument >> (operation == "LOAD_GLOBAL")]
                top = self._namespace.get(name, self._builtins.get(name))
            elif type(top) is not ModuleType:
                top = None
            elif operation == "LOAD_ATTR":
                top = vars(top).get(code.co_names[argument >> _LOAD_ATTR_SHIFT])
            elif operation in ("STORE_ATTR", "DELETE_ATTR"):
                yield f"{top.__name__}.{code.co_names[argument]}"
            else:
                top = None


def _changes(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    if len(before) == len(after) and all(map(is_, before.values(), after.values())):
        return []
    return [name for name in before | after if before.get(name, _ABSENT) is not after.get(name, _ABSENT)]
