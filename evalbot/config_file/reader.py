"""Builds msgspec Structs from a YAML file, with errors that give the line, the key and the cause but never a value.

The expected type decides what a scalar means. Left to itself, YAML reads `nick: no` as False and `password: 0123`
as 83, and lets the last of two equal keys win.
"""

import difflib
import math
import os
import re
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from evalbot.config_file.document import BARE_CHANNEL, QUOTE_CHANNELS, ConfigError, Document, read_bytes
from evalbot.config_file.kinds import Verbatim, bare, choices_of, describe, is_list, is_section, node_types
from evalbot.secret import Redactor, Secret

T = TypeVar("T")

YAML_TAG = "tag:yaml.org,2002:"
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
VARIABLE = re.compile(r"\$\{(?:([A-Za-z_]\w*)\})?")
NOT_A_KEY = "expected `key: value`; indent and follow a colon with ordinary spaces, and quote a value with a comma"


class SecretFile(msgspec.Struct):
    file: Path


class ConfigReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._document = Document(path)
        self._expanded: list[Secret] = []  # a variable may hold a secret even where none belongs
        self._secrets: list[Secret] = []

    def read(self, kind: type[T]) -> T:
        try:
            root = self._document.compose()
            return kind() if root is None else self._value(root, kind, "")
        except RecursionError:
            raise ConfigError(f"{self._path}: nested too deeply") from None

    def _value(self, node: Node, kind: Any, key: str) -> Any:
        if not node.tag.startswith(YAML_TAG):
            raise self._error(node, key, "put quotes round a value that starts with !")
        choices = choices_of(kind)
        if _is_null(node) and node.value and NoneType in choices:
            return None
        if _is_null(node) and not node.value:
            return self._missing_value(node, choices, key)
        chosen = next((choice for choice in choices if isinstance(node, node_types(choice))), None)
        if chosen is None:
            raise self._error(node, key, f"must be {describe(choices[0])}")
        try:
            return msgspec.convert(self._build(node, bare(chosen), key), chosen, strict=False)
        except msgspec.ValidationError:
            raise self._error(node, key, f"must be {describe(chosen)}") from None

    def _missing_value(self, node: Node, choices: list[Any], key: str) -> Any:
        if BARE_CHANNEL.match(self._document.after(node.start_mark)):
            raise self._error(node, key, f"has no value; {QUOTE_CHANNELS}")
        if self._document.after(node.start_mark).startswith("&"):
            raise self._error(node, key, "has no value; put quotes round a value that starts with &")
        # Where leaving the key out means something other than empty, it is not clear which was meant.
        if len(choices) == 1 and is_list(choices[0]):
            return ()
        if len(choices) == 1 and is_section(choices[0]):
            return self._section(MappingNode(node.tag, [], node.start_mark), choices[0], key)
        raise self._error(node, key, f"has no value; it must be {describe(choices[0])}, or be left out")

    def _build(self, node: Node, kind: Any, key: str) -> Any:
        if kind is Secret:
            return self._secret(node, key)
        if isinstance(node, MappingNode):
            return self._section(node, kind, key)
        if isinstance(node, SequenceNode):
            return [self._value(item, get_args(kind)[0], f"{key}[{index}]") for index, item in enumerate(node.value)]
        if kind is Verbatim:
            return node.value
        if node.value.startswith(tuple("“”‘’")) and not getattr(node, "style", None):
            raise self._error(node, key, 'use straight quotes ("), not curly ones')
        text = self._expand(node, key)
        if kind is Path:
            return self._path.absolute().parent / os.path.expanduser(text) if text and "\0" not in text else None
        if get_origin(kind) is Literal:
            return text.lower()
        if kind is bool:
            return BOOLEANS.get(text.lower())
        return _number(text) if kind in (int, float) else text

    def _section(self, node: MappingNode, kind: Any, key: str) -> Any:
        kinds = get_type_hints(kind, include_extras=True)
        values = {}
        for name, (name_node, value_node) in self._entries(node, key).items():
            if name not in kinds:
                close = difflib.get_close_matches(name.lower(), kinds, n=1, cutoff=0.7)
                advice = f"did you mean `{close[0]}`?" if close else f"the keys here are {', '.join(kinds)}"
                raise self._error(name_node, _join(key, name), f"unknown key; {advice}")
            values[name] = self._value(value_node, kinds[name], _join(key, name))
        try:
            return msgspec.convert(values, kind)
        except msgspec.ValidationError as error:
            cause = re.sub(r"^Object missing required field", "needs the key", str(error))
            raise self._error(node, key, Redactor(self._secrets + self._expanded)(cause)) from None

    def _entries(self, node: Node, key: str) -> dict[str, tuple[Node, Node]]:
        """A mapping's own entries, over those that it takes from others with `<<`."""
        if not isinstance(node, MappingNode):
            raise self._error(node, key, "`<<` needs keys and values to merge")
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for name, value in node.value:
            if name.tag == f"{YAML_TAG}merge":
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(other, key) | merged
            elif not _is_key(name) or (node.flow_style and _is_null(value) and not value.value):
                # Not shown: in `{password:abc}` and `{password: a,bc}` it is part of the secret.
                raise self._error(name, key, NOT_A_KEY)
            elif name.value in own:
                first = own[name.value][0].start_mark.line + 1
                raise self._error(name, _join(key, name.value), f"is given twice, first on line {first}")
            else:
                own[name.value] = name, value
        return merged | own

    def _secret(self, node: Node, key: str) -> Secret:
        if isinstance(node, MappingNode):
            path = self._section(node, SecretFile, key).file
            try:
                text = read_bytes(path).decode("utf-8-sig")
            except OSError as error:
                raise self._error(node, key, f"cannot read its file: {error.strerror}") from None
            except UnicodeError:
                raise self._error(node, key, "its file is not UTF-8 text") from None
        else:
            text = self._build(node, str, key)
        if not (text := text.strip("\r\n")):
            raise self._error(node, key, "is empty")
        self._secrets.append(Secret(text))
        return self._secrets[-1]

    def _expand(self, node: Node, key: str) -> str:
        def look_up(match: re.Match[str]) -> str:
            if match[1] is None:
                raise self._error(node, key, "${ must be followed by an environment variable's name and }")
            if not os.environ.get(match[1]):
                raise self._error(node, key, f"the environment variable {match[1]} is not set, or is empty")
            self._expanded.append(Secret(os.environ[match[1]]))
            return os.environ[match[1]]

        text = VARIABLE.sub(look_up, node.value)
        if re.search(r"[\ud800-\udfff]", text):
            raise self._error(node, key, "is not valid UTF-8")
        return text

    def _error(self, node: Node, key: str, cause: str) -> ConfigError:
        return self._document.error_at(node.start_mark.line, key, cause)


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _is_null(node: Node) -> bool:
    return node.tag == f"{YAML_TAG}null"


def _is_key(node: Node) -> bool:
    return isinstance(node, ScalarNode) and bool(re.fullmatch(r"[\w -]{1,40}", node.value))


def _number(text: str) -> float | None:
    for convert in int, float:
        try:
            return number if math.isfinite(number := convert(text)) else None
        except (ValueError, OverflowError):
            continue
    return None
