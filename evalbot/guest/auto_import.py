"""Modules that need no import, where the code says `name.attribute`, `help(name)` or `dir(name)`.

Each is bound among the builtins, where the user's own names hide it. A dict subclass with __missing__ would be
simpler, but would slow every use of a global or a builtin.
"""

from __future__ import annotations

import _ast
import sys

from evalbot.guest.whitelist import load
from evalbot.protocol.modules import ALIASES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    # A name's node, the node that holds it, and the attributes that are read from it in turn.
    Use = tuple[_ast.Name, _ast.AST, list[str]]

# Code that names one of these may run its own strings.
RUNS_TEXT = frozenset({"eval", "exec", "get_type_hints", "timeit"})
_OWN = "<own>"  # no code can spell it


class AutoImport:
    def __init__(
        self, modules: Iterable[str], builtins: dict[str, Any], namespace: dict[str, Any], allows: Callable[[str], bool]
    ) -> None:
        self._builtins, self._namespace, self._allows = builtins, namespace, allows
        tops = {module.partition(".")[0] for module in modules}
        self.modules = {top: top for top in tops if top not in builtins and not top.startswith("_")}  # by name
        self.modules |= {alias: module for alias, module in ALIASES.items() if module.partition(".")[0] in tops}
        self.bound: dict[str, list[str]] = {}  # each name, with the submodules that were loaded for it
        self.missed: dict[str, str] = {}  # each name, with an attribute that its module turned out to lack

    def bind(self, name: str, submodules: Iterable[str] = ()) -> None:
        """Nothing happens unless the name is a module's."""
        if name in self.modules and (name in self.bound or name not in self._builtins):
            self._builtins.setdefault(name, load(self.modules[name]))
            self._builtins[_OWN] = self._own
            self.bound[name] = [*{*self.bound.get(name, ()), *submodules}]
            for submodule in submodules:
                load(submodule)

    def unbind(self) -> None:
        """Take back all that `bind` did."""
        while self.bound:
            self._builtins.pop(self.bound.popitem()[0], None)

    def prepare(self, tree: _ast.AST, *, anywhere: bool = False) -> bool:
        """Bind the modules that the code uses, and say whether the tree had to change.

        `anywhere` is for stored code, which may say `m = math`.
        """
        uses, assigned, imported = self._survey(tree)
        others = []
        for node, parent, attributes in uses:
            wanted = attributes or _asks_about(parent)
            if node.id not in imported and not (wanted and self._bind_use(node.id, attributes)):
                others.append((node, parent))
        if anywhere:
            for node, _ in others:
                self._bind_use(node.id, [])
            return False
        # These must not find a module that is bound for the sake of other code.
        others = [(node, parent) for node, parent in others if node.id in self.bound and node.id not in assigned]
        others = [(node, parent) for node, parent in others if node.id not in self._namespace]
        for node, parent in others:
            _replace_with_lookup(node, parent)
        return bool(others)

    def prepare_text(self, text: str) -> None:
        """For a string that the code may run."""
        for word in "".join(each if each in "._" or each.isalnum() else " " for each in text).split():
            name, *attributes = word.split(".")
            if attributes and name in self.modules:
                self._bind_use(name, attributes)

    def _survey(self, tree: _ast.AST) -> tuple[list[Use], set[str], set[str]]:
        """The uses of modules' names, all the names that the code binds, and those of them that it imports."""
        uses: list[Use] = []
        assigned, imported = set(), set()
        pending: list[tuple[Any, Any, list[str]]] = [(tree, None, [])]
        for node, parent, attributes in pending:  # not recursive, since a tree can be very deep
            kind = type(node)
            if kind is _ast.Name:
                if type(node.ctx) is not _ast.Load:
                    assigned.add(node.id)
                elif node.id in self.modules:
                    uses.append((node, parent, attributes))
            elif kind is _ast.Attribute:
                pending.append((node.value, node, [node.attr, *attributes[:4]]))
            elif kind is _ast.alias:
                imported.add(node.asname or node.name.partition(".")[0])
            elif kind is not _ast.Constant:
                for field in node._fields:
                    value = getattr(node, field, None)
                    for child in value if type(value) is list else (value,):
                        if isinstance(child, _ast.AST):
                            pending.append((child, node, []))
                        elif type(child) is str and kind is not _ast.keyword:  # of an argument, a function, a class...
                            assigned.add(child)
        return uses, assigned, imported

    def _bind_use(self, name: str, attributes: list[str]) -> bool:
        """Bind it if its module has the first attribute. `html.parser` needs no import, any more than `html` does."""
        try:
            value, submodules = load(self.modules[name]), []
        except ImportError:  # this Python was built without it
            return False
        for index, attribute in enumerate(attributes):
            if type(value) is not type(sys):
                break
            submodule = f"{value.__name__}.{attribute}"
            if hasattr(value, "__path__") and attribute[:2] != "__" and self._allows(submodule):
                if not hasattr(value, attribute):
                    _try_to_load(submodule)
                submodules += [submodule] * (submodule in sys.modules)
            if not index and not hasattr(value, attribute):
                self.missed[name] = attribute
                return False
            value = vars(value).get(attribute)  # type: ignore[assignment]
        self.bind(name, submodules)
        return True

    def _own(self, name: str) -> object:
        if name not in self._namespace:
            raise NameError(f"name '{name}' is not defined", name=name)
        return self._namespace[name]


def _try_to_load(name: str) -> None:
    try:
        load(name)
    except ImportError:
        pass


def _asks_about(node: _ast.AST) -> bool:
    return isinstance(node, _ast.Call) and getattr(node.func, "id", None) in ("help", "dir")


def _replace_with_lookup(name: _ast.Name, parent: _ast.AST) -> None:
    place: Any = {attribute: getattr(name, attribute) for attribute in name._attributes}
    lookup = _ast.Call(_ast.Name(_OWN, _ast.Load(), **place), [_ast.Constant(name.id, **place)], [], **place)
    for field in parent._fields:
        value = getattr(parent, field, None)
        if value is name:
            setattr(parent, field, lookup)
        elif type(value) is list:
            value[:] = [lookup if each is name else each for each in value]
