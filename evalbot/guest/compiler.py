"""From source text to checked code objects."""

from __future__ import annotations

import _ast
import sys
import warnings

from evalbot.guest.auto_import import RUNS_TEXT
from evalbot.guest.whitelist import imported_by

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

    from evalbot.guest.auto_import import AutoImport
    from evalbot.guest.whitelist import Whitelist

    # The code, and how it gives a value: LONE, LAST or not at all.
    Compiled = tuple[CodeType, str | None]

LONE = "lone"  # it is one expression
LAST = "last"  # it ends in one, whose value it stores as VALUE. Compiled apart, the two would not share constants
VALUE = "<value>"
_AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_IGNORE_ALL = ("ignore", None, Warning, None, 0)


class Quietly:
    """For looking at code again, whose warnings are to be shown once. catch_warnings would reset the user's own."""

    def __enter__(self) -> None:
        filters: Any = warnings.filters
        self._filters = filters
        self._filters.insert(0, _IGNORE_ALL)

    def __exit__(self, *exception: object) -> None:
        self._filters.remove(_IGNORE_ALL)


def parse(source: str, filename: str = "<input>") -> Any:
    """The syntax tree, unchecked and without warnings."""
    with Quietly():
        return _compile(source, filename, "exec", _ast.PyCF_ONLY_AST)


def _compile(source: Any, filename: str, mode: str, flags: int = 0) -> Any:
    try:
        return compile(source, filename, mode, _AWAIT | flags, True)
    except (MemoryError, RecursionError):  # the former is how the parser reports that its own stack is full
        raise SyntaxError("the code is too deeply nested") from None
    except UnicodeEncodeError as error:
        raise SyntaxError(f"the code holds the lone surrogate {error.object[error.start]!a}") from None
    except ValueError as error:  # a NUL byte, before Python 3.11.4
        raise SyntaxError(str(error)) from None


