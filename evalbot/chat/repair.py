"""Strips chat's formatting from code, and tells quoted prose from code, all without parsing it.

Repairs that depend on where strings start, or on whether the code is valid, are made in the jail (guest/repair.py).
"""

import re
import textwrap
import unicodedata
from itertools import pairwise

_COLOURS = re.compile(
    r"\x03(?:[0-9]{1,2}(?:,[0-9]{1,2})?)?|\x04(?:[0-9a-fA-F]{6}(?:,[0-9a-fA-F]{6})?)?|[\x02\x0f\x11\x16\x1d\x1e\x1f]"
)
# A word alone on a fence's first line names the language. Followed by code, only Python's own names do.
_LANGUAGE = re.compile(r"(?:[A-Za-z][\w+-]*)?[ \t]*(?:\r?\n|\\n)|(?i:py|py3|python3?|pycon)[ \t]+(?=[\w\"'(\[{>])")
_PROMPT = re.compile(r"(?:>>>|»>)(?:\s|$)")  # Telegram turns >> into »
_CONTINUATION = re.compile(r"(?:\.\.\.|…)(?:\s|$)")

_PUNCTUATION = ".,!?;:'\"()-"
_WORD = re.compile(r"[^\W_]++(?>(?:[-'.,:][^\W_]++)*)|https?://\S+")
_QUOTE_MARKS = re.compile(r"^[> ]+", re.MULTILINE)
# Words in bold, italics or code, and links: as typed, or as the Telegram adapter restores their markup.
_STYLED = re.compile(r"(?<![\w)\]])([*_~|`]{1,2})(?! )([^*_~|`\n]+)(?<! )\1(?!\w)")
_LINKED = re.compile(r"\[([^\[\]\n]+)\]\(https?://[^\s()\[]+\)")
_BLOCK = re.compile(r"(?:while|for|if|with|try|class|lambda)\b.*:")


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)


def unwrap(text: str) -> str:
    """The code in `text`. No valid Python starts with a backtick or a prompt, so none is changed."""
    return _trim(_without_prompts(_trim(_without_fence(_trim(text)))))


def _trim(text: str) -> str:
    """Drop blank space at both ends. Code that starts on a line of its own keeps its shape."""
    code = text.strip()
    _, newline, indent = text[: len(text) - len(text.lstrip())].rpartition("\n")
    return textwrap.dedent(indent + code) if newline and indent else code


def _without_fence(text: str) -> str:
    inside = text.lstrip("`")
    fence = "`" * (len(text) - len(inside))
    if len(fence) < 3:
        return inside.removesuffix(fence) if inside.endswith(fence) else text
    inside = inside.removesuffix(fence)
    language = _LANGUAGE.match(inside)
    return "\n" + inside[language.end() :] if language and inside[language.end() :].strip() else inside


def _without_prompts(text: str) -> str:
    if not _PROMPT.match(text):
        return text
    lines = text.split("\n")
    prompts = [_PROMPT.match(line) or _CONTINUATION.match(line) for line in lines]
    if not any(prompts[1:]):
        return text[len("»>" if text[0] == "»" else ">>>") :]
    # In a whole transcript, a line with no prompt is what Python printed.
    return "\n".join(line[prompt.end() :] for line, prompt in zip(lines, prompts, strict=True) if prompt)


def is_prose(text: str) -> bool:
    """Whether this is two or more words in a row with only sentence punctuation, or a face such as `_ <`."""
    if not any(character.isalnum() for character in text):
        return True
    plain = _STYLED.sub(r"\2", _LINKED.sub(r"\1", _QUOTE_MARKS.sub("", text)))
    # Curly quotes, dashes, emoji and other scripts' punctuation all separate words; mathematical signs do not.
    spaced = "".join(
        character if character.isascii() or character.isalnum() or unicodedata.category(character) == "Sm" else " "
        for character in plain
    )
    words = [word.strip(_PUNCTUATION) for word in spaced.split()]
    return (
        not text.startswith("(")
        and all(_WORD.fullmatch(word) for word in words if word)
        and any(first and second and not (first + second).isdigit() for first, second in pairwise(words))
    )


def opens_block(text: str) -> bool:
    """Whether this starts like `while 1: pass`, which is_prose would take for prose."""
    return bool(_BLOCK.match(text))


def is_one_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text.strip(_PUNCTUATION)))
