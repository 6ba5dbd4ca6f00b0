"""Stand-ins for the few functions that take a name or code at run time, where the policy cannot see it."""

from __future__ import annotations

import builtins as real_builtins
import sys
from _ast import AST, PyCF_ONLY_AST
from abc import ABC

from evalbot.guest.forbidden import INTERNALS, JUDGED_WHEN_READ, Rejected, RejectedAttribute, RejectedImport, refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from types import FrameType
    from typing import Any

    from evalbot.guest.compiler import Compiler
    from evalbot.guest.whitelist import Whitelist

_ABSENT = object()
_CO_OPTIMIZED = 1
_CodeType = type((lambda: None).__code__)


class StandIn(staticmethod):  # type: ignore[type-arg]
    """Shows a function of ours as the builtin that it replaces. It calls through in C, and so adds no frame."""

    def __repr__(self) -> str:
        return f"<built-in function {self.__name__}>"


StandIn.__name__ = StandIn.__qualname__ = type(len).__name__
StandIn.__module__ = "builtins"


def stand_in(builtins: dict[str, Any], **functions: Callable[..., object]) -> None:
    for name, function in functions.items():
        getattr(function, "__func__", function).__qualname__ = name  # which a wrong call's TypeError shows
        builtins[name] = shown = StandIn(function)
        vars(shown).update(__name__=name, __qualname__=name, __module__="builtins")


def _guard_getattr(builtins: dict[str, Any]) -> Callable[..., object]:
    def guarded(owner: object, name: str, default: object = _ABSENT, /) -> object:
        """Get a named attribute from an object; getattr(x, 'y') is x.y, or the default if there is none."""
        if name not in INTERNALS:
            return getattr(owner, name) if default is _ABSENT else getattr(owner, name, default)
        if name in JUDGED_WHEN_READ:
            value = getattr(owner, name) if default is _ABSENT else getattr(owner, name, default)
            if _is_harmless(name, value, builtins):
                return value
        if default is _ABSENT:
            raise RejectedAttribute(refusal(name))
        return default

    return guarded


def _is_harmless(name: str, value: Any, builtins: dict[str, Any]) -> bool:
    if name == "tb_frame":
        return getattr(value, "f_builtins", builtins) is builtins
    if name == "__self__":
        return not isinstance(value, type(sys)) and not str(type(value).__module__).startswith("evalbot.")
    base = getattr(value, "__self__", None)  # `type.__subclasses__` is bound to no class, and takes any
    return isinstance(base, type) and (base.__module__ == "__main__" or issubclass(base, BaseException))


def _refuse_path(path: object) -> None:
    if isinstance(path, str):
        for name in path.replace("[", ".").split("."):
            if name in INTERNALS:
                raise RejectedAttribute(refusal(name))


def _guard_operator(view: Any, operator: Any) -> None:
    class attrgetter(ABC):  # noqa: B024
        def __new__(cls, /, *paths: str) -> Any:
            for path in paths:
                _refuse_path(path)
            return sys.modules["operator"].attrgetter(*paths)

    class methodcaller(ABC):  # noqa: B024
        def __new__(cls, name: str, /, *args: object, **kwargs: object) -> Any:
            _refuse_path(name)
            return sys.modules["operator"].methodcaller(name, *args, **kwargs)

    for guard in (attrgetter, methodcaller):
        real = getattr(operator, guard.__name__)
        guard.register(real)  # for isinstance
        guard.__module__, guard.__doc__ = "operator", real.__doc__
        guard.__qualname__ = guard.__new__.__qualname__ = guard.__name__
        setattr(view, guard.__name__, guard)