class Compiler:
    """Each method raises SyntaxError or Rejected, and binds the modules that the code uses without an import."""

    def __init__(self, policy: str, whitelist: Whitelist, auto_import: AutoImport) -> None:
        self._policy, self._whitelist, self._auto_import = policy, whitelist, auto_import
        self._future = 0

    def compile(self, source: str, filename: str) -> Compiled:
        # Most likely a lone expression, which needs no tree. A bad escape would be warned of again if it is not.
        if ";" not in source and "\n" not in source and "\\" not in source and self._policy != "strict":
            try:
                code = _compile(source, filename, "eval")
            except SyntaxError:
                pass
            else:
                if self._names_modules(code) and self._auto_import.prepare(tree := parse(source, filename)):
                    with Quietly():
                        return self._compile_unchecked(tree, filename, wants_value=True)
                return code, LONE
        return self.compile_tree(_compile(source, filename, "exec", _ast.PyCF_ONLY_AST), filename)

    def compile_rule(self, source: str, filename: str) -> Compiled:
        """If it ends in `if`, `match`, `try` or `with`, its value is the last expression of the branch that ran."""
        tree = _compile(source, filename, "exec", _ast.PyCF_ONLY_AST)
        compiled = self.compile_tree(tree, filename)
        if compiled[1] or not _keep_last_values(tree.body):  # only now, since the policy would refuse the name
            return compiled
        with Quietly():
            return self._compile_unchecked(tree, filename, wants_value=False)[0], LAST

    def compile_statements(self, source: str, filename: str, *, stored: bool = False) -> Compiled:
        """For a definition, which seldom needs a tree. One that is `stored` may name a module anywhere."""
        with Quietly():
            body = _compile(source, filename, "exec")
            if self._policy == "strict" or "import" in source or self._names_modules(body):
                return self.compile_tree(parse(source, filename), filename, wants_value=False, stored=stored)
        return body, None

    def compile_tree(
        self, tree: _ast.Module, filename: str, *, wants_value: bool = True, stored: bool = False
    ) -> Compiled:
        """It may change the tree."""
        compiled = self._compile_unchecked(tree, filename, wants_value)
        if self._policy != "kernel-only":
            self._check_imports(tree, filename)
        changed = self._names_modules(compiled[0]) and self._auto_import.prepare(tree, anywhere=stored)
        if self._policy == "strict":
            from evalbot.guest import strict

            strict.StrictPolicy(self._whitelist).enforce(tree)
        elif not changed:
            return compiled
        with Quietly():
            return self._compile_unchecked(tree, filename, wants_value)

    def keep_futures(self, compiled: Compiled) -> None:
        """Let its `from __future__ import annotations` hold for all later code, as in Python's REPL."""
        self._future |= compiled[0].co_flags & annotations.compiler_flag

    def _compile_unchecked(self, tree: _ast.Module, filename: str, wants_value: bool) -> Compiled:
        root: _ast.mod = tree
        ending = None
        if wants_value and tree.body and isinstance(last := tree.body[-1], _ast.Expr):
            if len(tree.body) == 1:
                root, ending = _ast.Expression(last.value), LONE
            else:
                root, ending = _ast.Module([*tree.body[:-1], _stored(last)], []), LAST
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(3 * limit)  # Python 3.11 takes source three times as deep as it takes a tree
        try:
            return _compile(root, filename, "eval" if ending == LONE else "exec", self._future), ending
        finally:
            sys.setrecursionlimit(limit)

    def _check_imports(self, tree: _ast.Module, filename: str) -> None:
        """Code whose imports are all listed does without RestrictedPython, which loads more slowly than Python."""
        for statement in _sure_imports(tree):
            if not all(self._whitelist.allows_import(*each) for each in imported_by(statement)):
                from evalbot.guest.policy import ImportPolicy

                ImportPolicy(self._whitelist).enforce(statement, (filename, statement.lineno))

    def _names_modules(self, code: CodeType) -> bool:
        """Whether it may use a module without an import. Those that its strings use are bound at once."""
        parts, names = [code], set(code.co_names)
        for part in parts:
            for constant in part.co_consts:
                if type(constant) is type(code):
                    parts.append(constant)
                    names.update(constant.co_names)
        if not RUNS_TEXT.isdisjoint(names):
            for constant in (constant for part in parts for constant in part.co_consts):
                for text in constant if type(constant) is tuple else (constant,):
                    if type(text) is str:
                        self._auto_import.prepare_text(text)
        return not self._auto_import.modules.keys().isdisjoint(names)


def _keep_last_values(statements: list[Any]) -> bool:
    """Make each expression that can be the last to run store its value. Says whether there was any."""
    pending, found = [statements], False
    for block in pending:
        match last := block[-1] if block else None:
            case _ast.Expr():
                block[-1] = _stored(last)
                found = True
            case _ast.If():
                pending += last.body, last.orelse
            case _ast.With() | _ast.AsyncWith():
                pending.append(last.body)
            case _ast.Match():
                pending += [case.body for case in last.cases]
            case _ast.Try() | _ast.TryStar():
                pending += last.orelse or last.body, *(handler.body for handler in last.handlers)
    return found


def _stored(statement: _ast.Expr) -> _ast.Assign:
    place: Any = {attribute: getattr(statement, attribute) for attribute in statement._attributes}
    return _ast.Assign([_ast.Name(VALUE, _ast.Store(), **place)], statement.value, **place)


def _sure_imports(tree: _ast.Module) -> Iterator[_ast.Import | _ast.ImportFrom]:
    """An import under `try` may have a fallback, so it is refused only as it runs."""
    pending: list[_ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, (_ast.Import, _ast.ImportFrom)):
            yield node
        elif not getattr(node, "handlers", None) and not _is_for_type_checkers(node):
            for field in ("finalbody", "orelse", "cases", "body"):
                pending += reversed(getattr(node, field, ()))


def _is_for_type_checkers(node: _ast.AST) -> bool:
    test = getattr(node, "test", None)
    return "TYPE_CHECKING" in (getattr(test, "id", None), getattr(test, "attr", None))
