"""Which global names code binds, deletes and uses, as its bytecode and its live objects show."""

from __future__ import annotations

import gc
from opcode import opname
from types import CodeType, FunctionType, GeneratorType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Objects to look at, for one name and in all. Past these a function is buried in data, and a reply is only a hint.
_VISITS_EACH, _VISITS = 2000, 500_000


def instructions(code: CodeType) -> Iterator[tuple[str, int]]:
    """Each operation and its argument. The dis module takes longer over a long file than running it does."""
    raw, argument = code.co_code, 0
    for operation, low in zip(raw[::2], raw[1::2], strict=True):
        name, argument = opname[operation], argument << 8 | low
        if name != "EXTENDED_ARG":
            if name != "CACHE":
                yield name, argument
            argument = 0


def stored_by(code: CodeType) -> list[str]:
    return _operands(code, "STORE_NAME", "STORE_GLOBAL")


def deleted_by(code: CodeType) -> list[str]:
    return _operands(code, "DELETE_NAME", "DELETE_GLOBAL")


def _operands(code: CodeType, *operations: str) -> list[str]:
    names = code.co_names
    found = dict.fromkeys(names[argument] for operation, argument in instructions(code) if operation in operations)
    found.pop("__doc__", None)
    return list(found)


def users_of(name: str, namespace: dict[str, Any]) -> list[str]:
    """The names whose values hold a function that looks `name` up when called, be it in a class or a dict."""
    users, budget = [], _VISITS
    for user, value in list(namespace.items()):
        if type(user) is not str or user.startswith("__") or user == name:
            continue
        queue, seen = [value], {id(value), id(namespace)}
        for each in queue:
            if (code := _own_code(each, namespace)) and _looks_up(code, name):
                users.append(user)
                break
            for part in _parts(each)[: max(0, min(_VISITS_EACH, budget) - len(queue))]:
                if id(part) not in seen:
                    seen.add(id(part))
                    queue.append(part)
        budget -= len(queue)
    return users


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


def _looks_up(code: CodeType, name: str) -> bool:
    if name in code.co_names:
        index = code.co_names.index(name)
        for operation, argument in instructions(code):
            if (operation, argument >> 1) == ("LOAD_GLOBAL", index) or (operation, argument) == ("LOAD_NAME", index):
                return True
    return any(type(constant) is CodeType and _looks_up(constant, name) for constant in code.co_consts)
