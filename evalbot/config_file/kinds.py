"""What the type of a setting means in YAML, and in words."""

import dataclasses
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin

import msgspec
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from evalbot.secret import Secret

Verbatim = NewType("Verbatim", str)  # text in which ${NAME} is not expanded


def choices_of(kind: Any) -> list[Any]:
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return [member for member in members if member is not msgspec.UnsetType]


def bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def is_list(kind: Any) -> bool:
    return get_origin(bare(kind)) is tuple


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and (issubclass(kind, msgspec.Struct) or dataclasses.is_dataclass(kind))


def node_types(kind: Any) -> tuple[type[Node], ...]:
    if kind is NoneType:
        return ()
    if kind is Secret:
        return ScalarNode, MappingNode
    return (SequenceNode,) if is_list(kind) else (MappingNode,) if is_section(kind) else (ScalarNode,)


def describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    if is_section(kind):
        return "keys and values (`key: value`, or {} for none)"
    if is_list(kind):
        return "a list, in [brackets] or with `- ` before each item"
    nouns = {int: "a whole number", float: "a number", bool: "true or false", Path: "a path"}
    bounds = {"gt": "above {}", "ge": "at least {}", "le": "at most {}", "max_length": "at most {} characters"}
    limits = [
        words.format(getattr(meta, bound))
        for meta in get_args(kind)[1:]
        for bound, words in bounds.items()
        if getattr(meta, bound) is not None
    ]
    return ", ".join(filter(None, [nouns.get(bare(kind), "some text"), " and ".join(limits)]))
