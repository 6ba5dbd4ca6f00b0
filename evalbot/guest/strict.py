"""The strict policy: RestrictedPython's own rules, builtins and guards, for formulas and nothing more."""

from __future__ import annotations

import ast
import builtins
import operator
import sys
from collections.abc import MutableMapping, MutableSequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from RestrictedPython import Eval, Guards

from evalbot.guest.forbidden import Rejected, RejectedAttribute, RejectedImport
from evalbot.guest.policy import Policy

if TYPE_CHECKING:
    from evalbot.guest.whitelist import Whitelist

# RestrictedPython leaves these to the application, since some applications guard each item of a container.
_MORE_BUILTINS = (
    *("all", "any", "ascii", "bin", "bytearray", "bytes", "dict", "enumerate", "filter", "format", "frozenset"),
    *("input", "iter", "list", "map", "max", "min", "next", "reversed", "set", "sorted", "sum", "tuple", "zip"),
    *("classmethod", "property", "staticmethod", "super", "NotImplemented", "RecursionError", "TimeoutError"),
)
# Members of listed modules that open a file, run text, or read an attribute where no guard sees it.
_UNGUARDED = {
    "codecs": ("open",),
    "io": ("open", "open_code", "FileIO"),
    "operator": ("attrgetter", "methodcaller"),
    "types": ("CodeType", "FunctionType", "LambdaType"),
    "typing": ("get_type_hints", "ForwardRef", "evaluate_forward_ref"),
}
_IN_PLACE: dict[str, Any] = {
    **{"+=": operator.iadd, "-=": operator.isub, "*=": operator.imul, "/=": operator.itruediv, "%=": operator.imod},
    **{"**=": operator.ipow, "//=": operator.ifloordiv, "@=": operator.imatmul, "<<=": operator.ilshift},
    **{">>=": operator.irshift, "|=": operator.ior, "^=": operator.ixor, "&=": operator.iand},
}


class StrictPolicy(Policy):
    def inject_print_collector(self, node: ast.AST, position: int = 0) -> None:
        """One printer among the builtins serves every scope."""


class _Printer:
    """RestrictedPython turns `print` into `_print._call_print`, and `printed` into `_print()`."""

    _call_print = staticmethod(print)

    def __call__(self) -> str:
        raise Rejected('"printed" is a reserved name.')


class _Guards:
    def __init__(self, whitelist: Whitelist) -> None:
        self._whitelist = whitelist

    def getattr(self, owner: object, name: str, /, *default: object) -> object:
        try:
            value = Guards.safer_getattr_raise(owner, name, *default)  # type: ignore[no-untyped-call]
        except NotImplementedError as error:
            if not str(error).endswith("is not safe"):  # from a property, and not from the guard
                raise
            raise RejectedAttribute(str(error)) from None
        if isinstance(owner, ModuleType):
            if name in _UNGUARDED.get(owner.__name__, ()):
                raise RejectedAttribute(f"the strict policy forbids {owner.__name__}.{name}")
            if sys.modules.get(submodule := f"{owner.__name__}.{name}") is value:  # os.path calls itself posixpath
                return self._module(submodule, value)
        return self._module(value.__name__, value) if isinstance(value, ModuleType) else value

    def _module(self, name: str, module: object) -> object:
        if not self._whitelist.leads_to_allowed(name):
            raise RejectedAttribute(f"module '{name}' is not on the whitelist")
        return module

    def hasattr(self, owner: object, name: str, /) -> bool:
        try:
            self.getattr(owner, name)
        except AttributeError:
            return False
        return True

    def import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> object:
        # The list is from C code, such as strptime, which imports for itself. Strict code cannot call this function.
        if fromlist != [] and (refusal := self._whitelist.refusal(name, fromlist or ())):
            raise RejectedImport(refusal, name=name)
        module = __import__(name, globals, locals, fromlist, level)
        for member in fromlist or ():
            self.getattr(module, member, None)
        return module


def _writable(target: object) -> object:
    """Containers, and instances of the user's own classes. Never a module or a class."""
    is_own = type(target).__module__ in ("__main__", "__prelude__") and not isinstance(target, type)
    if is_own or isinstance(target, (MutableMapping, MutableSequence)):
        return target
    return Guards.full_write_guard(target)


def make_builtins(whitelist: Whitelist) -> dict[str, Any]:
    guards = _Guards(whitelist)
    return {
        **Guards.safe_builtins,
        **{name: getattr(builtins, name) for name in _MORE_BUILTINS},
        "getattr": guards.getattr,
        "hasattr": guards.hasattr,
        "__import__": guards.import_module,
        "__metaclass__": type,
        "_apply_": operator.call,
        "_getattr_": guards.getattr,
        "_getitem_": Eval.default_guarded_getitem,
        "_getiter_": Eval.default_guarded_getiter,
        "_inplacevar_": lambda symbol, target, value: _IN_PLACE[symbol](target, value),
        "_iter_unpack_sequence_": Guards.guarded_iter_unpack_sequence,
        "_print": _Printer(),
        "_unpack_sequence_": Guards.guarded_unpack_sequence,
        "_write_": _writable,
    }
