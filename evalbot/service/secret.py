"""The type of a password or token in the configuration, and how to take such text out of a message."""

import re
from collections.abc import Iterable
from urllib.parse import quote

REDACTED = "[secret]"


class Secret:
    """Text that does not show itself. Logs are also searched for every Secret that the configuration holds."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return REDACTED


class Redactor:
    """Replaces secrets as they are, and as a repr or a URL would spell them."""

    def __init__(self, secrets: Iterable[Secret]) -> None:
        spellings: set[str] = set()
        for secret in secrets:
            text = secret.reveal()
            raw = text.encode(errors="surrogateescape")
            spellings |= {text, repr(text)[1:-1], repr(raw)[2:-1], quote(raw), quote(raw, safe="")}
        # Longest first, or a secret that starts with another would be left half shown.
        longest_first = sorted(spellings - {""}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text)
