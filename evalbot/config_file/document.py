"""A YAML file as a tree of nodes, and errors that point into it without quoting it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from yaml import Node

from evalbot.text import visible

# A thousand times a real file, and still read in seconds.
MAX_FILE_BYTES = 1 << 20
# No setting is more than six deep, and PyYAML's time grows with the square of the depth.
MAX_DEPTH = 32

BARE_CHANNEL = re.compile(r"\s*#+[^\s#]")
QUOTE_CHANNELS = 'YAML reads an unquoted # as the start of a comment: put quotes round it, as in "#python"'
# What to look for on or just before the line where YAML lost its way, and what to say about it.
SYNTAX_HINTS = (
    (re.compile(r"^```"), "remove the lines of backticks round it"),
    (re.compile(r"^ *\t|[:-] *\t|\t\s*$"), "use spaces: YAML allows no tabs"),
    (re.compile(r"[\s\[,]\$\{"), 'put quotes round a variable, as in "${NAME}"'),
    (re.compile(r"\xa0"), "it has a no-break space, as text copied from a web page may"),
    (re.compile(r"[“”‘’]"), 'use straight quotes ("), not curly ones'),
    (re.compile(r"[:\[,-] *[*&!@%`]"), "put quotes round a value that starts with one of * & ! @ % `"),
    (re.compile(r"^[\s-]*\w+:\S"), "a key's colon needs a space after it"),
)


class ConfigError(Exception):
    """The file cannot be used. The message is safe to show."""


class Document:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: list[str] = []

    def compose(self) -> Node | None:
        try:
            source = read_bytes(self._path)
            loader = yaml.SafeLoader(source)
            self._lines = source.decode(loader.encoding or "utf-8").splitlines()
            self._check_brackets(yaml.scan(source))
            return loader.get_single_node()
        except OSError as error:
            raise ConfigError(f"{self._path}: {error.strerror}") from None
        except (yaml.reader.ReaderError, ValueError, OverflowError):
            raise ConfigError(f"{self._path}: not plain UTF-8 text; save it as UTF-8") from None
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None

    def _check_brackets(self, tokens: Iterable[Any]) -> None:
        depth = 0
        for token in tokens:
            line = token.end_mark.line
            depth += (token.id in ("[", "{")) - (token.id in ("]", "}"))
            if depth > MAX_DEPTH:
                raise self.error_at(line, "", "nested too deeply")
            if token.id in ("[", ",") and BARE_CHANNEL.match(self.after(token.end_mark)):
                raise self.error_at(line, self._key_on(line), QUOTE_CHANNELS)

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        before = [index for index in range(marks[0].line) if self._line(index).strip()[:1] not in ("", "#")]
        for line in [mark.line for mark in marks] + before[-1:]:
            for pattern, hint in SYNTAX_HINTS:
                if pattern.search(self._line(line)[:1000].partition(" # ")[0]):
                    return self.error_at(line, self._key_on(line), f"not valid YAML: {hint}")
        # PyYAML's own message quotes the line, and names aliases and tags, any of which may be a password.
        cause = re.sub(r" '[^'<]{3,}'", "", ", ".join(filter(None, (error.context, error.problem))))
        start = f" (from line {marks[-1].line + 1})" if marks[-1].line != marks[0].line else ""
        return self.error_at(marks[0].line, "", f"not valid YAML: {cause}{start}; check its indentation and quotes")

    def _line(self, index: int) -> str:
        return self._lines[index] if index < len(self._lines) else ""

    def after(self, mark: yaml.Mark) -> str:
        return self._line(mark.line)[mark.column : mark.column + 100]

    def _key_on(self, line: int) -> str:
        match = re.match(r"[\s-]*([a-z_]+):\s", self._line(line))
        return match[1] if match else ""

    def error_at(self, line: int, key: str, cause: str) -> ConfigError:
        return ConfigError(visible(": ".join(filter(None, (f"{self._path}:{line + 1}", key, cause)))))


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise OSError(0, f"larger than {MAX_FILE_BYTES >> 20} MiB")
    return content
