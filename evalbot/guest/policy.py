"""The RestrictedPython policy. It checks and never rewrites, so what passes runs as CPython compiled it."""

import ast

from RestrictedPython.transformer import RestrictingNodeTransformer

from evalbot.guest.forbidden import INTERNALS, Rejected, refusal


class Policy(RestrictingNodeTransformer):
    """Allows all syntax, and refuses each way of naming an interpreter internal in it."""

    def visit(self, tree: ast.AST) -> ast.AST:
        # Not recursive, since CPython accepts deeper trees than a recursive visitor can walk.
        # Only this class's rules apply: the inherited ones rewrite the code.
        rules = vars(Policy)
        for node in ast.walk(tree):
            if rule := rules.get(f"visit_{type(node).__name__}"):
                rule(self, node)
        return tree

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self._refuse_internal(node, node.attr)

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
        """The methods that take an attribute's name as text."""
        match node.func:
            case ast.Attribute(attr="__getattribute__"):
                for argument in node.args:
                    self._refuse_internal(node, _literal(argument))
            case ast.Attribute(attr="format" | "format_map", value=template):
                for field in _literal(template).split("{")[1:]:
                    for name in field.partition("}")[0].replace("[", ".").replace("!", ".").split(".")[1:]:
                        self._refuse_internal(node, name)

    def _refuse_internal(self, node: ast.AST, name: str) -> None:
        if name in INTERNALS:
            self.error(node, refusal(name))


def _literal(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def check(tree: ast.AST) -> None:
    """Raise Rejected for the first thing in `tree` that the policy forbids."""
    policy = Policy()
    policy.visit(tree)
    if policy.errors:
        raise Rejected(policy.errors[0])
