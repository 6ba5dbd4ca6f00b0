"""Which modules user code may have, and the views of them that it gets."""

from __future__ import annotations

import sys

from evalbot.guest.forbidden import INTERNALS, RejectedAttribute, RejectedImport
from evalbot.protocol.modules import STANDARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import ModuleType
    from typing import Any
else:
    ModuleType = type(sys)

SCIENCE = frozenset({"numpy", "sympy", "matplotlib"})
# Each is installed with the library, and its users import it.
_COMPANIONS = {"matplotlib": "mpl_toolkits", "sympy": "mpmath"}

_STEADY = SCIENCE | {name.partition(".")[0] for name in STANDARD}
# The built-in `open` under other names.
_FILE_OPENERS = {"io": ("open", "open_code", "FileIO"), "codecs": ("open",)}


def load(name: str) -> ModuleType:
    """The real module, imported and made fit for the jail."""
    top = name.partition(".")[0]
    if top not in sys.modules:
        if top == "matplotlib":
            from evalbot.guest import science

            science.load_matplotlib()
        elif top == "asyncio" and "ssl" not in sys.modules:
            # There is nothing to connect to, and ssl would make every fork dearer.
            sys.modules["ssl"] = None  # type: ignore[assignment]
            try:
                __import__(top)
            finally:
                del sys.modules["ssl"]
    if top == "asyncio":
        __import__("evalbot.guest.event_loop")
    __import__(name)
    return sys.modules[name]


class _LiveView(ModuleType):
    """Holds nothing itself, so that reading and assigning reach the real module."""

    def __setattr__(self, name: str, value: object) -> None:
        setattr(sys.modules[self.__name__], name, value)


class Whitelist:
    """A listed module brings its submodules with it. Its parent packages are only a way to reach it."""

    def __init__(self, trusted: Iterable[str]) -> None:
        self.names = (*STANDARD, *trusted)
        self._listed = frozenset({*self.names, *(_COMPANIONS.get(name, name) for name in self.names)})
        self.adapters: dict[str, Callable[[Any, Any], None]] = {}  # each is given a new view and its real module
        self._views: dict[str, ModuleType] = {}

    def allows(self, name: str) -> bool:
        while name and name not in self._listed:
            name = name.rpartition(".")[0]
        return bool(name)

    def leads_to_allowed(self, name: str) -> bool:
        return self.allows(name) or any(listed.startswith(name + ".") for listed in self.names)

    def check_import(self, name: str, members: Iterable[str] = ()) -> None:
        """Raise RejectedImport unless `import name`, or `from name import members`, may go ahead."""
        if self.allows(name):
            return
        if not self.leads_to_allowed(name):
            raise RejectedImport(f"module '{name}' is not on the whitelist")
        for member in members:
            self.check_import(f"{name}.{member}")

    def view(self, name: str) -> ModuleType:
        """The module's public names, without the modules off the whitelist that it imported for itself."""
        if name in self._views:
            return self._views[name]
        module = load(name)
        # A copy is as fast as the module itself, but is right only for modules known not to rebind their names.
        is_copy = name.partition(".")[0] in _STEADY
        view = self._views[name] = (ModuleType if is_copy else _LiveView)(name, module.__doc__)
        # A module with __getattr__ loses CPython's fast attribute lookup, so only those that can grow get one.
        grows = not is_copy or "__path__" in vars(module) or "__getattr__" in vars(module)
        for attribute, value in list(vars(module).items()) if is_copy else ():
            if not attribute.startswith("_"):
                value = getattr(module, attribute)  # which resolves a lazy import
            if not (grows and isinstance(value, ModuleType)) and not self.hides(name, attribute, value):
                vars(view)[attribute] = self._shown(name, attribute, value)
        if name in _FILE_OPENERS:
            vars(view)["__all__"] = [each for each in module.__all__ if each not in _FILE_OPENERS[name]]
        if grows:
            vars(view)["__getattr__"] = lambda attribute: self._fetch(name, attribute)
            vars(view)["__dir__"] = lambda: self._listing(name)
        if name in self.adapters:
            self.adapters[name](view, module)
        return view

    def hides(self, name: str, attribute: str, value: object) -> bool:
        if isinstance(value, ModuleType):
            return not self.leads_to_allowed(_module_name(name, attribute, value))
        if attribute.startswith("__"):
            return attribute in INTERNALS or attribute in ("__file__", "__cached__", "__path__")
        if attribute.startswith("_"):
            return attribute not in vars(sys.modules[name]).get("__all__", ())
        return attribute in _FILE_OPENERS.get(name, ()) or not self.allows(name)

    def explain(self, owner: object, attribute: str) -> str | None:
        """Why `owner` lacks the attribute, if it is a view that hides it."""
        for name, view in self._views.items():
            if view is owner and attribute in (members := vars(sys.modules[name])):
                if not self.hides(name, attribute, value := members[attribute]):
                    return None
                if isinstance(value, ModuleType):
                    return f"{name}.{attribute} is the module '{value.__name__}', which is not on the whitelist"
                return f"the policy forbids {name}.{attribute}"
        return None

    def _shown(self, name: str, attribute: str, value: object) -> object:
        # A few, such as sys.monitoring, are modules that cannot be imported.
        if isinstance(value, ModuleType) and (known_as := _module_name(name, attribute, value)) in sys.modules:
            return self.view(known_as)
        return value

    def _fetch(self, name: str, attribute: str) -> Any:
        view, module, submodule = self._views[name], sys.modules[name], f"{name}.{attribute}"
        if attribute == "__all__" and not hasattr(module, attribute):  # for `import *`
            return [each for each in self._listing(name) if not each.startswith("_")]
        if not hasattr(module, attribute) and not attribute.startswith("_"):
            if not self.leads_to_allowed(submodule):
                raise RejectedAttribute(f"module '{submodule}' is not on the whitelist")
            try:
                load(submodule)  # `html.parser` needs no import, any more than `html` does
            except ModuleNotFoundError:
                pass
        value = getattr(module, attribute)
        if self.hides(name, attribute, value):
            raise RejectedAttribute(self.explain(view, attribute) or f"the policy forbids {submodule}")
        shown = self._shown(name, attribute, value)
        if isinstance(value, ModuleType):
            vars(view)[attribute] = shown
        return shown

    def _listing(self, name: str) -> list[str]:
        members = vars(sys.modules[name])
        shown = {each for each in dir(sys.modules[name]) if not self.hides(name, each, members.get(each))}
        return list(shown | vars(self._views[name]).keys())


def _module_name(parent: str, attribute: str, module: ModuleType) -> str:
    """`os.path` goes by that name, although it calls itself posixpath."""
    return f"{parent}.{attribute}" if sys.modules.get(f"{parent}.{attribute}") is module else module.__name__
