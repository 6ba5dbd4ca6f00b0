"""A value's type as an annotation would spell it: `int`, `list[int]`, `dict[str, list[int | None]]`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

# Past these a container is named without its contents. A sample could miss an item, and so be wrong.
_MAX_ITEMS = 2_000_000
_MAX_DEPTH = 5
_MAX_UNION = 6
_MAX_FIELDS = 8  # a longer tuple is a sequence, not a record

_SEQUENCES = frozenset({"list", "tuple", "set", "frozenset", "deque", "dict_keys", "dict_values"})
_MAPPINGS = frozenset({"dict", "defaultdict", "OrderedDict"})
_CONTAINERS = _SEQUENCES | _MAPPINGS | {"Counter"}

name_of = vars(type)["__name__"].__get__  # a metaclass cannot override this


def type_name(value: object) -> str:
    name: str = name_of(type(value))
    try:
        return _Namer().union([value], _MAX_DEPTH) if name in _CONTAINERS else name
    except MemoryError:  # the value itself did fit
        return name


class _Namer:
    """Names a whole level of nesting at once, so that `[[1], [], ["a"]]` is `list[list[int | str]]`."""

    def __init__(self) -> None:
        self._budget = _MAX_ITEMS

    def union(self, values: Collection[Any], depth: int) -> str:
        try:
            kinds = list(dict.fromkeys(map(type, values)))
        except TypeError:  # a metaclass made its classes unhashable
            return "object"
        if len(kinds) > _MAX_UNION:
            return "object"
        kinds.sort(key=lambda kind: kind is type(None))
        return " | ".join([self._one(kind, values, depth) for kind in kinds])

    def _one(self, kind: type, values: Collection[Any], depth: int) -> str:
        name: str = name_of(kind)
        if name not in _CONTAINERS or not depth or kind.__module__ not in ("builtins", "collections"):
            return "None" if kind is type(None) else name
        containers: list[Any] = [value for value in values if type(value) is kind]
        size = sum(map(len, containers))
        if not 0 < size <= self._budget:
            return name
        self._budget -= size
        if kind is tuple and len(containers[0]) <= _MAX_FIELDS and len(set(map(len, containers))) == 1:
            fields = [self.union([each[n] for each in containers], depth - 1) for n in range(len(containers[0]))]
        else:
            fields = [self.union(_joined(containers), depth - 1)]
            if kind is tuple:
                fields.append("...")
            elif name in _MAPPINGS:
                fields.append(self.union(_joined([each.values() for each in containers]), depth - 1))
        return f"{name}[{', '.join(fields)}]"


def _joined(containers: list[Collection[Any]]) -> Collection[Any]:
    return containers[0] if len(containers) == 1 else [item for each in containers for item in each]