def _guard_string(view: Any, string: Any) -> None:
    class Formatter(string.Formatter):  # type: ignore[misc]
        __module__, __qualname__ = "string", "Formatter"

        def get_field(self, field_name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
            _refuse_path(field_name)
            return super().get_field(field_name, args, kwargs)

    Formatter.get_field.__qualname__ = "Formatter.get_field"
    view.Formatter = Formatter


def _guard_warnings(view: Any, warnings: Any) -> None:
    """The real catch_warnings holds the real module, which is the textbook way to `sys`."""

    def catch_warnings(**options: object) -> Any:
        with sys.modules["warnings"].catch_warnings(**options) as caught:
            yield caught

    catch_warnings.__doc__, catch_warnings.__qualname__ = warnings.catch_warnings.__doc__, "catch_warnings"
    view.catch_warnings = __import__("contextlib").contextmanager(catch_warnings)


def _unavailable(name: str, reason: str) -> Callable[..., object]:
    def refuse(*args: object, **kwargs: object) -> object:
        raise Rejected(f"{name}() is not available: {reason}")

    return refuse


class Guards:
    """Puts the stand-ins into `builtins`, the user's own copy. Libraries keep the real ones."""

    def __init__(
        self, builtins: dict[str, Any], namespace: dict[str, Any], compiler: Compiler, whitelist: Whitelist
    ) -> None:
        self._builtins, self._namespace, self._compiler, self._whitelist = builtins, namespace, compiler, whitelist
        whitelist.adapters.update(
            dataclasses=self._adapt_dataclasses,
            operator=_guard_operator,
            string=_guard_string,
            sympy=self._guard_sympy,
            typing=self._guard_typing,
            warnings=_guard_warnings,
        )
        builtins.update(__loader__=None, __spec__=None)
        stand_in(
            builtins,
            __import__=self.import_module,
            breakpoint=_unavailable("breakpoint", "there is no debugger here"),
            compile=self.compile,
            eval=self.eval,
            exec=self.exec,
            getattr=_guard_getattr(builtins),
            open=_unavailable("open", "there are no files here"),
        )

    def import_module(
        self, name: str, globals: object = None, locals: object = None, fromlist: Any = (), level: int = 0
    ) -> object:
        """Import a module that is on the whitelist."""
        if fromlist == [] and "__import__" not in sys._getframe(1).f_code.co_names:
            # C code, such as strptime, importing for itself through its caller's builtins. It ignores the result.
            __import__(name)
            return None
        if level:
            raise ImportError("attempted relative import with no known parent package")
        self._whitelist.check_import(name, fromlist or ())
        view = self._whitelist.view(name)
        package = self._whitelist.view(name.partition(".")[0])  # wanted or not, since its guards come with it
        for member in fromlist or ():
            if not hasattr(view, member) and (reason := self._whitelist.explain(view, member)):
                raise RejectedImport(reason)
        return view if fromlist else package

    def compile(
        self,
        source: Any,
        filename: str,
        mode: str,
        flags: int = 0,
        dont_inherit: bool = False,
        optimize: int = -1,
    ) -> Any:
        """Compile source into a code object that can be executed by exec() or eval()."""
        code = compile(source, filename, mode, flags, True, optimize)
        if flags & PyCF_ONLY_AST:
            return code
        if isinstance(source, AST) and self._compiler.needs_policy(code):
            source = __import__("copy").deepcopy(source)  # the caller's tree stays as it is
        return self._compiler.admit(code, source, mode, flags, optimize)

    def eval(self, source: Any, /, globals: Any = None, locals: Any = None) -> Any:
        """Evaluate the given source in the context of globals and locals."""
        if isinstance(source, (str, bytes)):
            source = source.lstrip(" \t") if isinstance(source, str) else source.lstrip(b" \t")
        return eval(self._code(source, "eval"), *self._scopes(sys._getframe(1), globals, locals))

    def exec(self, source: Any, /, globals: Any = None, locals: Any = None, *, closure: Any = None) -> None:
        """Execute the given source in the context of globals and locals."""
        exec(self._code(source, "exec"), *self._scopes(sys._getframe(1), globals, locals), closure=closure)

    def _guard_typing(self, view: Any, typing: Any) -> None:
        """It runs annotations that are strings."""
        runner = __import__("annotationlib") if sys.version_info >= (3, 14) else typing
        vars(runner).update(compile=self.compile, eval=self.eval)

    def _guard_sympy(self, view: Any, sympy: Any) -> None:
        """It runs the text that it is given as an expression, among the real builtins."""
        stand_ins = {name: value for name, value in self._builtins.items() if type(value) is StandIn}

        def evaluate(source: Any, globals: dict[str, Any], locals: Any) -> object:
            for name in stand_ins.keys() & globals.keys():
                if globals[name] is getattr(real_builtins, name, _ABSENT):
                    globals[name] = stand_ins[name]
            globals["__builtins__"] = self._builtins
            return self.eval(source, globals, locals)

        vars(sympy.parsing.sympy_parser).update(compile=self.compile, eval=evaluate)

    def _adapt_dataclasses(self, view: Any, dataclasses: Any) -> None:
        """In an annotation that is a string, it knows `typing.ClassVar` only if `typing` is the real module."""
        if not (is_type := getattr(dataclasses, "_is_type", None)):  # Python 3.15 follows the view by itself
            return

        def is_type_in_view(annotation: str, cls: type, module: Any, marker: object, predicate: object) -> object:
            prefix, dot, rest = annotation.partition(".")
            named = self._namespace.get(prefix.strip(), self._builtins.get(prefix.strip()))
            if dot and named is self._whitelist.view(module.__name__):
                return is_type(rest, marker, module, marker, predicate)  # looks in the marker's own module
            return is_type(annotation, cls, module, marker, predicate)

        dataclasses._is_type = is_type_in_view

    def _code(self, source: Any, mode: str) -> Any:
        if isinstance(source, _CodeType):
            return source
        if not isinstance(source, (str, bytes, bytearray, memoryview)):
            raise TypeError(f"{mode}() arg 1 must be a string, bytes or code object")
        return self.compile(source, "<string>", mode)

    def _scopes(self, caller: FrameType, globals: Any, locals: Any) -> tuple[Any, Any]:
        if globals is None:
            if caller.f_builtins is not self._builtins:  # a library was handed eval as a callback
                return self._namespace, locals
            globals = caller.f_globals
            if locals is None:
                locals = caller.f_locals
                if sys.version_info >= (3, 13) and caller.f_code.co_flags & _CO_OPTIMIZED:
                    locals = dict(locals)  # f_locals writes through to the function, and locals() does not
        if isinstance(globals, dict):
            dict.setdefault(globals, "__builtins__", self._builtins)
        return globals, locals
