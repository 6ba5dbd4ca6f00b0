"""From source text to checked code objects."""

from __future__ import annotations

import _ast
import sys

from evalbot.guest.forbidden import mentions_internals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

    from evalbot.guest.whitelist import Whitelist

    # The statements, and the expression that ends them. Either may be missing.
    Compiled = tuple[CodeType | None, CodeType | None]

_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def parse(source: Any, filename: str = "<input>", mode: str = "exec", flags: int = 0) -> Any:
    """The syntax tree, unchecked."""
    return _compile(source, filename, mode, _ast.PyCF_ONLY_AST | flags)


def _compile(source: Any, filename: str, mode: str, flags: int = 0) -> Any:
    try:
        return compile(source, filename, mode, _AWAIT | flags, True)
    except MemoryError:  # how the parser reports that its own stack is full
        raise SyntaxError("the code is too deeply nested") from None
    except UnicodeEncodeError as error:
        raise SyntaxError(f"the code holds the lone surrogate {error.object[error.start]!a}") from None
    except ValueError as error:  # a NUL byte, before Python 3.11.4
        raise SyntaxError(str(error)) from None


def _compile_tree(tree: _ast.mod, filename: str, mode: str) -> CodeType:
    # Python 3.11 takes source three times as deep as it takes a tree.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(3 * limit)
    try:
        code: CodeType = _compile(tree, filename, mode)
        return code
    finally:
        sys.setrecursionlimit(limit)


class Compiler:
    """`whitelist` is None under the kernel-only policy. `prepare` is shown each code object before it can run."""

    def __init__(self, whitelist: Whitelist | None, prepare: Callable[[CodeType], None]) -> None:
        self._whitelist, self._prepare = whitelist, prepare

    def compile(self, source: str, filename: str) -> Compiled:
        """Raises SyntaxError or Rejected."""
        try:
            last = _compile(source, filename, "eval")
        except SyntaxError:
            pass
        else:  # a lone expression, the commonest case, needs no tree
            self.admit(source, "eval", last)
            return None, last
        return self.compile_tree(parse(source, filename), filename, source)

    def compile_statements(self, source: str, filename: str) -> Compiled:
        """For code whose value nobody wants. The cheapest way, since it seldom needs a tree."""
        body = _compile(source, filename, "exec")
        self.admit(source, "exec", body)
        if self._whitelist and "import" in source:
            _check_imports(parse(source, filename).body, self._whitelist)
        return body, None

    def compile_tree(self, tree: _ast.Module, filename: str, source: str | None = None) -> Compiled:
        """Give the tree's `source` if there is one: it lets most code skip the walk."""
        statements, body, last = tree.body, None, None
        ending = statements[-1] if statements else None
        if isinstance(ending, _ast.Expr):
            statements = statements[:-1]
        if statements:
            self._prepare(body := _compile_tree(_ast.Module(statements, []), filename, "exec"))
        if isinstance(ending, _ast.Expr):
            self._prepare(last := _compile_tree(_ast.Expression(ending.value), filename, "eval"))
        if self._whitelist:
            if source is None or mentions_internals(source):
                _apply_policy(tree)
            if source is None or "import" in source:
                _check_imports(tree.body, self._whitelist)
        return body, last

    def admit(self, source: object, mode: str, code: CodeType) -> None:
        """Check the source of `code`, which was compiled already. Its imports are checked as they run."""
        if self._whitelist and (type(source) is not str or mentions_internals(source)):
            _apply_policy(parse(source, code.co_filename, mode))
        self._prepare(code)


def _apply_policy(tree: _ast.AST) -> None:
    from evalbot.guest import policy  # RestrictedPython takes longer to import than Python takes to start

    policy.check(tree)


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
