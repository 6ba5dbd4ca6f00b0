"""What the dotted name at the end of a text could become."""

from __future__ import annotations

import ast
import keyword
import re
import sys
from itertools import takewhile
from typing import TYPE_CHECKING

from evalbot.guest import lexer
from evalbot.guest.compiler import parse
from evalbot.guest.whitelist import load
from evalbot.protocol.messages import Done, Names

if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward
    from evalbot.protocol.messages import Complete

MAX_COMPLETIONS = 1000  # more than any menu shows
_MAX_OWNER_TOKENS = 100

_AT_MODULE = re.compile(r"\s*(import\s+([\w.]+(\s+as\s+\w+)?\s*,\s*)*|from\s+)")
_AT_MEMBER = re.compile(r"\s*from\s+([\w.]+)\s+import[\s(]+(\w+(\s+as\s+\w+)?\s*,\s*)*")


def complete(interpreter: Interpreter, request: Complete) -> list[Outward]:
    dotted = "".join(takewhile(lambda each: each == "." or f"a{each}".isidentifier(), reversed(request.code)))[::-1]
    before = request.code.removesuffix(dotted).rpartition("\n")[2]
    owner, dot, start = dotted.rpartition(".")
    try:
        names = _candidates(interpreter, before, owner if dot else None)
    except Exception:
        names = []
    matches = {
        owner + dot + name
        for name in names
        if isinstance(name, str) and name.startswith(start) and name.isidentifier() and (start or name[:1] != "_")
    }
    return [Names(" ".join(sorted(matches)[:MAX_COMPLETIONS])), Done("ok")]


def _candidates(interpreter: Interpreter, before: str, owner: str | None) -> list[str]:
    allows, statement = interpreter.whitelist.allows, before.rpartition(";")[2]
    if _AT_MODULE.fullmatch(statement):
        return _modules(interpreter, owner)
    if found := _AT_MEMBER.fullmatch(statement):
        return [*dir(load(found[1])), *_modules(interpreter, found[1])] if allows(found[1]) else []
    if owner is None:
        return [*interpreter.namespace, *interpreter.builtins, *interpreter.auto_import.modules, *keyword.kwlist]
    if all(part.isidentifier() for part in owner.split(".")):
        return dir(interpreter.look_up(owner))
    expression = _last_expression(before + owner)
    return dir(interpreter.value_of(expression)) if expression else []


def _modules(interpreter: Interpreter, package: str | None) -> list[str]:
    """Those that may be imported, at the top or in a package."""
    leads_to_allowed = interpreter.whitelist.leads_to_allowed
    if package is None:
        tops = {name.partition(".")[0] for name in interpreter.settings.modules}
        return list(filter(leads_to_allowed, sys.stdlib_module_names | tops))
    folders = getattr(load(package), "__path__", []) if leads_to_allowed(package) else []
    return [each.name for each in load("pkgutil").iter_modules(folders) if leads_to_allowed(f"{package}.{each.name}")]


def _last_expression(text: str) -> str | None:
    """The literal or subscript that `text` ends in, unless it has a call, which a key press must not make."""
    parts, found = [part for _, part in lexer.tokens(text)][-_MAX_OWNER_TOKENS:], None
    for start in reversed(range(len(parts))):
        try:
            (statement,) = parse(source := "".join(parts[start:])).body
        except (SyntaxError, ValueError):
            continue
        attribute = parse(f"{source}.x").body[0].value if isinstance(statement, ast.Expr) else None
        if not isinstance(attribute, ast.Attribute):  # the dot would bind to a part of it
            break
        found = None if any(isinstance(node, ast.Call) for node in ast.walk(statement)) else source
    return found
