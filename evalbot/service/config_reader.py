"""Reads a YAML file into a msgspec Struct. An error gives the line, the key and the cause, but never a value.

PyYAML parses and msgspec validates. This module adds what neither does:

- A setting's type decides what its text means. PyYAML would read `nick: no` as False and `password: 0123` as 83.
- Repeated keys are errors. PyYAML would keep the last.
- ${NAME}, {file: PATH}, and paths relative to the file.
- Messages for people. The libraries' own messages quote values, which may be passwords.
"""

import difflib
import math
import os
import re
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NewType, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import msgspec
import yaml
from msgspec import inspect
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from evalbot.service.secret import Redactor, Secret
from evalbot.text import visible

T = TypeVar("T")
Verbatim = NewType("Verbatim", str)  # text in which ${NAME} is not expanded

# Far above any real file, and small enough to parse in seconds.
MAX_FILE_BYTES = 1 << 20
# No setting is more than six deep, and PyYAML's time grows with the square of the depth.
MAX_DEPTH = 32

BARE_CHANNEL = re.compile(r"\s*#+[^\s#]")
QUOTE_CHANNELS = 'YAML reads an unquoted # as the start of a comment: put quotes round it, as in "#python"'
# Common mistakes to look for on or just before the line of a syntax error, and the advice for each.
SYNTAX_HINTS = (
    (re.compile(r"^```"), "remove the lines of backticks round it"),
    (re.compile(r"^ *\t|[:-] *\t|\t\s*$"), "use spaces: YAML allows no tabs"),
    (re.compile(r"[\s\[,]\$\{"), 'put quotes round a variable, as in "${NAME}"'),
    (re.compile(r"\xa0"), "it has a no-break space, as text copied from a web page may"),
    (re.compile(r"[“”‘’]"), 'use straight quotes ("), not curly ones'),
    (re.compile(r"[:\[,-] *[*&!@%`]"), "put quotes round a value that starts with one of * & ! @ % `"),
    (re.compile(r"^[\s-]*\w+:\S"), "a key's colon needs a space after it"),
)
NOT_A_KEY = "expected `key: value`; indent and follow a colon with ordinary spaces, and quote a value with a comma"
YAML_TAG = "tag:yaml.org,2002:"
VARIABLE = re.compile(r"\$\{(?:([A-Za-z_]\w*)\})?")

_type_info = cache(inspect.type_info)


class ConfigError(Exception):
    """The file cannot be used. The message is safe to show."""


class SecretFile(msgspec.Struct):
    file: Path


def read(path: Path, struct: type[T]) -> T:
    document = _Document(path)
    try:
        root = document.parse()
        return struct() if root is None else cast(T, _Converter(document).value(root, struct, ""))
    except RecursionError:
        raise ConfigError(f"{path}: nested too deeply") from None


