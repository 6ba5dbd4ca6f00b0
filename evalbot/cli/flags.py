"""A table of flags, parsed and explained. Importing argparse would take as long as starting Python."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn


class Flag:
    """`names` are its spellings, separated by spaces. With a `value` (the word that help shows) it takes one.

    `convert` raises ValueError to refuse the value. A flag that may `repeat` gives a list.
    """

    def __init__(
        self,
        key: str,
        names: str,
        help: str,
        *,
        value: str = "",
        convert: Callable[[str], object] = str,
        default: object = None,
        repeat: bool = False,
    ) -> None:
        self.key, self.names, self.help, self.value = key, names.split(), help, value
        self.convert, self.repeat = convert, repeat
        self.default = default if value else False


class Command:
    """Takes `-a -b`, `-ab`, `-t5`, `-t 5`, `--time=5` and `--time 5`. A value may itself start with a dash."""

    def __init__(self, usage: str, summary: str, flags: list[Flag], *, wrong_usage_status: int = 2) -> None:
        self._usage, self._summary, self._status = usage, summary, wrong_usage_status
        self._flags = [*flags, Flag("help", "-h --help", "show this text")]
        self._by_name = {name: flag for flag in self._flags for name in flag.names}

    def parse(self, arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
        """The flags' values by key, and all from the first word that is no flag, or after `--`."""
        values: dict[str, Any] = {flag.key: [] if flag.repeat else flag.default for flag in self._flags}
        rest = list(arguments)
        while rest and rest[0].startswith("-") and rest[0] != "-":
            word = rest.pop(0)
            if word == "--":
                break
            flag, value = self._take(word, rest)
            values[flag.key] = [*values[flag.key], value] if flag.repeat else value
        if values.pop("help"):
            sys.stdout.write(self.help())
            sys.exit(0)
        return values, rest

    def _take(self, word: str, rest: list[str]) -> tuple[Flag, object]:
        is_long = word.startswith("--")
        name, has_text, text = word.partition("=") if is_long else (word[:2], word[2:], word[2:])
        flag = self._by_name.get(name) or self.refuse(f"unknown flag {name!r}")
        if not flag.value:
            if has_text and is_long:
                self.refuse(f"{name} takes no value")
            if has_text:
                rest.insert(0, f"-{text}")
            return flag, True
        if not has_text:
            text = rest.pop(0) if rest else self.refuse(f"{name} needs {flag.value}")
        try:
            return flag, flag.convert(text)
        except ValueError as error:
            self.refuse(f"{name} {text!r}: {error}")

    def refuse(self, reason: str) -> NoReturn:
        sys.stderr.write(f"usage: {self._usage}\nerror: {reason} (--help lists the flags)\n")
        sys.exit(self._status)

    def help(self) -> str:
        import textwrap

        rows = "".join(
            f"  {', '.join(flag.names)} {flag.value}".rstrip()
            + f"\n{textwrap.indent(textwrap.fill(flag.help, 72), ' ' * 8)}\n"
            for flag in self._flags
        )
        return f"usage: {self._usage}\n\n{textwrap.fill(self._summary, 80)}\n\n{rows}"
