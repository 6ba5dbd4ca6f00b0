"""From source text to checked code objects."""

from __future__ import annotations

import _ast
import sys

from evalbot.guest.forbidden import INTERNALS, mentions_internals
from evalbot.protocol.modules import ALIASES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import CodeType, ModuleType
    from typing import Any

    from evalbot.guest.whitelist import Whitelist

    # The statements, and the expression that ends them. Either may be missing.
    Compiled = tuple[CodeType | None, CodeType | None]

_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def parse(source: Any, filename: str = "<input>", mode: str = "exec", flags: int = 0) -> Any:
    """The syntax tree, unchecked."""
    return _compile(source, filename, mode, _ast.PyCF_ONLY_AST | flags)


def _compile(source: Any, filename: str, mode: str, flags: int = 0, optimize: int = -1) -> Any:
    try:
        return compile(source, filename, mode, _AWAIT | flags, True, optimize)
    except (MemoryError, RecursionError):  # the former is how the parser reports that its own stack is full
        raise SyntaxError("the code is too deeply nested") from None
    except UnicodeEncodeError as error:
        raise SyntaxError(f"the code holds the lone surrogate {error.object[error.start]!a}") from None
    except ValueError as error:  # a NUL byte, before Python 3.11.4
        raise SyntaxError(str(error)) from None


def _compile_tree(tree: _ast.mod, filename: str, mode: str, flags: int = 0, optimize: int = -1) -> CodeType:
    # Python 3.11 takes source three times as deep as it takes a tree.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(3 * limit)
    try:
        code: CodeType = _compile(tree, filename, mode, flags, optimize)
        return code
    finally:
        sys.setrecursionlimit(limit)


class AutoImport:
    """Binds each module among the builtins, where the user's own names hide it, before code that names it runs.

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


class Compiler:
    """`whitelist` is None under the kernel-only policy. Each method raises SyntaxError or Rejected."""

    def __init__(self, whitelist: Whitelist | None, auto_import: AutoImport) -> None:
        self._whitelist, self._auto_import = whitelist, auto_import
        self._future = 0

    def compile(self, source: str, filename: str) -> Compiled:
        if ";" not in source and "\n" not in source:  # most likely a lone expression, which needs no tree
            try:
                last = _compile(source, filename, "eval")
            except SyntaxError:
                pass
            else:
                return None, self.admit(last, source, "eval")
        return self.compile_tree(parse(source, filename), filename)

    def compile_statements(self, source: str, filename: str) -> Compiled:
        """For code whose value nobody wants. The cheapest way, since it seldom needs a tree."""
        body = self.admit(_compile(source, filename, "exec"), source, "exec")
        if self._whitelist and "import" in source:
            _check_imports(parse(source, filename).body, self._whitelist)
        return body, None

    def compile_tree(self, tree: _ast.Module, filename: str) -> Compiled:
        statements, body, last = tree.body, None, None
        if statements and isinstance(ending := statements[-1], _ast.Expr):
            statements = statements[:-1]
            expression = _ast.Expression(ending.value)
            last = _compile_tree(expression, filename, "eval")
        if statements:
            module = _ast.Module(statements, [])
            body = self.admit(_compile_tree(module, filename, "exec", self._future), module, "exec", self._future)
        if last:
            last = self.admit(last, expression, "eval")
        if self._whitelist:
            _check_imports(statements, self._whitelist)
        return body, last

    def keep_futures(self, compiled: Compiled) -> None:
        """Let its `from __future__ import annotations` hold for all later code, as in Python's REPL."""
        if compiled[0]:
            self._future |= compiled[0].co_flags & annotations.compiler_flag

    def admit(self, code: CodeType, source: object, mode: str, flags: int = 0, optimize: int = -1) -> CodeType:
        """The code to run, once the policy has passed its source, and changed it if it is a tree. Binds its modules."""
        if self.needs_policy(code):
            from evalbot.guest import policy

            tree = parse(source, code.co_filename, mode)
            policy.check(tree)
            code = _compile_tree(tree, code.co_filename, mode, flags, optimize)
        self.bind_modules(code)
        return code

    def needs_policy(self, code: CodeType) -> bool:
        """Every rule of the policy is about an internal's name.

        So code that holds none, as a name or in a constant, passes without the walk, and without RestrictedPython,
        which takes longer to import than Python takes to start.
        """
        for part in parts_of(code) if self._whitelist else ():
            if not INTERNALS.isdisjoint(part.co_names) or mentions_internals(part.co_consts):
                return True
        return False

    def bind_modules(self, code: CodeType) -> None:
        if self._auto_import.unbound:
            self._auto_import.bind_for({name for part in parts_of(code) for name in part.co_names})


def parts_of(code: CodeType) -> list[CodeType]:
    """The code, and that of every function and class in it."""
    parts = [code]
    for part in parts:
        for constant in part.co_consts:
            if type(constant) is type(code):
                parts.append(constant)
    return parts


def _check_imports(statements: list[_ast.stmt], whitelist: Whitelist) -> None:
    """Refuse before anything has run. An import under `try` may have a fallback, so it is refused only as it runs."""
    pending: list[_ast.AST] = [*reversed(statements)]
    while pending:
        node = pending.pop()
        if isinstance(node, _ast.Import):
            for alias in node.names:
                whitelist.check_import(alias.name)
        elif isinstance(node, _ast.ImportFrom):
            if node.module and not node.level:
                whitelist.check_import(node.module, [alias.name for alias in node.names])
        elif not getattr(node, "handlers", None) and not _is_for_type_checkers(node):
            for field in ("finalbody", "orelse", "cases", "body"):
                pending += reversed(getattr(node, field, ()))


def _is_for_type_checkers(node: _ast.AST) -> bool:
    test = getattr(node, "test", None)
    return "TYPE_CHECKING" in (getattr(test, "id", None), getattr(test, "attr", None))
