"""Which global names code binds, deletes and uses, as its syntax tree and its live objects show."""

from __future__ import annotations

import _ast
import gc
from types import CodeType, FunctionType, GeneratorType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Objects to look at, for one name and in all. Past these a function is buried in data, and a reply is only a hint.
_VISITS_EACH, _VISITS = 2000, 500_000
_REACH_VISITS = 50_000  # in all, for what every definition pays
_SCOPES = (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.ClassDef, _ast.Lambda)


def top_level(tree: _ast.AST) -> Iterator[Any]:
    """The nodes that run in the module's own scope, in order. Not recursive, since a tree can be very deep."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        for field in reversed(node._fields):
            value = getattr(node, field, None)
            if isinstance(value, (list, _ast.AST)) and not _is_elsewhere(node, field):
                children = reversed(value) if isinstance(value, list) else (value,)
                pending += [child for child in children if isinstance(child, _ast.AST)]


def _is_elsewhere(node: _ast.AST, field: str) -> bool:
    """Whether this part of the node has a scope of its own, or does not run."""
    if field == "target":
        return isinstance(node, _ast.comprehension) or (isinstance(node, _ast.AnnAssign) and not node.value)
    return field in ("ctx", "type_params") or (field == "body" and isinstance(node, _SCOPES))


def stored_by(tree: _ast.AST) -> list[str]:
    """`from m import *` counts as storing "*"."""
    return list(dict.fromkeys(filter(None, map(_stored, top_level(tree)))))


def _stored(node: _ast.AST) -> str | None:
    match node:
        case _ast.Name(ctx=_ast.Store()):
            return node.id
        case _ast.alias():
            return node.asname or node.name.partition(".")[0]
        case _ast.MatchMapping():
            return node.rest
    name = getattr(node, "name", None)  # of a function, a class, a caught exception or a pattern
    return name if isinstance(name, str) else None


def deleted_by(tree: _ast.AST) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_deleted, top_level(tree)))))


def _deleted(node: _ast.AST) -> str | None:
    match node:
        case _ast.Name(ctx=_ast.Del()):
            return node.id
        case _ast.ExceptHandler():
            return node.name
    return None


def users_of(name: str, namespace: dict[str, Any]) -> list[str]:
    """The names whose values hold a function that looks `name` up when called, be it in a class or a dict."""
    users, budget = [], _VISITS
    for user, value in list(namespace.items()):
        if type(user) is not str or user.startswith("__") or user == name:
            continue
        parts = parts_of(value, namespace, budget)
        if any((code := _own_code(part, namespace)) and looks_up(code, name) for part in parts):
            users.append(user)
        budget -= len(parts)
    return users


def reach(code: CodeType, namespace: dict[str, Any]) -> dict[str, list[object]]:
    """The global names that `code` may use, be it through functions, each with the parts of its value.

    The key "" has the code objects that were met, `code` among them.
    """
    codes: list[Any] = [code]
    reached, budget = {"": codes}, _REACH_VISITS
    for each in codes:
        codes += [constant for constant in each.co_consts if type(constant) is CodeType]
        for name in each.co_names:
            if name in namespace and name not in reached and not name.startswith("__"):
                parts = reached[name] = parts_of(namespace[name], namespace, budget)
                codes += filter(None, (_own_code(part, namespace) for part in parts))
                budget -= len(parts)
    return reached


def parts_of(value: object, namespace: dict[str, Any], budget: int = _VISITS_EACH) -> list[object]:
    """The value and the objects inside it, the nearest first. Of a long container it takes both ends."""
    queue, seen = [value], {id(value), id(namespace)}
    for each in queue:
        if (half := (min(_VISITS_EACH, budget) - len(queue)) // 2) <= 0:
            break
        parts = _parts(each)
        for part in parts if len(parts) <= 2 * half else parts[:half] + parts[-half:]:
            if id(part) not in seen:
                seen.add(id(part))
                queue.append(part)
    return queue


def _own_code(value: object, namespace: dict[str, Any]) -> CodeType | None:
    if type(value) is FunctionType and value.__globals__ is namespace:
        return value.__code__
    if type(value) is GeneratorType and value.gi_frame and value.gi_frame.f_globals is namespace:
        return value.gi_code
    return None


def _parts(value: Any) -> list[object]:
    kind = type(value)
    if kind is ModuleType or (issubclass(kind, type) and value.__module__ != "__main__"):
        return []
    if kind is FunctionType:  # not its globals, from which everything can be reached
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__]
    return gc.get_referents(value)


def looks_up(code: CodeType, name: str) -> bool:
    """A live function has no source. Its co_names has attributes too, which only its instructions tell apart."""
    if name in code.co_names:
        import dis

        uses = {step.opname for step in dis.get_instructions(code) if step.argval == name}
        if not uses.isdisjoint(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")):
            return True
    return any(type(constant) is CodeType and looks_up(constant, name) for constant in code.co_consts)
