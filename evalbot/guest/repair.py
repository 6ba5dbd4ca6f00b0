"""Puts back what a phone or a chat client took out of code. Valid code is never touched, and neither are strings."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

import re

from evalbot.guest.compiler import parse
from evalbot.guest.lexer import STRING

_DOUBLE, _SINGLE = "“”„‟″", "‘’‚‛′"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\u2066\u2067\u2068\u2069\ufe0f\ufeff"
_SPACES = "\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
# Each of these can stand for one thing only.
_CERTAIN = str.maketrans(
    {"«": "<<", "»": ">>", "…": "...", "−": "-", "×": "*", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!="}
    | dict.fromkeys(_SPACES, " ")
    | dict.fromkeys(_INVISIBLE, "")
    | {chr(ord(sign) + 0xFEE0): sign for sign in "!%&()*+,-./:;<=>@[]^{|}~"}  # the full-width forms
)
# A phone makes a long dash of `--` and a word processor a short one of ` - `, but either may have been meant as `-`.
_GUESSED = str.maketrans({"—": "--", "–": "-"})


def _pieces(double: str, single: str) -> re.Pattern[str]:
    """Strings in plain quotes, strings in curly or mixed quotes, comments, and escaped line breaks."""
    curly = "|".join(
        rf"(?P<{name}{n}>[{quotes}]{{{n}}}(?:(?![{quotes}]{{{n}}})(?:[^\\{'' if n == 3 else chr(10)}]|\\.))*+"
        rf"(?P<{name}{n}end>[{quotes}]{{{n}}})?)"
        for n in (3, 1)
        for name, quotes in (("double", double), ("single", single))
    )
    return re.compile(rf"{curly}|(?P<string>{STRING})|(?P<comment>#(?:(?!\\n)[^\n])*+)|(?P<escape>\\n)", re.DOTALL)


def repair(source: str, substitutes: bool = True, escaped_newlines: bool = False) -> tuple[str, bool]:
    """The code as it was meant, and whether that is a guess."""
    if not (escaped_newlines and "\\n" in source) and (source.isascii() or not substitutes):
        return source, False
    readings = _readings(source, substitutes, escaped_newlines)
    plain = next(readings)
    if _is_valid(plain[0]):
        return plain
    repaired = list(readings)
    # If none is valid, the first repair still has the error that the user can do something about.
    return next((reading for reading in repaired if _is_valid(reading[0])), repaired[0] if repaired else plain)


def _readings(source: str, substitutes: bool, escaped_newlines: bool) -> Iterator[tuple[str, bool]]:
    yield _read(source, None, escaped_newlines)
    if substitutes and not source.isascii():
        # Plain quotes pair with each other; failing that, a phone curled only one of a pair.
        yield _read(source, _pieces(_DOUBLE, _SINGLE), escaped_newlines)
        yield _read(source, _pieces(_DOUBLE + '"', _SINGLE + "'"), escaped_newlines)


_PLAIN_PIECES = re.compile(rf"(?P<string>{STRING})|(?P<comment>#(?:(?!\\n)[^\n])*+)|(?P<escape>\\n)", re.DOTALL)


def _read(source: str, pieces: re.Pattern[str] | None, escaped_newlines: bool) -> tuple[str, bool]:
    parts, position, guessed = [], 0, False
    for match in [*(pieces or _PLAIN_PIECES).finditer(source), None]:
        code = source[position : match.start() if match else None]
        if pieces:
            certain = code.translate(_CERTAIN)
            code = certain.translate(_GUESSED)
            guessed |= code != certain
        parts.append(code)
        if match:
            parts.append("\n" if escaped_newlines and match.lastgroup == "escape" else _straightened(match))
            position = match.end()
    return "".join(parts), guessed


def _straightened(match: re.Match[str]) -> str:
    kind = str(match.lastgroup)
    if not kind.startswith(("double", "single")):
        return match[0]
    width = int(kind[-1])
    quote = ('"' if kind.startswith("double") else "'") * width
    closed = match[kind + "end"] is not None
    body = match[0][width : -width if closed else None]
    body = re.sub(rf"\\.|{quote[0]}", lambda found: found[0] if len(found[0]) == 2 else "\\" + found[0], body)
    return quote + body + quote * closed


def _is_valid(source: str) -> bool:
    try:
        parse(source.lstrip())
    except SyntaxError:
        return False
    return True
