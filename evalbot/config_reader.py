"""Builds msgspec Structs from a YAML file, with errors that give the line, the key and the cause but never a value.

The expected type decides what a scalar means. Left to itself, YAML reads `nick: no` as False and `password: 0123`
as 83, and lets the last of two equal keys win.
"""

import dataclasses
import difflib
import math
import os
import re
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NewType, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from evalbot.secret import Redactor, Secret
from evalbot.text import visible

T = TypeVar("T")
Verbatim = NewType("Verbatim", str)  # text in which ${NAME} is not expanded

# A thousand times a real file, and still read in seconds.
MAX_FILE_BYTES = 1 << 20

YAML_TAG = "tag:yaml.org,2002:"
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
VARIABLE = re.compile(r"\$\{(?:([A-Za-z_]\w*)\})?")
CHANNEL_HINT = 'put quotes round a channel, as in "#python": YAML reads a bare # as the start of a comment'
NOT_A_KEY = "expected `key: value`; indent and follow a colon with ordinary spaces, and quote a value with a comma"
# What to look for on the line where YAML lost its way, and what to say about it.
SYNTAX_HINTS = (
    (re.compile(r"\[(?:[^\]#]|\S#)*(?<![\"'])#\w"), CHANNEL_HINT),
    (re.compile(r"^ *\t|[:-] *\t|\t\s*$"), "use spaces: YAML allows no tabs"),
    (re.compile(r"[\s\[,]\$\{"), 'put quotes round a variable, as in "${NAME}"'),
    (re.compile(r"\xa0"), "it has a no-break space, as text copied from a web page may"),
    (re.compile(r"[“”‘’]"), 'use straight quotes ("), not curly ones'),
    (re.compile(r"[:\[,-] *[*&!@%`]"), "put quotes round a value that starts with one of * & ! @ % `"),
)


class ConfigError(Exception):
    """The file cannot be used. The message is safe to show."""


class SecretFile(msgspec.Struct):
    file: Path


class ConfigReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: list[str] = []
        self._expanded: list[Secret] = []  # a variable may hold a secret even where none belongs
        self._secrets: list[Secret] = []

    def read(self, kind: type[T]) -> T:
        try:
            document = self._compose()
            return kind() if document is None else self._value(document, kind, "")
        except RecursionError:
            raise ConfigError(f"{self._path}: nested too deeply") from None

    def _compose(self) -> Node | None:
        try:
            source = _read_bytes(self._path)
            loader = yaml.SafeLoader(source)
            self._lines = source.decode(loader.encoding or "utf-8").splitlines()
            return loader.get_single_node()
        except OSError as error:
            raise ConfigError(f"{self._path}: {error.strerror}") from None
        except (yaml.reader.ReaderError, UnicodeError):
            raise ConfigError(f"{self._path}: not plain UTF-8 text; save it as UTF-8") from None
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        for pattern, hint in SYNTAX_HINTS:
            for mark in marks:
                if pattern.search(self._line(mark.line)[:1000]):
                    return self._error_at(mark.line, self._key_on(mark.line), f"not valid YAML: {hint}")
        # PyYAML's own message quotes the line, and names aliases and tags, any of which may be a password.
        cause = re.sub(r" '[^'<]{3,}'", "", ", ".join(filter(None, (error.context, error.problem))))
        start = f" (from line {marks[-1].line + 1})" if marks[-1].line != marks[0].line else ""
        return self._error_at(marks[0].line, "", f"not valid YAML: {cause}{start}")

    def _value(self, node: Node, kind: Any, key: str) -> Any:
        if not node.tag.startswith(YAML_TAG):
            raise self._error(node, key, "put quotes round a value that starts with !")
        choices = _choices(kind)
        if _is_null(node) and node.value and NoneType in choices:
            return None
        if _is_null(node) and not node.value:
            return self._missing_value(node, choices, key)
        chosen = next((choice for choice in choices if isinstance(node, _node_types(choice))), None)
        if chosen is None:
            raise self._error(node, key, f"must be {_describe(choices[0])}")
        try:
            return msgspec.convert(self._build(node, _bare(chosen), key), chosen, strict=False)
        except msgspec.ValidationError:
            raise self._error(node, key, f"must be {_describe(chosen)}") from None

    def _missing_value(self, node: Node, choices: list[Any], key: str) -> Any:
        if re.match(r"\s*(&\S+|#+[^\s#])", self._line(node.start_mark.line)[node.start_mark.column :]):
            raise self._error(node, key, f"has no value; {CHANNEL_HINT}, and quote what starts with & too")
        # Where leaving the key out means something other than empty, it is not clear which was meant.
        if len(choices) == 1 and _is_list(choices[0]):
            return ()
        if len(choices) == 1 and _is_section(choices[0]):
            return self._section(MappingNode(node.tag, [], node.start_mark), choices[0], key)
        raise self._error(node, key, f"has no value; it must be {_describe(choices[0])}, or be left out")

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
                text = _read_bytes(path).decode("utf-8-sig")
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

        return VARIABLE.sub(look_up, node.value)

    def _line(self, index: int) -> str:
        return self._lines[index] if index < len(self._lines) else ""

    def _key_on(self, line: int) -> str:
        match = re.match(r"[\s-]*([a-z_]+):\s", self._line(line))
        return match[1] if match else ""

    def _error(self, node: Node, key: str, cause: str) -> ConfigError:
        return self._error_at(node.start_mark.line, key, cause)

    def _error_at(self, line: int, key: str, cause: str) -> ConfigError:
        return ConfigError(visible(": ".join(filter(None, (f"{self._path}:{line + 1}", key, cause)))))


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise OSError(0, f"larger than {MAX_FILE_BYTES >> 20} MiB")
    return content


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


def _choices(kind: Any) -> list[Any]:
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return [member for member in members if member is not msgspec.UnsetType]


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _is_list(kind: Any) -> bool:
    return get_origin(_bare(kind)) is tuple


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and (issubclass(kind, msgspec.Struct) or dataclasses.is_dataclass(kind))


def _node_types(kind: Any) -> tuple[type[Node], ...]:
    if kind is NoneType:
        return ()
    if kind is Secret:
        return ScalarNode, MappingNode
    return (SequenceNode,) if _is_list(kind) else (MappingNode,) if _is_section(kind) else (ScalarNode,)


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    if _is_section(kind):
        return "keys and values (`key: value`, or {} for none)"
    if _is_list(kind):
        return "a list, in [brackets] or with `- ` before each item"
    nouns = {int: "a whole number", float: "a number", bool: "true or false", Path: "a path"}
    bounds = {"gt": "above {}", "ge": "at least {}", "le": "at most {}", "max_length": "at most {} characters"}
    limits = [
        words.format(getattr(meta, bound))
        for meta in get_args(kind)[1:]
        for bound, words in bounds.items()
        if getattr(meta, bound) is not None
    ]
    return ", ".join([nouns.get(_bare(kind), "some text"), *limits])