class _Document:
    """The file's text, for parsing and for errors that point into it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: list[str] = []

    def parse(self) -> Node | None:
        try:
            source = _read_bytes(self.path)
            loader = yaml.SafeLoader(source)
            self._lines = source.decode(loader.encoding or "utf-8").splitlines()
            self._check_brackets(source)
            return loader.get_single_node()
        except OSError as error:
            raise ConfigError(f"{self.path}: {error.strerror}") from None
        except (yaml.reader.ReaderError, ValueError, OverflowError):
            raise ConfigError(f"{self.path}: not plain UTF-8 text; save it as UTF-8") from None
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None

    def text_after(self, mark: yaml.Mark) -> str:
        return self._line(mark.line)[mark.column : mark.column + 100]

    def error(self, line: int, key: str, cause: str) -> ConfigError:
        return ConfigError(visible(": ".join(filter(None, (f"{self.path}:{line + 1}", key, cause)))))

    def _check_brackets(self, source: bytes) -> None:
        depth = 0
        token: Any
        for token in yaml.scan(source):
            line = token.end_mark.line
            depth += (token.id in ("[", "{")) - (token.id in ("]", "}"))
            if depth > MAX_DEPTH:
                raise self.error(line, "", "nested too deeply")
            if token.id in ("[", ",") and BARE_CHANNEL.match(self.text_after(token.end_mark)):
                raise self.error(line, self._key_on(line), QUOTE_CHANNELS)

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        before = [index for index in range(marks[0].line) if self._line(index).strip()[:1] not in ("", "#")]
        for line in [mark.line for mark in marks] + before[-1:]:
            for pattern, hint in SYNTAX_HINTS:
                if pattern.search(self._line(line)[:1000].partition(" # ")[0]):
                    return self.error(line, self._key_on(line), f"not valid YAML: {hint}")
        # PyYAML's own message quotes the line, and names aliases and tags, any of which may be a password.
        cause = re.sub(r" '[^'<]{3,}'", "", ", ".join(filter(None, (error.context, error.problem))))
        start = f" (from line {marks[-1].line + 1})" if marks[-1].line != marks[0].line else ""
        return self.error(marks[0].line, "", f"not valid YAML: {cause}{start}; check its indentation and quotes")

    def _line(self, index: int) -> str:
        return self._lines[index] if index < len(self._lines) else ""

    def _key_on(self, line: int) -> str:
        match = re.match(r"[\s-]*([a-z_]+):\s", self._line(line))
        return match[1] if match else ""


class _Converter:
    """Turns YAML nodes into settings. A `kind` is a type annotation, and a `key` is a path such as irc[0].port."""

    def __init__(self, document: _Document) -> None:
        self._document = document
        self._secrets: list[Secret] = []  # includes every variable's value, as any may be a secret

    def value(self, node: Node, kind: Any, key: str) -> Any:
        if not node.tag.startswith(YAML_TAG):
            raise self._error(node, key, "put quotes round a value that starts with !")
        choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        choices = tuple(choice for choice in choices if choice is not msgspec.UnsetType)
        if _is_empty(node):
            node = self._empty_collection(node, choices, key)
        elif node.tag == f"{YAML_TAG}null" and NoneType in choices:
            return None
        kind = next((choice for choice in choices if isinstance(node, _node_types(choice))), None)
        if kind is None:
            raise self._error(node, key, f"must be {_describe(choices[0])}")
        if kind is Secret:
            return self._secret(node, key)
        if get_origin(kind) is dict:
            entries = self._entries(node, key).items()
            return {name: self.value(item, get_args(kind)[1], _join(key, name)) for name, (_, item) in entries}
        if isinstance(node, MappingNode):
            return self._section(node, kind, key)
        if isinstance(node, SequenceNode):
            return tuple(self.value(item, get_args(kind)[0], f"{key}[{i}]") for i, item in enumerate(node.value))
        try:
            return msgspec.convert(self._scalar(node, kind, key), kind, strict=False)
        except msgspec.ValidationError:
            raise self._error(node, key, f"must be {_describe(kind)}") from None

    def _empty_collection(self, node: Node, choices: tuple[Any, ...], key: str) -> Node:
        """What a key with no value stands for. An optional list or section is refused: empty or absent is unclear."""
        rest_of_line = self._document.text_after(node.start_mark)
        if BARE_CHANNEL.match(rest_of_line):
            raise self._error(node, key, f"has no value; {QUOTE_CHANNELS}")
        if rest_of_line.startswith("&"):
            raise self._error(node, key, "has no value; put quotes round a value that starts with &")
        if len(choices) == 1 and ScalarNode not in (types := _node_types(choices[0])):
            return types[0](node.tag, [], node.start_mark, node.end_mark)
        raise self._error(node, key, f"has no value; it must be {_describe(choices[0])}, or be left out")

    def _section(self, node: Node, kind: Any, key: str) -> Any:
        kinds = get_type_hints(kind, include_extras=True)
        values = {}
        for name, (name_node, value_node) in self._entries(node, key).items():
            if name not in kinds:
                close = difflib.get_close_matches(name.lower(), kinds, n=1, cutoff=0.7)
                advice = f"did you mean `{close[0]}`?" if close else f"the keys here are {', '.join(kinds)}"
                raise self._error(name_node, _join(key, name), f"unknown key; {advice}")
            values[name] = self.value(value_node, kinds[name], _join(key, name))
        try:
            return msgspec.convert(values, kind)
        except msgspec.ValidationError as error:  # a missing key, or the section's own __post_init__
            cause = str(error).replace("Object missing required field", "needs the key")
            raise self._error(node, key, Redactor(self._secrets)(cause)) from None

    def _entries(self, node: Node, key: str) -> dict[str, tuple[Node, Node]]:
        """A mapping's entries by name. Its own override those that it merges in with `<<`."""
        if not isinstance(node, MappingNode):
            raise self._error(node, key, "`<<` needs keys and values to merge")
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for name, value in node.value:
            if name.tag == f"{YAML_TAG}merge":
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(other, key) | merged
            elif not _is_key(name) or (node.flow_style and _is_empty(value)):
                # The key is not shown: in `{password:abc}` and `{password: a,bc}` it is part of the secret.
                raise self._error(name, key, NOT_A_KEY)
            elif name.value in own:
                first = own[name.value][0].start_mark.line + 1
                raise self._error(name, _join(key, name.value), f"is given twice, first on line {first}")
            else:
                own[name.value] = name, value
        return merged | own

    def _secret(self, node: Node, key: str) -> Secret:
        try:
            if isinstance(node, MappingNode):
                text = _read_bytes(self._section(node, SecretFile, key).file).decode("utf-8-sig")
            else:
                text = self._text(node, key)
        except OSError as error:
            raise self._error(node, key, f"cannot read its file: {error.strerror}") from None
        except UnicodeError:
            raise self._error(node, key, "its file is not UTF-8 text") from None
        if not (text := text.strip("\r\n")):
            raise self._error(node, key, "is empty")
        self._secrets.append(Secret(text))
        return self._secrets[-1]

    def _scalar(self, node: Node, kind: Any, key: str) -> object:
        """None, which msgspec then refuses, if the text is no value of that type."""
        text = node.value if kind is Verbatim else self._text(node, key)
        match _type_info(kind):
            case inspect.IntType() | inspect.FloatType():
                return _number(text)
            case inspect.BoolType():
                return yaml.SafeLoader.bool_values.get(text.lower())
            case inspect.LiteralType():
                return text.lower()
        if kind is Path:
            folder = self._document.path.absolute().parent
            return folder / os.path.expanduser(text) if text and "\0" not in text else None
        return text

    def _text(self, node: Node, key: str) -> str:
        """A scalar's text, with its variables expanded."""

        def look_up(match: re.Match[str]) -> str:
            if match[1] is None:
                raise self._error(node, key, "${ must be followed by an environment variable's name and }")
            if not os.environ.get(match[1]):
                raise self._error(node, key, f"the environment variable {match[1]} is not set, or is empty")
            self._secrets.append(Secret(os.environ[match[1]]))
            return os.environ[match[1]]

        if node.value.startswith(tuple("“”‘’")) and not getattr(node, "style", None):
            raise self._error(node, key, 'use straight quotes ("), not curly ones')
        text = VARIABLE.sub(look_up, node.value)
        if re.search(r"[\ud800-\udfff]", text):
            raise self._error(node, key, "is not valid UTF-8")
        return text

    def _error(self, node: Node, key: str, cause: str) -> ConfigError:
        return self._document.error(node.start_mark.line, key, cause)


