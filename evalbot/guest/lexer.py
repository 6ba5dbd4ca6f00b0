"""Splits code into strings, comments and the rest. Unlike `tokenize`, it takes invalid and unfinished code."""

import re
from collections.abc import Iterator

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
