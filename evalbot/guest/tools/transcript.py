"""Makes code that was pasted from Python's prompt behave as it did there: each value and each error is shown."""

from __future__ import annotations

import ast
import sys
from typing import TYPE_CHECKING, Any

from evalbot.guest import display
from evalbot.guest.compiler import parse
from evalbot.guest.tracebacks import error_line

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter

_SHOW, _REPORT = "<show>", "<report>"  # no code can spell these


def as_at_the_prompt(interpreter: Interpreter, source: str) -> ast.Module:
    """The last statement's value or error is left to be the result."""

    def show(value: object) -> None:
        if value is not None:
            interpreter.builtins["_"] = value
            print(display.show(value, interpreter.settings.output_limit)[0])

    def report() -> None:
        if isinstance(error := sys.exception(), MemoryError) or not isinstance(error, Exception):
            raise
        print(error_line(error))

    interpreter.builtins |= {_SHOW: show, _REPORT: report}
    tree: ast.Module = parse(source)
    for index, statement in enumerate(tree.body):
        is_last = index == len(tree.body) - 1
        if not isinstance(statement, (ast.Import, ast.ImportFrom)) and not (is_last and type(statement) is ast.Expr):
            shown = _Showing().visit(statement)
            guarded = ast.Try([shown], [ast.ExceptHandler(None, None, [_call(_REPORT)])], [], [])
            tree.body[index] = shown if is_last else ast.copy_location(guarded, statement)
    return ast.fix_missing_locations(tree)


def _call(name: str, *arguments: ast.expr) -> ast.Expr:
    return ast.Expr(ast.Call(ast.Name(name, ast.Load()), [*arguments], []))


class _Showing(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Expr):
            return ast.copy_location(_call(_SHOW, node.value), node)
        is_left_alone = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.expr))
        return node if is_left_alone else self.generic_visit(node)
