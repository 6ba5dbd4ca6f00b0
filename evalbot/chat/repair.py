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
_FENCED = re.compile(r"```.+?```", re.DOTALL)
_INLINE = re.compile(r"`[^`\n]+`")
# After one of these on their line, backticks may be inside a string or a comment. An apostrophe is no such quote.
_OPENS_TEXT = re.compile(r"""["#]|(?<!\w\w)(?<!I)'|'(?![a-z])""")

# Statements that are all words, and so could pass for prose.
_STATEMENT = re.compile(
    r"""
      (?:print|exec|assert|return|yield|raise)\ ["'].* | (?:raise|except)\ [A-Z]\w+(?:Error|Exception)\b.*
    | (?:print|assert|return|yield|await|del|global|nonlocal|import)\ (?P<operand>[\w.]+)(?:,\ ?[\w.]+)*;?
    | from\ [\w.]+\ import\b.* | import\ [\w.]+\ (?:as|from)(?:\ [\w.]+)? | class\ [A-Z]\w* | def\ (?!not$)\w+
    | (?:async\ )?for\ \w+(?:,\ ?\w+)*\ in\ \S+?(?::.*)? | (?:try|else|finally|except):\ (?:\w+|pass\b.*)
    | (?:while|if|elif|with|class|def|lambda|match)\b[^:]{0,80}:(?:\ ?(?:pass|break|continue|return|print|\w\b).*)?
    """,
    re.VERBOSE | re.DOTALL,
)
_OPERATORS = frozenset("and or not is in if else for while lambda assert return ,".split())  # noqa: SIM905
# Operands that a sentence would hardly have, and those that code would hardly have.
_CODE_WORD = re.compile(
    r"""
      (?i:none|true|false|null|nil|undefined|nan) | [b-zA-HJ-Z]s?\d* | [a-z]\d+ | \d[\d.]* | ["'].*["'] | \w*_\w*
    | \w+\.\w\w+ | [a-z]+[A-Z]\w* | foo|bar|baz|spam|eggs|self|int|str|float|bool|dict|tuple|lst|arr|obj|val|num|nums
    | args|kwargs|names|value|key|item|items|elem|idx|df
    """,
    re.VERBOSE,
)
_ENGLISH_WORD = re.compile(
    r"(?i)(?-i:I)|it|this|that|these|those|you|he|she|we|they|me|us|them|what|which|who|why|how|there|here|so|ok|yes|no|"
    r"now|then|all|both|neither|either|maybe|sure|really|always|never|everything|nothing|something|\w+'\w+"
)


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)


def unwrap(text: str) -> str:
    """The code in `text`. No valid Python starts with a backtick or a prompt, so none is changed."""
    return _trim(_without_prompts(_unfenced(text)))


def is_transcript(text: str) -> bool:
    """Whether this was pasted from Python's prompt, with more than one input."""
    return sum(bool(_PROMPT.match(line)) for line in _unfenced(text).split("\n")) > 1


def with_prompts_on_lines(text: str) -> str:
    r"""In a transcript that had to be typed on one line, a \n before a prompt is a line break."""
    return re.sub(r"\\n(?=>>> |\.\.\. )", "\n", text) if _PROMPT.match(_unfenced(text)) else text


def without_remarks(text: str) -> str:
    """The code blocks in `text`, or its one piece of inline code among prose. Else all of it."""
    blocks = list(_FENCED.finditer(text))
    if not blocks and len(inline := list(_INLINE.finditer(text))) == 1 and is_prose(_INLINE.sub("", text)):
        blocks = inline
    if not blocks:
        return text
    before = text[: blocks[0].start()].replace("\\\n", "")
    if "'''" in before or '"""' in before or _OPENS_TEXT.search(before.rpartition("\n")[2]):
        return text
    return "\n".join(_unfenced(block[0]) for block in blocks)


def _unfenced(text: str) -> str:
    return _trim(_without_fence(_trim(text)))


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
    """Whether this is two or more words in a row with only sentence punctuation, or a face such as `_ <`.

    Some Python is only words too, such as `x is None`, and that is not prose.
    """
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
        and not _is_wordy_code(text)
    )


def _is_wordy_code(text: str) -> bool:
    if statement := _STATEMENT.fullmatch(text):
        return not _ENGLISH_WORD.fullmatch(statement["operand"] or "")
    # An expression has an operator between any two operands, and a sentence seldom does.
    words = [word.removesuffix(":") for word in re.findall(r""""[^"]*"|'[^']*'|,|[^\s,]+""", text)]
    operands = [word for word in words if word not in _OPERATORS]
    return (
        not text.endswith((".", "?", "!"))
        and all(first in _OPERATORS or second in _OPERATORS for first, second in pairwise(words))
        and any(map(_CODE_WORD.fullmatch, operands))
        and not any(map(_ENGLISH_WORD.fullmatch, operands))
    )


def is_one_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text.strip(_PUNCTUATION)))
