"""Puts back what a phone or a chat client took out of code. Valid code is never touched, and neither are strings."""

import re
from collections.abc import Iterator

from evalbot.guest.compiler import parse
from evalbot.guest.lexer import STRING, dedent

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


_STRAIGHT = str.maketrans(dict.fromkeys(_DOUBLE, '"') | dict.fromkeys(_SINGLE, "'"))
# What is not code: a string, a comment, or an escaped line break, which also ends a comment.
_PLAIN_PIECES = rf"(?P<string>{STRING})|(?P<comment>#(?>(?:(?!\\n)[^\n])*))|(?P<escape>\\n)"


def _pieces(double: str, single: str) -> str:
    """A pattern for the plain pieces, and for strings between these quotes."""
    strings = [
        rf"(?P<{name}{n}>[{quotes}]{{{n}}}(?>(?:(?![{quotes}]{{{n}}})(?:{character}|\\.))*)"
        rf"(?P<{name}{n}end>[{quotes}]{{{n}}})?)"
        for n, character in ((3, r"[^\\]"), (1, r"[^\\\n]"))
        for name, quotes in (("double", double), ("single", single))
    ]
    return "|".join([*strings, _PLAIN_PIECES])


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


def _read(source: str, pieces: str | None, escaped_newlines: bool) -> tuple[str, bool]:
    parts, position, guessed = [], 0, False
    for match in [*re.finditer(pieces or _PLAIN_PIECES, source, re.DOTALL), None]:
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
    if match.string[max(0, match.start() - 2) : match.start()].lower().endswith(("f", "fr")):
        body = re.sub(r"{{|{[^{}]*}", lambda field: field[0].translate(_STRAIGHT), body)  # its fields are code
    return quote + body + quote * closed


def _is_valid(source: str) -> bool:
    try:
        parse(dedent(source))
    except SyntaxError:
        return False
    return True
