"""Reads code that may be invalid or unfinished, which `tokenize` cannot: its tokens, margin and open blocks."""

import re
from codeop import compile_command
from collections.abc import Iterator

from evalbot.guest.compiler import Quietly, parse

# Possessive, so that an unclosed string is scanned once. One in single quotes ends with its line.
STRING = "|".join(
    [rf"{q * 3}(?>(?:[^{q}\\]++|\\.?|{q}(?!{q * 2}))*)(?P<end{ord(q)}>{q * 3})?" for q in "'\""]
    + [rf"{q}(?>(?:[^{q}\\\n]++|\\.?)*){q}?" for q in "'\""]
)
_TOKEN = re.compile(
    rf"(?P<string>{STRING})|(?P<comment>#[^\n]*)|(?P<word>\w+)|(?P<space>[ \t\f\r]+)|(?P<newline>\n)"
    r"|(?P<continuation>\\\r?\n|\\\Z)|(?P<other>.)",
    re.DOTALL,
)


def tokens(source: str) -> Iterator[tuple[str, str]]:
    """Pairs of a kind and its text. Joined, the texts are the source. An unclosed long string is `open_string`."""
    for match in _TOKEN.finditer(source):
        is_open = match[0].startswith(("'''", '"""')) and not (match["end39"] or match["end34"])
        yield "open_string" if is_open else str(match.lastgroup), match[0]


def dedent(source: str) -> str:
    """Take the first line's indentation off every line that has it, leaving strings alone."""
    margin = None
    parts, at_start = [], True
    found = list(tokens(source))
    for (kind, text), (following, _) in zip(found, [*found[1:], ("newline", "")], strict=False):
        if at_start and kind == "space" and following not in ("newline", "comment"):
            margin = text if margin is None else margin
            text = text.removeprefix(margin)
        elif margin is None and kind not in ("space", "newline", "comment"):
            return source
        parts.append(text)
        at_start = kind == "newline"
    return "".join(parts)


def unfinished(source: str) -> tuple[int, str] | None:
    """The next line's depth and the innermost open keyword, bracket or quote. None if it is time to run, or to fail."""
    blank_lines = source[len(source.rstrip()) :].count("\n")
    try:
        parse(source)
    except SyntaxError:
        if not _could_go_on(source):
            return None
        depth, block = _innermost(source)
        # A second blank line gives up on a block that lacks its body, so that nobody is stuck in one.
        return None if not block or (blank_lines > 1 and block.isalpha()) else (depth, block)
    depth, block = _innermost(source)
    return (depth, block) if depth and not blank_lines else None


def _could_go_on(source: str) -> bool:
    try:
        with Quietly():
            return compile_command(source.removesuffix("\n"), symbol="exec") is None
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False


def _innermost(source: str) -> tuple[int, str]:
    blocks: list[tuple[int, str]] = []  # each header's column and keyword
    brackets: list[str] = []
    line: list[str] = []  # the logical line so far
    first, column, kind = "", 0, ""
    for kind, text in tokens(source.rstrip()):
        if kind == "newline" and not brackets:
            if line[-1:] == [":"]:
                blocks.append((column, first))
            line, column = [], 0
        elif kind == "space" and not line:
            column = len(text.expandtabs())
        elif kind == "open_string":
            return 0, text[:3]  # indentation would become part of the string
        elif kind in ("word", "string", "other"):
            if not line or line == ["async"]:
                first = text
                while blocks and blocks[-1][0] >= column:
                    blocks.pop()
            line.append(text)
            if text in ("(", "[", "{"):
                brackets.append(text)
            elif text in (")", "]", "}") and brackets:
                brackets.pop()
    if brackets:
        return len(blocks) + len(brackets), brackets[-1]
    if kind == "continuation":
        return len(blocks) + 1, "\\"
    if line[-1:] == [":"]:
        return len(blocks) + 1, first
    if first in ("@", "try"):
        return len(blocks), first
    return len(blocks), blocks[-1][1] if blocks else ""
