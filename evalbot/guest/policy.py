"""The RestrictedPython policy. Code that names no interpreter internal passes untouched."""

import ast
import builtins
from collections import deque

from RestrictedPython.transformer import RestrictingNodeTransformer

from evalbot.guest.forbidden import INTERNALS, JUDGED_WHEN_READ, Rejected, refusal


class Policy(RestrictingNodeTransformer):
    """Allows all syntax, and refuses each way of naming an interpreter internal in it."""

    def visit(self, tree: ast.AST) -> ast.AST:
        # Not recursive, since CPython accepts deeper trees than a recursive visitor can walk.
        # Only this class's rules apply: the inherited ones rewrite the code.
        rules = vars(Policy)
        pending = deque([tree])
        while pending:
            node = pending.popleft()
            if not _lists_builtins(node):
                _defer_reads(node)
                if rule := rules.get(f"visit_{type(node).__name__}"):
                    rule(self, node)
                pending += ast.iter_child_nodes(node)
        return tree

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Load) or node.attr not in JUDGED_WHEN_READ:
            self._refuse_internal(node, node.attr)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        """It reads its target."""
        self._refuse_internal(node, getattr(node.target, "attr", ""))

    def visit_Constant(self, node: ast.Constant) -> None:
        """A template for str.format, which reads the attributes that it names."""
        for field in _literal(node).split("{")[1:]:
            for name in field.partition("}")[0].replace("[", ".").replace("!", ".").split(".")[1:]:
                self._refuse_internal(node, name)

    def visit_Name(self, node: ast.Name) -> None:
        if node.id.startswith("__"):  # a variable may well be called f_back
            self._refuse_internal(node, node.id)

    def visit_MatchClass(self, node: ast.MatchClass) -> None:
        for name in node.kwd_attrs:
            self._refuse_internal(node, name)

    def visit_alias(self, node: ast.alias) -> None:
        self._refuse_internal(node, node.name)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        """As in `type.__dict__["__subclasses__"]`."""
        if (key := _literal(node.slice)).startswith("__"):
            self._refuse_internal(node, key)

    def visit_Call(self, node: ast.Call) -> None:
        if getattr(node.func, "attr", None) == "__getattribute__":
            for argument in node.args:
                self._refuse_internal(node, _literal(argument))

    def _refuse_internal(self, node: ast.AST, name: str) -> None:
        if name in INTERNALS:
            self.error(node, refusal(name))


def _literal(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _lists_builtins(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="dir"), args=[ast.Name(id="__builtins__")], keywords=[]):
            return True
    return False


def _defer_reads(parent: ast.AST) -> None:
    """Turn each child such as `f.__self__` into `getattr(f, "__self__")`, whose guard sees the value."""
    if isinstance(parent, ast.pattern):  # which cannot hold a call
        return
    for field, value in ast.iter_fields(parent):
        setattr(parent, field, [*map(_deferred, value)] if isinstance(value, list) else _deferred(value))


def _deferred(node: object) -> object:
    match node:
        case ast.Attribute(ctx=ast.Load()) if node.attr in JUDGED_WHEN_READ and not _is_on_a_builtin(node):
            function, name = ast.Name("getattr", ast.Load()), ast.Constant(node.attr)
            call = ast.Call(function, [node.value, name], [])
            for made in function, name, call:
                ast.copy_location(made, node)
            return call
    return node


def _is_on_a_builtin(node: ast.Attribute) -> bool:
    """As in `len.__self__` and `().__class__.__base__.__subclasses__`, which can be refused before anything runs."""
    owner = node.value
    if node.attr == "__subclasses__":
        while isinstance(owner, (ast.Attribute, ast.Subscript)):
            owner = owner.value
        if isinstance(owner, (ast.Constant, ast.Tuple, ast.List, ast.Dict)):
            return True
    # Every builtin that starts with a capital is an exception or a constant.
    return isinstance(owner, ast.Name) and owner.id.islower() and hasattr(builtins, owner.id)


def check(tree: ast.AST) -> None:
    """Raise Rejected for the first thing in `tree` that the policy forbids. What passes may have been changed."""
    policy = Policy()
    policy.visit(tree)
    if policy.errors:
        raise Rejected(policy.errors[0])
