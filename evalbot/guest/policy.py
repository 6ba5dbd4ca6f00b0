"""The default policy: of RestrictedPython's rules it has only the one for imports, which asks the whitelist."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from RestrictedPython.transformer import RestrictingNodeTransformer

from evalbot.guest.forbidden import Rejected
from evalbot.guest.whitelist import imported_by

if TYPE_CHECKING:
    from evalbot.guest.whitelist import Whitelist


class Policy(RestrictingNodeTransformer):
    def __init__(self, whitelist: Whitelist) -> None:
        super().__init__()
        self.whitelist = whitelist

    def enforce(self, tree: ast.AST, place: tuple[str, int] | None = None) -> None:
        """Raise Rejected for the first thing in `tree` that is forbidden. What passes may have been changed."""
        try:
            self.visit(tree)
        except RecursionError:
            raise SyntaxError("the code is too deeply nested") from None
        if self.errors:
            refusal = Rejected(self.errors[0])
            refusal.place = place
            raise refusal


class ImportPolicy(Policy):
    """It is given one import statement at a time, so no other rule comes into play."""

    def check_import_names(self, node: ast.Import | ast.ImportFrom) -> ast.AST:
        for name, members in imported_by(node):
            if refusal := self.whitelist.refusal(name, members):
                self.errors.append(refusal)
        return node