def _node_types(kind: Any) -> tuple[type[Node], ...]:
    """The YAML nodes that a value of this type may be written as."""
    match _type_info(kind):
        case inspect.NoneType():
            return ()
        case inspect.VarTupleType():
            return (SequenceNode,)
        case inspect.StructType() | inspect.DataclassType() | inspect.DictType():
            return (MappingNode,)
    return (ScalarNode, MappingNode) if kind is Secret else (ScalarNode,)


def _describe(kind: Any) -> str:
    match info := _type_info(kind):
        case inspect.LiteralType():
            return f"one of {', '.join(get_args(kind))}"
        case inspect.VarTupleType():
            return "a list, in [brackets] or with `- ` before each item"
        case inspect.StructType() | inspect.DataclassType() | inspect.DictType():
            return "keys and values (`key: value`, or {} for none)"
    nouns = {inspect.IntType: "a whole number", inspect.FloatType: "a number", inspect.BoolType: "true or false"}
    noun = "a path" if kind is Path else nouns.get(type(info), "some text")
    bounds = {"gt": "above {}", "ge": "at least {}", "le": "at most {}", "max_length": "at most {} characters"}
    limits = [words.format(limit) for name, words in bounds.items() if (limit := getattr(info, name, None)) is not None]
    return f"{noun}, {' and '.join(limits)}" if limits else noun


def _read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise OSError(0, f"larger than {MAX_FILE_BYTES >> 20} MiB")
    return content


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _is_empty(node: Node) -> bool:
    return node.tag == f"{YAML_TAG}null" and not node.value


def _is_key(node: Node) -> bool:
    return isinstance(node, ScalarNode) and bool(
        re.fullmatch(r"[\w -]{1,40}|[\w-]*\d\.\d[\w.+-]*", node.value)
    )  # or 3.14t


def _number(text: str) -> float | None:
    """Unlike msgspec's conversion, this takes leading zeros and refuses nan and inf."""
    for convert in int, float:
        try:
            return number if math.isfinite(number := convert(text)) else None
        except (ValueError, OverflowError):
            continue
    return None
