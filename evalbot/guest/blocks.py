"""Whether a session's text needs more lines, and what is still open in it."""

from codeop import compile_command

from evalbot.guest.compiler import parse
from evalbot.guest.lexer import tokens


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
